//! What the job of a step of numbered tasks holds beside the flow's result log. None of it is durable.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use covey_core::{
    Moment, PeerKey,
    matchmaking::{Counts, Search},
    scheduler::Slots,
    tally::SlotDemand,
};
use covey_proto::v1::{self, to_peer::Body};

use super::{held::HeldEndings, promotion::Promoter};
use crate::state::{Context, jobs::Job, scheduler::Scope};

/// How long evicted tasks get to checkpoint. Their worker kills them sooner.
const EVICTION: Duration = Duration::from_secs(60);
/// How often a worker that stays in an owner's way is told again.
const REMINDER: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Numbered {
    /// What the step could use of the grid.
    pub demand: SlotDemand,
    /// Whether a step that it reads still has tasks to begin. Those go first, so that slots need not change hands.
    pub yields: bool,
    /// The peers that have its large inputs.
    pub cached: BTreeSet<PeerKey>,
    /// The slots that each worker may be using. A peer stays in the job until it has none.
    pub occupied: Counts,
    pub promoter: Promoter,
    /// While its peers are found among themselves.
    pub search: Option<Box<(Search, Scope)>>,
    pub(super) held: HeldEndings,
    /// The slots that each worker last knew of.
    pub(super) heard: Counts,
    /// The peers whose tasks were told to go, and when they are out of time.
    pub(super) evicted: BTreeMap<PeerKey, Moment>,
    /// The peers whose owners want room back that tasks of this step take up, and when those must go.
    pub(super) reclaimed: BTreeMap<PeerKey, Moment>,
    /// Since when the pool has had no task left.
    pub(super) drained_since: Option<Moment>,
    /// The most slots that a streamed step has lately wanted, and when.
    pub(super) peak_demand: (usize, Moment),
    pub(super) has_suspects: bool,
}

impl Numbered {
    pub fn forget(&mut self, peer: PeerKey) {
        self.occupied.remove(&peer);
        self.heard.remove(&peer);
        self.evicted.remove(&peer);
    }

    /// A peer whose failures may be its own fault gets no new task. What it runs may go on.
    pub fn is_suspect(&self, peer: PeerKey) -> bool {
        self.held.attribution.is_suspect(peer)
    }

    /// Evicts the tasks beyond the job's new `slots` on the peers whose owners have waited long enough.
    /// `wanted_back` says how long the tasks may go on.
    pub fn give_way(
        &mut self,
        cx: &mut Context,
        job: &Job,
        slots: &Slots,
        wanted_back: impl Fn(PeerKey) -> Option<Duration>,
    ) {
        let earlier = std::mem::take(&mut self.reclaimed);
        for (peer, running) in &self.demand.busy {
            let kept = slots.get(peer).map_or(0, Vec::len);
            let Some(grace) = wanted_back(*peer).filter(|_| *running > kept) else { continue };
            let mut due = earlier.get(peer).copied().unwrap_or(cx.now + grace);
            if cx.now >= due {
                evict(cx, job, *peer, kept);
                due = cx.now + REMINDER;
            }
            self.reclaimed.insert(*peer, due);
        }
    }

    /// Adds the peers whose tasks still run to the job's new `slots`, with none. Those that may not go on with them
    /// are told to evict their tasks.
    pub fn keep_busy_peers(
        &mut self,
        cx: &mut Context,
        job: &Job,
        slots: &mut Slots,
        welcome: impl Fn(PeerKey) -> Welcome,
    ) {
        let returned = job.overlay.announced.iter().map(|(peer, slots)| (*peer, slots.len().max(1)));
        let mut occupied = Counts::from_iter(returned.chain(std::mem::take(&mut self.occupied)));
        for (peer, slots) in slots.iter() {
            let count = occupied.entry(*peer).or_default();
            *count = slots.len().max(*count);
        }
        occupied.retain(|peer, count| {
            let has_time =
                self.evicted.get(peer).is_none_or(|until| cx.now < *until) || slots.contains_key(peer);
            *count > 0 && has_time && welcome(*peer) != Welcome::No
        });
        let must_leave = |peer: &PeerKey| job.has_peer(*peer) && welcome(*peer) == Welcome::UntilEvicted;
        self.evicted.retain(|peer, _| occupied.contains_key(peer) && must_leave(peer));
        for peer in occupied.keys().copied().filter(must_leave) {
            self.evicted.entry(peer).or_insert_with(|| {
                evict(cx, job, peer, 0);
                cx.now + EVICTION
            });
        }
        occupied.keys().for_each(|peer| _ = slots.entry(*peer).or_default());
        self.occupied = occupied;
    }
}

fn evict(cx: &mut Context, job: &Job, peer: PeerKey, kept: usize) {
    let directive = v1::Directive { evict_down_to: Some(kept as u32), ..Default::default() };
    cx.send_about_job(peer, &job.id, Body::Directive(directive));
}

/// Whether a peer's running tasks may go on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Welcome {
    Yes,
    /// They get notice, so that they can checkpoint.
    UntilEvicted,
    No,
}
