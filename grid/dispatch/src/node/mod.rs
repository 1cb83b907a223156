//! A peer's end of its redirected session, and its forwarding of other peers' sessions.

mod parents;

use std::time::Duration;

use covey_core::{Moment, PeerKey};
use covey_proto::{
    Malformed, peer_key,
    v1::{self, DispatchRole, Packet, PacketKind, Packets, to_peer},
};
use prost::Message;

use self::parents::{Parent, Parents};
use crate::{
    REFRESH,
    channel::{Channel, End, Incoming, notice},
    keys::Key,
    repeats::Repeats,
    trunks::{TrunkAction, TrunkId, Trunks},
};

/// A parent through which the hub confirms nothing for this long is given up. After the shorter time, the peer
/// copies its results to its dispatchers.
const PATIENCE: Duration = Duration::from_secs(7);
const STALL: Duration = Duration::from_secs(2);
/// How long a parent is left alone whose trunk has failed, and one that has lost or changed packets.
const SHUN_BROKEN: Duration = Duration::from_secs(30);
const SHUN_FAULTY: Duration = Duration::from_secs(120);
/// The messages and the bytes that may be unconfirmed.
const WINDOW: (usize, usize) = (1024, 1 << 20);

/// Call [`Self::poll_dial`] and [`Self::poll_actions`] after each event.
pub struct Node {
    channel: Channel,
    repeats: Repeats,
    role: DispatchRole,
    parents: Parents,
    parent: Option<(TrunkId, Parent)>,
    /// The parent that the driver is dialling. The present one is kept meanwhile.
    dialled: Option<Parent>,
    trunks: Trunks,
    /// The number of the last resume, and since when resumes have gone unanswered.
    resuming: Option<(u64, Moment)>,
    next_refresh: Moment,
    is_over: bool,
}

impl Node {
    pub fn new(now: Moment, me: PeerKey, redirect: &v1::Redirect) -> Result<Self, Malformed> {
        let mut node = Self {
            channel: Channel::new(End::Peer, me, redirect.session, Key::parse(&redirect.session_key)?),
            repeats: Repeats::default(),
            role: DispatchRole::Worker,
            parents: Parents::default(),
            parent: None,
            dialled: None,
            trunks: Trunks::default(),
            resuming: None,
            // Peers that were redirected together must not refresh together.
            next_refresh: now + Duration::from_millis(redirect.session % REFRESH.as_millis() as u64),
            is_over: false,
        };
        node.set_route(redirect.route.as_ref().ok_or(Malformed("route"))?);
        Ok(node)
    }

    /// The hub has ended the session, or no path leads to it. The peer must open a new one.
    pub fn is_over(&self) -> bool {
        self.is_over
    }

    /// Whether the hub is out of reach for now.
    pub fn is_stalled(&self, now: Moment) -> bool {
        self.parent.is_none() || self.delay(now) > STALL
    }

    pub fn has_room(&self) -> bool {
        self.channel.unconfirmed.len() < WINDOW.0 && self.channel.unconfirmed_bytes < WINDOW.1
    }

    pub fn send(&mut self, now: Moment, message: &v1::FromPeer) {
        if self.repeats.is_news(now, message) {
            let packet = self.channel.send(now, message, true);
            self.send_up([packet]);
        }
    }

    /// The forwarder to open a trunk to, where `Some(None)` is the hub. Report the outcome to [`Self::handle_dial`].
    pub fn poll_dial(&mut self, now: Moment) -> Option<Option<v1::Forwarder>> {
        if self.dialled.is_some() || self.is_over {
            return None;
        }
        self.dialled = self.parents.better_than(now, self.parent.as_ref().map(|(_, parent)| parent));
        self.is_over = self.dialled.is_none() && self.parent.is_none();
        self.dialled.clone()
    }

    /// Returns the new trunk's id, if the dial has succeeded.
    pub fn handle_dial(&mut self, now: Moment, has_succeeded: bool) -> Option<TrunkId> {
        let parent = self.dialled.take()?;
        if !has_succeeded {
            self.parents.shun(now, &parent, SHUN_BROKEN);
            return None;
        }
        let id = self.trunks.open(now, None);
        if let Some((earlier, _)) = self.parent.replace((id, parent)) {
            self.trunks.close(earlier);
        }
        self.resuming = None;
        self.channel.reset_delay(now);
        self.resume(now);
        for (peer, session) in Vec::from_iter(self.trunks.sessions()) {
            self.trunks.send_down(peer, [notice(PacketKind::ResumeWanted, peer, session)]);
        }
        Some(id)
    }

    /// Takes a trunk from a peer that has shown a valid ticket. Returns `None` if this one is no forwarder.
    pub fn handle_child(&mut self, now: Moment, child: PeerKey) -> Option<TrunkId> {
        (self.role != DispatchRole::Worker).then(|| self.trunks.open(now, Some(child)))
    }

    pub fn handle_close(&mut self, now: Moment, id: TrunkId) {
        if self.is_parent(id) {
            self.drop_parent(now, SHUN_BROKEN);
        } else {
            self.close_child(id);
        }
    }

