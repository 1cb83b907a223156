//! The peers: which keys are enrolled, which are connected, and which groups they are in.

mod groups;
mod network;
mod orders;
mod session;
mod status;

use std::collections::BTreeMap;

use covey_core::{
    Moment, PeerKey,
    aggregation::{Method, Summary},
    segments::Segments,
    topology::Traits,
};
use covey_proto::{
    Malformed,
    v1::{self, to_peer::Body},
};

pub(crate) use self::{
    groups::Group,
    session::{Hello, Session, SessionId, Sessions, member, view_change},
};
use super::{Context, Effect, Refusal, Urgency};
use crate::{Admission, GroupReport, Roster};

/// With more sessions than this, work that grows with their number waits for the next tick.
const SMALL_GRID: usize = 256;

/// Says that a peer's updates up to a sequence number are in a save.
pub(crate) struct Receipt {
    peer: PeerKey,
    session: SessionId,
    sequence: u64,
}

pub(crate) struct Peers {
    roster: BTreeMap<PeerKey, Admission>,
    sessions: Sessions,
    sessions_opened: u64,
    groups: BTreeMap<String, Group>,
    /// `None` where there is no probing.
    segments: Option<Segments>,
    /// Those of all the control plane's replicas.
    hub_addresses: Vec<String>,
    /// The peers whose groups or traits may have changed, until their jobs have followed.
    regrouped: Vec<PeerKey>,
}

impl Peers {
    pub fn new(segments: Option<Segments>) -> Self {
        Self {
            roster: BTreeMap::new(),
            sessions: Sessions::new(),
            sessions_opened: 0,
            groups: BTreeMap::new(),
            segments,
            hub_addresses: Vec::new(),
            regrouped: Vec::new(),
        }
    }

    pub fn roster(&self) -> &BTreeMap<PeerKey, Admission> {
        &self.roster
    }

    pub fn sessions(&self) -> &Sessions {
        &self.sessions
    }

    pub fn sessions_opened(&self) -> u64 {
        self.sessions_opened
    }

    pub fn groups(&self) -> &BTreeMap<String, Group> {
        &self.groups
    }

    /// Empty for a key that is not enrolled.
    pub fn name(&self, peer: PeerKey) -> &str {
        self.roster.get(&peer).map_or("", |admission| &admission.name)
    }

    pub fn are_few(&self) -> bool {
        self.sessions.len() <= SMALL_GRID
    }

    pub fn require_enrolled(&self, peer: PeerKey) -> Result<(), Refusal> {
        self.roster.get(&peer).map(drop).ok_or(Refusal::NotEnrolled)
    }

    pub fn group_report(&self, name: &str) -> Option<GroupReport> {
        let overlay = &self.groups.get(name)?.overlay;
        let enrolled = self.roster.values().filter(|admission| admission.groups.contains(name)).count();
        Some(GroupReport { enrolled, connected: overlay.members().len(), segments: overlay.segments() })
    }

    pub fn reading(&mut self, now: Moment, group: &str, method: Method, sensor: &str) -> Option<Summary> {
        self.groups.get_mut(group)?.reading(now, method, sensor)
    }

    pub fn set_roster(&mut self, cx: &mut Context, Roster { peers, groups }: Roster) {
        let before = std::mem::replace(&mut self.roster, peers);
        let changed = self.roster.iter().filter(|(peer, admission)| before.get(peer) != Some(admission));
        changed.for_each(|(peer, _)| cx.announce_peer(*peer));
        self.groups
            .extract_if(.., |name, _| !groups.contains_key(name))
            .for_each(|(_, group)| group.dissolve(cx));
        for (name, spec) in groups {
            let group = self.groups.entry(name.clone()).or_insert_with(|| Group::new(name));
            group.set_spec(cx, spec, &self.sessions);
        }
        for peer in Vec::from_iter(self.sessions.keys().copied()) {
            self.regroup(cx, peer);
        }
        cx.reschedule(Urgency::Now);
    }

    /// Changes one line of the roster. With `None`, the key is shut out.
    pub fn admit(&mut self, cx: &mut Context, peer: PeerKey, admission: Option<Admission>) {
        if self.roster.get(&peer) == admission.as_ref() {
            return;
        }
        match admission {
            Some(admission) => self.roster.insert(peer, admission),
            None => self.roster.remove(&peer),
        };
        cx.announce_peer(peer);
        self.regroup(cx, peer);
        cx.reschedule(Urgency::Soon);
    }

    pub fn set_hub_addresses(&mut self, cx: &mut Context, addresses: Vec<String>) {
        self.hub_addresses = addresses;
        self.sessions.keys().for_each(|peer| self.send_hub_addresses(cx, *peer));
    }

    /// The peer must be enrolled, and have no session.
    pub(super) fn connect(&mut self, cx: &mut Context, peer: PeerKey, hello: Hello) -> SessionId {
        self.sessions_opened += 1;
        let (id, segment) = (SessionId(self.sessions_opened), self.first_segment(peer, hello.address));
        let session = Session::new(id, cx.now, hello, segment);
        tracing::info!(peer = ?peer.0, address = session.address, threads = session.threads, "peer connected");
        self.sessions.insert(peer, session);
        self.send_hub_addresses(cx, peer);
        cx.announce_peer(peer);
        self.regroup(cx, peer);
        self.probe_soon(cx);
        cx.reschedule(Urgency::Soon);
        id
    }

