//! This peer's part in a task of one of Covey's own applications: one process, with a thread for each lane.
//!
//! While no other peer has the task, the best of its items are only kept. From then on they are gossiped,
//! each after the task's number, and every peer that joins is sent those that were kept.

use std::{
    io::{self, BufReader, Write},
    os::{fd::OwnedFd, unix::net::UnixStream},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
    thread,
};

use bytes::Bytes;
use covey_core::{Bank, Digest, cast, gossip::Item};
use covey_proto::v1::{self, from_worker::Body as Out, to_worker::Body as In};
use covey_sdk::wire::{frame, read_frame};
use prost::{
    Message,
    encoding::{decode_varint, encode_varint},
};

use crate::{host::Host, lock, rations::Appetite};

/// What the process calls its input.
const OWN_TOPIC: Digest = Digest([0; 32]);
/// The most that a peer that joins is sent.
const BACKLOG_BYTES: usize = 256 << 10;
/// Items are dropped while this many batches wait, as they do while the process loads.
const WAITING_BATCHES: usize = 128;

pub(crate) struct Team {
    task: u64,
    host: Arc<Host>,
    /// The digest of the step's input, which the nodelet gossips under.
    topic: Digest,
    orders: mpsc::Sender<In>,
    waiting: Arc<AtomicUsize>,
    state: Mutex<State>,
}

struct State {
    /// Until the process starts.
    orders: Option<mpsc::Receiver<In>>,
    backlog: Bank,
    is_shared: bool,
    owes_backlog: bool,
    appetite: Appetite,
    /// The lanes that the process was last given, and the most that it has had.
    lanes: Vec<u32>,
    most_lanes: usize,
}

/// The task that an item from another peer is about, and the item as its process knows it.
pub(crate) fn unwrap(mut item: v1::Item) -> Option<(u64, Item)> {
    let task = decode_varint(&mut item.body).ok()?;
    Some((task, Item { key: item.key ^ salt(task), ..item.into() }))
}

/// Keeps gossip from taking equal items of two tasks for one.
fn salt(task: u64) -> u64 {
    task.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl Team {
    pub fn new(task: u64, host: Arc<Host>, topic: Digest) -> Self {
        let (orders, unsent) = mpsc::channel();
        let state = State {
            orders: Some(unsent),
            backlog: Bank::new(BACKLOG_BYTES),
            is_shared: false,
            owes_backlog: false,
            appetite: Appetite::default(),
            lanes: Vec::new(),
            most_lanes: 1,
        };
        Self { task, host, topic, orders, waiting: Arc::default(), state: state.into() }
    }

    pub fn order(&self, order: In) {
        self.orders.send(order).ok();
    }

    pub fn appetite(&self, lanes: usize) -> Appetite {
        Appetite { lanes, ..lock(&self.state).appetite }
    }

    /// The estimate for a lane only grows, or a helper would be stopped and started for ever.
    pub fn note_weight(&self, bytes: u64) {
        let State { appetite: Appetite { base, per_lane, .. }, most_lanes, .. } = &mut *lock(&self.state);
        *per_lane = per_lane.map(|guess| guess.max(bytes.saturating_sub(*base) / *most_lanes as u64));
    }

    pub fn set_lanes(&self, lanes: Vec<u32>) {
        let mut state = lock(&self.state);
        if state.lanes != lanes {
            (state.most_lanes, state.lanes) = (state.most_lanes.max(lanes.len()), lanes.clone());
            self.order(In::Lanes(v1::Lanes { lanes }));
        }
    }

    pub fn deliver(&self, items: Vec<Item>) {
        if self.waiting.load(Relaxed) < WAITING_BATCHES {
            self.waiting.fetch_add(1, Relaxed);
            self.order(In::Items(v1::Items::new(OWN_TOPIC, items)));
        }
    }

    /// Another peer has the task too. The step has so many other peers, and they share its bandwidth.
    pub fn share(&self, peers: u32) {
        let mut state = lock(&self.state);
        (state.is_shared, state.owes_backlog) = (true, true);
        self.order(In::Peers(peers.max(1)));
    }

    /// Call it every round, so that peers that join together cost one backlog.
    pub fn send_backlog(&self) {
        let mut state = lock(&self.state);
        if !std::mem::take(&mut state.owes_backlog) {
            return;
        }
        let (mut items, mut room) =
            (state.backlog.items().map(|item| self.wrap(item)).peekable(), BACKLOG_BYTES);
        while items.peek().is_some() && room > 0 {
            let mut bytes = 0;
            let mut message = Vec::new();
            while let Some(item) = items.next_if(|_| bytes < cast::MAX_BYTES / 2) {
                bytes += item.cost();
                message.push(item);
            }
            room = room.saturating_sub(bytes);
            self.host.send(Out::Multicast(v1::Items::new(self.topic, message).encode_to_vec().into()));
        }
    }

    /// Returns the socket for the process's standard input.
    pub fn connect(self: &Arc<Self>, open: v1::Open) -> io::Result<OwnedFd> {
        let (mut ours, theirs) = UnixStream::pair()?;
        let orders = lock(&self.state).orders.take().ok_or(io::ErrorKind::AlreadyExists)?;
        let (mut reports, team, waiting) =
            (BufReader::new(ours.try_clone()?), self.clone(), self.waiting.clone());
        thread::Builder::new().spawn(move || {
            for order in [In::Open(open)].into_iter().chain(orders) {
                waiting.fetch_sub(usize::from(matches!(order, In::Items(_))), Relaxed);
                // If the process has ended, its attempt says why.
                ours.write_all(&frame(&v1::ToWorker { body: Some(order) })).ok();
            }
        })?;
        thread::Builder::new().spawn(move || {
            while let Ok(v1::FromWorker { body }) = read_frame(&mut reports) {
                match body {
                    Some(Out::Items(items)) => team.spread(items.about(OWN_TOPIC)),
                    Some(Out::Done(done)) => {
                        let v1::Footprint { base, per_lane } = done.footprint.unwrap_or_default();
                        lock(&team.state).appetite = Appetite { lanes: 0, base, per_lane: Some(per_lane) };
                    }
                    _ => {}
                }
            }
        })?;
        Ok(theirs.into())
    }

    fn spread(&self, items: Vec<Item>) {
        let mut state = lock(&self.state);
        items.iter().for_each(|item| state.backlog.insert(item));
        if state.is_shared {
            self.host.send(Out::Items(v1::Items::new(self.topic, items.iter().map(|item| self.wrap(item)))));
        }
    }

    fn wrap(&self, item: &Item) -> Item {
        let mut body = Vec::with_capacity(item.body.len() + 4);
        encode_varint(self.task, &mut body);
        body.extend(&item.body);
        Item { key: item.key ^ salt(self.task), rank: item.rank, body: Bytes::from(body) }
    }
}
