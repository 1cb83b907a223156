//! What the hub has acknowledged outlasts every crash. Only damage to stored data may undo it.

use super::{Violation, ensure};
use crate::{history::History, workload::TaskName};

/// Judges a job that the hub has dropped, or whose reported result is gone or has changed.
pub(crate) fn result_changed(history: &History, job: usize) -> Result<(), Violation> {
    ensure(history.damages > 0, Violation::ResultChanged { job })
}

/// Judges the checkpoint that an attempt was given, beside the last one acknowledged before it asked.
pub(crate) fn checkpoint(
    history: &History,
    task: TaskName,
    acknowledged: u64,
    given: u64,
) -> Result<(), Violation> {
    // A deposed leader can still let an attempt begin. It then fences it, or can commit nothing for it.
    let may_be_stale = history.faults.contains(&crate::Fault::DeposeHub);
    ensure(given >= acknowledged || history.damages > 0 || may_be_stale, Violation::CheckpointLost(task))
}
