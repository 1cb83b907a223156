//! What the hub holds of one unfinished job.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use bytes::Bytes;
use covey_core::{Bank, Digest, JobId, Moment, PeerKey, Totals, allot::Lanes, tracker::Tracker};
use covey_proto::v1;
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{crew::Crew, inputs::Stock, steps::Part, trail::Trail};
use crate::{JobSpec, Phase, Policy, Progress, Wait, stages::Claim};

const BANK_BYTES: usize = 1 << 20;
const CELLS: usize = 64;

/// What the task that sees a job through needs.
pub(crate) struct Case {
    pub id: JobId,
    pub spec: JobSpec,
    /// Set for a job that an earlier hub prepared.
    pub prepared: Option<Digest>,
    pub claims: mpsc::UnboundedReceiver<Claim>,
    pub removed: CancellationToken,
}

/// What a job has once its input is prepared.
pub(super) struct Work {
    pub prepared: Digest,
    /// What its tasks, items and answers name, so that none from before a fresh start counts.
    pub topic: Digest,
    pub root_task: Bytes,
    pub restarts: u32,
    pub trail: Option<Trail>,
    pub stock: Stock,
    pub footprint: v1::Footprint,
    pub keeps_recap: bool,
    pub tracker: Tracker,
    pub bank: Bank,
    pub bank_blob: Option<Digest>,
    /// The tracker's revision and the time when the job was last saved. `None` asks for a save.
    pub saved: Option<(u64, Moment)>,
    /// The same for the bank.
    pub bank_saved: (u64, Moment),
}

impl Work {
    pub fn new(
        prepared: Digest,
        bytes: u64,
        footprint: Option<v1::Footprint>,
        tracker: Tracker,
        now: Moment,
    ) -> Self {
        Self {
            prepared,
            topic: prepared,
            root_task: Bytes::new(),
            restarts: 0,
            trail: None,
            stock: Stock::new(prepared, bytes),
            footprint: footprint.unwrap_or_default(),
            keeps_recap: false,
            tracker,
            bank: Bank::new(BANK_BYTES),
            bank_blob: None,
            saved: None,
            bank_saved: (0, now),
        }
    }

    /// Empty while it is the prepared input's digest.
    pub fn own_topic(&self) -> Bytes {
        if self.topic == self.prepared { Bytes::new() } else { Bytes::from_owner(self.topic.0) }
    }

    pub fn renew_topic(&mut self) {
        self.topic = Digest(std::array::from_fn(|_| fastrand::u8(..)));
    }

    /// Throws away all that peers have found.
    pub fn start_over(&mut self) {
        self.renew_topic();
        self.tracker.start_over(self.root_task.clone());
        self.trail = self.trail.take().map(|_| Trail::default());
        (self.bank, self.bank_blob, self.bank_saved.0, self.saved) = (Bank::new(BANK_BYTES), None, 0, None);
    }
}

pub(super) struct Job {
    pub spec: JobSpec,
    pub policy: Policy,
    pub work: Option<Work>,
    /// Set for a step of a flow.
    pub part: Option<Part>,
    /// The blobs of its ending, while that is on its way to the ledger.
    pub results: [Option<Digest>; 2],
    pub lanes: Lanes,
    pub crew: Crew,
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
    pub failures: BTreeMap<PeerKey, Vec<Moment>>,
    pub trouble: Option<String>,
    pub stalled: bool,
    /// Why it may have no threads, whatever the peers offer.
    pub hold: Option<Wait>,
    /// Whether its prepared input is lost, and is being made again.
    pub is_repairing: bool,
    /// The peers that cannot take it for now, each with when it is tried again, and why.
    pub unfit: BTreeMap<PeerKey, (Moment, String)>,
    pub remark: String,
    pub counters: Totals,
    pub claims: mpsc::UnboundedSender<Claim>,
    _removal: DropGuard,
}

impl Job {
    pub fn new(id: JobId, spec: JobSpec, policy: Policy, work: Option<Work>) -> (Self, Case) {
        let ((sender, claims), removed) = (mpsc::unbounded_channel(), CancellationToken::new());
        let prepared = work.as_ref().map(|work| work.prepared);
        let mut job = Self {
            running: spec.ran_before,
            spec: spec.clone(),
            policy,
            work,
            part: None,
            results: [None; 2],
            lanes: Lanes::new(),
            crew: Crew::default(),
            barred: BTreeSet::new(),
            announced: Lanes::new(),
            veterans: BTreeSet::new(),
            unchecked_claims: 0,
            phase: Phase::Preparing,
            failures: BTreeMap::new(),
            trouble: None,
            stalled: false,
            hold: None,
            is_repairing: false,
            unfit: BTreeMap::new(),
            remark: String::new(),
            counters: Totals::default(),
            claims: sender,
            _removal: removed.clone().drop_guard(),
        };
        job.phase = job.current_phase(Wait::NoPeers);
        job.claim_if_ended();
        (job, Case { id, spec, prepared, claims, removed })
    }

