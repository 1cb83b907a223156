//! What the hub holds of a job that is under way, whatever its stage and its kind of tasks.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use covey_core::{JobId, Moment, PeerKey, Totals, matchmaking::Needs, scheduler::Slots};
use covey_proto::counters::MOST_THREADS;
use covey_proto::v1;

use super::overlay::JobOverlay;
use crate::{
    JobSpec, Policy, Wait,
    state::{Context, Urgency, peers::Peers},
};

/// A peer is barred from a job whose worker fails on it this often within the window.
const FAILURES_PER_PEER: usize = 3;
const FAILURE_WINDOW: Duration = Duration::from_secs(600);
/// How long a job does without a peer that cannot take it.
const UNFIT_PAUSE: Duration = Duration::from_secs(15);
const MAX_REASON_CHARS: usize = 1000;

pub(super) fn shorten(reason: &str) -> String {
    reason.chars().take(MAX_REASON_CHARS).collect()
}

/// Where a job's input comes from, and where its result goes.
pub(crate) enum Owner {
    /// It was submitted on its own, and its outcome goes to the ledger.
    User,
    /// It is a step of a flow. Its input is made from the flow's result log, and its results go there.
    Step(FlowStep),
    /// It does one task of a step, which turned out hard. Its result goes to the result log as that task's.
    Task(FlowStep, Promotion),
}

#[derive(Clone)]
pub(crate) struct FlowStep {
    pub flow: JobId,
    pub index: usize,
    /// What a peer must have to run it.
    pub needs: Needs,
    pub sandbox: v1::SandboxSpec,
}

pub(crate) struct Promotion {
    pub task: u64,
    /// The peer that began the task.
    pub peer: PeerKey,
    /// CPU time: the first attempt's as measured, plus the time for which the job has had each thread since.
    pub cpu: Duration,
    pub memory_limit: Option<u64>,
    /// The list of the inputs of the step's tasks, if the hub checks the step's results.
    pub inputs: Option<v1::Data>,
}

impl Owner {
    pub fn step(&self) -> Option<&FlowStep> {
        match self {
            Self::User => None,
            Self::Step(step) | Self::Task(step, _) => Some(step),
        }
    }

    pub fn promotion(&self) -> Option<&Promotion> {
        if let Self::Task(_, promotion) = self { Some(promotion) } else { None }
    }
}

pub(crate) struct Job {
    pub id: JobId,
    pub spec: JobSpec,
    pub policy: Policy,
    pub owner: Owner,
    pub overlay: JobOverlay,
    /// Why the scheduler would give it no threads.
    pub wait: Wait,
    pub running: Duration,
    /// Every peer that has had slots. The job's result may rest on the word of each.
    pub participants: BTreeSet<PeerKey>,
    /// Whether its work began under an earlier leader. That leader may have given slots to peers that it never saved
    /// as participants, and what they found lives on in the other peers' workers.
    pub is_inherited: bool,
    pub barred: BTreeSet<PeerKey>,
    /// When its worker has lately failed on each peer.
    failures: BTreeMap<PeerKey, Vec<Moment>>,
    /// The peers that cannot take it for now, each with when it is tried again, and why.
    pub unfit: BTreeMap<PeerKey, (Moment, String)>,
    /// The last thing that went wrong and is being retried.
    pub trouble: Option<String>,
    /// Whether that holds the job up.
    pub stalled: bool,
    /// What preparing the input had to say.
    pub remark: String,
    pub counters: Totals,
    /// The revision of its tasks when it was last saved, and the time. `None` asks for a save.
    pub saved: Option<(u64, Moment)>,
}

impl Job {
    pub fn new(id: JobId, spec: JobSpec, policy: Policy, owner: Owner) -> Box<Self> {
        Box::new(Self {
            id,
            running: spec.ran_before,
            spec,
            policy,
            owner,
            overlay: JobOverlay::default(),
            wait: Wait::NoPeers,
            participants: BTreeSet::new(),
            is_inherited: false,
            barred: BTreeSet::new(),
            failures: BTreeMap::new(),
            unfit: BTreeMap::new(),
            trouble: None,
            stalled: false,
            remark: String::new(),
            counters: Totals::default(),
            saved: None,
        })
    }

    pub fn slots(&self) -> &Slots {
        self.overlay.slots()
    }

    pub fn has_peer(&self, peer: PeerKey) -> bool {
        self.slots().contains_key(&peer)
    }

