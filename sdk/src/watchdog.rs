//! Noticing a worker that lives and gets nowhere. Not part of the public interface.
//!
//! Silence alone proves nothing: a worker may be loading, starved by the machine's owner, frozen for the
//! owner, or waiting for its input. So the watchdog also looks at whether its threads want to run.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use procfs::process::{Process, all_processes};

/// How often the watchdog looks. It counts its looks, so that a host that was itself stopped blames nobody.
pub const PERIOD: Duration = Duration::from_secs(1);
/// A silent worker is stuck after so many looks in a row at which it is stopped, or all its threads sleep.
const IDLE_LOOKS: u64 = 5;
/// Even a busy worker may be silent no longer, unless its host allows more.
const LONGEST_SILENCE: Duration = Duration::from_secs(600);

/// What the sender of a worker's orders tells its watchdog.
#[derive(Default)]
pub(crate) struct Feeding {
    /// False while the worker may be waiting for its host to find the input.
    pub is_workers_turn: AtomicBool,
    pub has_taken_input: AtomicBool,
}

pub struct Watchdog {
    is_idle: Box<dyn Fn() -> bool + Send + Sync>,
    is_frozen: Box<dyn Fn() -> bool + Send + Sync>,
    pub(crate) longest_silence: Duration,
    silent_looks: u64,
    idle_looks: u64,
}

impl Watchdog {
    /// `root` is the first of the worker's processes, or `None` if they cannot be seen, as in a virtual machine.
    pub fn new(root: Option<u32>, is_frozen: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self::with_probes(move || root.is_some_and(|root| !wants_to_run(root as i32)), is_frozen)
    }

    /// `is_idle` says whether the worker is stopped, or all its threads sleep.
    pub fn with_probes(
        is_idle: impl Fn() -> bool + Send + Sync + 'static,
        is_frozen: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Self {
        Self {
            is_idle: Box::new(is_idle),
            is_frozen: Box::new(is_frozen),
            longest_silence: LONGEST_SILENCE,
            silent_looks: 0,
            idle_looks: 0,
        }
    }

    pub(crate) fn reset(&mut self) {
        (self.silent_looks, self.idle_looks) = (0, 0);
    }

    /// Call it after each [`PERIOD`] without a report. Returns why the worker counts as stuck.
    pub(crate) fn look(&mut self, feeding: &Feeding) -> Option<String> {
        if feeding.has_taken_input.swap(false, Relaxed)
            || !feeding.is_workers_turn.load(Relaxed)
            || (self.is_frozen)()
        {
            self.reset();
            return None;
        }
        self.silent_looks += 1;
        let is_idle = self.silent_looks > 1 && (self.is_idle)();
        self.idle_looks = if is_idle { self.idle_looks + 1 } else { 0 };
        (self.idle_looks >= IDLE_LOOKS || self.silent_looks > self.longest_silence.as_secs())
            .then(|| format!("made no progress for {} s", self.silent_looks))
    }
}

/// Whether none of these processes is stopped, and one of their threads runs or waits for a disk.
fn wants_to_run(root: i32) -> bool {
    let mut children = BTreeMap::<_, Vec<_>>::new();
    for stat in all_processes().into_iter().flatten().flatten().flat_map(|process| process.stat()) {
        children.entry(stat.ppid).or_default().push(stat.pid);
    }
    let (mut unseen, mut states) = (vec![root], Vec::new());
    while let Some(pid) = unseen.pop() {
        unseen.extend(children.remove(&pid).unwrap_or_default());
        let threads = Process::new(pid).and_then(|process| process.tasks()).into_iter().flatten().flatten();
        states.extend(threads.flat_map(|thread| thread.stat()).map(|stat| stat.state));
    }
    !states.iter().any(|state| is_stop(*state)) && states.iter().any(|state| matches!(state, 'R' | 'D'))
}

/// By a signal, or by a debugger.
fn is_stop(state: char) -> bool {
    matches!(state, 'T' | 't')
}

/// Notices a child that stays stopped while its parent runs. A freeze for the owner stops both.
#[derive(Default)]
pub struct StopDetector {
    stopped_for: Duration,
}

impl StopDetector {
    /// `period` is how often it is called.
    pub fn has_stayed_stopped(&mut self, pid: i32, period: Duration) -> bool {
        let is_stopped = Process::new(pid).and_then(|it| it.stat()).is_ok_and(|stat| is_stop(stat.state));
        self.stopped_for = if is_stopped { self.stopped_for + period } else { Duration::ZERO };
        self.stopped_for >= PERIOD * IDLE_LOOKS as u32
    }
}
