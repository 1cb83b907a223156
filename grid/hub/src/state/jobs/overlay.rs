//! A job's peers as a group of their own, in the topology of the group that they are drawn from.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use bytes::Bytes;
use covey_core::{
    PeerKey, Resources,
    cast::ordered::{Cast, Sequencer},
    scheduler::Slots,
    topology::{Overlay, Shape},
};
use covey_proto::v1::{self, to_peer::Body};

use super::{Job, Tasks, Work};
use crate::state::{
    Context,
    context::about_job,
    peers::{Peers, view_change},
};

/// The least time between two reports of a job's progress to its peers.
const PROGRESS_GAP: Duration = Duration::from_secs(1);

/// How long the peer with slot 0 may be away before another gets that slot.
const FIRST_SLOT_GRACE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct JobOverlay {
    slots: Slots,
    /// The slots that peers still run from an earlier session. Other numbers would restart their threads.
    pub announced: Slots,
    topology: Overlay,
    sequencer: Sequencer,
    multicasts: u32,
    /// The number of peers that they were last told.
    told: usize,
    /// The running time and the closed share when they last heard of the progress, or this hub began to watch it.
    progress: Option<(Duration, f64)>,
    /// For how long the job has run without slot 0.
    lacked_first: Duration,
    /// Departed peers whose tasks may have been stolen by those that saw them.
    departed: BTreeSet<PeerKey>,
}

impl JobOverlay {
    pub fn slots(&self) -> &Slots {
        &self.slots
    }
}

impl Job {
    /// Tells the peers that join, leave, or get other slots.
    pub fn set_slots(&mut self, cx: &mut Context, work: &mut Work, peers: &Peers, slots: Slots) {
        let had_none = self.slots().is_empty();
        for peer in Vec::from_iter(self.slots().keys().copied().filter(|peer| !slots.contains_key(peer))) {
            self.dismiss(cx, work, peer);
        }
        let mut joined = BTreeSet::new();
        if let Some(group) = peers.groups().get(&self.spec.group) {
            // The job's statistics climb the ranked tree.
            let tree = (!group.spec.topology.is_empty()).then_some(Shape::Ranked);
            self.overlay.topology.set_shapes(group.spec.topology.iter().copied().chain(tree).collect());
            for (peer, slots) in slots {
                match self.overlay.slots.insert(peer, slots.clone()) {
                    Some(before) if before == slots => continue,
                    Some(_) => cx.send_about_job(peer, &self.id, Body::Slots(v1::Slots { slots })),
                    None => {
                        self.overlay.topology.join(peer, group.overlay.members()[&peer]);
                        self.participants.insert(peer);
                        self.saved = None;
                        joined.insert(peer);
                    }
                }
                cx.announce_peer(peer);
            }
        }
        self.send_views(cx, work, peers, &joined);
        if had_none && !self.slots().is_empty() {
            cx.announce_job(&self.id);
        }
    }

    /// Stops the job on all its peers.
    pub fn dismiss_all(&mut self, cx: &mut Context, work: &mut Work) {
        for peer in Vec::from_iter(self.slots().keys().copied()) {
            self.dismiss(cx, work, peer);
        }
        // Nobody is left to hear of the changes.
        self.overlay.topology.poll_changes();
        self.overlay.departed.clear();
    }

    /// Follows a change in the group's view of one of the job's peers.
    pub(super) fn handle_regroup(&mut self, cx: &mut Context, work: &mut Work, peers: &Peers, peer: PeerKey) {
        match peers.groups().get(&self.spec.group).and_then(|group| group.overlay.members().get(&peer)) {
            Some(traits) => self.overlay.topology.join(peer, *traits),
            None => self.dismiss(cx, work, peer),
        }
        self.send_views(cx, work, peers, &BTreeSet::new());
    }

    /// Gives a message its place in the job's one order, and sends it to all.
    pub fn handle_cast(&mut self, cx: &mut Context, sender: PeerKey, cast: Cast) {
        // A repeat goes back to its sender alone, which waits for that.
        let is_new = self.overlay.sequencer.handle_cast(&cast);
        for peer in self.slots().keys().filter(|peer| is_new || **peer == sender) {
            cx.send_about_job(*peer, &self.id, Body::Cast(cast.clone().into()));
        }
    }

    /// Gives a message to a few peers of each segment, which spread it.
    pub fn handle_multicast(&mut self, cx: &mut Context, epoch: u64, mut message: v1::Multicast) {
        self.overlay.multicasts = self.overlay.multicasts.wrapping_add(1);
        message.id = epoch << 32 | u64::from(self.overlay.multicasts);
        for peer in self.overlay.topology.injection_points() {
            cx.send_if_room(peer, about_job(&self.id, Body::Multicast(message.clone())));
        }
    }

