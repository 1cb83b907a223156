//! A group of peers: who is in it, what each member sees, and the roots of its aggregation trees.

use std::collections::{BTreeMap, BTreeSet};

use covey_core::{
    Moment, PeerKey,
    aggregation::{Children, Message, Method, Readings, Summary},
    topology::{Overlay, Shape, Traits},
};
use covey_proto::v1::{self, to_peer::Body};

use super::session::{Sessions, view_change};
use crate::{GroupSpec, state::Context};

pub(crate) struct Group {
    name: String,
    pub spec: GroupSpec,
    pub overlay: Overlay,
    roots: BTreeMap<Method, Children>,
    rng: fastrand::Rng,
}

impl Group {
    pub(super) fn new(name: String) -> Self {
        let (spec, overlay, roots, rng) = Default::default();
        Self { name, spec, overlay, roots, rng }
    }

    pub fn has_member(&self, peer: PeerKey) -> bool {
        self.overlay.members().contains_key(&peer)
    }

    /// Under `Blind` no peer may know of another, so the hub matches the tasks.
    pub fn matches_among_peers(&self) -> bool {
        self.spec.matches_among_peers && !self.spec.topology.is_empty()
    }

    pub(super) fn set_spec(&mut self, cx: &mut Context, spec: GroupSpec, sessions: &Sessions) {
        let trees = spec.sensors.keys().map(|method| match method {
            Method::Id => Shape::Ranked,
            Method::Competition => Shape::Contest,
        });
        // Under `Blind` no peer may know of another, so all report to the hub.
        let trees =
            trees.chain(spec.matches_among_peers.then_some(Shape::Can)).filter(|_| !spec.topology.is_empty());
        self.overlay.set_shapes(spec.topology.iter().copied().chain(trees).collect());
        self.roots.retain(|method, _| spec.sensors.contains_key(method));
        let matched_among_peers = self.matches_among_peers();
        if std::mem::replace(&mut self.spec, spec).sensors != self.spec.sensors {
            self.overlay.members().keys().for_each(|peer| self.send_sensors(cx, *peer));
        }
        if matched_among_peers != self.matches_among_peers() {
            self.overlay
                .members()
                .iter()
                .for_each(|(peer, traits)| self.send_matchmaking(cx, *peer, *traits));
        }
        self.send_views(cx, sessions);
    }

    /// With `None`, the peer is not to be in the group.
    pub(super) fn set_member(
        &mut self,
        cx: &mut Context,
        peer: PeerKey,
        traits: Option<Traits>,
        sessions: &Sessions,
    ) {
        match (self.has_member(peer), traits) {
            (false, None) => return,
            (was_member, Some(traits)) => {
                let before = self.overlay.members().get(&peer).map(|it| it.resources);
                if self.matches_among_peers() && before != Some(traits.resources) {
                    self.send_matchmaking(cx, peer, traits);
                }
                self.overlay.join(peer, traits);
                if !was_member && !self.spec.sensors.is_empty() {
                    self.send_sensors(cx, peer);
                }
            }
            (true, None) => {
                self.overlay.leave(peer);
                self.roots.values_mut().for_each(|children| children.remove(peer));
                cx.send_about_group(peer, &self.name, Body::Stop(v1::Empty {}));
            }
        }
        self.send_views(cx, sessions);
    }

    pub(super) fn dissolve(self, cx: &mut Context) {
        for peer in self.overlay.members().keys() {
            cx.send_about_group(*peer, &self.name, Body::Stop(v1::Empty {}));
        }
    }

    /// Takes a message from the top of one of the group's trees.
    pub(super) fn handle_reduction(
        &mut self,
        cx: &mut Context,
        peer: PeerKey,
        (method, message): (Method, Message),
        sessions: &Sessions,
    ) {
        if !self.has_member(peer) || !self.spec.sensors.contains_key(&method) {
            return;
        }
        if method == Method::Competition {
            self.overlay.handle_orphan(peer, matches!(message, Message::Report(_)), &mut self.rng);
            self.send_views(cx, sessions);
        }
        let children = self.roots.entry(method).or_default();
        match message {
            Message::Report(readings) => children.insert(cx.now, peer, readings),
            _ => children.remove(peer),
        }
    }

    pub(super) fn reading(&mut self, now: Moment, method: Method, sensor: &str) -> Option<Summary> {
        self.roots.get_mut(&method)?.reduce(now, Readings::new()).remove(sensor)
    }

    fn send_matchmaking(&self, cx: &mut Context, peer: PeerKey, traits: Traits) {
        let body = if self.matches_among_peers() {
            Body::Matchmaking(traits.resources.into())
        } else {
            Body::NoMatchmaking(v1::Empty {})
        };
        cx.send_about_group(peer, &self.name, body);
    }

    fn send_sensors(&self, cx: &mut Context, peer: PeerKey) {
        let tree = |(method, sensors): (&Method, &BTreeSet<String>)| v1::Tree {
            method: v1::Method::from(*method).into(),
            sensors: sensors.iter().cloned().collect(),
        };
        let sensing = v1::Sensing { trees: self.spec.sensors.iter().map(tree).collect() };
        cx.send_about_group(peer, &self.name, Body::Sensing(sensing));
    }

    fn send_views(&mut self, cx: &mut Context, sessions: &Sessions) {
        for (peer, changes) in self.overlay.poll_changes() {
            cx.send_about_group(peer, &self.name, Body::View(view_change(sessions, changes)));
        }
    }
}
