//! What the worker asks `/proc` about itself and the processes of its attempts.

use covey_sdk::process_tree::{Process, ProcessTree};
use rustix::time::{ClockId, clock_gettime};

/// A process and its descendants, without those that have ended.
pub(crate) fn live_subtree(tree: &ProcessTree, root: &Process) -> Vec<Process> {
    tree.subtree(root.pid).into_iter().filter(|process| !process.is_zombie).collect()
}

/// The children of this process's first thread, which adopts all orphans.
/// Listing them is far quicker than reading a whole [`ProcessTree`].
pub(crate) fn adopted() -> Option<Vec<i32>> {
    let children = procfs::process::Process::myself().ok()?.task_main_thread().ok()?.children().ok()?;
    Some(children.into_iter().map(|pid| pid as i32).collect())
}

/// The present time on the clock of [`Process::start`].
pub(crate) fn now() -> u64 {
    let (time, rate) = (clock_gettime(ClockId::Boottime), procfs::ticks_per_second());
    time.tv_sec as u64 * rate + time.tv_nsec as u64 * rate / 1_000_000_000
}

/// The most memory that this process has had resident. The kernel starts a child's own peak from there.
pub(crate) fn own_peak() -> u64 {
    procfs::process::Process::myself().and_then(|it| it.status()).ok().and_then(|it| it.vmhwm).unwrap_or(0)
        << 10
}
