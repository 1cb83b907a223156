//! Detecting a worker that is alive but makes no progress. Not part of the public interface.
//!
//! Silence alone proves nothing: a worker may be loading, starved by the machine's owner, frozen for the
//! owner, or waiting for its input. So the watchdog also checks whether the worker's threads want to run.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use covey_platform::process::{is_stopped, may_want_to_run};

/// How often the watchdog checks. It counts checks and not time, so a host that was itself stopped for a while
/// does not blame its worker.
pub const PERIOD: Duration = Duration::from_secs(1);
/// A silent worker is stuck after this many checks in a row that find it stopped, or all its threads asleep.
const IDLE_CHECKS: u64 = 5;
/// Even a busy worker may be silent no longer than this, unless its host allows more.
const LONGEST_SILENCE: Duration = Duration::from_secs(600);

/// How far the host has got with sending a worker's input. The sender writes it, and the watchdog reads it.
#[derive(Default)]
pub(crate) struct InputProgress {
    /// False while the worker may be waiting for its host to find more input.
    pub is_workers_turn: AtomicBool,
    /// Whether the worker has accepted input since the last check.
    pub has_taken_input: AtomicBool,
}

pub struct Watchdog {
    is_idle: Box<dyn Fn() -> bool + Send + Sync>,
    is_frozen: Box<dyn Fn() -> bool + Send + Sync>,
    pub(crate) longest_silence: Duration,
    silent_checks: u64,
    idle_checks: u64,
}

impl Watchdog {
    /// `root` is the first of the worker's processes, or `None` if they cannot be seen, as in a virtual machine.
    pub fn new(root: Option<u32>, is_frozen: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self::with_probes(move || root.is_some_and(|root| !may_want_to_run(root as i32)), is_frozen)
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
            silent_checks: 0,
            idle_checks: 0,
        }
    }

    pub(crate) fn reset(&mut self) {
        (self.silent_checks, self.idle_checks) = (0, 0);
    }

    /// Call it after each [`PERIOD`] without a report. If the worker is stuck, it returns the seconds of silence.
    pub(crate) fn check(&mut self, input: &InputProgress) -> Option<u64> {
        if input.has_taken_input.swap(false, Relaxed)
            || !input.is_workers_turn.load(Relaxed)
            || (self.is_frozen)()
        {
            self.reset();
            return None;
        }
        self.silent_checks += 1;
        let is_idle = self.silent_checks > 1 && (self.is_idle)();
        self.idle_checks = if is_idle { self.idle_checks + 1 } else { 0 };
        (self.idle_checks >= IDLE_CHECKS || self.silent_checks > self.longest_silence.as_secs())
            .then_some(self.silent_checks)
    }
}

/// Notices a child that stays stopped while its parent runs. A freeze for the owner stops both.
#[derive(Default)]
pub struct StopDetector {
    stopped_for: Duration,
}

impl StopDetector {
    /// `period` is the time between two calls of this method.
    pub fn has_stayed_stopped(&mut self, pid: i32, period: Duration) -> bool {
        self.stopped_for = if is_stopped(pid) { self.stopped_for + period } else { Duration::ZERO };
        self.stopped_for >= PERIOD * IDLE_CHECKS as u32
    }
}
