//! What the hub does about firewalls: probing for network segments, and relaying between peers.

use std::net::{IpAddr, SocketAddr};

use bytes::Bytes;
use covey_core::{PeerKey, segments::Segment};
use covey_proto::{
    MAX_RELAY_BYTES, Malformed, peer_key,
    v1::{self, to_peer::Body},
};

use super::{Peers, session::member};
use crate::state::{Context, Effect, context::about_peer, meters::Meters};

/// Peers of one subnet are likely to be in one segment.
fn subnet(address: SocketAddr) -> u64 {
    match address.ip() {
        IpAddr::V4(ip) => (ip.to_bits() >> 8).into(),
        IpAddr::V6(ip) => (ip.to_bits() >> 64) as u64,
    }
}

impl Peers {
    /// The segment that a new session starts in.
    pub(super) fn first_segment(&mut self, peer: PeerKey, address: Option<SocketAddr>) -> Segment {
        let placed = self.segments.as_mut().map(|segments| segments.handle_join(peer, address.map(subnet)));
        placed.unwrap_or_default()
    }

    pub fn is_seeking_segment(&self, peer: PeerKey) -> bool {
        self.segments.as_ref().is_some_and(|segments| segments.is_searching(peer))
    }

    pub fn handle_probed(
        &mut self,
        cx: &mut Context,
        from: PeerKey,
        probed: v1::Probed,
    ) -> Result<(), Malformed> {
        let to = peer_key(&probed.peer)?;
        if let Some(segments) = &mut self.segments {
            segments.handle_result(from, to, probed.reached);
        }
        self.probe_soon(cx);
        Ok(())
    }

    pub(super) fn probe_soon(&mut self, cx: &mut Context) {
        if self.are_few() {
            self.probe(cx);
        }
    }

    pub(super) fn probe(&mut self, cx: &mut Context) {
        let Some(segments) = &mut self.segments else { return };
        for [a, b] in segments.poll_probes(cx.now) {
            cx.send(a, Body::Probe(member(&self.sessions, b)));
            cx.send(b, Body::Probe(member(&self.sessions, a)));
        }
        for (peer, segment) in segments.poll_moves() {
            self.sessions.entry(peer).and_modify(|session| session.traits.segment = segment);
            cx.announce_peer(peer);
            self.regroup(cx, peer);
        }
    }

    /// Passes on a piece of a TLS stream, which the hub cannot read. If that fails, the tunnel is closed.
    pub fn relay(
        &self,
        cx: &mut Context,
        meters: &mut Meters,
        from: PeerKey,
        frame: v1::Frame,
    ) -> Result<(), Malformed> {
        let to = peer_key(&frame.peer)?;
        if frame.data.len() > MAX_RELAY_BYTES {
            return Err(Malformed("frame"));
        }
        let closing = v1::Frame { data: Bytes::new(), opens: false, ..frame.clone() };
        let closing = (!frame.data.is_empty()).then(|| about_peer(Body::Relay(closing)));
        if self.groups.values().any(|group| group.has_member(from) && group.has_member(to)) {
            meters.note_tunnel(cx.now, [from, to]);
            let message = about_peer(Body::Relay(v1::Frame { peer: Bytes::from_owner(from.0.0), ..frame }));
            cx.push(Effect::SendIfRoom { peer: to, message, otherwise: closing.map(|it| (from, it).into()) });
        } else if let Some(closing) = closing {
            cx.send_if_room(from, closing);
        }
        Ok(())
    }
}
