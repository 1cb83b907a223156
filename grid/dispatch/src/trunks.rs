//! The trunks of a peer or of the hub, and which sessions each of them leads down to.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use covey_core::{Moment, PeerKey};
use covey_proto::v1::{Packet, PacketKind, Packets};

/// A trunk that has nothing to carry sends an empty batch this often, and one that is silent for long is closed.
const HEARTBEAT: Duration = Duration::from_millis(1500);
const SILENCE: Duration = Duration::from_millis(4500);
/// A batch is no larger than this, unless it is one packet.
const BATCH_BYTES: usize = 1 << 20;
/// About what a packet takes beside its sealed part.
const HEADER_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TrunkId(u64);

/// What the driver must do, in this order.
#[derive(Debug)]
pub enum TrunkAction {
    /// If the trunk has no room for it, the driver must report it closed.
    Send(TrunkId, Packets),
    Close(TrunkId),
}

struct Trunk {
    /// The peer at its other end, unless it leads towards the hub.
    child: Option<PeerKey>,
    heard: Moment,
    sent: Moment,
    carried: BTreeSet<PeerKey>,
}

/// A session whose trunk has closed. The kind is that of the notice for the hub.
pub(crate) type Lost = (PacketKind, PeerKey, u64);

#[derive(Default)]
pub(crate) struct Trunks {
    opened: u64,
    open: BTreeMap<TrunkId, Trunk>,
    /// For each peer below: the trunk that leads to it, and its session.
    paths: BTreeMap<PeerKey, (TrunkId, u64)>,
    queued: BTreeMap<TrunkId, Vec<Packet>>,
    closed: Vec<TrunkId>,
}

impl Trunks {
    pub fn is_idle(&self) -> bool {
        self.open.is_empty() && self.closed.is_empty()
    }

    pub fn open(&mut self, now: Moment, child: Option<PeerKey>) -> TrunkId {
        self.opened += 1;
        self.open
            .insert(TrunkId(self.opened), Trunk { child, heard: now, sent: now, carried: BTreeSet::new() });
        TrunkId(self.opened)
    }

    /// Notes that the trunk is alive. Returns the peer at its other end, if it is open and leads down.
    pub fn hear(&mut self, now: Moment, id: TrunkId) -> Option<PeerKey> {
        let trunk = self.open.get_mut(&id)?;
        trunk.heard = now;
        trunk.child
    }

    pub fn children(&self) -> impl Iterator<Item = (TrunkId, PeerKey)> {
        self.open.iter().filter_map(|(id, trunk)| Some((*id, trunk.child?)))
    }

    pub fn sessions(&self) -> impl Iterator<Item = (PeerKey, u64)> {
        self.paths.iter().map(|(peer, (_, session))| (*peer, *session))
    }

    pub fn close(&mut self, id: TrunkId) -> Vec<Lost> {
        let Some(Trunk { child, carried, .. }) = self.open.remove(&id) else { return Vec::new() };
        self.closed.push(id);
        let kind = |peer| if child == Some(peer) { PacketKind::Gone } else { PacketKind::CutOff };
        carried.into_iter().filter_map(|peer| Some((kind(peer), peer, self.paths.remove(&peer)?.1))).collect()
    }

    /// Returns the trunk and the session that the peer had before, if that trunk was another.
    pub fn attach(&mut self, peer: PeerKey, session: u64, id: TrunkId) -> Option<(TrunkId, u64)> {
        let before = self.detach(peer);
        self.open.get_mut(&id)?.carried.insert(peer);
        self.paths.insert(peer, (id, session));
        before.filter(|(earlier, _)| *earlier != id)
    }

    pub fn detach(&mut self, peer: PeerKey) -> Option<(TrunkId, u64)> {
        let (id, session) = self.paths.remove(&peer)?;
        self.open.entry(id).and_modify(|trunk| _ = trunk.carried.remove(&peer));
        Some((id, session))
    }

    pub fn path(&self, peer: PeerKey) -> Option<(TrunkId, u64)> {
        self.paths.get(&peer).copied()
    }

    pub fn send(&mut self, id: TrunkId, packets: impl IntoIterator<Item = Packet>) {
        if self.open.contains_key(&id) {
            packets.into_iter().for_each(|packet| self.queued.entry(id).or_default().push(packet));
        }
    }

    /// Drops the packets if no trunk leads to the peer.
    pub fn send_down(&mut self, peer: PeerKey, packets: impl IntoIterator<Item = Packet>) {
        if let Some((id, _)) = self.path(peer) {
            self.send(id, packets);
        }
    }

    /// Queues the heartbeats, and returns the trunks that have fallen silent.
    pub fn tick(&mut self, now: Moment) -> Vec<TrunkId> {
        let mut silent = Vec::new();
        for (id, trunk) in &self.open {
            if now > trunk.heard + SILENCE {
                silent.push(*id);
            } else if now + crate::TICK / 2 >= trunk.sent + HEARTBEAT {
                self.queued.entry(*id).or_default();
            }
        }
        silent
    }

    pub fn poll_actions(&mut self, now: Moment) -> Vec<TrunkAction> {
        let mut actions = Vec::new();
        for (id, queued) in std::mem::take(&mut self.queued) {
            self.open.entry(id).and_modify(|trunk| trunk.sent = now);
            let (mut batch, mut bytes) = (Packets::default(), 0);
            for packet in queued {
                let size = packet.sealed.len() + HEADER_BYTES;
                if bytes > 0 && bytes + size > BATCH_BYTES {
                    actions.push(TrunkAction::Send(id, std::mem::take(&mut batch)));
                    bytes = 0;
                }
                bytes += size;
                batch.packets.push(packet);
            }
            actions.push(TrunkAction::Send(id, batch));
        }
        actions.extend(self.closed.drain(..).map(TrunkAction::Close));
        actions
    }
}
