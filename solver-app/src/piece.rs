//! A task of the pool: some of the [guide](crate::guide)'s slots, or a part of one.

use covey_sdk::Digest;
use prost::Message;

use crate::{guide::Guide, search::wire};

/// The unit of CPU time, in microseconds. Most cubes' times then take two bytes.
pub(crate) const TICK_MICROS: u64 = 100;

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Piece {
    /// The slots that are left.
    #[prost(uint32, tag = "1")]
    pub start: u32,
    #[prost(uint32, tag = "2")]
    pub end: u32,
    /// The literals that splits have added. It then has one slot.
    #[prost(sint32, repeated, tag = "3")]
    pub path: Vec<i32>,
    #[prost(message, required, tag = "4")]
    pub done: Done,
}

/// A piece's partial result, and at its end its result.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Done {
    /// The CPU time of each slot from this one on.
    #[prost(uint32, tag = "1")]
    pub first: u32,
    #[prost(uint64, repeated, tag = "2")]
    pub ticks: Vec<u64>,
    /// The places of the assumptions that its refutations needed, in order.
    #[prost(uint32, repeated, tag = "3")]
    pub core: Vec<u32>,
    /// Such results add up to no refutation, whatever the job's parameters say by then.
    #[prost(bool, tag = "4")]
    pub is_sample: bool,
    /// Its part of what the user's cubes leave out was not refuted, since that has a model somewhere.
    #[prost(bool, tag = "5")]
    pub has_model_outside: bool,
}

impl Piece {
    fn new(start: u32, end: u32, path: Vec<i32>, is_sample: bool) -> Self {
        Self { start, end, path, done: Done { first: start, is_sample, ..Done::default() } }
    }

    /// A piece of a job with no guide is only its path, in the shortest form.
    pub fn encode_for(&self, guide: &Guide, formula: Digest) -> Vec<u8> {
        if guide.is_plain() {
            return wire::encode_cube(&self.path, formula);
        }
        [&formula[..], &self.encode_to_vec()].concat()
    }

    /// Checks it too, since its sender may be faulty.
    pub fn decode_for(bytes: &[u8], guide: &Guide, formula: Digest, variables: u32) -> Option<Self> {
        if guide.is_plain() || bytes == wire::ROOT_CUBE {
            return Some(Self::new(
                0,
                guide.slots(),
                wire::decode_cube(bytes, formula, variables)?,
                guide.is_sample(),
            ));
        }
        let piece = Self::decode(bytes.strip_prefix(&formula)?).ok()?;
        let is_sound = (piece.done.first..piece.end).contains(&piece.start)
            && piece.end <= guide.slots()
            && (piece.path.is_empty() || piece.slots() == 1)
            && piece.path.iter().all(|literal| (1..=variables).contains(&literal.unsigned_abs()));
        is_sound.then_some(piece)
    }

    pub fn slots(&self) -> u32 {
        self.end - self.start
    }

    /// Gives away the later half of its slots.
    pub fn halve(&mut self) -> Self {
        let middle = self.start + self.slots().div_ceil(2);
        Self::new(middle, std::mem::replace(&mut self.end, middle), Vec::new(), self.done.is_sample)
    }

    /// Gives away the part of its one slot in which the variable is false.
    pub fn branch(&mut self, variable: i32) -> Self {
        let given =
            Self::new(self.start, self.end, [&self.path[..], &[-variable]].concat(), self.done.is_sample);
        self.path.push(variable);
        given
    }

    /// Adds to the time of the slot that it is at.
    pub fn charge(&mut self, ticks: u64) {
        let (at, all) = ((self.start - self.done.first) as usize, &mut self.done.ticks);
        all.resize(all.len().max(at + 1), 0);
        all[at] = all[at].saturating_add(ticks);
    }
}
