//! Telling a peer that fails a step's tasks from tasks that fail anywhere.
//!
//! A failure is first *held*: it spends no retry, and its task waits. It counts as soon as its peer succeeds at
//! something, or has a record of successes that the failures do not belie. Otherwise the peer is *suspect*.
//! It gets no new task, and other peers run some of those that it failed. If they succeed, it is excluded, and
//! its failures are void. If they fail alike, or there are no other peers, its failures count.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::Tally;
use crate::{Moment, PeerKey};

/// How long a failure is held while its peer has other tasks running.
const HOLD: Duration = Duration::from_secs(5);

/// So many second runs with the same outcome decide about a suspect peer.
const EVIDENCE: usize = 3;
/// Failures in a row are the peer's own if the step's tasks would give them by chance more rarely than this.
const CHANCE: f64 = 1e-6;
/// A task is broken once it has failed on so many peers that have no success. Quick failures are cheap to repeat.
const BROKEN_AT_PEERS: usize = 3;
const QUICK: (Duration, usize) = (Duration::from_secs(1), 8);

#[derive(Clone, Copy, Debug)]
pub struct Failure {
    pub task: u64,
    pub peer: PeerKey,
    /// Equal for failures that look alike, such as by their exit codes.
    pub sign: u64,
    pub duration: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    /// The peer's failure of the task is a vote.
    Count(u64, PeerKey),
    /// It is forgotten.
    Void(u64, PeerKey),
    /// The peer fails where others succeed. This comes before the decisions on its failures.
    Exclude(PeerKey),
}

#[derive(Debug, Default)]
struct Record {
    is_trusted: bool,
    /// Its failures since its last success.
    streak: u32,
    /// The sign of each, by task.
    held: BTreeMap<u64, u64>,
    held_since: Moment,
    is_suspect: bool,
    /// How many of its held tasks have succeeded on other peers, and how many have failed alike.
    passed_elsewhere: usize,
    failed_elsewhere: usize,
}

#[derive(Debug, Default)]
pub struct Attribution {
    peers: BTreeMap<PeerKey, Record>,
    successes: u64,
    /// Those that have counted.
    failures: u64,
    decisions: Vec<Decision>,
}

impl Attribution {
    pub fn is_suspect(&self, peer: PeerKey) -> bool {
        self.peers.get(&peer).is_some_and(|record| record.is_suspect)
    }

    pub fn suspects(&self) -> impl Iterator<Item = PeerKey> {
        self.peers.keys().copied().filter(|peer| self.is_suspect(*peer))
    }

    pub fn is_trusted(&self, peer: PeerKey) -> bool {
        self.peers.get(&peer).is_some_and(|record| record.is_trusted && !record.is_suspect)
    }

    /// The caller must release each decision's hold in the tally.
    pub fn poll_decisions(&mut self) -> Vec<Decision> {
        std::mem::take(&mut self.decisions)
    }

    pub fn handle_success(&mut self, tally: &Tally, task: u64, peer: PeerKey) {
        self.successes += 1;
        for other in tally.holders(task) {
            let Some((record, _)) = self.void(task, other).filter(|_| other != peer) else { continue };
            record.passed_elsewhere += 1;
            let has_only_failed =
                !record.is_trusted && record.held.is_empty() && !tally.attempts.contains_key(&other);
            if record.passed_elsewhere >= EVIDENCE
                || has_only_failed && record.passed_elsewhere > record.failed_elsewhere
            {
                let held = self.peers.remove(&other).unwrap_or_default().held;
                self.decisions.insert(self.decisions.len() - 1, Decision::Exclude(other));
                self.decisions.extend(held.into_keys().map(|task| Decision::Void(task, other)));
            }
        }
        self.trust(peer);
    }

    /// The tally must hold the failure already. A decision on it follows, now or later.
    pub fn handle_failure(
        &mut self,
        tally: &Tally,
        now: Moment,
        Failure { task, peer, sign, duration }: Failure,
    ) {
        let others = Vec::from_iter(tally.holders(task).into_iter().filter(|other| *other != peer));
        let enough = if duration < QUICK.0 { QUICK.1 } else { BROKEN_AT_PEERS };
        if !others.is_empty() && (self.is_trusted(peer) || others.len() + 1 >= enough) {
            for other in others {
                let Some((record, _)) = self.void(task, other).filter(|(_, theirs)| *theirs == sign) else {
                    continue;
                };
                record.failed_elsewhere += 1;
                if record.failed_elsewhere >= EVIDENCE || record.held.is_empty() {
                    self.trust(other);
                }
            }
            self.failures += 1;
            return self.decisions.push(Decision::Count(task, peer));
        }
        let record = self.peers.entry(peer).or_default();
        record.held_since = if record.held.is_empty() { now } else { record.held_since };
        record.held.insert(task, sign);
        record.streak += 1;
    }

    /// Whether any failure is held.
    pub fn is_undecided(&self) -> bool {
        self.peers.values().any(|record| !record.held.is_empty())
    }

    /// Call it at every tick. `fitting` has the peers that could run the step, and matters only while undecided.
    pub fn review(&mut self, tally: &mut Tally, now: Moment, fitting: BTreeSet<PeerKey>) {
        let rate = (self.failures + 1) as f64 / (self.failures + self.successes + 2) as f64;
        let unlikely = ((CHANCE.ln() / rate.ln()).ceil() as u32).max(EVIDENCE as u32);
        for (peer, record) in &mut self.peers {
            let has_no_more = tally.count_unbegun() == 0 && !tally.attempts.contains_key(peer);
            let is_due = has_no_more || now >= record.held_since + HOLD;
            if record.held.is_empty() {
                record.is_suspect = false;
            } else if record.streak >= unlikely || is_due && !record.is_trusted {
                record.is_suspect = true;
            } else if is_due && !record.is_suspect {
                self.failures += record.held.len() as u64;
                self.decisions.extend(
                    std::mem::take(&mut record.held).into_keys().map(|task| Decision::Count(task, *peer)),
                );
            }
        }
        let tried = Vec::from_iter(self.suspects());
        if tried.is_empty() {
            return;
        }
        let others = Vec::from_iter(fitting.into_iter().filter(|peer| !self.is_suspect(*peer)));

        for peer in tried {
            let record = &self.peers[&peer];
            let sample = Vec::from_iter(record.held.keys().copied().take(EVIDENCE));
            let probed = sample.iter().filter(|task| tally.ask_second_run(**task, &others)).count();
            let is_under_way =
                sample.iter().any(|task| tally.open.get(task).is_some_and(|it| !it.running.is_empty()));
            // Peers that are busy with other jobs are waited for, as any task of the step would wait for them.
            if !is_under_way && probed == 0 {
                self.trust(peer);
            }
        }
    }

    /// Returns the peer's record and the failure's sign, if that failure was held here.
    fn void(&mut self, task: u64, peer: PeerKey) -> Option<(&mut Record, u64)> {
        let record = self.peers.get_mut(&peer)?;
        let sign = record.held.remove(&task)?;
        self.decisions.push(Decision::Void(task, peer));
        Some((record, sign))
    }

    /// The peer is sound, so its failures count.
    fn trust(&mut self, peer: PeerKey) {
        let held = self
            .peers
            .insert(peer, Record { is_trusted: true, ..Record::default() })
            .unwrap_or_default()
            .held;
        self.failures += held.len() as u64;
        self.decisions.extend(held.into_keys().map(|task| Decision::Count(task, peer)));
    }
}
