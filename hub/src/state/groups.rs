//! Groups: who is in them, what each member sees, and the roots of their aggregation trees.

use std::collections::{BTreeMap, BTreeSet};

use covey_core::{
    PeerKey,
    aggregation::{Children, Message, Method, Readings, Summary},
    topology::{Overlay, Shape},
};
use covey_proto::{
    Malformed,
    v1::{self, to_peer::Body},
};

use super::{Change, State, session::Sessions};
use crate::{Admission, GroupReport, GroupSpec, JobSpec, Roster, Wait};

#[derive(Default)]
pub(super) struct Group {
    pub spec: GroupSpec,
    pub overlay: Overlay,
    roots: BTreeMap<Method, Children>,
}

impl Group {
    fn sensing(&self) -> Body {
        let tree = |(method, sensors): (&Method, &BTreeSet<String>)| v1::Tree {
            method: v1::Method::from(*method).into(),
            sensors: sensors.iter().cloned().collect(),
        };
        Body::Sensing(v1::Sensing { trees: self.spec.sensors.iter().map(tree).collect() })
    }

    fn set_spec(&mut self, name: &str, spec: GroupSpec, sessions: &mut Sessions) {
        let trees = spec.sensors.keys().map(|method| match method {
            Method::Id => Shape::Ranked,
            Method::Competition => Shape::Contest,
        });
        // Under `Blind` no peer may know of another, so all report to the hub.
        let trees = trees.filter(|_| !spec.topology.is_empty());
        self.overlay.set_shapes(spec.topology.iter().copied().chain(trees).collect());
        self.roots.retain(|method, _| spec.sensors.contains_key(method));
        if std::mem::replace(&mut self.spec, spec).sensors != self.spec.sensors {
            self.overlay
                .members()
                .keys()
                .for_each(|key| sessions.send_about_group(*key, name, self.sensing()));
        }
        self.share_views(name, sessions);
    }

    pub fn share_views(&mut self, name: &str, sessions: &mut Sessions) {
        for (key, changes) in self.overlay.poll_changes() {
            sessions.send_about_group(key, name, Body::View(sessions.describe(changes)));
        }
    }
}

impl State {
    pub fn set_roster(&mut self, Roster { peers, groups }: Roster) {
        let before = std::mem::replace(&mut self.roster, peers);
        let changed = self.roster.iter().filter(|(key, admission)| before.get(key) != Some(admission));
        changed.for_each(|(key, _)| self.announce(Change::Peer(*key)));
        for (name, group) in self.groups.extract_if(.., |name, _| !groups.contains_key(name)) {
            let members = group.overlay.members().keys();
            members.for_each(|key| self.sessions.send_about_group(*key, &name, Body::Stop(v1::Empty {})));
        }
        for (name, spec) in groups {
            self.groups.entry(name.clone()).or_default().set_spec(&name, spec, &mut self.sessions);
        }
        self.sessions.keys().copied().collect::<Vec<_>>().into_iter().for_each(|key| self.regroup(key));
        self.reschedule();
    }

    /// Changes one line of the roster. With `None`, the key is shut out.
    pub fn admit(&mut self, key: PeerKey, admission: Option<Admission>) {
        if self.roster.get(&key) != admission.as_ref() {
            match admission {
                Some(admission) => self.roster.insert(key, admission),
                None => self.roster.remove(&key),
            };
            self.announce(Change::Peer(key));
            self.regroup(key);
            self.reschedule_soon();
        }
    }

    /// Puts a peer in the groups that it belongs to now, and takes it out of the others and their jobs.
    pub(super) fn regroup(&mut self, key: PeerKey) {
        if !self.roster.contains_key(&key) {
            self.end_session(key);
        }
        self.share_terms(key);
        let traits =
            self.sessions.get(&key).filter(|session| !session.node_status.away).map(|session| session.traits);
        let stocks = self.code.values_mut().chain(self.cargo.values_mut());
        stocks.filter(|_| traits.is_none()).for_each(|stock| stock.swarm.handle_leave(key));
        for (name, group) in &mut self.groups {
            let wanted = traits.filter(|_| self.roster.get(&key).is_some_and(|it| it.groups.contains(name)));
            match (group.overlay.members().contains_key(&key), wanted) {
                (was_member, Some(traits)) => {
                    group.overlay.join(key, traits);
                    if !was_member && !group.spec.sensors.is_empty() {
                        self.sessions.send_about_group(key, name, group.sensing());
                    }
                }
                (true, None) => {
                    group.overlay.leave(key);
                    group.roots.values_mut().for_each(|children| children.remove(key));
                    self.sessions.send_about_group(key, name, Body::Stop(v1::Empty {}));
                }
                (false, None) => continue,
            }
            group.share_views(name, &mut self.sessions);
        }
        for (id, job) in self.jobs.iter_mut().filter(|(_, job)| job.lanes.contains_key(&key)) {
            match self.groups.get(&job.spec.group).and_then(|group| group.overlay.members().get(&key)) {
                Some(traits) => job.crew.overlay.join(key, *traits),
                None => job.dismiss(self.now, id, key, &mut self.sessions),
            }
            job.share_views(id, &BTreeSet::new(), &mut self.sessions);
        }
    }

    /// The group that a job may run in, or why there is none.
    pub(super) fn group_for(&self, job: &JobSpec) -> Result<&Group, Wait> {
        let group = self.groups.get(&job.group).ok_or(Wait::NoGroup)?;
        let allowed = group.spec.namespaces.as_ref().is_none_or(|allowed| allowed.contains(&job.namespace));
        allowed.then_some(group).ok_or(Wait::Forbidden)
    }

    pub(super) fn share_a_group(&self, peers: [PeerKey; 2]) -> bool {
        self.groups.values().any(|group| peers.iter().all(|key| group.overlay.members().contains_key(key)))
    }

    pub(super) fn handle_reduction(
        &mut self,
        peer: PeerKey,
        name: &str,
        reduction: v1::Reduction,
    ) -> Result<(), Malformed> {
        let (method, message) = reduction.open()?;
        let wanted = |group: &&mut Group| {
            group.overlay.members().contains_key(&peer) && group.spec.sensors.contains_key(&method)
        };
        let Some(group) = self.groups.get_mut(name).filter(wanted) else { return Ok(()) };
        if method == Method::Competition {
            group.overlay.handle_orphan(peer, matches!(message, Message::Report(_)), &mut self.rng);
            group.share_views(name, &mut self.sessions);
        }
        match (message, group.roots.entry(method).or_default()) {
            (Message::Report(readings), children) => children.insert(self.now, peer, readings),
            (_, children) => children.remove(peer),
        }
        Ok(())
    }

    pub fn group(&self, name: &str) -> Option<GroupReport> {
        let overlay = &self.groups.get(name)?.overlay;
        let enrolled = self.roster.values().filter(|admission| admission.groups.contains(name)).count();
        Some(GroupReport { enrolled, connected: overlay.members().len(), segments: overlay.segments() })
    }

    pub fn reading(&mut self, group: &str, method: Method, sensor: &str) -> Option<Summary> {
        self.groups.get_mut(group)?.roots.get_mut(&method)?.reduce(self.now, Readings::new()).remove(sensor)
    }
}
