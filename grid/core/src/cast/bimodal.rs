//! Topology-aware bimodal multicast, as one peer runs it.
//!
//! The hub numbers a message and gives it to a few stable peers of each segment. They push it along the
//! segment's tree. Peers then compare their recent messages with random neighbours, and ask for those
//! that they lack.

use std::{collections::BTreeMap, ops::RangeInclusive, time::Duration};

use bytes::Bytes;

use crate::{Moment, PeerKey, View, seen::Seen};

const ROUND: Duration = Duration::from_millis(250);
/// How long a message is offered to others. It outlasts the time for which a dead peer stays in views.
const RETENTION: Duration = Duration::from_secs(8);
const KEPT: usize = 4096;
const KEPT_BYTES: usize = 4 << 20;
/// The most messages that one round asks for, and the most ranges that a summary has.
pub const MAX_LISTED: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    Data {
        id: u64,
        body: Bytes,
    },
    /// The messages that the sender holds.
    Summary(Vec<RangeInclusive<u64>>),
    Solicit(Vec<u64>),
}

#[derive(Debug)]
pub struct Multicast {
    me: PeerKey,
    rng: fastrand::Rng,
    tree: Vec<PeerKey>,
    partners: Vec<PeerKey>,
    /// Each message with the time at which it is dropped.
    buffer: BTreeMap<u64, (Bytes, Moment)>,
    bytes: usize,
    seen: Seen,
    next_round: Moment,
    outgoing: Vec<(PeerKey, Message)>,
}

impl Multicast {
    pub fn new(me: PeerKey, seed: u64) -> Self {
        Self {
            me,
            rng: fastrand::Rng::with_seed(seed),
            tree: Vec::new(),
            partners: Vec::new(),
            buffer: BTreeMap::new(),
            bytes: 0,
            seen: Seen::default(),
            next_round: Moment::ZERO,
            outgoing: Vec::new(),
        }
    }

    pub fn handle_view(&mut self, view: &View) {
        let routes = view.routes(self.me);
        self.partners = view.multicast_partners(self.me);
        self.tree = [routes.near, routes.far].concat();
        self.tree.retain(|peer| self.partners.contains(peer));
    }

    /// Returns a message to deliver. What the hub injects comes `from` nobody.
    pub fn handle_message(&mut self, now: Moment, from: Option<PeerKey>, message: Message) -> Option<Bytes> {
        match (message, from) {
            (Message::Data { id, body }, _) if self.seen.insert(id) => {
                let onward = self.tree.iter().filter(|peer| Some(**peer) != from);
                self.outgoing.extend(onward.map(|peer| (*peer, Message::Data { id, body: body.clone() })));
                self.keep(now, id, &body);
                return Some(body);
            }
            (Message::Summary(ranges), Some(from)) => {
                let missing = ranges.into_iter().flatten().take(KEPT).filter(|id| !self.seen.contains(*id));
                let missing: Vec<_> = missing.take(MAX_LISTED).collect();
                self.outgoing.extend((!missing.is_empty()).then_some((from, Message::Solicit(missing))));
            }
            (Message::Solicit(ids), Some(from)) => {
                let data = |id| Some((from, Message::Data { id, body: self.buffer.get(&id)?.0.clone() }));
                self.outgoing.extend(ids.into_iter().take(MAX_LISTED).filter_map(data));
            }
            _ => {}
        }
        None
    }

    pub fn poll_deadline(&self) -> Option<Moment> {
        (!self.buffer.is_empty()).then_some(self.next_round)
    }

    pub fn poll_messages(&mut self, now: Moment) -> Vec<(PeerKey, Message)> {
        if self.poll_deadline().is_some_and(|due| due <= now) {
            self.next_round = now + ROUND;
            let expired = self.buffer.extract_if(.., |_, (_, until)| *until <= now);
            self.bytes -= expired.map(|(_, (body, _))| body.len()).sum::<usize>();
            let (ids, partner) =
                (self.buffer.keys().copied().collect::<Vec<_>>(), self.rng.choice(&self.partners));
            let runs = ids.chunk_by(|a, b| *a == b - 1).map(|run| run[0]..=run[run.len() - 1]);
            let summary = Message::Summary(runs.take(MAX_LISTED).collect());
            self.outgoing.extend(partner.filter(|_| !ids.is_empty()).map(|partner| (*partner, summary)));
        }
        std::mem::take(&mut self.outgoing)
    }

    fn keep(&mut self, now: Moment, id: u64, body: &[u8]) {
        self.bytes += body.len();
        let replaced = self.buffer.insert(id, (Bytes::copy_from_slice(body), now + RETENTION));
        self.bytes -= replaced.map_or(0, |(body, _)| body.len());
        while (self.buffer.len() > KEPT || self.bytes > KEPT_BYTES)
            && let Some((_, (oldest, _))) = self.buffer.pop_first()
        {
            self.bytes -= oldest.len();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::peer;

    #[test]
    fn a_lost_push_is_made_good_by_anti_entropy_and_delivered_once() {
        let [mut first, mut second] = [0, 1].map(|me| {
            let mut multicast = Multicast::new(peer(me), 1);
            multicast.handle_view(&View::complete([peer(1 - me)]));
            multicast
        });
        let (now, data) = (Moment::ZERO, Message::Data { id: 5, body: "news".into() });
        assert!(first.handle_message(now, None, data.clone()).is_some());
        let [(_, push), (_, summary)] = &first.poll_messages(now)[..] else { panic!() };
        second.handle_message(now, Some(peer(0)), summary.clone());
        first.handle_message(now, Some(peer(1)), second.poll_messages(now).remove(0).1);
        assert_eq!((push, first.poll_messages(now)), (&data, vec![(peer(1), data.clone())]));
        let deliveries = [(); 2].map(|()| second.handle_message(now, Some(peer(0)), data.clone()));
        assert_eq!(deliveries, [Some("news".into()), None]);
        assert_eq!((first.poll_messages(RETENTION), first.poll_deadline()), (vec![], None));
    }
}
