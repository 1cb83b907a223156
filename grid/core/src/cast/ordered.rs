//! Reliable and totally ordered groupcast. The hub's [`Sequencer`] fixes the order.
//!
//! A sender keeps each message until it comes back, and repeats it in a new session. A peer that joins
//! or returns gets the hub's log again. Each sender numbers its own messages, so repeats are dropped.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

/// How many of one peer's messages may be on their way to the hub.
const WINDOW: usize = 16;
/// What a sender may have waiting, what the hub keeps for peers that join or return, and what a peer keeps for its
/// next worker.
pub const KEPT: usize = 4096;
const KEPT_BYTES: usize = 8 << 20;
const MAX_ORIGINS: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cast {
    /// Names one run of a sender, so that its numbers can start again after a restart.
    pub origin: u64,
    pub sequence: u64,
    pub body: Bytes,
}

/// The last sequence number of each origin.
#[derive(Debug, Default)]
struct Marks(BTreeMap<u64, u64>);

impl Marks {
    fn advance(&mut self, cast: &Cast) -> bool {
        if self.0.len() > MAX_ORIGINS {
            self.0.pop_first();
        }
        let last = self.0.entry(cast.origin).or_default();
        std::mem::replace(last, cast.sequence.max(*last)) < cast.sequence
    }
}

#[derive(Debug, Default)]
struct Log {
    casts: VecDeque<Cast>,
    bytes: usize,
}

impl Log {
    fn push(&mut self, cast: Cast) {
        self.bytes += cast.body.len();
        self.casts.push_back(cast);
    }

    /// Forgets the oldest messages to make room. The body is copied, since it may be a slice of a large buffer.
    fn record(&mut self, cast: &Cast) {
        self.push(Cast { body: Bytes::copy_from_slice(&cast.body), ..*cast });
        while self.is_full() {
            self.pop();
        }
    }

    fn pop(&mut self) {
        self.bytes -= self.casts.pop_front().map_or(0, |cast| cast.body.len());
    }

    fn is_full(&self) -> bool {
        self.casts.len() > KEPT || self.bytes > KEPT_BYTES
    }
}

#[derive(Debug, Default)]
pub struct Sequencer {
    marks: Marks,
    log: Log,
}

impl Sequencer {
    /// Returns whether the message is new, and so is to be sent to every peer now.
    pub fn handle_cast(&mut self, cast: &Cast) -> bool {
        let new = self.marks.advance(cast);
        if new {
            self.log.record(cast);
        }
        new
    }

    pub fn log(&self) -> impl Iterator<Item = &Cast> {
        self.log.casts.iter()
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("more than {KEPT} groupcast messages, or {} MiB of them, are waiting for the hub", KEPT_BYTES >> 20)]
pub struct Backlogged;

/// A peer's end.
#[derive(Debug)]
pub struct Caster {
    origin: u64,
    sequence: u64,
    waiting: Log,
    /// How many of them the hub has been given. `None` while it would not take them.
    sent: Option<usize>,
    marks: Marks,
    delivered: Log,
}

impl Caster {
    /// `origin` must be random.
    pub fn new(origin: u64) -> Self {
        let (waiting, delivered) = Default::default();
        Self { origin, sequence: 0, waiting, sent: None, marks: Marks::default(), delivered }
    }

    pub fn push(&mut self, body: Bytes) -> Result<(), Backlogged> {
        if self.waiting.is_full() {
            return Err(Backlogged);
        }
        self.sequence += 1;
        self.waiting.push(Cast { origin: self.origin, sequence: self.sequence, body });
        Ok(())
    }

    /// Says whether the hub has this peer in the job.
    pub fn set_connected(&mut self, connected: bool) {
        self.sent = connected.then(|| self.sent.unwrap_or(0));
    }

    /// Returns whether to deliver the message.
    pub fn handle_cast(&mut self, cast: &Cast) -> bool {
        while cast.origin == self.origin
            && self.waiting.casts.front().is_some_and(|it| it.sequence <= cast.sequence)
        {
            self.waiting.pop();
            self.sent = self.sent.map(|sent| sent.saturating_sub(1));
        }
        let new = self.marks.advance(cast);
        if new {
            self.delivered.record(cast);
        }
        new
    }

    /// The latest messages that were delivered, in order. A worker that replaces another starts with them.
    pub fn delivered(&self) -> impl Iterator<Item = &Bytes> {
        self.delivered.casts.iter().map(|cast| &cast.body)
    }

    pub fn poll_cast(&mut self) -> Option<Cast> {
        let sent = self.sent.as_mut().filter(|sent| **sent < WINDOW)?;
        self.waiting.casts.get(*sent).cloned().inspect(|_| *sent += 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_deliver_every_message_once_and_in_one_order_through_broken_sessions() {
        for mut rng in (0..50).map(fastrand::Rng::with_seed) {
            let (mut hub, mut peers) = (Sequencer::default(), [1, 2, 3].map(Caster::new));
            // Each session's two directions, and what its peer has delivered.
            let mut wires: [(VecDeque<Cast>, VecDeque<Cast>, Vec<Bytes>); 3] = Default::default();
            for peer in &mut peers {
                (0..40).for_each(|n| peer.push(format!("{} {n}", peer.origin).into()).unwrap());
                peer.set_connected(true);
            }
            for step in 0..20_000 {
                let index = rng.usize(..3);
                let (peer, (up, down, delivered)) = (&mut peers[index], &mut wires[index]);
                match rng.u8(..40) {
                    0 if step < 1000 => {
                        peer.set_connected(false);
                        peer.set_connected(true);
                        (*up, *down) = (VecDeque::new(), hub.log().cloned().collect());
                    }
                    0..10 => up.extend(peer.poll_cast()),
                    10..30 => {
                        delivered.extend(down.pop_front().filter(|it| peer.handle_cast(it)).map(|it| it.body))
                    }
                    _ => {
                        let cast = up.pop_front().filter(|cast| hub.handle_cast(cast));
                        wires.iter_mut().for_each(|(_, down, _)| down.extend(cast.clone()));
                    }
                }
            }
            let order: Vec<_> = hub.log().map(|cast| cast.body.clone()).collect();
            assert!(order.len() == 120 && wires.iter().all(|(.., delivered)| *delivered == order));
            assert!(peers.iter().all(|peer| peer.delivered().eq(&order)));
        }
    }

    #[test]
    fn a_sender_that_outruns_the_hub_is_told() {
        let mut peer = Caster::new(1);
        assert_eq!((0..5000).try_for_each(|_| peer.push(Bytes::new())), Err(Backlogged));
    }
}
