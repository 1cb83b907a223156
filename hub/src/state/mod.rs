//! All that the hub knows, behind one lock. Nothing here waits: messages go into sessions' queues.

mod answers;
mod census;
mod crew;
mod flows;
#[cfg(test)]
mod fuzz;
mod groups;
mod held;
mod inputs;
mod job;
mod jobs;
mod matching;
mod network;
mod operations;
mod plans;
mod saving;
mod schedule;
mod session;
mod sessions;
mod steps;
#[cfg(test)]
mod tests;
mod trail;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use covey_core::{Digest, JobId, Moment, PeerKey, segments::Segments};
use tokio::sync::{Notify, broadcast};

pub use self::census::Census;
use self::{census::Meters, flows::Flow, groups::Group, inputs::Stock, job::Job, session::Sessions};
pub(crate) use self::{
    flows::Draft,
    held::{Finding, ResultCheck},
    job::Case,
    trail::Offer,
};
use crate::{Admission, Outcome};

/// With more sessions than this, work that grows with their number waits for the next tick.
const SMALL_GRID: usize = 256;
/// A listener that falls this far behind misses changes, and must look for itself.
const CHANGES: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Job(JobId),
    Peer(PeerKey),
    /// A namespace got a blob.
    Blob(Digest),
}

pub(crate) struct State {
    epoch: u64,
    now: Moment,
    roster: BTreeMap<PeerKey, Admission>,
    groups: BTreeMap<String, Group>,
    /// `None` where there is no probing.
    segments: Option<Segments>,
    rng: fastrand::Rng,
    /// Whether the peers have changed since the jobs were last scheduled.
    unscheduled: bool,
    sessions: Sessions,
    sessions_opened: u64,
    /// Those of all the control plane's replicas.
    addresses: Vec<String>,
    jobs: BTreeMap<JobId, Job>,
    flows: BTreeMap<JobId, Flow>,
    /// The large blobs of flows that peers have asked for.
    cargo: BTreeMap<Digest, Stock>,
    pools_opened: u64,
    pub hurry: Arc<Notify>,
    /// A task has at most one from each peer.
    result_checks: VecDeque<ResultCheck>,
    pub results_wait: Arc<Notify>,
    /// The code of modules.
    code: BTreeMap<Digest, Stock>,
    /// Saved jobs whose blobs are missing, or that wait for their flow.
    shelved: BTreeMap<JobId, covey_proto::v1::SavedJob>,
    outcomes: BTreeMap<JobId, Outcome>,
    rights: BTreeSet<(String, Digest)>,
    meters: Meters,
    pub changes: broadcast::Sender<Change>,
}

impl State {
    pub fn new(
        epoch: u64,
        outcomes: BTreeMap<JobId, Outcome>,
        rights: BTreeSet<(String, Digest)>,
        segments: Option<Segments>,
    ) -> Self {
        Self {
            epoch,
            now: Moment::ZERO,
            roster: BTreeMap::new(),
            groups: BTreeMap::new(),
            segments,
            rng: fastrand::Rng::new(),
            unscheduled: false,
            sessions: Sessions::default(),
            sessions_opened: 0,
            addresses: Vec::new(),
            jobs: BTreeMap::new(),
            flows: BTreeMap::new(),
            cargo: BTreeMap::new(),
            pools_opened: 0,
            hurry: Arc::default(),
            result_checks: VecDeque::new(),
            results_wait: Arc::default(),
            code: BTreeMap::new(),
            shelved: BTreeMap::new(),
            outcomes,
            rights,
            meters: Meters::default(),
            changes: broadcast::channel(CHANGES).0,
        }
    }

    pub fn tick(&mut self, elapsed: Duration) {
        self.now += elapsed;
        self.review_sessions();
        self.probe();
        let mut overdue = false;
        for job in self.jobs.values_mut().filter(|job| !job.lanes.is_empty() && job.unchecked_claims == 0) {
            job.running += elapsed;
            overdue |= job.is_overdue();
        }
        for job in self.jobs.values_mut() {
            self.unscheduled |= job.unfit.extract_if(.., |_, (until, _)| *until <= self.now).count() > 0;
        }
        self.tick_flows(elapsed);
        if overdue || self.unscheduled {
            self.reschedule();
        }
        self.send_grants();
    }

    pub fn grant_right(&mut self, namespace: &str, blob: Digest) {
        self.rights.insert((namespace.into(), blob));
        self.announce(Change::Blob(blob));
    }

    pub fn has_right(&self, namespace: &str, blob: Digest) -> bool {
        self.rights.contains(&(namespace.into(), blob))
    }

    /// Of the blobs given, returns those that nothing needs, each with the namespaces that lose their right to it.
    pub fn condemn(&mut self, blobs: Vec<Digest>) -> BTreeMap<Digest, Vec<String>> {
        let results = self.outcomes.values().flat_map(|outcome| outcome.ending.blobs()).flatten();
        let is_free = |blob: &Digest| !self.flows.values().any(|flow| flow.needs(*blob));
        let mut doomed: BTreeMap<_, _> =
            blobs.into_iter().filter(is_free).map(|blob| (blob, Vec::new())).collect();
        let needed = self.jobs.values().flat_map(Job::blobs).chain(results).chain(self.code.keys().copied());
        needed.for_each(|blob| drop(doomed.remove(&blob)));
        self.cargo.retain(|blob, _| !doomed.contains_key(blob));
        self.rights.retain(|(namespace, blob)| {
            doomed.get_mut(blob).map(|losers| losers.push(namespace.clone())).is_none()
        });
        doomed
    }

    fn announce(&self, change: Change) {
        self.changes.send(change).ok();
    }
}
