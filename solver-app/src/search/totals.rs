//! What a worker's threads count.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use covey_sdk::Report;

use super::counters;

#[derive(Clone, Copy)]
pub(crate) enum Total {
    Conflicts,
    Shared,
    Filtered,
    Imported,
    Dropped,
    Used,
}

const NAMES: [&str; 6] = [
    counters::CONFLICTS,
    counters::LEMMAS_SHARED,
    counters::LEMMAS_FILTERED,
    counters::LEMMAS_IMPORTED,
    counters::LEMMAS_DROPPED,
    counters::LEMMAS_USED,
];

#[derive(Default)]
pub(crate) struct Totals {
    counted: [AtomicU64; NAMES.len()],
    reported: [AtomicU64; NAMES.len()],
}

impl Totals {
    pub fn add(&self, total: Total, amount: u64) {
        self.counted[total as usize].fetch_add(amount, Relaxed);
    }

    pub fn get(&self, total: Total) -> u64 {
        self.counted[total as usize].load(Relaxed)
    }

    /// The counts since the last call.
    pub fn drain(&self) -> impl Iterator<Item = Report> {
        self.counted.iter().zip(&self.reported).zip(NAMES).filter_map(|((counted, reported), name)| {
            let now = counted.load(Relaxed);
            let amount = now.saturating_sub(reported.fetch_max(now, Relaxed));
            (amount > 0).then_some(Report::Count(name, amount))
        })
    }
}
