//! How many threads work on cubes under the strategy `Auto`.
//!
//! Nobody knows when the threads on the whole formula will finish, so they are taken to need as long again as they
//! have had. Cubes get more threads while they would beat that at their present pace, and fewer when they would not.

use covey_sdk::Progress;

/// Slots take cubes in this order, in each run of eight. Slots 0 and 1 never do, so two threads are a portfolio.
const ORDER: [u32; 6] = [2, 6, 3, 7, 4, 0];
/// The numbers of those that can take cubes at once. Some always do, since only closed cubes outlast all peers.
const LEVELS: [usize; 4] = [1, 2, 4, 6];
const INITIAL: usize = 1;

#[derive(Debug)]
pub(super) struct Balance {
    level: usize,
}

impl Default for Balance {
    fn default() -> Self {
        Self { level: INITIAL }
    }
}

impl Balance {
    pub fn takes_cubes(&self, slot: u32) -> bool {
        slot > 1 && ORDER[..LEVELS[self.level]].contains(&(slot % 8))
    }

    pub fn handle_progress(&mut self, Progress { closed, per_second, running, .. }: Progress) {
        let best_pace = per_second * ORDER.len() as f64 / LEVELS[self.level] as f64;
        let would_win = 1.0 - closed < best_pace * running.as_secs_f64();
        self.level =
            if would_win { (self.level + 1).min(LEVELS.len() - 1) } else { self.level.saturating_sub(1) };
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn cubes_gain_threads_while_they_would_win_and_lose_all_but_a_few_when_they_stall() {
        let mut balance = Balance::default();
        let mut after = |per_second| {
            balance.handle_progress(Progress::new(0.5, per_second, Duration::from_secs(100)));
            (0..16).filter(|slot| balance.takes_cubes(*slot)).count()
        };
        assert_eq!(
            [0.01, 0.01, 0.01, 0.004, 0.0, 0.0, 0.0, 0.001].map(&mut after),
            [8, 11, 11, 8, 4, 2, 2, 4]
        );
    }
}
