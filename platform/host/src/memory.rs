//! How much memory the nodelet's programs can have.

use covey_platform::memory::Memory;

use crate::system::DescendantsMemory;

/// A machine that reports less than this free still has a little to give, from its caches or its swap.
const LEAST_BUDGET: u64 = 256 << 20;

/// The memory that workers may use where no owner's terms apply: what they hold, plus their share of what is free.
pub struct LocalBudget {
    nodelets: u64,
    /// `None` for the first reading, which skips the scan of processes so as not to delay a worker's start.
    descendants: Option<DescendantsMemory>,
}

impl LocalBudget {
    /// `nodelets` is the number of nodelets that share the machine.
    pub fn new(nodelets: usize) -> Self {
        Self { nodelets: nodelets.max(1) as u64, descendants: None }
    }

    pub fn read(&mut self) -> Option<u64> {
        let held = self.descendants.as_mut().map_or(0, DescendantsMemory::read);
        self.descendants.get_or_insert_default();
        let Memory { total, available } = Memory::read()?;
        Some((held + available / self.nodelets).max(LEAST_BUDGET.min(total / 2 / self.nodelets)))
    }
}
