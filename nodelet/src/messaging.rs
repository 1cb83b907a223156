//! The messages between a job's workers: gossip, ordered groupcast and multicast.

use std::{collections::VecDeque, time::Duration};

use bytes::Bytes;
use covey_core::{
    Bank, Digest, JobId, Moment, PeerKey, View,
    cast::{
        self,
        bimodal::{Message, Multicast},
        ordered::Caster,
    },
    gossip::{Gossip, Item},
};
use covey_proto::{
    Malformed,
    v1::{self, from_peer, payload},
};
use prost::Message as _;

use crate::{links::Links, uplink::Uplink};

/// The bytes of items that all of a job's peers together send to its bank with each heartbeat, not counting
/// essential items. The bank is the hub's store of the best items, with which new workers start.
const DEPOSIT_BYTES: usize = 64 << 10;
/// The most that one heartbeat carries. Only a flood of essential items reaches it.
const LARGEST_DEPOSIT_BYTES: usize = 256 << 10;
const ESSENTIALS_ROUND: Duration = Duration::from_millis(250);
/// The multicasts that may wait for the hub. Beyond them the oldest are dropped.
const MAX_WAITING: usize = 256;

/// What a multicast brought for the worker.
pub(crate) enum Delivery {
    Items(Vec<Item>),
    Message(Bytes),
}

pub(crate) struct Messaging {
    generation: Digest,
    /// How many other peers the job has.
    others: usize,
    pub gossip: Gossip,
    pub caster: Caster,
    multicast: Multicast,
    /// The best of what the worker has gossiped since the last heartbeat.
    deposit: Bank,
    /// The essential items, which have rank 0. Gossip may drop them or be slow, so they are multicast too.
    essentials: Bank,
    next_essentials: Moment,
    /// The worker's multicasts that are not yet sent to the hub.
    waiting: VecDeque<payload::Body>,
}

fn check_size(body: &Bytes) -> Result<(), String> {
    let too_large = || format!("the worker cast a message above the limit of {} KiB", cast::MAX_BYTES >> 10);
    (body.len() <= cast::MAX_BYTES).then_some(()).ok_or_else(too_large)
}

impl Messaging {
    pub fn new(me: PeerKey, generation: Digest) -> Self {
        Self {
            generation,
            others: 0,
            gossip: Gossip::new(me, generation, fastrand::u64(..)),
            caster: Caster::new(fastrand::u64(..)),
            multicast: Multicast::new(me, fastrand::u64(..)),
            deposit: Bank::new(DEPOSIT_BYTES),
            essentials: Bank::new(0),
            next_essentials: Moment::ZERO,
            waiting: VecDeque::new(),
        }
    }

    pub fn handle_view(&mut self, view: &View) {
        self.gossip.handle_view(view);
        self.multicast.handle_view(view);
    }

    pub fn set_others(&mut self, others: usize) {
        self.others = others;
        self.deposit.set_budget(DEPOSIT_BYTES / (others + 1));
    }

    /// Takes the items that this peer's own worker has gossiped.
    pub fn spread(&mut self, items: v1::Items) {
        let items = items.about(self.generation);
        items.iter().for_each(|item| self.deposit.insert(item));
        if self.others > 0 {
            let fresh = self.gossip.handle_local(items);
            let beyond_reach =
                |item: &&Item| self.others > self.gossip.reach() && item.cost() < cast::MAX_BYTES / 4;
            fresh.iter().filter(beyond_reach).for_each(|item| self.essentials.insert(item));
        }
    }

    pub fn groupcast(&mut self, body: Bytes) -> Result<(), String> {
        check_size(&body)?;
        self.caster.push(body).map_err(|error| error.to_string())
    }

    pub fn multicast(&mut self, body: Bytes) -> Result<(), String> {
        check_size(&body)?;
        if self.waiting.len() == MAX_WAITING {
            self.waiting.pop_front();
        }
        self.waiting.push_back(payload::Body::Message(body));
        Ok(())
    }

    pub fn handle_multicast(
        &mut self,
        now: Moment,
        from: Option<PeerKey>,
        message: Message,
    ) -> Result<Option<Delivery>, Malformed> {
        let Some(body) = self.multicast.handle_message(now, from, message) else { return Ok(None) };
        Ok(v1::Payload::decode(body).map_err(|_| Malformed("payload"))?.body.map(|body| match body {
            payload::Body::Items(items) => {
                Delivery::Items(self.gossip.handle_delivery(items.about(self.generation)))
            }
            payload::Body::Message(message) => Delivery::Message(message),
        }))
    }

    pub fn take_deposit(&mut self) -> v1::Items {
        v1::Items::new(self.generation, self.deposit.withdraw(LARGEST_DEPOSIT_BYTES))
    }

    pub fn deadline(&self) -> Option<Moment> {
        let essentials = self.essentials.items().next().map(|_| self.next_essentials);
        [self.gossip.poll_deadline(), self.multicast.poll_deadline(), essentials].into_iter().flatten().min()
    }

    pub fn act(&mut self, now: Moment, job: &JobId, uplink: &mut Uplink, links: &Links) {
        let job = job.to_string();
        for (peer, batch) in self.gossip.poll_batches(now) {
            if !links.send(peer, job.clone(), batch.into()) {
                self.gossip.handle_congestion(peer);
            }
        }
        for (peer, message) in self.multicast.poll_messages(now) {
            links.send(peer, job.clone(), message.into());
        }
        let multicast = |body| {
            let body = v1::Payload { body: Some(body) }.encode_to_vec().into();
            from_peer::Body::Multicast(v1::Multicast { id: 0, body })
        };
        while uplink.try_send(&job, || Some(from_peer::Body::Cast(self.caster.poll_cast()?.into()))) {}
        while uplink.try_send(&job, || self.waiting.pop_front().map(multicast)) {}
        if now >= self.next_essentials && self.essentials.items().next().is_some() {
            self.next_essentials = now + ESSENTIALS_ROUND;
            let mut items = || v1::Items::new(self.generation, self.essentials.withdraw(cast::MAX_BYTES / 2));
            uplink.try_send(&job, || Some(multicast(payload::Body::Items(items()))));
        }
    }
}