    /// Returns the hub's messages for this peer.
    pub fn handle_packets(
        &mut self,
        now: Moment,
        id: TrunkId,
        Packets { packets }: Packets,
    ) -> Vec<v1::ToPeer> {
        let (child, mut messages) = (self.trunks.hear(now, id), Vec::new());
        for packet in packets {
            match (peer_key(&packet.peer), child) {
                (Ok(peer), Some(child)) if peer == child || self.role == DispatchRole::Monitor => {
                    self.forward_up(id, peer, packet)
                }
                _ if !self.is_parent(id) => {}
                (Ok(peer), _) if peer != self.channel.peer => self.forward_down(peer, packet),
                _ if packet.session == self.channel.session => messages.extend(self.handle_own(now, &packet)),
                _ => {}
            }
        }
        self.send_receipt(now);
        messages
    }

    pub fn tick(&mut self, now: Moment) {
        self.trunks.tick(now).into_iter().for_each(|id| self.handle_close(now, id));
        if self.delay(now) > PATIENCE {
            self.drop_parent(now, SHUN_FAULTY);
        }
        if now >= self.next_refresh {
            self.next_refresh = now + REFRESH;
            self.resume(now);
        }
        self.send_receipt(now);
    }

    pub fn poll_actions(&mut self, now: Moment) -> Vec<TrunkAction> {
        self.trunks.poll_actions(now)
    }

    fn handle_own(&mut self, now: Moment, packet: &Packet) -> Option<v1::ToPeer> {
        match packet.kind() {
            // It has no seal, but a forwarder that lies only sends this peer to the hub for a new session.
            PacketKind::Ended => self.is_over = true,
            PacketKind::ResumeWanted => self.resume(now),
            _ => match self.channel.handle_packet(now, packet) {
                Incoming::Message(body) => {
                    let message = v1::ToPeer::decode(body).ok()?;
                    if let Some(to_peer::Body::Route(route)) = &message.body {
                        self.set_route(route);
                    }
                    self.repeats.handle_order(&message);
                    return Some(message);
                }
                // The hub has sent all again before its answer.
                Incoming::Receipt { answers, shows_gap }
                    if self.resuming.is_some_and(|(number, _)| number == answers) =>
                {
                    self.resuming = None;
                    if shows_gap {
                        self.drop_parent(now, SHUN_FAULTY);
                    }
                }
                Incoming::Gap | Incoming::Receipt { shows_gap: true, .. } if self.resuming.is_none() => {
                    self.resume(now)
                }
                Incoming::Forgery => self.drop_parent(now, SHUN_FAULTY),
                Incoming::Gap | Incoming::Receipt { .. } | Incoming::Repeat | Incoming::Resume(_) => {}
            },
        }
        None
    }

    fn forward_up(&mut self, id: TrunkId, peer: PeerKey, packet: Packet) {
        match packet.kind() {
            // Two resumes can overtake each other, so the peer may still be at the end of its earlier path.
            PacketKind::Resume => {
                if let Some((earlier, session)) = self.trunks.attach(peer, packet.session, id) {
                    self.trunks.send(earlier, [notice(PacketKind::ResumeWanted, peer, session)]);
                }
            }
            PacketKind::Gone | PacketKind::CutOff if self.trunks.path(peer) != Some((id, packet.session)) => {
                return;
            }
            PacketKind::Gone | PacketKind::CutOff => _ = self.trunks.detach(peer),
            _ => {}
        }
        self.send_up([packet]);
    }

    fn forward_down(&mut self, peer: PeerKey, packet: Packet) {
        if let Some((id, _)) = self.trunks.path(peer).filter(|(_, session)| *session == packet.session) {
            if packet.kind() == PacketKind::Ended {
                self.trunks.detach(peer);
            }
            self.trunks.send(id, [packet]);
        }
    }

    fn set_route(&mut self, route: &v1::Route) {
        self.parents.set_route(route, self.channel.session);
        if std::mem::replace(&mut self.role, route.role()) != self.role {
            Vec::from_iter(self.trunks.children()).into_iter().for_each(|(id, _)| self.close_child(id));
        }
    }

    /// Tells the hub of this path, and sends all again that it may lack.
    fn resume(&mut self, now: Moment) {
        let Some((id, _)) = self.parent else { return };
        let resume = self.channel.control(PacketKind::Resume, 0);
        self.resuming = Some((resume.number, self.resuming.map_or(now, |(_, since)| since)));
        self.trunks.send(id, [resume].into_iter().chain(self.channel.unconfirmed.iter().cloned()));
    }

    fn delay(&self, now: Moment) -> Duration {
        self.resuming
            .map_or(Duration::ZERO, |(_, since)| now.saturating_sub(since))
            .max(self.channel.delay(now))
    }

    fn is_parent(&self, id: TrunkId) -> bool {
        self.parent.as_ref().is_some_and(|(parent, _)| *parent == id)
    }

    fn drop_parent(&mut self, now: Moment, shun: Duration) {
        if let Some((id, parent)) = self.parent.take() {
            self.parents.shun(now, &parent, shun);
            self.trunks.close(id);
        }
    }

    fn close_child(&mut self, id: TrunkId) {
        let lost = self.trunks.close(id);
        self.send_up(lost.into_iter().map(|(kind, peer, session)| notice(kind, peer, session)));
    }

    fn send_receipt(&mut self, now: Moment) {
        let receipt = self.channel.poll_receipt(now);
        self.send_up(receipt);
    }

    fn send_up(&mut self, packets: impl IntoIterator<Item = Packet>) {
        if let Some((id, _)) = self.parent {
            self.trunks.send(id, packets);
        }
    }
}
