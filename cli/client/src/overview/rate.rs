//! A job's rate, from the counts in its statuses.
//!
//! Tasks can end less often than statuses arrive. So a rate is measured between two statuses in which the count rose.

use std::collections::VecDeque;

const SAMPLES: usize = 150;
/// Statuses that come closer together than this give no rate of their own.
const SHORTEST_SECONDS: f64 = 1.0;
/// A rate is measured over this much work, if the samples reach back that far.
const ENOUGH_COUNT: i64 = 20;

#[derive(Default)]
pub(super) struct Rate {
    /// The last status: when it arrived, and its count.
    last: Option<(f64, i64)>,
    /// The same for the recent statuses in which the count rose.
    rises: VecDeque<(f64, i64)>,
    /// Pairs of a time and the rate then.
    pub history: VecDeque<(f64, f64)>,
}

impl Rate {
    pub fn note(&mut self, now: f64, count: i64) {
        match self.last {
            Some((time, _)) if now - time < SHORTEST_SECONDS => return,
            Some((_, before)) if count > before => self.rises.push_back((now, count)),
            // A retry takes the failed tasks out of the count.
            Some((_, before)) if count < before => self.rises.clear(),
            _ => {}
        }
        self.last = Some((now, count));
        self.history.extend(self.measure(now).map(|rate| (now, rate)));
        self.rises.drain(..self.rises.len().saturating_sub(SAMPLES));
        self.history.drain(..self.history.len().saturating_sub(SAMPLES));
    }

    /// When the count last rose.
    pub fn last_rise(&self) -> Option<f64> {
        self.rises.back().map(|(time, _)| *time)
    }

    fn measure(&self, now: f64) -> Option<f64> {
        let (latest, count) = *self.rises.back()?;
        let earlier = self.rises.iter().rev().skip(1).zip(1..);
        let ((start, base), gaps) =
            earlier.clone().find(|(it, _)| count - it.1 >= ENOUGH_COUNT).or(earlier.last())?;
        // Once the next rise is well overdue, the wait for it counts, so that a job that has stalled tends to 0.
        let end = latest.max(now - 2.0 * (latest - start) / f64::from(gaps));
        Some((count - base) as f64 / (end - start))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_job_reads_steadily_and_a_stalled_one_falls() {
        let mut rate = Rate::default();
        (0..100).map(|step| f64::from(step) * 2.04).for_each(|now| rate.note(now, (now * 0.17) as i64));
        assert!(rate.history.len() > 90 && rate.history.iter().all(|(_, rate)| (0.15..0.2).contains(rate)));
        (100..400).for_each(|step| rate.note(f64::from(step) * 2.04, 34));
        assert!(rate.history.back().unwrap().1 < 0.04);
    }
}