    /// Whether what the job has found may rest on the peer's word.
    pub fn may_rest_on(&self, peers: &Peers, peer: PeerKey) -> bool {
        let is_in_group = || peers.roster().get(&peer).is_some_and(|it| it.groups.contains(&self.spec.group));
        self.participants.contains(&peer) || (self.is_inherited && is_in_group())
    }

    /// Whether a worker that the peer has kept from an earlier session may go on. If this hub began the job afresh,
    /// it would never know whom a worker from an earlier leader has trusted. A step's results name their peers.
    pub fn adopts_worker_of(&self, peer: PeerKey) -> bool {
        self.is_inherited || self.participants.contains(&peer) || matches!(self.owner, Owner::Step(_))
    }

    pub fn is_overdue(&self) -> bool {
        self.policy.deadline.is_some_and(|deadline| self.running >= deadline)
    }

    /// Whether it has failed wherever it ran, and no other peer is there. A good peer that is away may come back.
    pub fn is_hopeless(&self) -> bool {
        let has_failed = !self.participants.is_empty() && self.participants.is_subset(&self.barred);
        self.wait == Wait::Barred && has_failed && !self.policy.outlasts_failures
    }

    pub fn has_failed_on(&self, peer: PeerKey) -> bool {
        self.failures.contains_key(&peer)
    }

    pub fn set_policy(&mut self, cx: &mut Context, policy: Policy) {
        if std::mem::replace(&mut self.policy, policy) != policy {
            self.saved = None;
            cx.announce_job(&self.id);
            cx.reschedule(Urgency::Now);
        }
    }

    pub fn set_trouble(&mut self, cx: &mut Context, trouble: &str) {
        let trouble = Some(shorten(trouble));
        if self.trouble != trouble {
            tracing::warn!(job = %self.id, trouble);
            self.trouble = trouble;
            cx.announce_job(&self.id);
        }
    }

    /// Says what holds the job up, or with `None` that nothing does any more.
    pub fn set_stall(&mut self, cx: &mut Context, trouble: Option<&str>) {
        self.stalled = trouble.is_some();
        if let Some(trouble) = trouble {
            self.set_trouble(cx, trouble);
        }
    }

    /// Bars a peer for a fault of its own. That says nothing against the job, which waits for other peers.
    pub fn bar_faulty(&mut self, peer: PeerKey) {
        self.barred.insert(peer);
        self.participants.remove(&peer);
        self.saved = None;
    }

    pub fn handle_worker_failure(&mut self, cx: &mut Context, peer: PeerKey, reason: &str) {
        self.set_trouble(cx, reason);
        if self.unfit.contains_key(&peer) {
            return;
        }
        let failures = self.failures.entry(peer).or_default();
        failures.retain(|at| *at + FAILURE_WINDOW > cx.now);
        failures.push(cx.now);
        if failures.len() >= FAILURES_PER_PEER && self.barred.insert(peer) {
            self.saved = None;
            cx.reschedule(Urgency::Now);
        }
    }

    /// The peer's trouble is its own, so the job does without it for a while, and never fails for it.
    pub fn handle_unfit(&mut self, cx: &mut Context, peer: PeerKey, name: &str, reason: &str) {
        self.set_trouble(cx, &format!("the peer {name} cannot take the job: {reason}"));
        self.unfit.insert(peer, (cx.now + UNFIT_PAUSE, shorten(reason)));
        cx.announce_peer(peer);
        cx.reschedule(Urgency::Now);
    }

    pub(super) fn retry_unfit_peers(&mut self, cx: &mut Context) {
        let now = cx.now;
        if self.unfit.extract_if(.., |_, (until, _)| *until <= now).count() > 0 {
            cx.reschedule(Urgency::NextTick);
        }
    }

    /// The most threads that have worked on it at once.
    pub fn most_threads(&self) -> u64 {
        self.counters.amounts().get(MOST_THREADS).copied().unwrap_or(0)
    }

    /// Returns how many threads work on it now, and keeps the highest such number.
    pub(super) fn count_threads(&mut self) -> u64 {
        let threads = self.overlay.slots().values().map(Vec::len).sum::<usize>() as u64;
        self.counters.add(MOST_THREADS, threads.saturating_sub(self.most_threads()));
        threads
    }

    /// Counts time for which peers have worked on it.
    pub(super) fn add_running_time(&mut self, cx: &mut Context, elapsed: Duration) {
        self.running += elapsed;
        let threads = self.count_threads();
        if let Owner::Task(_, promotion) = &mut self.owner {
            promotion.cpu += elapsed * threads as u32;
        }
        if self.is_overdue() {
            cx.announce_job(&self.id);
            cx.reschedule(Urgency::Now);
        }
    }
}
