//! When the thread that simplifies for all hands its formula over.
//!
//! Every other thread then loads that formula, and loses a little time by it. So the formula must have shrunk, and
//! the gaps grow with the length of the search.

use std::time::Duration;

use covey_cores::Progress;

use crate::derived::Size;

/// What must be left at most of the variables, or of the clauses, in percent.
const SHRUNK: Size = Size { variables: 97, clauses: 90 };
/// The search between two formulas takes at least this many times as long as writing one.
const COST_FACTOR: u32 = 20;

/// A job's only thread writes formulas only for later peers and later runs, so it first searches for this long.
const LONE_WARMUP: Duration = Duration::from_secs(10);

/// What the simplifier must have done before its first formula.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Warmup {
    pub conflicts: u64,
    pub cpu_time: Duration,
}

pub(super) struct Simplifier {
    /// The id of all its formulas.
    pub id: u64,
    warmup: Warmup,
    /// The thread's CPU time before which it hands nothing over.
    next: Duration,
    pub has_published: bool,
}

impl Simplifier {
    pub fn new(warmup: Warmup) -> Self {
        Self { id: fastrand::u64(1..), warmup, next: warmup.cpu_time, has_published: false }
    }

    /// `latest` is the size of the simplified formula that the other threads have.
    pub fn is_due(
        &self,
        progress: &Progress,
        cpu_time: Duration,
        latest: Option<Size>,
        is_alone: bool,
    ) -> bool {
        let has_shrunk = |latest: Size| {
            progress.variables * 100 < latest.variables * SHRUNK.variables
                || progress.clauses * 100 < latest.clauses * SHRUNK.clauses
        };
        progress.conflicts >= self.warmup.conflicts
            && cpu_time >= self.next
            && (!is_alone || cpu_time >= LONE_WARMUP)
            && latest.is_none_or(has_shrunk)
    }

    /// Takes the thread's CPU time before and after it wrote a formula.
    pub fn handle_published(&mut self, before: Duration, after: Duration) {
        self.has_published = true;
        if !self.warmup.cpu_time.is_zero() {
            self.next = after + (after / 2).max((after - before) * COST_FACTOR);
        }
    }
}
