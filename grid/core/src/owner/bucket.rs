//! A cap on bandwidth.

use std::time::Duration;

use crate::Moment;

/// How far traffic may run ahead of the rate after a quiet time.
const BURST: Duration = Duration::from_millis(250);

#[derive(Debug, Default)]
pub struct Bucket {
    /// In bytes a second.
    pub rate: Option<u64>,
    /// When the traffic so far would have passed, at the rate.
    caught_up: Moment,
}

impl Bucket {
    /// How long further traffic must wait.
    pub fn delay(&self, now: Moment) -> Duration {
        self.rate.map_or(Duration::ZERO, |_| self.caught_up.saturating_sub(now + BURST))
    }

    pub fn spend(&mut self, now: Moment, bytes: usize) {
        if let Some(rate) = self.rate {
            self.caught_up =
                self.caught_up.max(now) + Duration::from_secs_f64(bytes as f64 / rate.max(1) as f64);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn traffic_keeps_to_the_rate_and_a_quiet_time_earns_only_a_burst() {
        let (mut bucket, start) =
            (Bucket { rate: Some(1000), ..Bucket::default() }, Duration::from_secs(500));
        let end = (0..41).fold(start, |now, _| {
            bucket.spend(now, 250);
            now + bucket.delay(now)
        });
        assert_eq!(end - start, Duration::from_secs(10));
    }
}
