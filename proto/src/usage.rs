//! Reading the accounts' rows, and counting a worker's time.

use std::time::Duration;

use crate::v1;

impl v1::UsageRow {
    pub fn user_name(&self) -> &str {
        if self.user.is_empty() { "(unknown)" } else { &self.user }
    }

    /// Its core-hours, its GPU-hours, and its lost core-hours.
    pub fn hours(&self) -> [f64; 3] {
        [self.core_micros, self.gpu_micros, self.lost_micros].map(|micros| micros as f64 / 3.6e9)
    }
}

/// How long an attempt has run, and how long it had when it last made a checkpoint.
#[derive(Clone, Copy, Default)]
pub struct AttemptTime {
    pub ran: Duration,
    pub saved: Duration,
}

/// The time of a worker's attempts that have ended.
pub struct WorkerClock(v1::WorkerTime);

impl WorkerClock {
    /// `id` must be random.
    pub fn new(id: u64) -> Self {
        Self(v1::WorkerTime { worker: id, ..Default::default() })
    }

    pub fn handle_end(&mut self, AttemptTime { ran, saved }: AttemptTime, is_evicted: bool) {
        self.0.ran_micros += ran.as_micros() as u64;
        self.0.lost_micros += if is_evicted { ran.saturating_sub(saved).as_micros() as u64 } else { 0 };
    }

    /// The totals for the next note.
    pub fn read(&mut self, running: impl Iterator<Item = AttemptTime>) -> v1::WorkerTime {
        self.0.note += 1;
        running.fold(self.0, |mut time, AttemptTime { ran, saved }| {
            time.ran_micros += ran.as_micros() as u64;
            time.unsaved_micros += ran.saturating_sub(saved).as_micros() as u64;
            time
        })
    }
}
