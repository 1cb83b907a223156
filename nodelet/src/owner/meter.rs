//! The one cap on bandwidth, which all links and downloads share.

use std::sync::{Mutex, MutexGuard};

use covey_core::owner::Bucket;
use tokio::time::Instant;

pub(crate) struct Meter {
    bucket: Mutex<Bucket>,
    start: Instant,
}

impl Meter {
    pub fn new() -> Self {
        Self { bucket: Mutex::default(), start: Instant::now() }
    }

    pub fn set_rate(&self, rate: Option<u64>) {
        self.bucket().rate = rate;
    }

    pub fn has_room(&self) -> bool {
        self.bucket().delay(self.start.elapsed()).is_zero()
    }

    pub fn count(&self, bytes: usize) {
        self.bucket().spend(self.start.elapsed(), bytes);
    }

    /// Counts the bytes, and waits until the cap allows more.
    pub async fn pace(&self, bytes: usize) {
        self.count(bytes);
        let delay = self.bucket().delay(self.start.elapsed());
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
    }

    fn bucket(&self) -> MutexGuard<'_, Bucket> {
        self.bucket.lock().expect("a panic ends the process")
    }
}
