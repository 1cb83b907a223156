//! How hard the thread that simplifies for all works at that, and when it hands its formula over.
//!
//! Every other thread then loads that formula, and loses a little time by it. So the formula must have shrunk, and
//! the gaps grow with the length of the search.

use std::time::Duration;

use covey_cores::{Progress, Setting};

use crate::derived::Size;

/// What must be left at most of the variables, or of the clauses, in percent.
const SHRUNK: Size = Size { variables: 97, clauses: 90 };
/// The search between two formulas takes at least this many times as long as writing one.
const COST_FACTOR: u32 = 20;

/// A job's only thread writes formulas only for later peers and later runs, so it first searches for this long.
const LONE_WARMUP: Duration = Duration::from_secs(10);

/// The simplifier's effort grows with the job's threads, up to this many. It then hardly searches any more.
const MOST_THREADS: usize = 16;

/// The share of its search time that Kissat spends on sweeping, which finds equivalent variables.
const SWEEP_PER_MILLE: i32 = 100;
const ELIMINATION: Interval = Interval { alone: 500, small_job: 100, large_job: 30 };
const PROBING: Interval = Interval { alone: 100, small_job: 40, large_job: 20 };
/// The share of sweeping rises by Kissat's own in this time, so that elimination shrinks the formula first.
const SWEEP_STEP: Duration = Duration::from_millis(500);

/// The base of Kissat's interval between two rounds of one kind of simplification.
struct Interval {
    /// Kissat's own setting.
    alone: i32,
    /// In a job of two threads.
    small_job: i32,
    /// In a job of the most threads.
    large_job: i32,
}

impl Interval {
    fn at(&self, threads: i32) -> i32 {
        if threads == 1 {
            self.alone
        } else {
            self.small_job.min(self.large_job * MOST_THREADS as i32 / threads)
        }
    }
}

/// Kissat fits its simplification to its own search, but this thread must keep up with the search of the whole job.
/// `searched` is its CPU time since its core was loaded.
pub(super) fn effort(job_threads: usize, searched: Duration) -> [Setting; 3] {
    let threads = job_threads.clamp(1, MOST_THREADS) as i32;
    let times = f64::min(threads.into(), 1.0 + searched.div_duration_f64(SWEEP_STEP));
    let sweep = (times * f64::from(SWEEP_PER_MILLE)) as i32;
    [(c"sweepeffort", sweep), (c"eliminateint", ELIMINATION.at(threads)), (c"probeint", PROBING.at(threads))]
}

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
    /// With a proof, the id ends with the worker's mark, so that a false clause of its formulas can be traced.
    pub fn new(warmup: Warmup, mark: Option<u32>) -> Self {
        let id = fastrand::u64(1..);
        Self {
            id: mark.map_or(id, |mark| (id | 1) << 32 | u64::from(mark)),
            warmup,
            next: warmup.cpu_time,
            has_published: false,
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_effort_is_kissats_own_for_one_thread_and_grows_with_the_job_and_the_time() {
        let values = |threads, seconds| effort(threads, Duration::from_secs(seconds)).map(|(_, value)| value);
        assert_eq!([values(0, 60), values(1, 60)], [[100, 500, 100]; 2]);
        assert_eq!(
            [values(2, 60), values(16, 1), values(4000, 1 << 40)],
            [[200, 100, 40], [300, 30, 20], [1600, 30, 20]]
        );
    }
}
