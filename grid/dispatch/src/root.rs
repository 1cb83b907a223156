//! The hub's end of all redirected sessions.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use covey_core::{Moment, PeerKey};
use covey_proto::{
    peer_key,
    v1::{self, DispatchRole, Packet, PacketKind, Packets, to_peer::Body},
};
use prost::Message;

use crate::{
    Appointment, Order, REFRESH,
    channel::{Channel, End, Incoming, notice},
    keys::{self, Key},
    trunks::{TrunkAction, TrunkId, Trunks},
};

/// How long a session waits for a new path after the peer's own trunk has ended, and after one above that has.
const GONE_GRACE: Duration = Duration::from_secs(3);
const CUT_OFF_GRACE: Duration = Duration::from_secs(20);
/// A peer that confirms nothing for this long is taken for dead, whatever its forwarders say.
const PATIENCE: Duration = Duration::from_secs(30);
/// A peer that falls further behind loses its session. Messages that may be lost get only the smaller share.
const MAX_UNCONFIRMED: usize = 8192;
const SHARE_OF_LOSSY: usize = 1024;

struct Session {
    channel: Channel,
    role: DispatchRole,
    /// Whether the peer has closed the session's own stream. No packet may overtake a message on that.
    has_switched: bool,
    /// It ends then, unless the peer resumes it.
    expires: Moment,
}

pub struct Root {
    secret: Key,
    epoch: u64,
    sessions: BTreeMap<PeerKey, Session>,
    trunks: Trunks,
}

/// Views and the like are so many that receipts for them would cost the hub more than they tell it.
fn wants_receipt(message: &v1::ToPeer) -> bool {
    use Body::*;
    matches!(
        message.body,
        Some(Assignment(_) | Stop(_) | Slots(_) | Directive(_) | Terms(_) | Plan(_) | Operation(_))
    ) && message.group.is_empty()
}

impl Root {
    /// `secret` is the same for all of the grid's leaders, and `epoch` is this one's.
    pub fn new(secret: [u8; 32], epoch: u64) -> Self {
        Self { secret: Key(secret), epoch, sessions: BTreeMap::new(), trunks: Trunks::default() }
    }

    /// Whether it has nothing to do with any peer.
    pub fn is_idle(&self) -> bool {
        self.sessions.is_empty() && self.trunks.is_idle()
    }

    /// `None` unless the peer's session is redirected.
    pub fn role(&self, peer: PeerKey) -> Option<DispatchRole> {
        self.sessions.get(&peer).map(|session| session.role)
    }

    /// The message that tells a peer its order. A redirect must go on the session's own stream, and all later messages
    /// through [`Self::send`]. `random` names the session in that case.
    pub fn tell(
        &mut self,
        now: Moment,
        peer: PeerKey,
        order: &Order,
        random: u64,
        address: impl Fn(PeerKey) -> String,
    ) -> Body {
        let secret = |it: &Appointment| self.secret.derive("appointment", it.peer, &[self.epoch, it.serial]);
        let forwarder = |it: &Appointment| v1::Forwarder {
            key: Bytes::copy_from_slice(&it.peer.0.0),
            address: address(it.peer),
            ticket: secret(it).ticket(peer).bytes(),
        };
        let role = order.role.map_or(DispatchRole::Worker, |(role, _)| role);
        let route = v1::Route {
            role: role.into(),
            secret: order.role.map(|(_, own)| secret(&own).bytes()).unwrap_or_default(),
            dispatchers: order.dispatchers.iter().map(forwarder).collect(),
            monitors: order.monitors.iter().map(forwarder).collect(),
        };
        if let Some(session) = self.sessions.get_mut(&peer) {
            session.role = role;
            return Body::Route(route);
        }
        let key = self.secret.derive("session", peer, &[self.epoch, random]);
        let channel = Channel::new(End::Hub, peer, random, key);
        self.sessions.insert(peer, Session { channel, role, has_switched: false, expires: now + PATIENCE });
        let results_key = self.secret.for_results(peer).bytes();
        Body::Redirect(Box::new(v1::Redirect {
            session: random,
            session_key: key.bytes(),
            results_key,
            route: Some(route),
        }))
    }

    /// The peer has sent its last message on the session's own stream. Returns false if it was not redirected.
    pub fn handle_switch(&mut self, now: Moment, peer: PeerKey) -> bool {
        let session = self.sessions.get_mut(&peer).filter(|session| !session.has_switched);
        session.map(|session| (session.has_switched, session.expires) = (true, now + CUT_OFF_GRACE)).is_some()
    }

