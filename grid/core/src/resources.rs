//! The amounts by which peers find each other in a CAN.

use crate::matchmaking::{Amounts, GPUS};

/// GPUs, cores, bytes of memory and bytes of disk: each is one dimension of the CAN.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Resources(pub [u64; Self::KINDS]);

impl Resources {
    pub const KINDS: usize = 4;

    pub fn new(gpus: u64, cores: u64, memory: u64, disk: u64) -> Self {
        Self([gpus, cores, memory, disk])
    }

    pub fn cores(self) -> u64 {
        self.0[1]
    }

    pub fn with_memory_up_to(mut self, bytes: u64) -> Self {
        self.0[2] = self.0[2].min(bytes);
        self
    }

    pub fn covers(self, needs: Self) -> bool {
        self.0.iter().zip(needs.0).all(|(have, need)| *have >= need)
    }

    /// What is left after so many tasks have taken their `needs`.
    pub fn less(self, needs: Self, tasks: usize) -> Self {
        Self(std::array::from_fn(|kind| {
            self.0[kind].saturating_sub(needs.0[kind].saturating_mul(tasks as u64))
        }))
    }
}

impl From<&Amounts> for Resources {
    fn from(amounts: &Amounts) -> Self {
        Self::new(
            amounts.counted.get(GPUS).copied().unwrap_or(0),
            amounts.cores,
            amounts.memory,
            amounts.disk,
        )
    }
}
