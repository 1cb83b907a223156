//! Each job's state, from its submission to its outcome.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use bytes::Bytes;
use covey_core::{Digest, Holding, JobId, Moment, PeerKey, Update, allot::Lanes, tracker::Tracker};
use covey_proto::{
    Malformed,
    v1::{self, to_peer},
};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::Status;

use super::{Change, State};
use crate::{Ending, JobReport, JobSpec, Outcome, Phase, Policy, Progress, Wait, stages::Claim};

/// A peer is barred from a job whose worker fails on it this often within the window.
const FAILURES_PER_PEER: usize = 3;
const FAILURE_WINDOW: Duration = Duration::from_secs(3600);
const MAX_COUNTERS: usize = 32;
const MAX_COUNTER_NAME_BYTES: usize = 64;
const MAX_REASON_CHARS: usize = 1000;

/// What the task that sees a new job through needs.
pub(crate) struct Case {
    pub id: JobId,
    pub spec: JobSpec,
    pub claims: mpsc::UnboundedReceiver<Claim>,
    pub removed: CancellationToken,
}

pub(super) struct Job {
    pub spec: JobSpec,
    pub policy: Policy,
    /// The prepared input and its tasks, once there are any.
    pub work: Option<(Digest, Tracker)>,
    pub lanes: Lanes,
    pub running: Duration,
    pub barred: BTreeSet<PeerKey>,
    /// The lanes that peers still run from an earlier session. Other numbers would restart their threads.
    pub announced: Lanes,
    /// Every peer that has had lanes.
    pub veterans: BTreeSet<PeerKey>,
    /// The clock stops while an answer is checked, so that a deadline cannot hide it.
    pub unchecked_claims: usize,
    /// The phase last announced.
    pub phase: Phase,
    failures: BTreeMap<PeerKey, Vec<Moment>>,
    trouble: Option<String>,
    stalled: bool,
    counters: BTreeMap<String, u64>,
    claims: mpsc::UnboundedSender<Claim>,
    _removal: DropGuard,
}

impl Job {
    pub fn is_overdue(&self) -> bool {
        self.policy.deadline.is_some_and(|deadline| self.running >= deadline)
    }

    pub fn wants_threads(&self) -> bool {
        self.work.is_some() && !self.policy.suspended && !self.is_overdue()
    }

    /// `wait` is why the job would have no threads.
    pub fn current_phase(&self, wait: Wait) -> Phase {
        match self {
            _ if self.is_overdue() => Phase::Overdue,
            _ if self.policy.suspended => Phase::Suspended,
            Self { work: None, .. } => Phase::Preparing,
            _ if self.lanes.is_empty() => Phase::Waiting(wait),
            _ => Phase::Running,
        }
    }

    pub fn is_barred_from(&self, usable: &BTreeMap<PeerKey, usize>) -> bool {
        !usable.is_empty() && usable.keys().all(|peer| self.barred.contains(peer))
    }

    /// Gives the job up if it has failed wherever it ran. A good peer that is away may come back.
    pub fn give_up_if_hopeless(&self, usable: &BTreeMap<PeerKey, usize>) {
        if self.wants_threads() && self.is_barred_from(usable) && self.veterans.is_subset(&self.barred) {
            self.claims.send(Claim::Hopeless(self.trouble.clone().unwrap_or_default())).ok();
        }
    }

    fn progress(&self) -> Progress {
        let closed = self.work.as_ref().map_or(0.0, |(_, tracker)| tracker.closed_share());
        Progress { peers: self.lanes.len(), closed, running: self.running, counters: self.counters.clone() }
    }

    fn count(&mut self, counters: v1::Counters) {
        for (name, amount) in counters.amounts {
            let fits = self.counters.len() < MAX_COUNTERS && name.len() <= MAX_COUNTER_NAME_BYTES;
            if fits || self.counters.contains_key(&name) {
                let total = self.counters.entry(name).or_default();
                *total = total.saturating_add(amount);
            }
        }
    }
}

impl State {
    /// Returns the job's case if the job is new.
    pub fn submit(&mut self, id: &JobId, spec: JobSpec, policy: Policy) -> Option<Case> {
        if self.outcomes.contains_key(id) {
            return None;
        }
        if let Some(job) = self.jobs.get_mut(id) {
            if std::mem::replace(&mut job.policy, policy) != policy {
                self.reschedule();
            }
            return None;
        }
        let ((sender, claims), removed) = (mpsc::unbounded_channel(), CancellationToken::new());
        let mut job = Job {
            running: spec.ran_before,
            spec: spec.clone(),
            policy,
            work: None,
            lanes: Lanes::new(),
            barred: BTreeSet::new(),
            announced: Lanes::new(),
            veterans: BTreeSet::new(),
            unchecked_claims: 0,
            phase: Phase::Preparing,
            failures: BTreeMap::new(),
            trouble: None,
            stalled: false,
            counters: BTreeMap::new(),
            claims: sender,
            _removal: removed.clone().drop_guard(),
        };
        job.phase = job.current_phase(Wait::NoPeers);
        self.jobs.insert(id.clone(), job);
        Some(Case { id: id.clone(), spec, claims, removed })
    }

    pub fn set_prepared(&mut self, id: &JobId, prepared: Digest, root_task: Bytes) {
        if let Some(job) = self.jobs.get_mut(id) {
            (job.work, job.trouble) = (Some((prepared, Tracker::new(self.epoch, root_task))), None);
            self.reschedule();
        }
    }

