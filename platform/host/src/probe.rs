//! Asking the machine something without waiting long for it.

use std::time::Duration;

use tokio::{
    task::{JoinHandle, spawn_blocking},
    time::timeout,
};

pub(crate) const TIMEOUT: Duration = Duration::from_millis(250);

/// Reads files on another thread, with a timeout. A read that hangs is not started again, so it blocks only one thread.
pub struct Probe<T>(Option<JoinHandle<T>>);

impl<T> Default for Probe<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: Send + 'static> Probe<T> {
    pub async fn read(&mut self, read: fn() -> T) -> Option<T> {
        let outcome = timeout(TIMEOUT, self.0.get_or_insert_with(|| spawn_blocking(read))).await.ok()?;
        self.0 = None;
        outcome.ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_probe_that_hangs_is_given_up_and_not_started_again() {
        static GATE: std::sync::Barrier = std::sync::Barrier::new(2);
        let mut probe = Probe::default();
        assert_eq!((probe.read(|| _ = GATE.wait()).await, probe.read(|| ()).await), (None, None));
        GATE.wait();
    }
}
