//! Binary CNF, the form in which a formula travels to peers.
//!
//! After the magic and the version comes a zstd stream of varints. 0 ends a clause. Any other is one
//! more than the zigzag difference between a literal's code and the code before it, where a code is
//! twice the variable, plus one if negated. Neighbouring literals are usually close, so most take one byte.

use std::io::{self, Read, Write};

use prost::encoding::encode_varint;

const MAGIC: &[u8; 8] = b"CVYCNF\0\x01";
const BLOCK_BYTES: usize = 128 << 10;
/// Small, so that a block's literals are still in the L1 cache when they are used.
const READ_BYTES: usize = 4 << 10;

pub(crate) struct Writer<W: Write> {
    output: zstd::Encoder<'static, W>,
    block: Vec<u8>,
    previous: i64,
    /// The first error, kept for `finish` because the parser's sink cannot fail.
    written: io::Result<()>,
}

impl<W: Write> Writer<W> {
    pub fn new(mut output: W) -> io::Result<Self> {
        output.write_all(MAGIC)?;
        Ok(Self { output: zstd::Encoder::new(output, 1)?, block: Vec::new(), previous: 0, written: Ok(()) })
    }

    pub fn push(&mut self, clause: &[i32]) {
        for &literal in clause {
            let code = i64::from(literal.unsigned_abs()) << 1 | i64::from(literal < 0);
            let step = code - std::mem::replace(&mut self.previous, code);
            encode_varint(((step << 1) ^ (step >> 63)) as u64 + 1, &mut self.block);
        }
        self.block.push(0);
        if self.block.len() >= BLOCK_BYTES {
            if self.written.is_ok() {
                self.written = self.output.write_all(&self.block);
            }
            self.block.clear();
        }
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.written?;
        self.output.write_all(&self.block)?;
        self.output.finish().map(drop)
    }
}

/// Hands over the literals in blocks, with a 0 after each clause. A clause can span blocks.
pub(crate) fn read(bytes: &[u8], mut take: impl FnMut(&mut [i32])) -> io::Result<()> {
    let damaged = || io::Error::new(io::ErrorKind::InvalidData, "not binary CNF of a known version");
    let mut stream = zstd::Decoder::with_buffer(bytes.strip_prefix(MAGIC).ok_or_else(damaged)?)?;
    let mut block = vec![0; READ_BYTES];
    let (mut literals, mut code, mut value, mut shift) = (Vec::new(), 0i64, 0i64, 0);
    while let count @ 1.. = stream.read(&mut block)? {
        for &byte in &block[..count] {
            value |= i64::from(byte & 0x7f) << shift;
            shift += 7;
            if byte >= 0x80 && shift < 35 {
                continue;
            }
            if value == 0 {
                literals.push(0);
            } else {
                code += ((value - 1) >> 1) ^ -((value - 1) & 1);
                let variable = i32::try_from(code >> 1).ok().filter(|v| *v > 0).ok_or_else(damaged)?;
                literals.push(if code & 1 == 1 { -variable } else { variable });
            }
            (value, shift) = (0, 0);
        }
        take(&mut literals);
        literals.clear();
    }
    if shift == 0 { Ok(()) } else { Err(damaged()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clauses_come_back_as_written_and_a_cut_is_noticed() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut bytes, mut expected) = (Vec::new(), Vec::new());
        let mut writer = Writer::new(&mut bytes).unwrap();
        for _ in 0..50_000 {
            let most = rng.choice([3, 1000, covey_cores::MAX_VARIABLES as i32]).unwrap();
            let clause: Vec<_> =
                (0..rng.u8(..5)).map(|_| rng.i32(-most..=most)).filter(|l| *l != 0).collect();
            writer.push(&clause);
            expected.extend(clause.into_iter().chain([0]));
        }
        writer.finish().unwrap();
        let mut literals = Vec::new();
        read(&bytes, |block| literals.extend_from_slice(block)).unwrap();
        assert!(literals == expected);
        assert!(read(&bytes[..bytes.len() - 1], |_| {}).is_err());
    }
}
