//! What the hub does about firewalls: probing for segments, and relaying between peers.

use std::net::{IpAddr, SocketAddr};

use bytes::Bytes;
use covey_core::{PeerKey, segments::Segment};
use covey_proto::{
    MAX_RELAY_BYTES, Malformed, peer_key,
    v1::{self, to_peer::Body},
};

use super::{Change, SMALL_GRID, State};

/// Peers of one subnet are likely to be in one segment.
fn subnet(address: SocketAddr) -> u64 {
    match address.ip() {
        IpAddr::V4(ip) => (ip.to_bits() >> 8).into(),
        IpAddr::V6(ip) => (ip.to_bits() >> 64) as u64,
    }
}

impl State {
    /// The segment that a new session starts in.
    pub(super) fn place(&mut self, key: PeerKey, address: Option<SocketAddr>) -> Segment {
        let placed = self.segments.as_mut().map(|segments| segments.handle_join(key, address.map(subnet)));
        placed.unwrap_or_default()
    }

    pub(super) fn handle_probed(&mut self, from: PeerKey, probed: v1::Probed) -> Result<(), Malformed> {
        let to = peer_key(&probed.peer)?;
        self.segments.iter_mut().for_each(|segments| segments.handle_result(from, to, probed.reached));
        self.probe_soon();
        Ok(())
    }

    pub(super) fn probe_soon(&mut self) {
        if self.sessions.len() <= SMALL_GRID {
            self.probe();
        }
    }

    pub(super) fn probe(&mut self) {
        let Some(segments) = &mut self.segments else { return };
        for [a, b] in segments.poll_probes(self.now) {
            for (from, to) in [(a, b), (b, a)] {
                self.sessions.send(from, Body::Probe(self.sessions.member(to)));
            }
        }
        for (key, segment) in segments.poll_moves() {
            self.sessions.entry(key).and_modify(|session| session.traits.segment = segment);
            self.announce(Change::Peer(key));
            self.regroup(key);
        }
    }

    /// Passes on a piece of a TLS stream, which the hub cannot read. If it cannot, the tunnel is closed.
    pub(super) fn relay(&mut self, from: PeerKey, frame: v1::Frame) -> Result<(), Malformed> {
        let to = peer_key(&frame.peer)?;
        if frame.data.len() > MAX_RELAY_BYTES {
            return Err(Malformed("frame"));
        }
        if self.share_a_group([from, to]) && self.sessions.has_room(to) {
            self.meters.note_tunnel(self.now, [from, to]);
            self.sessions.send(to, Body::Relay(v1::Frame { peer: Bytes::from_owner(from.0.0), ..frame }));
        } else if !frame.data.is_empty() && self.sessions.has_room(from) {
            self.sessions.send(from, Body::Relay(v1::Frame { data: Bytes::new(), opens: false, ..frame }));
        }
        Ok(())
    }
}
