//! Endings that wait for a decision before they are votes. Their tasks are not started again meanwhile.

use super::{AttemptId, Tally};
use crate::{Moment, PeerKey};

impl Tally {
    /// Returns false if the task needs no ending, or has one of this peer's held already.
    pub fn hold(&mut self, task: u64, peer: PeerKey, attempt: AttemptId) -> bool {
        let is_new = self.wants(task) && !self.holders(task).contains(&peer);
        self.handle_loss(peer, attempt, false);
        if is_new {
            self.revise(task, |open| {
                open.held.push(peer);
                open.wants_second_run = false;
            });
        }
        is_new
    }

    pub fn release(&mut self, task: u64, peer: PeerKey) {
        self.revise(task, |open| {
            open.held.retain(|holder| *holder != peer);
            open.wants_second_run &= !open.held.is_empty();
        });
    }

    /// Forgets all attempts and all held endings, whose tasks then run again.
    pub fn abandon_attempts(&mut self) {
        self.retain_peers(|_| false);
        for task in Vec::from_iter(self.open.keys().copied()) {
            self.holders(task).into_iter().for_each(|peer| self.release(task, peer));
        }
    }

    pub(super) fn holders(&self, task: u64) -> Vec<PeerKey> {
        self.open.get(&task).map(|open| open.held.clone()).unwrap_or_default()
    }

    /// Has a held task run on another peer, if one of these may run it.
    pub(super) fn ask_second_run(&mut self, task: u64, peers: &[PeerKey]) -> bool {
        let Some(open) = self.open.get(&task) else { return false };
        let is_possible = peers.iter().any(|peer| open.excluded(self.rules).all(|it| it != *peer));
        self.revise(task, |open| open.wants_second_run |= is_possible);
        is_possible
    }

    /// Queues the second runs that found no idle slot, since a worker would otherwise take its pool's tasks first.
    /// `peers` are those that have slots, the best first.
    pub fn poll_second_runs(
        &mut self,
        now: Moment,
        peers: impl FnOnce() -> Vec<PeerKey>,
        mut name: impl FnMut() -> AttemptId,
    ) -> Vec<(PeerKey, AttemptId, u64)> {
        let asked = self.waiting.iter().take(super::HORIZON).filter(|task| self.open[task].wants_second_run);
        let (asked, mut assignments) = (Vec::from_iter(asked.copied()), Vec::new());
        let peers = if asked.is_empty() { Vec::new() } else { peers() };
        for task in asked {
            let is_allowed = |peer: &&PeerKey| self.open[&task].excluded(self.rules).all(|it| it != **peer);
            if let Some(&peer) = peers.iter().find(is_allowed) {
                let id = name();
                self.handle_start(now, peer, id, task);
                assignments.push((peer, id, task));
            }
        }
        assignments
    }
}
