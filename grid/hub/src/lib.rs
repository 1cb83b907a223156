//! The hub: the superpeer that every nodelet dials, and the coordinator of every job.
//!
//! It knows nothing of SAT or Kubernetes. Applications run in workers, rights come from an
//! [`Authorizer`], and whoever owns the hub tells it which peers and jobs there are.
//!
//! | Module | Job |
//! |---|---|
//! | `state` | All that the hub knows and decides. Events go in, and effects come out |
//! | `driver` | Carries the effects out, and keeps time |
//! | `service`, `portal` | The gRPC services of peers and of users |
//! | `job`, `flow`, `roster`, `usage` | What the hub's owner calls, with the types that go in and out |
//! | `ledger` | What the hub must not forget |

mod authorizer;
mod driver;
mod flow;
mod gateway;
mod incremental;
mod job;
mod ledger;
mod portal;
mod roster;
mod service;
mod standby;
mod state;
mod upload;
mod usage;

use std::{io, sync::Arc, time::Duration};

pub use authorizer::{Authorizer, Denied, Enrolment, JobName};
use covey_core::{Digest, JobId, PeerKey, segments::Segments};
use covey_link::{Identity, Listener};
use covey_proto::v1::{hub_server::HubServer, portal_server::PortalServer};
use covey_sdk::host::Spawner;
use covey_store::{BlobWriter, Blobs};
pub use flow::{AddError, FlowReport, FlowSpec, StepReport, StepState};
pub use job::{
    Absence, Ending, JobReport, JobSpec, Obstacle, Outcome, Phase, Policy, Progress, Queued, Wait,
};
pub use ledger::{
    Campaign, EtcdTls, FileLedger, Ledger, LedgerError, Members, NoLedger, Replica, keep_within_quota,
    reclaim_if_full,
};
pub use roster::{
    Admission, DEFAULT_GROUP, DispatchRules, GroupReport, GroupSpec, PeerReport, Roster, Share, Site,
};
pub use standby::stand_by;
pub use state::Census;
use tokio::sync::broadcast;
use tokio_util::sync::CancellationToken;
pub use usage::unix_time;

use crate::{
    driver::{Driver, Parts, Store, Workers, accounts, collector, proof_log, resume, saver},
    ledger::Journal,
    portal::PortalService,
    service::PeerService,
    state::State,
};

pub struct Config {
    pub identity: Identity,
    pub blobs: Blobs,
    pub ledger: Box<dyn Ledger>,
    pub authorizer: Box<dyn Authorizer>,
    pub launcher: Arc<dyn Spawner>,
    pub roster: Roster,
    /// Whether to probe for network segments. If not, all peers are taken to be in one.
    pub probing: bool,
    /// How long the peers of an earlier hub get to come back with their tasks.
    pub reconnect: Duration,
    /// How long a blob that nothing needs is kept after its last use. `None` keeps all.
    pub keep_blobs: Option<Duration>,
    /// The most bytes of one job's proof log. By default, as much as it leaves free on the disk.
    pub proof_log_quota: Option<u64>,
    /// The clock by which use is accounted, as the time since 1970. With `None`, no accounts are stored.
    pub accounting: Option<fn() -> Duration>,
}

