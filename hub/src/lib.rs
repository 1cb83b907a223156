//! The hub: the superpeer that every nodelet dials, and the coordinator of every job.
//!
//! It knows nothing of SAT or Kubernetes. Applications run in workers, rights come from an
//! [`Authorizer`], and whoever owns the hub tells it which peers and jobs there are.

mod authorizer;
mod book;
mod collector;
mod errand;
mod faults;
mod flow;
mod job;
mod ledger;
mod portal;
mod roster;
mod saver;
mod service;
mod stages;
mod standby;
mod state;
mod throttle;
mod trail;

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

pub use authorizer::{Authorizer, Denied, Enrolment, JobName};
use covey_core::{
    Digest, JobId, PeerKey,
    aggregation::{Method, Summary},
    segments::Segments,
    tracker::TICK,
};
use covey_link::{Identity, Listener};
use covey_proto::v1::{
    OperationResult, PeerOperation, Plan, hub_server::HubServer, portal_server::PortalServer,
};
use covey_sdk::host::Spawner;
use covey_store::{BlobStream, BlobWriter, Blobs};
pub use flow::{Fate, FlowReport, FlowSpec, StepReport};
pub use job::{Absence, Ending, JobReport, JobSpec, Outcome, Phase, Policy, Progress, Wait};
pub use ledger::{Campaign, EtcdTls, FileLedger, Ledger, LedgerError, NoLedger, Replica};
pub use roster::{Admission, DEFAULT_GROUP, GroupReport, GroupSpec, PeerReport, Roster, Site};
pub use standby::stand_by;
pub use state::{Census, Change};
use tokio::{
    sync::{Notify, RwLock, Semaphore, broadcast},
    task::JoinHandle,
    time::{Instant, MissedTickBehavior},
};
use tokio_util::sync::CancellationToken;

use crate::{ledger::Journal, state::State};

/// The most that one tick advances the hub's clock. A hub that was itself stalled must not take the
/// gap for its peers' silence.
const LONGEST_TICK: Duration = Duration::from_secs(1);
/// How many inputs are prepared at once, and how many answers checked.
const WORKERS: usize = 4;
/// How many trails are checked at once. They take long, so other checks do not wait for them.
const AUDITORS: usize = 2;
/// How many results of batches are checked at once.
const RESULT_CHECKERS: usize = 2;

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
    /// The most bytes of one job's trail. By default, as much as it leaves free on the disk.
    pub trail_quota: Option<u64>,
}

