//! A solver thread's clocks. In a deterministic search both follow the thread's counted work, and not the machine.

use std::{
    cell::Cell,
    sync::LazyLock,
    time::{Duration, Instant},
};

use covey_sdk::pacing;

/// About what a tick of Kissat's takes, which is a visit to a line of the processor's cache.
pub(super) const TICK_NANOS: u64 = 10;

thread_local! {
    static COUNTED: Cell<Option<Duration>> = const { Cell::new(None) };
}

/// From now on, only [`count`] moves this thread's clocks.
pub(super) fn follow_work() {
    COUNTED.set(Some(Duration::ZERO));
}

/// Counts work that takes about so many nanoseconds.
pub(super) fn count(nanos: u64) {
    COUNTED.set(COUNTED.get().map(|time| time + Duration::from_nanos(nanos)));
}

pub(super) fn cpu_time() -> Duration {
    COUNTED.get().unwrap_or_else(pacing::cpu_time)
}

/// The time since some moment. It is far cheaper to read than the CPU time.
pub(super) fn now() -> Duration {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    COUNTED.get().unwrap_or_else(|| START.elapsed())
}