#[derive(Debug, thiserror::Error)]
pub enum HubError {
    #[error(transparent)]
    Ledger(#[from] LedgerError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Job(JobId),
    Peer(PeerKey),
    /// A namespace got a blob.
    Blob(Digest),
}

/// A handle on a hub, which runs until it is stopped, or its tokio runtime ends.
#[derive(Clone)]
pub struct Hub(Driver);

impl Hub {
    pub async fn start(config: Config, listener: impl Listener) -> Result<Self, HubError> {
        let (epoch, mut recalled) = (config.ledger.epoch(), ledger::recall(&*config.ledger).await?);
        let stopped = CancellationToken::new();
        // A start that fails or is dropped halfway leaves no task behind.
        let unfinished = stopped.clone().drop_guard();
        if let Err(error) = config.blobs.fence(epoch) {
            tracing::warn!(%error, "cannot fence the blob store");
        }
        let segments = config.probing.then(|| Segments::new(fastrand::u64(..)));
        let store = Store::new(config.blobs.clone());
        let accounts = accounts::resume(&store, recalled.usage.take()).await?;
        let driver = Driver::new(Parts {
            journal: Journal::start(config.ledger, &mut recalled, &stopped),
            state: State {
                accounts,
                ..State::new(epoch, config.identity.secret(), recalled.outcomes, recalled.rights, segments)
            },
            store,
            workers: Workers::new(config.launcher, config.blobs),
            authorizer: config.authorizer,
            proof_quota: config.proof_log_quota,
            stopped,
        });
        let saved =
            resume::Saved { jobs: recalled.jobs, proof_logs: recalled.proof_logs, flows: recalled.flows };
        resume::resume(&driver, saved, config.reconnect).await?;

        let hub = Self(driver.clone());
        hub.set_roster(config.roster);
        let server = covey_link::server()
            .add_service(HubServer::new(PeerService(driver.clone())))
            .add_service(PortalServer::new(PortalService(hub.clone())));
        driver.spawn(server.serve_with_incoming(covey_link::accept(listener, &config.identity)?));
        driver.spawn(driver.clone().keep_time());
        driver.spawn(saver::keep_saving(driver.clone()));
        driver.spawn(proof_log::keep_applying_quota(driver.clone()));
        if let Some(unix_time) = config.accounting {
            driver.spawn(accounts::keep_saving(driver.clone(), unix_time));
        }
        if let Some(keep) = config.keep_blobs {
            driver.spawn(collector::keep_collecting(driver.clone(), keep));
        }
        unfinished.disarm();
        Ok(hub)
    }

    /// Makes all that the hub knows durable. Call it before an orderly end.
    pub async fn flush(&self) -> Result<(), LedgerError> {
        // Only a hub that stores accounts knows the hour.
        if self.0.read(|state| state.accounts.rows.hour > 0) {
            accounts::save(&self.0).await.ok();
        }
        saver::flush(&self.0).await
    }

    /// Deletes every blob that no job needs, however fresh. It is only for a hub that expects no further job.
    pub async fn delete_unneeded_blobs(&self) -> Result<(), HubError> {
        collector::collect(&self.0, || self.0.store.blobs.unused_for(Duration::ZERO)).await
    }

    /// Ends the hub's tasks and closes its port, as a crash would. Nothing is saved first: see [`Self::flush`].
    pub fn stop(&self) {
        self.0.stopped.cancel();
    }

    /// Returns when the hub can write to the ledger no more, as when another has taken it over. It can then
    /// finish nothing.
    pub async fn deposed(&self) {
        self.0.journal.deposed().await;
    }

    /// Tells of changes of phase and of sessions. Progress changes without notice.
    pub fn changes(&self) -> broadcast::Receiver<Change> {
        self.0.changes.subscribe()
    }

    pub fn census(&self) -> Census {
        self.0.read(|state| state.meters.census(&state.peers, &state.jobs))
    }

    pub fn blobs(&self) -> &Blobs {
        &self.0.store.blobs
    }

    /// Stores a blob, and records the namespace's right to use it.
    pub async fn keep_blob(&self, namespace: &str, writer: BlobWriter) -> Result<Digest, HubError> {
        // The ledger may take longer than the collector spares a new blob.
        let (digest, _spared) = self.0.store.finish_and_spare(writer).await?;
        self.0.journal.record_right(namespace, digest).await?;
        self.blobs().touch(digest);
        self.0.update(|state| state.blobs.grant_right(&mut state.cx, namespace, digest));
        Ok(digest)
    }

    /// Gives the namespace the right to a blob that is public. Returns false if the hub no longer has it.
    pub async fn share_blob(&self, namespace: &str, digest: Digest) -> Result<bool, HubError> {
        if self.blobs().touch(digest) && !self.has_blob(namespace, digest) {
            self.0.journal.record_right(namespace, digest).await?;
            self.0.update(|state| state.blobs.grant_right(&mut state.cx, namespace, digest));
        }
        Ok(self.has_blob(namespace, digest))
    }

    /// Knowing a digest gives no right to its blob: the namespace must have supplied the content.
    pub fn has_blob(&self, namespace: &str, digest: Digest) -> bool {
        self.0.read(|state| state.blobs.has_right(namespace, digest)) && self.blobs().contains(digest)
    }
}
