//! What a sample of cubes says of the others.
//!
//! It bounds no total. One cube that was not drawn can take longer than all others together, and the lemmas of a
//! whole run can make most cubes trivial. Whatever the times are, it does bound how many cubes are slower than its slowest.

use crate::{Snapshot, Verdict};

/// The chance that more cubes are slower than [`Estimate::slower`] says.
const RISK: f64 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub cubes: u32,
    pub sampled: usize,
    /// Sampled cubes that are still open. With any, all the times are too low.
    pub unfinished: usize,
    /// The CPU time of the sample, and of its slowest cube.
    pub spent_seconds: f64,
    pub slowest_seconds: f64,
    /// At most so many cubes take longer than that one. `None` if the sample is unfinished.
    pub slower: Option<u32>,
}

impl Estimate {
    /// Returns `None` unless the job solves a sample.
    pub fn of(snapshot: &Snapshot) -> Option<Self> {
        let times = Vec::from_iter(snapshot.is_sample().then(|| snapshot.rows())?.map(|row| row.cpu_seconds));
        let unfinished = snapshot.rows().filter(|row| row.verdict == Verdict::Open).count();
        Some(Self::from_times(&times, snapshot.listed, unfinished))
    }

    fn from_times(times: &[f64], cubes: u32, unfinished: usize) -> Self {
        let (sampled, slowest_seconds) = (times.len(), times.iter().copied().fold(0.0, f64::max));
        // A sample misses all of the slowest cubes of this share with at most that risk.
        let share = 1.0 - RISK.powf(1.0 / sampled as f64);
        let slower =
            (unfinished == 0).then(|| ((share * f64::from(cubes)) as u32).min(cubes - sampled as u32));
        Self { cubes, sampled, unfinished, spent_seconds: times.iter().sum(), slowest_seconds, slower }
    }

    /// The CPU time of all cubes, if they are like those of the sample.
    pub fn cpu_seconds(&self) -> f64 {
        self.spent_seconds / self.sampled as f64 * f64::from(self.cubes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bound_holds_95_times_in_100_however_skewed_the_times_are() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (power, size) in [(1, 2), (-1, 30), (-3, 200)] {
            let all = Vec::from_iter((0..1000).map(|_| rng.f64().powi(power)));
            let holds = |_: &u32| {
                let estimate = Estimate::from_times(&rng.choose_multiple(all.iter().copied(), size), 1000, 0);
                Some(all.iter().filter(|time| **time > estimate.slowest_seconds).count() as u32)
                    <= estimate.slower
            };
            let held = (0..2000).filter(holds).count();
            assert!((1875..1980).contains(&held), "{size}: {held}");
        }
    }

    #[test]
    fn a_whole_sample_is_exact_and_an_unfinished_one_bounds_nothing() {
        let whole = Estimate::from_times(&[1.0, 2.0, 6.0], 3, 0);
        assert_eq!((whole.cpu_seconds(), whole.slowest_seconds, whole.slower), (9.0, 6.0, Some(0)));
        assert_eq!(Estimate::from_times(&[1.0, 3.0], 100, 1).slower, None);
    }
}