    /// Passes the job on to its end if its tasks are all closed, or one of them is poison.
    pub fn claim_if_ended(&mut self) {
        let Some(Work { tracker, topic, .. }) = &self.work else { return };
        if let Some(results) = tracker.results() {
            self.unchecked_claims += 1;
            self.claims.send(Claim::AllClosed(*topic, results.into())).ok();
        } else if tracker.is_poisoned() && !self.policy.outlasts_failures {
            let cause = self.trouble.clone().unwrap_or_default();
            self.claims
                .send(Claim::Hopeless(format!("one task kills every worker that takes it: {cause}")))
                .ok();
        }
    }

    /// Returns whether the peer was not barred before.
    pub fn bar(&mut self, peer: PeerKey) -> bool {
        self.work.iter_mut().for_each(|work| work.saved = None);
        self.barred.insert(peer)
    }

    /// Whether the peer gets no new work for now. What it runs may go on.
    pub fn is_held_back(&self, peer: PeerKey) -> bool {
        self.unfit.contains_key(&peer)
            || self.part.as_ref().is_some_and(|it| it.held.attribution.is_suspect(peer))
    }

    /// The blobs that the job needs.
    pub fn blobs(&self) -> impl Iterator<Item = Digest> {
        let work = self.work.iter().flat_map(|work| [Some(work.prepared), work.bank_blob]);
        let trail =
            self.work.iter().flat_map(|work| &work.trail).flat_map(|trail| trail.blobs.iter().copied());
        work.chain([Some(self.spec.input), self.spec.annex]).chain(self.results).flatten().chain(trail)
    }

    pub fn is_overdue(&self) -> bool {
        self.policy.deadline.is_some_and(|deadline| self.running >= deadline)
    }

    pub fn wants_threads(&self) -> bool {
        let is_held = self.hold.is_some() || self.is_repairing;
        self.work.is_some() && !self.policy.suspended && !self.is_overdue() && !self.is_audited() && !is_held
    }

    /// Checking a trail takes long, and more work would only lengthen the trail.
    pub fn is_audited(&self) -> bool {
        self.unchecked_claims > 0 && self.work.as_ref().is_some_and(|work| work.trail.is_some())
    }

    /// `wait` is why the job would have no threads.
    pub fn current_phase(&self, wait: Wait) -> Phase {
        match self {
            _ if self.is_overdue() => Phase::Overdue,
            Self { hold: Some(Wait::Input), .. } => Phase::Waiting(Wait::Input),
            _ if self.is_audited() => Phase::Checking,
            _ if self.policy.suspended => Phase::Suspended,
            Self { hold: Some(hold), .. } => Phase::Waiting(hold.clone()),
            Self { work: None, .. } | Self { is_repairing: true, .. } => Phase::Preparing,
            _ if self.lanes.is_empty() => Phase::Waiting(wait),
            _ => Phase::Running,
        }
    }

    /// Whether its lanes come from matchmaking, and its results go to a book.
    pub fn has_numbered_tasks(&self) -> bool {
        self.part.as_ref().is_some_and(|part| !part.searches)
    }

    /// The threads that each of its lanes takes.
    pub fn lane_width(&self) -> usize {
        self.part.as_ref().filter(|part| !part.searches).map_or(1, |part| part.needs.amounts.cores as usize)
    }

    /// Whether it has failed wherever it ran. A good peer that is away may come back.
    pub fn is_hopeless(&self) -> bool {
        let has_failed = !self.veterans.is_empty() && self.veterans.is_subset(&self.barred);
        self.wants_threads() && has_failed && !self.policy.outlasts_failures
    }

    pub fn give_up_if_hopeless(&self) {
        if self.is_hopeless() {
            self.claims.send(Claim::Hopeless(self.trouble.clone().unwrap_or_default())).ok();
        }
    }

    pub fn progress(&self) -> Progress {
        let closed = self.work.as_ref().map_or(0.0, |work| work.tracker.closed_share());
        Progress {
            peers: self.lanes.len(),
            closed,
            cells: self.work.iter().flat_map(|work| work.tracker.closed_shares(CELLS)).collect(),
            running: self.running,
            counters: self.counters.amounts().clone(),
        }
    }
}