    /// Returns false if the peer has no room for it. Unless the message may be lost, the session must then end.
    pub fn send(&mut self, now: Moment, peer: PeerKey, message: &v1::ToPeer, may_be_lost: bool) -> bool {
        let most = if may_be_lost { SHARE_OF_LOSSY } else { MAX_UNCONFIRMED };
        let session = self.sessions.get_mut(&peer).filter(|session| session.channel.unconfirmed.len() < most);
        let packet = session.map(|session| session.channel.send(now, message, wants_receipt(message)));
        packet.map(|packet| self.trunks.send_down(peer, [packet])).is_some()
    }

    pub fn end_session(&mut self, peer: PeerKey) {
        if let Some(session) = self.sessions.remove(&peer) {
            self.trunks.send_down(peer, [notice(PacketKind::Ended, peer, session.channel.session)]);
            self.trunks.detach(peer);
        }
    }

    pub fn open_trunk(&mut self, now: Moment, peer: PeerKey) -> TrunkId {
        self.trunks.open(now, Some(peer))
    }

    pub fn handle_close(&mut self, now: Moment, id: TrunkId) {
        self.trunks.close(id).into_iter().for_each(|(kind, peer, _)| self.lose_path(now, peer, kind));
    }

    /// Returns the peers' messages.
    pub fn handle_packets(
        &mut self,
        now: Moment,
        id: TrunkId,
        Packets { packets }: Packets,
    ) -> Vec<(PeerKey, v1::FromPeer)> {
        let Some(child) = self.trunks.hear(now, id) else { return Vec::new() };
        let role = self.role(child);
        let mut messages = Vec::new();
        for packet in packets {
            let Ok(peer) = peer_key(&packet.peer) else { continue };
            // Only a forwarder of this leader's gets sessions of others onto its trunk.
            if packet.kind() != PacketKind::Resume
                || peer == child
                || role.is_some_and(|it| it != DispatchRole::Worker)
            {
                messages.extend(self.handle_packet(now, id, peer, &packet).map(|message| (peer, message)));
            }
        }
        // A peer without a session has been told so, and is no forwarder any more.
        if role.is_none() {
            self.handle_close(now, id);
        }
        messages
    }

    /// Returns the peers whose sessions must end.
    pub fn tick(&mut self, now: Moment) -> Vec<PeerKey> {
        self.trunks.tick(now).into_iter().for_each(|id| self.handle_close(now, id));
        let mut expired = Vec::new();
        for (peer, Session { channel, expires, .. }) in &mut self.sessions {
            if now > *expires || channel.delay(now) > PATIENCE {
                expired.push(*peer);
            } else if let Some(receipt) = channel.poll_receipt(now) {
                self.trunks.send_down(*peer, [receipt]);
            }
        }
        expired
    }

    pub fn poll_actions(&mut self, now: Moment) -> Vec<TrunkAction> {
        self.trunks.poll_actions(now)
    }

    /// A result that a dispatcher has held, with its author. `None` unless that peer has sealed it.
    pub fn open_result(&self, copy: &[u8]) -> Option<(PeerKey, v1::Update)> {
        keys::open_result(self.secret, copy)
    }

    fn handle_packet(
        &mut self,
        now: Moment,
        id: TrunkId,
        peer: PeerKey,
        packet: &Packet,
    ) -> Option<v1::FromPeer> {
        let (kind, is_current) = (packet.kind(), |it: &&mut Session| it.channel.session == packet.session);
        let Some(session) = self.sessions.get_mut(&peer).filter(is_current).filter(|it| it.has_switched)
        else {
            self.trunks.send(
                id,
                (kind == PacketKind::Resume).then(|| notice(PacketKind::Ended, peer, packet.session)),
            );
            return None;
        };
        if let PacketKind::Gone | PacketKind::CutOff = kind {
            if self.trunks.path(peer) == Some((id, packet.session)) {
                self.trunks.detach(peer);
                self.lose_path(now, peer, kind);
            }
            return None;
        }
        let channel = &mut session.channel;
        match channel.handle_packet(now, packet) {
            Incoming::Message(body) => {
                self.trunks.send_down(peer, channel.poll_receipt(now));
                return v1::FromPeer::decode(body).ok();
            }
            Incoming::Resume(number) => {
                session.expires = now + REFRESH + PATIENCE;
                self.trunks.attach(peer, packet.session, id);
                let receipt = channel.control(PacketKind::Receipt, number);
                self.trunks.send(id, channel.unconfirmed.iter().cloned().chain([receipt]));
            }
            // A peer that gets no receipt takes another path.
            Incoming::Receipt { .. } | Incoming::Repeat | Incoming::Gap | Incoming::Forgery => {}
        }
        None
    }

    fn lose_path(&mut self, now: Moment, peer: PeerKey, kind: PacketKind) {
        let grace = if kind == PacketKind::Gone { GONE_GRACE } else { CUT_OFF_GRACE };
        self.sessions.entry(peer).and_modify(|session| session.expires = now + grace);
    }
}
