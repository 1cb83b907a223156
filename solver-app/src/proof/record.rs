//! The format of one fragment of a proof log.
//!
//! A fragment is the version in a byte, its worker's tag in eight, and then records in zstd. A record is its kind
//! in a byte, varints for its core, its id and the length of the rest, and the rest: the number of literals, the
//! literals as the input names them, and a tail that depends on the kind.

use std::io;

const VERSION: u8 = 1;
/// The most that a fragment unpacks to.
const MAX_BYTES: usize = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// For this kind and the next two, the tail is the LRAT hints. A derived clause is written as twice its distance
    /// below the record's id, and a clause of the formula as twice its id plus one.
    Private,
    Shared,
    Concluded,
    /// The tail is the mark of the worker that exported it.
    Imported,
    /// A conclusion whose proof the peer has checked. The tail is that proof's digest, and a [`checksum`].
    Checked,
    /// A clause that defines its first variable. It has no tail.
    Defined,
}

const KINDS: [Kind; 6] =
    [Kind::Private, Kind::Shared, Kind::Concluded, Kind::Imported, Kind::Checked, Kind::Defined];

/// A short form of a worker's tag. Its lemmas carry this, so that a false one can be traced to the worker.
pub(crate) fn mark(tag: u64) -> u32 {
    tag as u32 >> 1
}

/// Adds a clause, as the input names it, to a formula's fingerprint.
pub(crate) fn fold(fingerprint: u64, clause: impl Iterator<Item = i32>) -> u64 {
    let mix =
        |hash: u64, literal: i32| (hash ^ literal as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
    clause.chain([0]).fold(fingerprint, mix)
}

/// A checksum that ties a peer's verdict to its literals and to the formula that the peer's checker had.
/// The hub does not repeat that check, so it must at least notice a verdict about something else.
pub(crate) fn checksum(fingerprint: u64, verdict: &[u8]) -> [u8; 32] {
    blake3::Hasher::new().update(&fingerprint.to_le_bytes()).update(verdict).finalize().into()
}

pub(crate) struct Record<'a> {
    pub kind: Kind,
    pub core: u64,
    pub id: u64,
    pub rest: &'a [u8],
}

impl<'a> Record<'a> {
    pub fn write(&self, output: &mut Vec<u8>) {
        output.push(self.kind as u8);
        [self.core, self.id, self.rest.len() as u64].into_iter().for_each(|number| put(number, output));
        output.extend_from_slice(self.rest);
    }

    pub fn read_all(mut bytes: &'a [u8]) -> Option<Vec<Self>> {
        let mut records = Vec::new();
        while let Some(kind) = bytes.split_off_first() {
            let kind = *KINDS.get(*kind as usize)?;
            let (core, id, length) = (varint(&mut bytes)?, varint(&mut bytes)?, varint(&mut bytes)?);
            records.push(Self { kind, core, id, rest: bytes.split_off(..length as usize)? });
        }
        Some(records)
    }
}

#[inline]
pub(crate) fn put(mut number: u64, output: &mut Vec<u8>) {
    while number >= 0x80 {
        output.push(number as u8 | 0x80);
        number >>= 7;
    }
    output.push(number as u8);
}

#[inline]
pub(crate) fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let (mut number, mut shift) = (0, 0);
    loop {
        let byte = *bytes.split_off_first()?;
        number |= u64::from(byte & 0x7f).checked_shl(shift)?;
        if byte < 0x80 {
            return Some(number);
        }
        shift += 7;
    }
}

pub(crate) fn write_literals(literals: impl ExactSizeIterator<Item = i32>, output: &mut Vec<u8>) {
    put(literals.len() as u64, output);
    literals.for_each(|literal| put(u64::from(literal.unsigned_abs()) << 1 | u64::from(literal < 0), output));
}

/// Replaces `literals`, and returns the tail.
pub(crate) fn read_literals<'a>(mut rest: &'a [u8], literals: &mut Vec<i32>) -> Option<&'a [u8]> {
    literals.clear();
    for _ in 0..varint(&mut rest)? {
        let code = varint(&mut rest)?;
        let variable = i32::try_from(code >> 1).ok().filter(|variable| *variable > 0)?;
        literals.push(if code & 1 == 1 { -variable } else { variable });
    }
    Some(rest)
}

pub(crate) fn pack(tag: u64, records: &[u8]) -> io::Result<Vec<u8>> {
    Ok([&[VERSION][..], &tag.to_le_bytes(), &zstd::bulk::compress(records, -1)?].concat())
}

pub(crate) fn unpack(fragment: &[u8]) -> Option<(u64, Vec<u8>)> {
    let (tag, packed) = fragment.strip_prefix(&[VERSION])?.split_first_chunk()?;
    let length = zstd::zstd_safe::get_frame_content_size(packed).ok()??;
    Some((u64::from_le_bytes(*tag), zstd::bulk::decompress(packed, MAX_BYTES.min(length as usize)).ok()?))
}
