//! Detecting whether the owner is using the machine. A signal that fails or hangs is left out, and reported.

use std::{collections::BTreeMap, os::fd::OwnedFd, time::Duration};

use tokio::{
    task::{JoinHandle, spawn_blocking},
    time::{Instant, timeout},
};

use super::config::{OwnerConfig, Signal};
use crate::linux::{self, Logind};

const PROBE_TIMEOUT: Duration = Duration::from_millis(250);
/// How long to wait before logind is tried again, after it has failed.
const RETRY_AFTER: Duration = Duration::from_secs(60);
/// Ticks are hundredths of a second, so shorter samples say little.
const SHORTEST_SAMPLE: Duration = Duration::from_millis(400);
/// How long other programs must be quiet before work resumes. It is shorter than the default `releaseAfter`,
/// so that a short burst of load only freezes work, and does not send it away.
const QUIET: Duration = Duration::from_secs(20);

/// Reads files on another thread, with a timeout. A read that hangs is not started again, so it blocks only one thread.
pub(super) struct Probe<T>(Option<JoinHandle<T>>);

impl<T> Default for Probe<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: Send + 'static> Probe<T> {
    pub async fn read(&mut self, read: fn() -> T) -> Option<T> {
        let outcome =
            timeout(PROBE_TIMEOUT, self.0.get_or_insert_with(|| spawn_blocking(read))).await.ok()?;
        self.0 = None;
        outcome.ok()
    }
}

/// The processor load from programs other than Covey's.
#[derive(Default)]
struct Load {
    /// When the last sample was taken, and those programs' ticks until then.
    sample: Option<(Instant, i64)>,
    high_samples: u32,
    last_busy: Option<Instant>,
}

impl Load {
    /// Busy means two high samples in a row. One is not enough, since the last ticks of a program of Covey's
    /// that has just ended look like another program's.
    fn is_busy(&mut self, now: Instant, ticks: i64, busy_cores: f64, quiet: Duration) -> bool {
        let (then, before) = *self.sample.get_or_insert((now, ticks));
        if now - then >= SHORTEST_SAMPLE {
            let cores =
                (ticks - before) as f64 / linux::ticks_per_second() as f64 / (now - then).as_secs_f64();
            self.high_samples = if cores >= busy_cores { self.high_samples.saturating_add(1) } else { 0 };
            self.last_busy = (self.high_samples >= 2).then_some(now).or(self.last_busy);
            self.sample = Some((now, ticks));
        }
        self.high_samples >= 2 || self.last_busy.is_some_and(|busy| now - busy < quiet)
    }
}

#[derive(Default)]
pub(super) struct Presence {
    logind: Option<Logind>,
    terminals: Probe<std::io::Result<Option<Duration>>>,
    load: Load,
    /// Why each signal that does not work failed, and when.
    pub failures: BTreeMap<Signal, (String, Instant)>,
    /// The lock that keeps the machine awake, or why it was refused, and when it was asked for.
    awake: Option<(Result<OwnedFd, String>, Instant)>,
}

async fn in_time<T>(call: impl Future<Output = zbus::Result<T>>) -> Result<T, String> {
    timeout(PROBE_TIMEOUT, call).await.map_err(|_| "it does not answer")?.map_err(|error| error.to_string())
}

impl Presence {
    /// The first signal that shows the owner. `own_ticks` is the processor time of Covey's programs.
    pub async fn detect(&mut self, config: &OwnerConfig, own_ticks: u64) -> Option<Signal> {
        let mut found = None;
        self.failures.retain(|signal, _| config.signals.contains(signal));
        for signal in &config.signals {
            // A busy desktop may be slow once, so failed signals are retried at once, except for a missing logind.
            let is_missing = *signal == Signal::Logind && self.logind.is_none();
            if is_missing && self.failures.get(signal).is_some_and(|(_, since)| since.elapsed() < RETRY_AFTER)
            {
                continue;
            }
            match self.probe(*signal, config, own_ticks).await {
                Ok(shows) => {
                    self.failures.remove(signal);
                    found = found.or(shows.then_some(*signal));
                }
                Err(why) => _ = self.failures.insert(*signal, (why, Instant::now())),
            }
        }
        found
    }

    async fn probe(&mut self, signal: Signal, config: &OwnerConfig, own_ticks: u64) -> Result<bool, String> {
        match signal {
            Signal::Logind => {
                let logind = self.logind().await?;
                in_time(async { logind.is_in_use().await.inspect_err(|_| self.logind = None) }).await
            }
            Signal::Terminals => {
                let since = self.terminals.read(|| linux::since_last_keystroke("/dev".as_ref())).await;
                Ok(since
                    .ok_or("it does not answer")?
                    .map_err(|error| error.to_string())?
                    .is_some_and(|it| it < config.idle_after))
            }
            Signal::Cpu => {
                let others =
                    linux::busy_ticks().map_err(|error| error.to_string())? as i64 - own_ticks as i64;
                Ok(self.load.is_busy(Instant::now(), others, config.busy_cores, QUIET.min(config.idle_after)))
            }
        }
    }

    async fn logind(&mut self) -> Result<Logind, String> {
        if let Some(logind) = &self.logind {
            return Ok(logind.clone());
        }
        Ok(self.logind.insert(in_time(Logind::connect()).await?).clone())
    }

    /// Takes or releases the lock that keeps the machine awake. Returns why it cannot be taken.
    pub async fn keep_awake(&mut self, wanted: bool) -> Option<String> {
        self.awake.take_if(|(held, since)| !wanted || (held.is_err() && since.elapsed() >= RETRY_AFTER));
        if wanted && self.awake.is_none() {
            let held = async { in_time(self.logind().await?.keep_awake()).await }.await;
            self.awake = Some((held, Instant::now()));
        }
        self.awake.as_ref()?.0.as_ref().err().cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_single_spike_is_ignored_and_a_load_counts_until_it_has_been_quiet() {
        let (mut load, start, mut ticks) = (Load::default(), Instant::now(), 0);
        let samples = (0..).zip([0, 1, 0, 1, 1, 0, 0, 0]).map(|(second, cores)| {
            ticks += cores * linux::ticks_per_second() as i64;
            load.is_busy(start + Duration::from_secs(second), ticks, 0.5, Duration::from_secs(3))
        });
        assert_eq!(Vec::from_iter(samples), [false, false, false, false, true, true, true, false]);
    }

    #[tokio::test]
    async fn a_probe_that_hangs_is_given_up_and_not_started_again() {
        static GATE: std::sync::Barrier = std::sync::Barrier::new(2);
        let mut probe = Probe::default();
        assert_eq!((probe.read(|| _ = GATE.wait()).await, probe.read(|| ()).await), (None, None));
        GATE.wait();
    }
}