#[derive(Debug, thiserror::Error)]
pub enum HubError {
    #[error(transparent)]
    Ledger(#[from] LedgerError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Whether trying again cannot bring the blob back.
fn is_lost(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::InvalidData)
}

/// A handle on a hub, which runs until it is stopped, or its tokio runtime ends.
#[derive(Clone)]
pub struct Hub(Arc<Inner>);

struct Inner {
    state: Mutex<State>,
    blobs: Blobs,
    journal: Journal,
    authorizer: Box<dyn Authorizer>,
    launcher: Arc<dyn Spawner>,
    preparers: Semaphore,
    checkers: Semaphore,
    auditors: Semaphore,
    /// Held by the one save that is under way.
    saving: tokio::sync::Mutex<()>,
    /// Brings the next save of flows forward, when a step has ended.
    hurry: Arc<Notify>,
    /// The collector writes, so that it cannot delete a blob that has just been stored again.
    storing: RwLock<()>,
    trail_quota: Option<u64>,
    stopped: CancellationToken,
}

impl Hub {
    pub async fn start(config: Config, listener: impl Listener) -> Result<Self, HubError> {
        let Config {
            identity,
            blobs,
            ledger,
            authorizer,
            launcher,
            roster,
            probing,
            reconnect,
            keep_blobs,
            trail_quota,
        } = config;
        let (epoch, mut recalled) = (ledger.epoch(), ledger::recall(&*ledger).await?);
        let journal = Journal::start(ledger, &mut recalled);
        let segments = probing.then(|| Segments::new(fastrand::u64(..)));
        let state = State::new(epoch, recalled.outcomes, recalled.rights, segments);
        let hub = Self(Arc::new(Inner {
            hurry: state.hurry.clone(),
            state: Mutex::new(state),
            blobs,
            journal,
            authorizer,
            launcher,
            preparers: Semaphore::new(WORKERS),
            checkers: Semaphore::new(WORKERS),
            auditors: Semaphore::new(AUDITORS),
            saving: Default::default(),
            storing: RwLock::default(),
            trail_quota,
            stopped: CancellationToken::new(),
        }));
        // A start that fails or is dropped halfway leaves no task behind.
        let unfinished = hub.0.stopped.clone().drop_guard();
        if let Err(error) = hub.blobs().fence(epoch) {
            tracing::warn!(%error, "cannot fence the blob store");
        }
        for (id, job) in recalled.jobs {
            let trail = recalled.trails.remove(&id).unwrap_or_default();
            hub.resume(id, job, trail, reconnect).await?;
        }
        hub.resume_flows(recalled.flows, reconnect).await?;
        hub.spawn(hub.clone().keep_saving());
        hub.spawn(hub.clone().keep_reviewing_trails());
        (0..RESULT_CHECKERS).for_each(|_| _ = hub.spawn(hub.clone().keep_checking_results()));
        if let Some(keep) = keep_blobs {
            hub.spawn(hub.clone().keep_collecting(keep));
        }
        hub.set_roster(roster);
        let server = covey_link::server()
            .add_service(HubServer::new(hub.clone()))
            .add_service(PortalServer::new(hub.clone()));
        hub.spawn(server.serve_with_incoming(covey_link::accept(listener, &identity)?));
        hub.spawn(hub.clone().keep_time());
        unfinished.disarm();
        Ok(hub)
    }

    /// Ends the hub's tasks and closes its port, as a crash would. Nothing is saved first: see [`Self::flush`].
    pub fn stop(&self) {
        self.0.stopped.cancel();
    }

    /// Runs a task until it ends, or the hub is stopped.
    fn spawn<F: Future<Output: Send> + Send + 'static>(&self, task: F) -> JoinHandle<Option<F::Output>> {
        tokio::spawn(self.0.stopped.clone().run_until_cancelled_owned(task))
    }

    /// Returns when another hub has taken over the ledger. This one can then finish nothing.
    pub async fn deposed(&self) {
        self.0.journal.deposed().await;
    }

    /// Tells of changes of phase and of sessions. Progress changes without notice.
    pub fn changes(&self) -> broadcast::Receiver<Change> {
        self.state().changes.subscribe()
    }

    /// Sets which keys are enrolled, and which groups there are. Sessions of any other keys end.
    pub fn set_roster(&self, roster: Roster) {
        self.state().set_roster(roster);
    }

    /// Changes one key's line in the roster. `None` shuts it out.
    pub fn admit(&self, key: PeerKey, admission: Option<Admission>) {
        self.state().admit(key, admission);
    }

    pub fn group(&self, name: &str) -> Option<GroupReport> {
        self.state().group(name)
    }

    /// A sensor that the roster asks for, reduced over the group. `None` while no peer reports it.
    pub fn reading(&self, group: &str, method: Method, sensor: &str) -> Option<Summary> {
        self.state().reading(group, method, sensor)
    }

    /// Tells peers, now and when they connect, every address at which they can reach a hub.
    pub fn set_addresses(&self, addresses: Vec<String>) {
        self.state().set_addresses(addresses);
    }

    /// `None` unless the peer is connected.
    pub fn peer(&self, key: PeerKey) -> Option<PeerReport> {
        self.state().peer(key)
    }

    pub fn sites(&self) -> Vec<Site> {
        self.state().sites()
    }

