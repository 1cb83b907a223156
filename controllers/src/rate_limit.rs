//! A limit on the rate of writes, so that churn among many peers cannot flood the API server.

use std::{sync::Mutex, time::Duration};

use tokio::time::Instant;

pub(crate) struct RateLimit {
    interval: Duration,
    /// How far writes may run ahead of the rate after a quiet time.
    burst: Duration,
    /// When the writes so far would all have been made, at the rate.
    caught_up: Mutex<Instant>,
}

impl RateLimit {
    pub fn new(per_second: u32, burst: u32) -> Self {
        let interval = Duration::from_secs(1) / per_second;
        Self { interval, burst: interval * burst, caught_up: Mutex::new(Instant::now()) }
    }

    /// Waits until `count` more writes are allowed. Returns true if they were allowed at once.
    pub async fn wait(&self, count: u32) -> bool {
        let delay = {
            let mut caught_up = self.caught_up.lock().expect("a panic ends the process");
            *caught_up = Instant::now().max(*caught_up) + self.interval * count;
            caught_up.duration_since(Instant::now()).saturating_sub(self.burst)
        };
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        delay.is_zero()
    }
}
