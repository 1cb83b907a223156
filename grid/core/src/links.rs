//! Which peers get one of a nodelet's few direct links. The others are reached through the hub.
//!
//! Links go to those with the most recent traffic. A link is displaced only when it is no longer
//! young and its rival is twice as busy, so near ties do not thrash.

use std::{collections::BTreeMap, time::Duration};

use crate::{Moment, PeerKey};

const ROUND: Duration = Duration::from_secs(2);
/// What is left of a peer's traffic after each round.
const AGEING: f64 = 0.8;
/// Traffic below this is as good as none.
const QUIET: f64 = 0.5;
const MARGIN: f64 = 2.0;
const YOUTH: Duration = Duration::from_secs(10);
const FIRST_BACKOFF: Duration = Duration::from_secs(2);
const LONGEST_BACKOFF: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Dial(PeerKey),
    Close(PeerKey),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    Relayed,
    Dialling,
    Direct(Moment),
}

#[derive(Debug, Default)]
struct Entry {
    traffic: f64,
    state: State,
    failures: u32,
    /// No dial before this.
    retry: Moment,
}

#[derive(Debug)]
pub struct LinkTable {
    cap: usize,
    peers: BTreeMap<PeerKey, Entry>,
    next_round: Moment,
    actions: Vec<Action>,
}

impl LinkTable {
    pub fn new(cap: usize) -> Self {
        Self { cap, peers: BTreeMap::new(), next_round: Moment::ZERO, actions: Vec::new() }
    }

    /// Counts a message to or from the peer.
    pub fn handle_traffic(&mut self, peer: PeerKey) {
        self.peers.entry(peer).or_default().traffic += 1.0;
    }

    /// Whether to dial the peer now. If so, the outcome must be reported.
    pub fn claim_dial(&mut self, now: Moment, peer: PeerKey) -> bool {
        let entry = self.peers.entry(peer).or_default();
        let claimed = entry.state == State::Relayed && entry.retry <= now && self.make_room(now, peer);
        self.peers
            .entry(peer)
            .and_modify(|entry| entry.state = if claimed { State::Dialling } else { entry.state });
        claimed
    }

    /// Whether a link that either end has opened may stay.
    pub fn handle_open(&mut self, now: Moment, peer: PeerKey) -> bool {
        let admitted =
            self.peers.entry(peer).or_default().state != State::Relayed || self.make_room(now, peer);
        if let Some(entry) = self.peers.get_mut(&peer).filter(|_| admitted) {
            entry.state = State::Direct(now);
        }
        admitted
    }

    /// A dial failed. If a `stranger` answered, the address is not dialled again.
    pub fn handle_failure(&mut self, now: Moment, peer: PeerKey, stranger: bool) {
        let Some(entry) = self.peers.get_mut(&peer) else { return };
        entry.back_off(now);
        if stranger {
            entry.retry = Moment::MAX;
        }
        if entry.state == State::Dialling {
            entry.state = State::Relayed;
        }
    }

    /// The last direct link to the peer has ended.
    pub fn handle_close(&mut self, now: Moment, peer: PeerKey) {
        if let Some(entry) = self.peers.get_mut(&peer)
            && let State::Direct(since) = entry.state
        {
            entry.failures *= u32::from(now < since + YOUTH);
            entry.state = State::Relayed;
            entry.back_off(now);
        }
    }

    /// The peer is gone, or has a new address.
    pub fn forget(&mut self, peer: PeerKey) {
        self.peers.remove(&peer);
    }

    /// Call it after traffic. While there is none, nothing is due.
    pub fn poll_actions(&mut self, now: Moment) -> Vec<Action> {
        if now >= self.next_round {
            let left = AGEING.powf(1.0 + (now - self.next_round).div_duration_f64(ROUND));
            self.next_round = now + ROUND;
            let mut busy: Vec<_> = self.peers.iter().map(|(peer, entry)| (entry.traffic, *peer)).collect();
            busy.sort_by(|a, b| b.0.total_cmp(&a.0));
            self.peers.values_mut().for_each(|entry| entry.traffic *= left);
            for (_, peer) in busy.into_iter().take(self.cap).filter(|(traffic, _)| *traffic >= QUIET) {
                if self.claim_dial(now, peer) {
                    self.actions.push(Action::Dial(peer));
                }
            }
        }
        std::mem::take(&mut self.actions)
    }

    fn make_room(&mut self, now: Moment, peer: PeerKey) -> bool {
        if self.peers.values().filter(|entry| entry.state != State::Relayed).count() < self.cap {
            return true;
        }
        let traffic = self.peers[&peer].traffic;
        let weak = self.peers.iter_mut().filter(|(_, entry)| {
            matches!(entry.state, State::Direct(since) if since + YOUTH <= now)
                && entry.traffic * MARGIN < traffic
        });
        let Some((weakest, entry)) = weak.min_by(|a, b| a.1.traffic.total_cmp(&b.1.traffic)) else {
            return false;
        };
        (entry.state, entry.retry) = (State::Relayed, entry.retry.max(now + YOUTH));
        self.actions.push(Action::Close(*weakest));
        true
    }
}

impl Entry {
    fn back_off(&mut self, now: Moment) {
        self.retry = self.retry.max(now + LONGEST_BACKOFF.min(FIRST_BACKOFF * (1 << self.failures.min(16))));
        self.failures = self.failures.saturating_add(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::peer;

    /// Sends each peer its share of messages every second, and returns the actions with their seconds.
    fn run(
        table: &mut LinkTable,
        seconds: std::ops::Range<u64>,
        rates: impl Fn(u64) -> [u32; 3],
        outcome: Result<(), bool>,
    ) -> Vec<(u64, Action)> {
        let mut log = Vec::new();
        for (second, now) in seconds.map(|second| (second, Duration::from_secs(second))) {
            (0..)
                .zip(rates(second))
                .for_each(|(n, rate)| (0..rate).for_each(|_| table.handle_traffic(peer(n))));
            for action in table.poll_actions(now) {
                match (action, outcome) {
                    (Action::Dial(peer), Ok(())) => assert!(table.handle_open(now, peer)),
                    (Action::Dial(peer), Err(stranger)) => table.handle_failure(now, peer, stranger),
                    (Action::Close(_), _) => {}
                }
                log.push((second, action));
            }
        }
        log
    }

    #[test]
    fn links_go_to_the_busiest_follow_a_real_change_and_ignore_a_near_tie() {
        let table = &mut LinkTable::new(2);
        let wavering = |second| if second / 7 % 2 == 0 { [50, 12, 8] } else { [50, 8, 12] };
        assert_eq!(run(table, 0..600, wavering, Ok(())), [0, 1].map(|n| (0, Action::Dial(peer(n)))));
        assert!(!table.handle_open(Duration::from_secs(600), peer(9)));
        let actions = run(table, 600..700, |_| [0, 10, 10], Ok(())).into_iter().map(|(_, action)| action);
        assert_eq!(actions.collect::<Vec<_>>(), [Action::Close(peer(0)), Action::Dial(peer(2))]);
    }

    #[test]
    fn failures_are_retried_ever_more_slowly_and_a_strangers_address_never() {
        let dials = |stranger| run(&mut LinkTable::new(2), 0..100, |_| [1, 0, 0], Err(stranger));
        assert_eq!(dials(false).iter().map(|(second, _)| *second).collect::<Vec<_>>(), [0, 2, 6, 14, 30, 62]);
        assert_eq!(dials(true).len(), 1);
    }
}