    /// Tells the workers how fast tasks are closed. It does so ever more rarely, since that pace is uneven.
    pub(super) fn send_progress(&mut self, cx: &mut Context, work: &Work) {
        let is_due = |(then, _): (Duration, f64)| self.running >= then + PROGRESS_GAP.max(then / 8);
        if work.splittable().is_none() || !self.overlay.progress.is_none_or(is_due) {
            return;
        }
        let closed = work.tracker.closed_share();
        let Some((then, before)) = self.overlay.progress.replace((self.running, closed)) else { return };
        let per_second = (closed - before).max(0.0) / (self.running - then).as_secs_f64();
        let progress =
            v1::JobProgress { closed, per_second, running_millis: self.running.as_millis() as u64 };
        for peer in self.slots().keys() {
            cx.send_if_room(*peer, about_job(&self.id, Body::Progress(progress)));
        }
    }

    /// An application may give slot 0 a duty of its own. So if no new thread takes it, the highest slot becomes it.
    pub(super) fn restore_first_slot(&mut self, cx: &mut Context, elapsed: Duration) {
        let JobOverlay { slots, lacked_first, .. } = &mut self.overlay;
        let has_first = slots.values().any(|slots| slots.first() == Some(&0));
        *lacked_first = if has_first { Duration::ZERO } else { *lacked_first + elapsed };
        if *lacked_first >= FIRST_SLOT_GRACE
            && let Some((peer, slots)) = slots.iter_mut().max_by_key(|(_, slots)| slots.last().copied())
            && slots.pop().is_some()
        {
            slots.insert(0, 0);
            cx.send_about_job(*peer, &self.id, Body::Slots(v1::Slots { slots: slots.clone() }));
        }
    }

    fn dismiss(&mut self, cx: &mut Context, work: &mut Work, peer: PeerKey) {
        self.overlay.slots.remove(&peer);
        self.overlay.topology.leave(peer);
        self.saved = None;
        work.prepared.swarm.handle_leave(peer);
        if work.tracker.handle_departure(cx.now, peer) {
            self.overlay.departed.insert(peer);
        }
        match &mut work.tasks {
            Tasks::Numbered(tasks) => tasks.forget(peer),
            Tasks::Splittable(tasks) => tasks.derived.handle_leave(peer),
        }
        cx.send_about_job(peer, &self.id, Body::Stop(v1::Empty {}));
        cx.announce_peer(peer);
        if self.slots().is_empty() {
            cx.announce_job(&self.id);
        }
    }

    /// Tells peers what has changed, and those that have `joined` all that they need.
    fn send_views(&mut self, cx: &mut Context, work: &Work, peers: &Peers, joined: &BTreeSet<PeerKey>) {
        let mut changes = BTreeMap::from_iter(self.overlay.topology.poll_changes());
        let (departed, size) = (std::mem::take(&mut self.overlay.departed), self.slots().len());
        // Everyone hears of the size only when it is off by an eighth, which keeps a join cheap.
        if size.abs_diff(self.overlay.told) > self.overlay.told / 8 {
            self.overlay.told = size;
            for peer in self.slots().keys().filter(|peer| !joined.contains(peer)) {
                cx.send_about_job(*peer, &self.id, Body::Peers(size as u32 - 1));
            }
        }
        for peer in joined {
            let assignment = v1::Assignment {
                application: self.spec.application.clone(),
                params: self.spec.params.clone(),
                input: Bytes::from_owner(work.prepared.digest.0),
                input_bytes: work.prepared.bytes,
                generation: Bytes::from_owner(work.generation.0),
                footprint: Some(work.footprint),
                memory_limit: self.owner.promotion().and_then(|promotion| promotion.memory_limit),
                sandbox: self.owner.step().map(|step| step.sandbox.clone()),
                slot_size: self
                    .owner
                    .step()
                    .filter(|_| work.splittable().is_none())
                    .map(|step| Resources::from(&step.needs.amounts).into()),
                group: self.spec.group.clone(),
                slots: self.slots()[peer].clone(),
                peers: size as u32 - 1,
                derived: work.splittable().map(|tasks| tasks.derived.list()).unwrap_or_default(),
                view: view_change(peers.sessions(), changes.remove(peer).unwrap_or_default()).joined,
            };
            cx.send_about_job(*peer, &self.id, Body::Assignment(assignment.into()));
            for cast in self.overlay.sequencer.log() {
                cx.send_about_job(*peer, &self.id, Body::Cast(cast.clone().into()));
            }
        }
        for (peer, changes) in changes {
            let saw_departed = changes.iter().any(|(seen, _)| departed.contains(seen));
            cx.send_about_job(peer, &self.id, Body::View(view_change(peers.sessions(), changes)));
            if saw_departed {
                cx.send_about_job(peer, &self.id, Body::Locate(v1::Empty {}));
            }
        }
    }
}
