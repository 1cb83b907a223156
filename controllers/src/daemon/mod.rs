//! The control-plane daemon: the hub and the controllers in one process.
//!
//! A replica runs one term after another. In each it takes a lease in etcd, stands by until it can lead,
//! and leads until it loses the lease.

mod addresses;
mod config;
mod etcd;
mod metrics;
mod term;

use std::time::Duration;

use anyhow::Result;
use covey_hub::{HubError, LedgerError};
use kube::Client;
use tokio_util::sync::CancellationToken;

pub use self::{
    addresses::own_addresses,
    config::Config,
    etcd::{Etcd, EtcdFiles, EtcdKeys},
};
use self::{
    metrics::{Monitor, Role},
    term::Term,
};

const PAUSE_BETWEEN_TERMS: Duration = Duration::from_secs(1);

pub enum TermEnd {
    /// The replica was told to stop.
    Stopped,
    /// The replica lost its lease or one of the services that it needs, and should run another term.
    Failed(anyhow::Error),
}

pub struct ControlPlane {
    config: Config,
    monitor: Monitor,
    /// Whether a failure leads to another term. It always does once a term has begun.
    retries: bool,
}

impl ControlPlane {
    /// Starts serving the metrics, which go on between terms.
    pub fn new(config: Config) -> Result<Self> {
        let monitor = Monitor::default();
        if let Some(address) = config.metrics {
            monitor.serve(address)?;
        }
        covey_link::install_crypto();
        Ok(Self { retries: config.retries_first_start, config, monitor })
    }

    /// Runs one term, with the Kubernetes client that `connect` makes. An error is one that another term
    /// would not mend.
    ///
    /// Give each term a runtime of its own, and drop that afterwards, so that no task of a deposed leader lives on.
    pub async fn run_term(
        &mut self,
        connect: impl Future<Output = Result<Client>>,
        stop: CancellationToken,
    ) -> Result<TermEnd> {
        let outcome = self.begin_and_serve(connect, stop).await;
        self.monitor.set(Role::Starting);
        match outcome {
            Ok(()) => Ok(TermEnd::Stopped),
            Err(error) if self.retries && !is_unreadable_ledger(&error) => Ok(TermEnd::Failed(error)),
            Err(error) => Err(error),
        }
    }

    async fn begin_and_serve(
        &mut self,
        connect: impl Future<Output = Result<Client>>,
        stop: CancellationToken,
    ) -> Result<()> {
        let pause = if self.retries { PAUSE_BETWEEN_TERMS } else { Duration::ZERO };
        let (config, monitor) = (&self.config, &self.monitor);
        let begin = async {
            tokio::time::sleep(pause).await;
            Term::begin(config, connect.await?, monitor).await
        };
        let Some(term) = stop.run_until_cancelled(begin).await.transpose()? else { return Ok(()) };
        self.retries = true;
        term.serve(stop).await
    }
}

fn is_unreadable_ledger(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(HubError::Ledger(LedgerError::Unreadable(_))))
}
