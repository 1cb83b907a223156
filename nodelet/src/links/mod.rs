//! Links to other peers: direct where that works and there is room, and otherwise relayed by the hub.
//!
//! A link is opened on first use, and only to a peer that the hub has put into one of this peer's views.
//! Sending never waits: what a slow or unreachable peer cannot take is lost, as the protocols allow.

mod dial;
mod service;
mod tunnels;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use covey_core::{
    Moment, PeerKey,
    links::{Action, LinkTable},
};
use covey_link::Network;
use covey_proto::v1::{PeerMessage, peer_message::Body};
use tokio::{
    sync::{mpsc, watch},
    time::Instant,
};
use tonic::Streaming;

pub(crate) use self::{service::PeerService, tunnels::Tunnels};
use crate::{Membership, event_loop::Event, owner::Meter};

/// How many messages may wait for one peer. Gossip and multicasts may fill only a part of the queue, so that they
/// cannot block a steal.
const QUEUE: usize = 256;
const GOSSIP_QUEUE: usize = 16;
const MULTICAST_QUEUE: usize = 128;
/// How long a link to a peer that has left the view is still read, since a task may be on its way.
const LINGER: Duration = Duration::from_secs(1);

/// The addresses of the peers in this one's views.
pub(crate) type Directory = BTreeMap<PeerKey, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    Direct,
    Relayed,
}

/// This end of a link. Dropping it closes the link once both ends have sent what they had queued.
struct Link {
    id: u64,
    /// `None` while it is being opened.
    route: Option<Route>,
    queue: mpsc::Sender<PeerMessage>,
}

struct State {
    table: LinkTable,
    /// A peer has two links if both ends dialled at once.
    links: BTreeMap<PeerKey, Vec<Link>>,
    /// How many links were ever opened. It gives each its id.
    opened: u64,
}

impl State {
    fn add_link(&mut self, peer: PeerKey) -> (u64, mpsc::Receiver<PeerMessage>) {
        let (queue, outgoing) = mpsc::channel(QUEUE);
        self.opened += 1;
        self.links.entry(peer).or_default().push(Link { id: self.opened, route: None, queue });
        (self.opened, outgoing)
    }

    fn direct(&self, peer: PeerKey) -> Option<&Link> {
        self.links.get(&peer)?.iter().find(|link| link.route == Some(Route::Direct))
    }

    fn close(&mut self, peer: PeerKey, should_close: impl Fn(&Link) -> bool) {
        self.links.entry(peer).and_modify(|links| links.retain(|link| !should_close(link)));
    }
}

#[derive(Clone)]
pub(crate) struct Links(Arc<Inner>);

struct Inner {
    membership: Arc<Membership>,
    network: Arc<dyn Network>,
    events: mpsc::Sender<Event>,
    tunnels: Tunnels,
    directory: watch::Sender<Directory>,
    state: Mutex<State>,
    meter: Meter,
    start: Instant,
}

impl Links {
    pub fn new(
        membership: Arc<Membership>,
        network: Arc<dyn Network>,
        events: mpsc::Sender<Event>,
        tunnels: Tunnels,
        cap: usize,
    ) -> Self {
        let state = Mutex::new(State { table: LinkTable::new(cap), links: BTreeMap::new(), opened: 0 });
        Self(Arc::new(Inner {
            membership,
            network,
            events,
            tunnels,
            directory: Default::default(),
            state,
            meter: Meter::new(),
            start: Instant::now(),
        }))
    }

    pub fn meter(&self) -> &Meter {
        &self.0.meter
    }

    /// Closes the links to peers that have left or moved.
    pub fn set_directory(&self, directory: Directory) {
        if *self.0.directory.borrow() == directory {
            return;
        }
        let before = self.0.directory.send_replace(directory);
        let (directory, mut state) = (self.0.directory.borrow(), self.state());
        for (peer, _) in before.iter().filter(|(peer, address)| directory.get(peer) != Some(address)) {
            state.links.remove(peer);
            state.table.forget(*peer);
        }
    }

    /// Returns false if the message was dropped.
    pub fn send(&self, peer: PeerKey, scope: String, body: Body) -> bool {
        let Some(is_dialable) = self.0.directory.borrow().get(&peer).map(|address| !address.is_empty())
        else {
            return false;
        };
        let mut state = self.state();
        state.table.handle_traffic(peer);
        if state.links.get(&peer).is_none_or(Vec::is_empty) {
            let direct = is_dialable && state.table.claim_dial(self.now(), peer);
            tokio::spawn(self.clone().connect(peer, direct, state.add_link(peer)));
        }
        self.apply_actions(&mut state);
        let Some(link) = state.direct(peer).or(state.links[&peer].first()) else { return false };
        let share = match body {
            Body::Batch(_) => GOSSIP_QUEUE,
            Body::Multicast(_) => MULTICAST_QUEUE,
            _ => QUEUE,
        };
        let (bytes, has_room) = (body.encoded_len(), QUEUE - link.queue.capacity() < share);
        let sent = has_room
            && (share == QUEUE || self.meter().has_room())
            && link.queue.try_send(PeerMessage { scope, body: Some(body) }).is_ok();
        self.meter().count(if sent { bytes } else { 0 });
        sent
    }

    /// Opens and closes direct links as the table asks.
    fn apply_actions(&self, state: &mut State) {
        for action in state.table.poll_actions(self.now()) {
            match action {
                Action::Dial(peer) => drop(tokio::spawn(self.clone().upgrade(peer))),
                Action::Close(peer) => state.close(peer, |link| link.route == Some(Route::Direct)),
            }
        }
    }

    /// Passes what arrives over an open link to the event loop, until the link ends.
    async fn receive(self, peer: PeerKey, id: u64, route: Route, mut incoming: Streaming<PeerMessage>) {
        tracing::debug!(peer = ?peer.0, ?route, "linked");
        {
            let mut state = self.state();
            let links = state.links.get_mut(&peer).into_iter().flatten();
            links.filter(|link| link.id == id).for_each(|link| link.route = Some(route));
            if state.direct(peer).is_some() {
                state.close(peer, |link| link.route == Some(Route::Relayed));
            }
        }
        let forward = async {
            while let Ok(Some(message)) = incoming.message().await {
                self.state().table.handle_traffic(peer);
                let bytes = message.body.as_ref().map_or(0, Body::encoded_len);
                let is_bulk = matches!(message.body, Some(Body::Batch(_) | Body::Multicast(_)));
                self.0.events.send(Event::Peer(peer, route, message)).await.ok();
                // Reading slowly fills the sender's queue, and it then gossips less.
                if is_bulk { self.meter().pace(bytes).await } else { self.meter().count(bytes) }
            }
        };
        let left_view = async {
            self.0.directory.subscribe().wait_for(|known| !known.contains_key(&peer)).await.ok();
            tokio::time::sleep(LINGER).await;
        };
        tokio::select! {
            () = forward => {}
            () = left_view => {}
        }
        self.end_link(peer, id, route);
    }

    fn end_link(&self, peer: PeerKey, id: u64, route: Route) {
        let known = self.0.directory.borrow().contains_key(&peer);
        let mut state = self.state();
        state.close(peer, |link| link.id == id);
        if !known {
            state.links.remove(&peer);
            state.table.forget(peer);
        } else if route == Route::Direct && state.direct(peer).is_none() {
            state.table.handle_close(self.now(), peer);
        }
    }

    fn now(&self) -> Moment {
        self.0.start.elapsed()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().expect("a panic ends the process")
    }
}
