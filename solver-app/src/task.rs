//! The solver's tasks in the pool. Each is a range of the [guide](crate::guide)'s regions, or a part of one region.

use covey_sdk::Digest;
use prost::Message;

use crate::{guide::Guide, search::wire};

/// The unit of CPU time, in microseconds. Most cubes' times then take two bytes.
pub(crate) const TICK_MICROS: u64 = 100;

#[derive(Clone, PartialEq, Message)]
pub(crate) struct CubeTask {
    /// The regions that are left are `start..end`.
    #[prost(uint32, tag = "1")]
    pub start: u32,
    #[prost(uint32, tag = "2")]
    pub end: u32,
    /// The literals that splits have added. A task with any has only one region.
    #[prost(sint32, repeated, tag = "3")]
    pub path: Vec<i32>,
    #[prost(message, required, tag = "4")]
    pub progress: Progress,
}

/// What a task has done so far. Once the task is closed, this is its result.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Progress {
    /// `ticks` has the CPU time of each region, starting with the region `first`.
    #[prost(uint32, tag = "1")]
    pub first: u32,
    #[prost(uint64, repeated, tag = "2")]
    pub ticks: Vec<u64>,
    /// The sorted indices of the assumptions that the task's refutations needed.
    #[prost(uint32, repeated, tag = "3")]
    pub core: Vec<u32>,
    /// The results of a sample never add up to a refutation, even if the job's parameters change later.
    #[prost(bool, tag = "4")]
    pub is_sample: bool,
    /// The task skipped its part of the remainder, because a model is known to lie in the remainder.
    #[prost(bool, tag = "5")]
    pub has_model_outside: bool,
}

impl CubeTask {
    fn new(start: u32, end: u32, path: Vec<i32>, is_sample: bool) -> Self {
        Self { start, end, path, progress: Progress { first: start, is_sample, ..Progress::default() } }
    }

    /// Without cubes or assumptions, a task is encoded as just its path.
    pub fn encode_for(&self, guide: &Guide, formula: Digest) -> Vec<u8> {
        if guide.is_plain() {
            return wire::encode_cube(&self.path, formula);
        }
        [&formula[..], &self.encode_to_vec()].concat()
    }

    /// Decodes and validates a task, since its sender may be faulty.
    pub fn decode_for(bytes: &[u8], guide: &Guide, formula: Digest, variables: u32) -> Option<Self> {
        if guide.is_plain() || bytes == wire::ROOT_CUBE {
            return Some(Self::new(
                0,
                guide.regions(),
                wire::decode_cube(bytes, formula, variables)?,
                guide.is_sample(),
            ));
        }
        let task = Self::decode(bytes.strip_prefix(&formula)?).ok()?;
        let is_sound = (task.progress.first..task.end).contains(&task.start)
            && task.end <= guide.regions()
            && (task.path.is_empty() || task.regions() == 1)
            && task.path.iter().all(|literal| (1..=variables).contains(&literal.unsigned_abs()));
        is_sound.then_some(task)
    }

    pub fn regions(&self) -> u32 {
        self.end - self.start
    }

    /// Gives away the later half of its regions.
    pub fn halve(&mut self) -> Self {
        let middle = self.start + self.regions().div_ceil(2);
        Self::new(middle, std::mem::replace(&mut self.end, middle), Vec::new(), self.progress.is_sample)
    }

    /// Gives away the part of its one region in which the variable is false.
    pub fn branch(&mut self, variable: i32) -> Self {
        let given =
            Self::new(self.start, self.end, [&self.path[..], &[-variable]].concat(), self.progress.is_sample);
        self.path.push(variable);
        given
    }

    /// Adds CPU time to the task's current region.
    pub fn charge(&mut self, ticks: u64) {
        let (at, all) = ((self.start - self.progress.first) as usize, &mut self.progress.ticks);
        all.resize(all.len().max(at + 1), 0);
        all[at] = all[at].saturating_add(ticks);
    }
}