    /// Sends the plan to those of the peers whose session does not have it yet.
    pub fn set_plan(&self, peers: &[PeerKey], plan: &Arc<Plan>) {
        self.state().set_plan(peers, plan);
    }

    /// Sets which blobs are the code of modules. They are kept, and served to the peers whose plans name them.
    pub fn set_code(&self, lengths: BTreeMap<Digest, u64>) {
        self.state().set_code(lengths);
    }

    /// The unfinished jobs and flows, each with whether peers work on it.
    pub fn live_jobs(&self) -> Vec<(JobId, bool)> {
        self.state().live_jobs()
    }

    /// Sends the operation, once in each session, as soon as the peer can carry it out.
    pub fn operate(&self, peer: PeerKey, operation: &PeerOperation) -> Option<OperationResult> {
        self.state().operate(peer, operation)
    }

    /// Cancels all other operations, and forgets their results.
    pub fn keep_operations(&self, ids: &BTreeSet<String>) {
        self.state().keep_operations(ids);
    }

    pub fn census(&self) -> Census {
        self.state().census()
    }

    pub fn connected_peers(&self) -> usize {
        self.state().connected_peers()
    }

    pub fn running_jobs(&self) -> usize {
        self.state().running_jobs()
    }

    /// Starts a job whose namespace has its input, or changes one that the hub already has.
    pub fn submit(&self, id: &JobId, spec: JobSpec, policy: Policy) {
        if self.job(id).is_some_and(|known| known.input != spec.input) {
            tracing::warn!(target: covey_store::DAMAGE, job = %id, "the job's record names another input");
            self.remove(id);
        }
        let admitted = self.state().submit(id, spec, policy);
        if let Some(case) = admitted {
            self.spawn(stages::see_through(self.clone(), case));
        }
    }

    pub fn job(&self, id: &JobId) -> Option<JobReport> {
        self.state().report(id)
    }

    /// Every job that the hub has, finished or not.
    pub fn job_ids(&self) -> Vec<JobId> {
        self.state().job_ids()
    }

    /// Stops a job's work, and forgets the job and its outcome.
    pub fn remove(&self, id: &JobId) {
        let mut state = self.state();
        state.remove(id);
        self.0.journal.forget_job(id);
        self.0.journal.forget_outcome(id);
    }

    pub fn blobs(&self) -> &Blobs {
        &self.0.blobs
    }

    /// Stores a blob, and records the namespace's right to use it.
    pub async fn keep_blob(&self, namespace: &str, writer: BlobWriter) -> Result<Digest, HubError> {
        let digest = self.finish_blob(writer).await?;
        self.0.journal.record_right(namespace, digest).await?;
        self.state().grant_right(namespace, digest);
        Ok(digest)
    }

    /// Knowing a digest gives no right to its blob: the namespace must have supplied the content.
    pub fn has_blob(&self, namespace: &str, digest: Digest) -> bool {
        self.state().has_right(namespace, digest) && self.0.blobs.contains(digest)
    }

    /// The result of a job that succeeded.
    pub async fn read_result(&self, id: &JobId) -> io::Result<BlobStream> {
        match self.job(id).map(|report| report.phase) {
            Some(Phase::Finished(Ending::Succeeded { result, .. })) => self.read_verified(result).await,
            _ => Err(io::Error::new(
                io::ErrorKind::NotFound,
                "the hub has no result for this job; submit it again",
            )),
        }
    }

    async fn finish_blob(&self, mut writer: BlobWriter) -> io::Result<Digest> {
        // The slow part comes first, or a collector that waits for the lock would hold up every save.
        writer.send_ahead().await?;
        let _storing = self.0.storing.read().await;
        writer.finish().await
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().expect("a panic ends the process")
    }

    async fn keep_time(self) {
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut last = Instant::now();
        loop {
            ticks.tick().await;
            let before = std::mem::replace(&mut last, Instant::now());
            self.state().tick((last - before).min(LONGEST_TICK));
        }
    }
}
