//! Promotion: a task that turns out hard becomes a splittable job, which can use the threads that no task needs.
//!
//! Its attempt is stopped, and only its best lemmas go along. That wastes a part of the attempt's work, so
//! a task is promoted only once the spare threads have wasted about as much.

use std::time::Duration;

use super::{AttemptId, Tally};
use crate::{Moment, PeerKey};

/// A task that ends sooner would be over before the new job's workers have read their input.
const LEAST_AGE: Duration = Duration::from_secs(1);
/// One part in so many of an attempt's running time counts as lost when it is stopped.
const LOST_PART: u32 = 4;

impl Tally {
    /// Whether every task that lacks a result is being worked on, so that free threads are of no use to the step.
    pub fn has_begun_all(&self) -> bool {
        self.count_unbegun() == 0 && self.waiting.is_empty()
    }

    /// The attempts that are worth stopping, oldest first. `wasted` is the spare threads' idle time, all together.
    pub fn promotable(&self, now: Moment, wasted: Duration) -> Vec<(PeerKey, AttemptId, u64)> {
        let mut found = Vec::new();
        for (peer, attempts) in &self.attempts {
            for (id, attempt) in attempts {
                let age = now.saturating_sub(attempt.since);
                let is_plain = self.open.get(&attempt.task).is_some_and(|open| !open.is_promoted);
                if is_plain && age >= LEAST_AGE && age / LOST_PART <= wasted {
                    found.push((attempt.since, (*peer, *id, attempt.task)));
                }
            }
        }
        found.sort();
        found.into_iter().map(|(_, attempt)| attempt).collect()
    }

    /// While a task is promoted, it gets no attempts.
    pub fn set_promoted(&mut self, task: u64, is_promoted: bool) {
        self.revise(task, |open| open.is_promoted = is_promoted);
    }

    pub fn is_promoted(&self, task: u64) -> bool {
        self.open.get(&task).is_some_and(|open| open.is_promoted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ids::peer, tally::Rules};

    const SECOND: Duration = Duration::from_secs(1);

    fn with_one_attempt() -> Tally {
        let mut tally = Tally::new(Rules { runs: 1, quorum: 1, retries: 0, races: false }, 1);
        assert!(!tally.has_begun_all());
        tally.handle_start(Moment::ZERO, peer(0), AttemptId(7), 0);
        tally
    }

    #[test]
    fn an_old_attempt_is_stopped_only_after_spare_threads_have_wasted_as_much() {
        let tally = with_one_attempt();
        assert_eq!(tally.promotable(SECOND / 2, SECOND * 99), []);
        assert_eq!(tally.promotable(SECOND * 400, SECOND * 99), []);
        assert_eq!(tally.promotable(SECOND * 400, SECOND * 100), [(peer(0), AttemptId(7), 0)]);
    }

    #[test]
    fn a_promoted_task_needs_no_slot_until_it_is_demoted() {
        let mut tally = with_one_attempt();
        tally.set_promoted(0, true);
        tally.abandon_attempts();
        assert!(tally.has_begun_all() && tally.wanted().slots == 0);
        tally.set_promoted(0, false);
        assert!(!tally.has_begun_all() && tally.wanted().slots == 1);
    }
}
