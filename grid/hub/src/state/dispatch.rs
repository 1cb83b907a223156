//! The sessions that reach the hub through dispatchers and monitors. `covey-dispatch` has the protocol.

use std::collections::BTreeMap;

use covey_core::{Moment, PeerKey};
use covey_dispatch::{Hierarchy, Member, Root};
use covey_proto::v1::{self, to_peer::Body};

use super::{Context, Effect, jobs::Jobs, peers::Peers};

pub(crate) struct Dispatch {
    pub root: Root,
    hierarchy: Hierarchy,
    /// The last inventories of the redirected peers that hold tasks or want some. Those peers do not repeat them.
    inventories: BTreeMap<PeerKey, Vec<v1::Inventory>>,
    next_round: Moment,
    rounds: u64,
}

/// A peer that is in several groups with dispatchers follows the first by name.
fn member(peers: &Peers, peer: PeerKey) -> Option<Member> {
    let admission = peers.roster().get(&peer)?;
    let (group, rules) =
        admission.groups.iter().find_map(|name| Some((name, peers.groups().get(name)?.spec.dispatchers?)))?;
    let session = peers.sessions().get(&peer)?;
    let status = &session.status;
    let is_restricted = status.away
        || status.pause.is_some()
        || status.capabilities.as_ref().is_some_and(|it| it.limits_bandwidth);
    let may_forward = !is_restricted && !admission.cordoned && !session.address.is_empty();
    Some(Member {
        group: group.clone(),
        segment: session.traits.segment,
        rules,
        may_forward,
        started: session.started(),
    })
}

impl Dispatch {
    pub fn new(secret: [u8; 32], epoch: u64) -> Self {
        let (hierarchy, inventories, next_round, rounds) = Default::default();
        Self { root: Root::new(secret, epoch), hierarchy, inventories, next_round, rounds }
    }

    pub(super) fn handle_regroup(&mut self, peers: &Peers, peer: PeerKey) {
        if peers.sessions().contains_key(&peer) {
            self.hierarchy.set_member(peer, member(peers, peer));
        } else {
            self.hierarchy.forget(peer);
        }
    }

    pub(super) fn handle_heartbeat(&mut self, peer: PeerKey, heartbeat: &v1::Heartbeat) {
        if self.root.role(peer).is_some() {
            let lasting = Vec::from_iter(
                heartbeat.jobs.iter().filter(|it| it.hungry || !it.held.is_empty()).map(v1::Inventory::state),
            );
            _ = if lasting.is_empty() {
                self.inventories.remove(&peer)
            } else {
                self.inventories.insert(peer, lasting)
            };
        }
    }

    pub(super) fn tick(&mut self, cx: &mut Context, peers: &mut Peers, jobs: &mut Jobs) {
        if cx.now < self.next_round {
            return;
        }
        (self.next_round, self.rounds) = (cx.now + covey_dispatch::TICK, self.rounds + 1);
        for (peer, inventories) in &self.inventories {
            inventories.iter().for_each(|it| _ = jobs.handle_inventory(cx, *peer, it.clone()));
        }
        // A new forwarder thus has a second to learn of its role, before others are sent to it.
        if self.rounds.is_multiple_of(2) {
            let address = |peer| peers.sessions().get(&peer).map(|it| it.address.clone()).unwrap_or_default();
            for (peer, order) in self.hierarchy.poll_orders() {
                let before = self.root.role(peer).unwrap_or_default();
                cx.send(peer, self.root.tell(cx.now, peer, &order, fastrand::u64(..), address));
                if self.root.role(peer) != Some(before) {
                    cx.announce_peer(peer);
                }
            }
        }
        self.root.tick(cx.now).into_iter().for_each(|peer| peers.disconnect(cx, peer));
    }

    /// Moves the context's effects to `effects`, with the messages for redirected peers as packets.
    /// Returns the peers that had no room for one, whose sessions must end.
    pub(super) fn route(&mut self, cx: &mut Context, effects: &mut Vec<Effect>) -> Vec<PeerKey> {
        let mut overflowed = Vec::new();
        if self.root.is_idle() {
            effects.append(&mut cx.effects);
            return overflowed;
        }
        for effect in std::mem::take(&mut cx.effects) {
            effects.extend(self.route_one(cx.now, effect, &mut overflowed));
        }
        effects.extend(self.root.poll_actions(cx.now).into_iter().map(Effect::Trunk));
        overflowed
    }

    fn route_one(&mut self, now: Moment, effect: Effect, overflowed: &mut Vec<PeerKey>) -> Option<Effect> {
        match effect {
            Effect::Send(peer, message)
                if self.root.role(peer).is_some() && !matches!(message.body, Some(Body::Redirect(_))) =>
            {
                overflowed.extend((!self.root.send(now, peer, &message, false)).then_some(peer));
                None
            }
            Effect::SendIfRoom { peer, message, otherwise } if self.root.role(peer).is_some() => {
                let is_sent = self.root.send(now, peer, &message, true);
                let (peer, message) = *otherwise.filter(|_| !is_sent)?;
                self.route_one(now, Effect::SendIfRoom { peer, message, otherwise: None }, overflowed)
            }
            Effect::EndSession(peer) => {
                self.root.end_session(peer);
                self.inventories.remove(&peer);
                Some(effect)
            }
            _ => Some(effect),
        }
    }
}
