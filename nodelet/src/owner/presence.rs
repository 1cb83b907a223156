//! Detecting whether the owner is using the machine. A signal that fails or hangs is left out, and reported.

use std::{collections::BTreeMap, time::Duration};

use covey_host::{Desktops, Probe};
use tokio::time::Instant;

use super::config::{OwnerConfig, Signal};

/// Systems count processor time in hundredths of a second, so shorter samples say little.
const SHORTEST_SAMPLE: Duration = Duration::from_millis(400);
/// How long other programs must be quiet before work resumes. It is shorter than the default `releaseAfter`,
/// so that a short burst of load only freezes work, and does not send it away.
const QUIET: Duration = Duration::from_secs(20);

/// The processor load from programs other than Covey's.
#[derive(Default)]
struct Load {
    /// When the last sample was taken, and those programs' seconds of processor time until then.
    sample: Option<(Instant, f64)>,
    high_samples: u32,
    last_busy: Option<Instant>,
}

impl Load {
    /// Busy means two high samples in a row. One is not enough, since the last moments of a program of Covey's
    /// that has just ended look like another program's.
    fn is_busy(&mut self, now: Instant, seconds: f64, busy_cores: f64, quiet: Duration) -> bool {
        let (then, before) = *self.sample.get_or_insert((now, seconds));
        if now - then >= SHORTEST_SAMPLE {
            let cores = (seconds - before) / (now - then).as_secs_f64();
            self.high_samples = if cores >= busy_cores { self.high_samples.saturating_add(1) } else { 0 };
            self.last_busy = (self.high_samples >= 2).then_some(now).or(self.last_busy);
            self.sample = Some((now, seconds));
        }
        self.high_samples >= 2 || self.last_busy.is_some_and(|busy| now - busy < quiet)
    }
}

#[derive(Default)]
pub(super) struct Presence {
    pub desktops: Desktops,
    terminals: Probe<std::io::Result<Option<Duration>>>,
    load: Load,
    /// Why each signal that does not work failed.
    pub failures: BTreeMap<Signal, String>,
    /// Why the idleness of some graphical session cannot be told, though the signal works.
    pub desktop_trouble: Option<String>,
}

impl Presence {
    /// The first signal that shows the owner. `own_cpu` is the processor time of Covey's programs.
    pub async fn detect(&mut self, config: &OwnerConfig, own_cpu: Duration) -> Option<Signal> {
        let mut found = None;
        (self.failures, self.desktop_trouble) = Default::default();
        for signal in config.signals() {
            match self.probe(*signal, config, own_cpu).await {
                Ok(shows) => found = found.or(shows.then_some(*signal)),
                Err(why) => _ = self.failures.insert(*signal, why),
            }
        }
        found
    }

    async fn probe(
        &mut self,
        signal: Signal,
        config: &OwnerConfig,
        own_cpu: Duration,
    ) -> Result<bool, String> {
        if let Some(why) = covey_host::why_owner_is_unseen() {
            return Err(why.into());
        }
        match signal {
            Signal::Desktop => {
                let verdict = self.desktops.judge(config.idle_after).await?;
                self.desktop_trouble = verdict.trouble;
                Ok(verdict.is_in_use)
            }
            Signal::Terminals => {
                let since = self.terminals.read(covey_host::since_last_keystroke).await;
                Ok(since
                    .ok_or("it does not answer")?
                    .map_err(|error| error.to_string())?
                    .is_some_and(|it| it < config.idle_after))
            }
            Signal::Cpu => {
                let others = covey_host::busy_time().map_err(|error| error.to_string())?.as_secs_f64()
                    - own_cpu.as_secs_f64();
                Ok(self.load.is_busy(Instant::now(), others, config.busy_cores, QUIET.min(config.idle_after)))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_single_spike_is_ignored_and_a_load_counts_until_it_has_been_quiet() {
        let (mut load, start, mut seconds) = (Load::default(), Instant::now(), 0.0);
        let samples = (0..).zip([0, 1, 0, 1, 1, 0, 0, 0]).map(|(second, cores)| {
            seconds += f64::from(cores);
            load.is_busy(start + Duration::from_secs(second), seconds, 0.5, Duration::from_secs(3))
        });
        assert_eq!(Vec::from_iter(samples), [false, false, false, false, true, true, true, false]);
    }
}