    /// `None` when the disk works again.
    pub fn set_stall(&mut self, id: &JobId, error: Option<&std::io::Error>) {
        if let Some(job) = self.jobs.get_mut(id) {
            job.stalled = error.is_some();
        }
        if let Some(error) = error {
            self.set_trouble(id, &format!("the hub cannot store a blob: {error}"));
        }
    }

    pub fn set_trouble(&mut self, id: &JobId, trouble: &str) {
        if let Some(job) = self.jobs.get_mut(id) {
            tracing::warn!(job = %id, trouble);
            job.trouble = Some(trouble.chars().take(MAX_REASON_CHARS).collect());
            self.announce(Change::Job(id.clone()));
        }
    }

    /// What to record if the job ends now. `None` if it was removed.
    pub fn outcome(&self, id: &JobId, ending: Ending) -> Option<Outcome> {
        Some(Outcome { ending, progress: self.jobs.get(id)?.progress() })
    }

    /// Ends a job whose outcome is durable.
    pub fn finish(&mut self, id: &JobId, outcome: Outcome) {
        if self.jobs.contains_key(id) {
            self.remove(id);
            self.outcomes.insert(id.clone(), outcome);
        }
    }

    pub fn remove(&mut self, id: &JobId) {
        self.outcomes.remove(id);
        if self.jobs.contains_key(id) {
            self.assign(id, Lanes::new());
            self.jobs.remove(id);
            self.announce(Change::Job(id.clone()));
            self.reschedule();
        }
    }

    pub fn report(&self, id: &JobId) -> Option<JobReport> {
        if let Some(Outcome { ending, progress }) = self.outcomes.get(id).cloned() {
            return Some(JobReport {
                phase: Phase::Finished(ending),
                progress,
                trouble: None,
                stalled: false,
            });
        }
        let job = self.jobs.get(id)?;
        Some(JobReport {
            phase: job.phase.clone(),
            progress: job.progress(),
            trouble: job.trouble.clone(),
            stalled: job.stalled,
        })
    }

    pub fn running_jobs(&self) -> usize {
        self.jobs.values().filter(|job| !job.lanes.is_empty()).count()
    }

    pub fn job_ids(&self) -> Vec<JobId> {
        self.jobs.keys().chain(self.outcomes.keys()).cloned().collect()
    }

    /// The job's prepared input, if the peer is assigned to the job.
    pub fn input_for(&self, peer: PeerKey, id: &JobId) -> Result<Digest, Status> {
        let job = self.jobs.get(id).filter(|job| job.lanes.contains_key(&peer));
        let work = job.and_then(|job| job.work.as_ref());
        work.map(|(prepared, _)| *prepared).ok_or_else(|| Status::not_found("this peer has no such job"))
    }

    /// Queues an answer for its check. The receiver gets the reason if it is rejected.
    pub fn offer_answer(&mut self, peer: PeerKey, id: &JobId, answer: Bytes) -> oneshot::Receiver<String> {
        let (rejection, receiver) = oneshot::channel();
        if let Some(job) = self.jobs.get_mut(id).filter(|job| !job.is_overdue()) {
            job.unchecked_claims += 1;
            job.claims.send(Claim::Answer { peer, answer, rejection }).ok();
        }
        receiver
    }

    /// A wrong answer bars its peer from the job at once.
    pub fn reject_answer(&mut self, peer: PeerKey, id: &JobId, reason: &str) {
        self.set_trouble(id, reason);
        if let Some(job) = self.jobs.get_mut(id) {
            job.unchecked_claims -= 1;
            job.barred.insert(peer);
            self.reschedule();
        }
    }

    pub(super) fn handle_worker_failure(&mut self, peer: PeerKey, id: &JobId, reason: &str) {
        self.set_trouble(id, reason);
        let Some(job) = self.jobs.get_mut(id) else { return };
        let failures = job.failures.entry(peer).or_default();
        failures.retain(|at| *at + FAILURE_WINDOW > self.now);
        failures.push(self.now);
        if failures.len() >= FAILURES_PER_PEER && job.barred.insert(peer) {
            self.reschedule();
        }
    }

    pub(super) fn handle_update(&mut self, peer: PeerKey, id: &JobId, update: Update) {
        if let Some(Job { work: Some((_, tracker)), claims, barred, unchecked_claims, .. }) = self.jobs.get_mut(id)
            && !tracker.is_done()
            // A barred peer's word closes nothing.
            && !(barred.contains(&peer) && matches!(update, Update::Closed(_)))
        {
            tracker.handle_update(self.now, peer, update);
            if tracker.is_done() {
                *unchecked_claims += 1;
                claims.send(Claim::AllClosed).ok();
            }
        }
    }

    pub(super) fn handle_inventory(
        &mut self,
        peer: PeerKey,
        inventory: v1::Inventory,
    ) -> Result<(), Malformed> {
        let held = inventory.held.into_iter().map(Holding::try_from).collect::<Result<_, _>>()?;
        let mut job = self.jobs.get_mut(&JobId::new(&inventory.job));
        if let Some(job) = &mut job {
            job.count(inventory.counters.unwrap_or_default());
        }
        let replies = match job {
            Some(Job { work: Some((_, tracker)), lanes, .. }) if lanes.contains_key(&peer) => {
                let unwanted = tracker.handle_inventory(self.now, peer, held);
                unwanted.into_iter().map(|task| to_peer::Body::Cancel(task.into())).collect()
            }
            // The peer was away when it lost the job.
            _ => vec![to_peer::Body::Stop(v1::Empty {})],
        };
        if let Some(session) = self.sessions.get_mut(&peer) {
            replies.into_iter().for_each(|reply| session.send(&inventory.job, reply));
        }
        Ok(())
    }
}
