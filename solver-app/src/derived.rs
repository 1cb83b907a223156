//! Formulas that one thread derives from the job's, and that the hub stores for all peers.
//!
//! After the magic and the version comes a [`Stored`] in protobuf. Variables have the cores' numbers.

use std::ops::RangeInclusive;

use covey_cores::{Formula, Kissat, MAX_VARIABLES};
use covey_sdk::Digest;
use prost::{Message, bytes::Bytes};

use crate::binary;

const MAGIC: &[u8; 8] = b"CVYDRV\0\x01";

/// The numbers are the kinds of the job's derived inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Its clauses take the place of the formula's, and follow from them.
    Simplified = 0,
    /// Its clauses are added to the formula's. They rule out some models, but never all.
    Broken = 1,
}

impl Kind {
    pub const ALL: [Self; 2] = [Self::Simplified, Self::Broken];
}

#[derive(Clone, Message)]
struct Stored {
    /// The digest of the formula that it was derived from.
    #[prost(bytes = "bytes", tag = "1")]
    source: Bytes,
    #[prost(fixed64, tag = "2")]
    id: u64,
    #[prost(uint64, tag = "3")]
    serial: u64,
    #[prost(uint32, tag = "4")]
    variables: u32,
    /// In binary CNF.
    #[prost(bytes = "bytes", tag = "5")]
    clauses: Bytes,
    /// The way back: what each simplifier in turn has removed, in binary CNF.
    #[prost(bytes = "bytes", repeated, tag = "6")]
    removed: Vec<Bytes>,
}

/// What is left of a formula.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Size {
    /// Those that occur in clauses of two literals or more.
    pub variables: u64,
    pub clauses: u64,
}

pub(crate) struct Derived {
    stored: Stored,
    pub size: Size,
}

/// Names a new derived formula.
#[derive(Clone, Copy)]
pub(crate) struct Name {
    pub source: Digest,
    /// It is random, and not 0. Lemmas that do not follow from the source alone are valid only under it.
    /// The formulas of one simplifier all have the same, since their added variables mean the same.
    pub id: u64,
    /// Of two formulas of one kind, workers keep the one with the higher serial.
    pub serial: u64,
}

fn pack(write: impl FnOnce(&mut dyn FnMut(&[i32]))) -> Bytes {
    let mut bytes = Vec::new();
    let packed = binary::Writer::new(&mut bytes).and_then(|mut writer| {
        write(&mut |clause| writer.push(clause));
        writer.finish()
    });
    packed.expect("packing in memory cannot fail");
    bytes.into()
}

impl Derived {
    /// What a core has made of the formula. `base` is the simplified formula that it started from, if any.
    pub fn simplified(name: Name, core: &Kissat, base: Option<&Self>) -> Self {
        let mut variables = 0;
        let clauses = pack(|put| variables = core.read_clauses(put));
        let earlier = base.into_iter().flat_map(|base| base.stored.removed.iter().cloned());
        Self::new(name, variables, clauses, earlier.chain([pack(|put| core.read_removed(put))]).collect())
    }

    pub fn broken(name: Name, variables: u32, clauses: &[Vec<i32>]) -> Self {
        Self::new(name, variables, pack(|put| clauses.iter().for_each(|clause| put(clause))), Vec::new())
    }

    fn new(Name { source, id, serial }: Name, variables: u32, clauses: Bytes, removed: Vec<Bytes>) -> Self {
        let stored = Stored { source: Bytes::from_owner(source), id, serial, variables, clauses, removed };
        Self { size: measure(&stored.clauses, variables).expect("the clauses were just packed"), stored }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        self.stored.encode(&mut bytes).expect("a vector has room");
        bytes
    }

    /// `None` unless it is sound in form, is derived from this formula, and has so many variables.
    /// Its sender may be faulty.
    pub fn from_bytes(bytes: Vec<u8>, source: Digest, variables: RangeInclusive<u32>) -> Option<Self> {
        let bytes = Bytes::from(bytes);
        let stored = Stored::decode(bytes.slice_ref(bytes.strip_prefix(MAGIC)?)).ok()?;
        let is_sound = stored.source[..] == source
            && stored.id != 0
            && variables.contains(&stored.variables)
            && stored.variables <= MAX_VARIABLES
            && stored.removed.iter().all(|part| measure(part, stored.variables).is_some());
        Some(Self { size: is_sound.then(|| measure(&stored.clauses, stored.variables))??, stored })
    }

    pub fn id(&self) -> u64 {
        self.stored.id
    }

    pub fn serial(&self) -> u64 {
        self.stored.serial
    }

    /// Turns a model of this formula into one of its source.
    pub fn restore(&self, values: &mut [bool]) {
        let place = |literal: i32| literal.unsigned_abs() as usize - 1;
        for part in self.stored.removed.iter().rev() {
            let mut literals = Vec::new();
            read_checked(part, |block| literals.extend_from_slice(block));
            for clause in literals.rsplit(|literal| *literal == 0) {
                if let Some(&first) = clause.first()
                    && !clause.iter().any(|literal| values[place(*literal)] == (*literal > 0))
                {
                    values[place(first)] = first > 0;
                }
            }
        }
    }
}

fn read_checked(clauses: &[u8], take: impl FnMut(&mut [i32])) {
    binary::read(clauses, take).expect("these bytes were read before");
}

/// `None` unless the bytes are whole clauses over these variables.
fn measure(clauses: &[u8], variables: u32) -> Option<Size> {
    let mut occurs = vec![false; variables as usize + 1];
    let (mut size, mut last, mut is_in_range) = (Size::default(), 0i32, true);
    let mut take = |literal: i32| {
        is_in_range &= literal.unsigned_abs() <= variables;
        if last != 0 && literal != 0 && is_in_range {
            for variable in [last, literal].map(i32::unsigned_abs) {
                size.variables += u64::from(!std::mem::replace(&mut occurs[variable as usize], true));
            }
        }
        size.clauses += u64::from(literal == 0);
        last = literal;
    };
    binary::read(clauses, |block| block.iter().copied().for_each(&mut take)).ok()?;
    (is_in_range && last == 0).then_some(size)
}

impl Formula for Derived {
    fn variables(&self) -> u32 {
        self.stored.variables
    }

    fn occurring(&self) -> u32 {
        self.size.variables as u32
    }

    fn read(&self, take: &mut dyn FnMut(&[i32])) {
        read_checked(&self.stored.clauses, |block| take(block));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_formula_of_this_version_and_source_is_read() {
        let name = Name { source: [1; 32], id: 7, serial: 1 };
        let bytes = Derived::broken(name, 9, &[vec![9], vec![-1, 2]]).to_bytes();
        let read = |bytes: &[u8], source, variables| {
            Derived::from_bytes(bytes.into(), source, variables..=variables).map(|it| it.size.clauses)
        };
        assert_eq!(
            [read(&bytes, [1; 32], 9), read(&bytes, [2; 32], 9), read(&bytes, [1; 32], 8)],
            [Some(2), None, None]
        );
        assert_eq!(read(&[b"CVYDRV\0\x02", &bytes[8..]].concat(), [1; 32], 9), None);
        assert!((0..bytes.len()).all(|length| read(&bytes[..length], [1; 32], 9).is_none()));
        let beyond = Stored { variables: 8, ..Stored::decode(&bytes[8..]).unwrap() };
        assert_eq!(read(&[MAGIC, &beyond.encode_to_vec()[..]].concat(), [1; 32], 8), None);
    }
}