    /// Ends the peer's session, if it has one.
    pub fn disconnect(&mut self, cx: &mut Context, peer: PeerKey) {
        if self.end_session(cx, peer) {
            self.regroup(cx, peer);
            cx.reschedule(Urgency::Soon);
        }
    }

    /// The session's own stream has ended, which ends the session unless that goes on over trunks.
    pub fn handle_stream_end(&mut self, cx: &mut Context, peer: PeerKey, id: SessionId) {
        if self.sessions.get(&peer).is_some_and(|session| session.id == id && !session.is_redirected) {
            self.disconnect(cx, peer);
        }
    }

    pub(super) fn handle_redirected(&mut self, cx: &mut Context, peer: PeerKey) {
        self.sessions.entry(peer).and_modify(|session| session.is_redirected = true);
        cx.push(Effect::CloseStream(peer));
    }

    pub fn is_current(&self, peer: PeerKey, id: SessionId) -> bool {
        self.sessions.get(&peer).is_some_and(|session| session.id == id)
    }

    /// Any message shows that its peer is alive.
    pub(super) fn hear(&mut self, now: Moment, peer: PeerKey, message: &v1::FromPeer) {
        self.sessions.entry(peer).and_modify(|session| session.hear(now, message));
    }

    pub fn handle_status(
        &mut self,
        cx: &mut Context,
        peer: PeerKey,
        status: v1::NodeStatus,
    ) -> Result<(), Malformed> {
        let new = status::check(status)?;
        let Some(session) = self.sessions.get_mut(&peer) else { return Ok(()) };
        let old = std::mem::replace(&mut session.status, new.clone());
        cx.announce_peer(peer);
        if (old.away, old.threads, old.memory) != (new.away, new.threads, new.memory) {
            self.regroup(cx, peer);
            cx.reschedule(Urgency::Soon);
        } else if (&old.pause, &old.capabilities) != (&new.pause, &new.capabilities) {
            self.regroup(cx, peer);
            cx.reschedule(Urgency::NextTick);
        }
        Ok(())
    }

    pub fn handle_reduction(
        &mut self,
        cx: &mut Context,
        peer: PeerKey,
        group: &str,
        reduction: v1::Reduction,
    ) -> Result<(), Malformed> {
        let reduction = reduction.open()?;
        if let Some(group) = self.groups.get_mut(group) {
            group.handle_reduction(cx, peer, reduction, &self.sessions);
        }
        Ok(())
    }

    /// Ends the sessions of silent peers, and raises the ranks of those that have lasted.
    pub(super) fn tick(&mut self, cx: &mut Context) {
        let (mut silent, mut risen) = (Vec::new(), Vec::new());
        for (peer, session) in &mut self.sessions {
            if session.has_expired(cx.now) {
                silent.push(*peer);
            } else if session.update_capability(cx.now) {
                risen.push(*peer);
            }
        }
        silent.into_iter().for_each(|peer| self.disconnect(cx, peer));
        risen.into_iter().for_each(|peer| self.regroup(cx, peer));
        self.probe(cx);
    }

    /// The updates that a save made now would hold.
    pub fn take_receipts(&mut self) -> Vec<Receipt> {
        let receipt = |(peer, session): (&PeerKey, &mut Session)| {
            Some(Receipt { peer: *peer, session: session.id, sequence: session.unsaved.take()? })
        };
        self.sessions.iter_mut().filter_map(receipt).collect()
    }

    /// Tells peers that those updates are durable.
    pub fn send_receipts(&self, cx: &mut Context, receipts: Vec<Receipt>) {
        for receipt in receipts.into_iter().filter(|it| self.is_current(it.peer, it.session)) {
            cx.send(receipt.peer, Body::Durable(receipt.sequence));
        }
    }

    pub(super) fn take_regrouped(&mut self) -> Vec<PeerKey> {
        std::mem::take(&mut self.regrouped)
    }

    fn send_hub_addresses(&self, cx: &mut Context, peer: PeerKey) {
        if !self.hub_addresses.is_empty() {
            cx.send(peer, Body::Addresses(v1::Addresses { addresses: self.hub_addresses.clone() }));
        }
    }

    /// Returns whether the peer had a session.
    fn end_session(&mut self, cx: &mut Context, peer: PeerKey) -> bool {
        if self.sessions.remove(&peer).is_none() {
            return false;
        }
        tracing::info!(peer = ?peer.0, "peer disconnected");
        if let Some(segments) = &mut self.segments {
            segments.handle_leave(peer);
        }
        cx.push(Effect::EndSession(peer));
        cx.announce_peer(peer);
        true
    }

    /// Puts a peer in the groups that it belongs to now, and takes it out of the others.
    fn regroup(&mut self, cx: &mut Context, peer: PeerKey) {
        if !self.roster.contains_key(&peer) {
            self.end_session(cx, peer);
        }
        let admission = self.roster.get(&peer);
        if let Some((session, admission)) = self.sessions.get_mut(&peer).zip(admission)
            && session.status.capabilities.is_some()
            && session.terms.replace(admission.terms.clone()).as_ref() != Some(&admission.terms)
        {
            cx.send(peer, Body::Terms(admission.terms.clone()));
        }
        let present = self.sessions.get(&peer).filter(|it| !it.status.away).zip(admission);
        let traits = present
            .map(|(session, admission)| Traits { resources: session.resources(admission), ..session.traits });
        for (name, group) in &mut self.groups {
            let belongs = admission.is_some_and(|admission| admission.groups.contains(name));
            group.set_member(cx, peer, traits.filter(|_| belongs), &self.sessions);
        }
        self.regrouped.push(peer);
    }
}
