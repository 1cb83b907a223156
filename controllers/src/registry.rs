//! Keeps the hub's roster (its list of peers and groups) up to date with the resources that define it.

use std::{
    collections::BTreeMap,
    sync::{Arc, RwLock, RwLockReadGuard, RwLockWriteGuard},
};

use covey_api::{Aggregation, Peer, PeerGroup, Topology};
use covey_core::PeerKey;
use covey_hub::Hub;
use futures::{FutureExt, Stream, StreamExt, TryStreamExt, stream};
use kube::{
    Client, ResourceExt,
    runtime::{reflector::Store, watcher::Event},
};

use crate::{
    roster::{Groups, key},
    watch::watch,
};

#[derive(Clone, Default)]
pub(crate) struct Known {
    /// `None` until every kind has been listed. Until then, the hub keeps the roster that it started with.
    pub groups: Option<Groups>,
    pub names: BTreeMap<PeerKey, String>,
}

#[derive(Clone)]
pub(crate) struct Registry {
    pub hub: Hub,
    pub peers: Store<Peer>,
    pub groups: Store<PeerGroup>,
    pub topologies: Store<Topology>,
    pub aggregations: Store<Aggregation>,
    known: Arc<RwLock<Known>>,
}

impl Registry {
    /// The stream drives the watches, and yields each `Peer` that has changed.
    pub fn start(client: &Client, hub: Hub) -> (Self, impl Stream<Item = Peer> + Send + use<>) {
        let ((peers, peer_events), (groups, group_events)) = (watch(client.clone()), watch(client.clone()));
        let ((topologies, topology_events), (aggregations, aggregation_events)) =
            (watch(client.clone()), watch(client.clone()));
        let others = [
            group_events.map_ok(|_| None).boxed(),
            topology_events.map_ok(|_| None).boxed(),
            aggregation_events.map_ok(|_| None).boxed(),
        ];
        let registry = Self { hub, peers, groups, topologies, aggregations, known: Arc::default() };
        let own = registry.clone();
        let events = stream::select(peer_events.map_ok(Some), stream::select_all(others));
        (
            registry,
            events.filter_map(move |event| std::future::ready(event.ok().and_then(|it| own.handle(it)))),
        )
    }

    pub fn known(&self) -> RwLockReadGuard<'_, Known> {
        self.known.read().expect("a panic ends the process")
    }

    fn known_mut(&self) -> RwLockWriteGuard<'_, Known> {
        self.known.write().expect("a panic ends the process")
    }

    /// `None` stands for a change of a group, a topology or an aggregation, which rebuilds the whole roster.
    /// An event about one peer changes only that peer's entry, so that it stays cheap on a large grid.
    fn handle(&self, event: Option<Event<Peer>>) -> Option<Peer> {
        match event {
            None => self.refresh(false),
            Some(Event::InitDone) => self.refresh(true),
            Some(Event::Init) => {}
            Some(Event::InitApply(peer)) => return Some(peer),
            Some(Event::Delete(peer)) => self.admit(&peer, false),
            Some(Event::Apply(peer)) => {
                self.admit(&peer, true);
                return Some(peer);
            }
        }
        None
    }

    fn admit(&self, peer: &Peer, exists: bool) {
        let Known { groups, names } = &mut *self.known_mut();
        if let Some((key, groups)) = key(peer).zip(groups.as_ref()) {
            if exists {
                names.insert(key, peer.name_any())
            } else {
                names.remove(&key)
            };
            self.hub.admit(key, groups.admission(peer).filter(|_| exists));
        }
    }

    fn refresh(&self, peers_changed: bool) {
        let listed = async {
            let Self { peers, groups, topologies, aggregations, .. } = self;
            tokio::try_join!(
                peers.wait_until_ready(),
                groups.wait_until_ready(),
                topologies.wait_until_ready(),
                aggregations.wait_until_ready()
            )
        };
        if tokio::task::unconstrained(listed).now_or_never().is_none() {
            return;
        }
        let groups = Groups::new(
            self.groups.state().iter().map(Arc::as_ref),
            self.topologies.state().iter().map(Arc::as_ref),
            self.aggregations.state().iter().map(Arc::as_ref),
        );
        if peers_changed || self.known().groups.as_ref() != Some(&groups) {
            let peers = self.peers.state();
            self.hub.set_roster(groups.roster(peers.iter().map(Arc::as_ref)));
            let names = peers.iter().filter_map(|peer| Some((key(peer)?, peer.name_any()))).collect();
            *self.known_mut() = Known { groups: Some(groups), names };
        }
    }
}
