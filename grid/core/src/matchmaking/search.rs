//! The hub's part in [matchmaking among peers](super::pushing), for one step: a request for each slot that it lacks.
//!
//! The step can get slots only on the run nodes that its requests have found, and where it has some already. The hub
//! grants those as it does all slots, so shares and licences hold.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::Counts;
use crate::{Moment, PeerKey};

/// A request that has waited this long at its run node is made again, from another point.
pub(super) const PATIENCE: Duration = Duration::from_secs(2);
/// One that has no run node after this long is lost.
const TIMEOUT: Duration = Duration::from_secs(2);
/// The most requests that are under way or waiting.
const MAX_REQUESTS: usize = 512;

/// Where a request starts. Each failure leads to the next of these, so a peer that fits is always found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// At the owner of its point.
    Owner,
    /// At any peer that fits.
    Fitting,
    /// Nowhere: the hub takes any peer that fits as its run node.
    Hub,
}

#[derive(Default)]
pub struct Search {
    issued: u64,
    /// By id: when each is lost, and where it has started.
    under_way: BTreeMap<u64, (Moment, Start)>,
    retries: Vec<Start>,
    /// The requests at run nodes, each with the end of its patience. One that has found no new run node also has
    /// where it started, since it has failed unless it is served.
    waiting: Vec<(Moment, PeerKey, Option<Start>)>,
    run_nodes: BTreeSet<PeerKey>,
    slots: Counts,
}

impl Search {
    pub fn admits(&self, peer: PeerKey) -> bool {
        self.run_nodes.contains(&peer) || self.slots.contains_key(&peer)
    }

    pub fn lacking(&self, wanted: usize) -> usize {
        wanted.saturating_sub(self.slots.values().sum())
    }

    /// Takes the step's slots after each schedule.
    pub fn handle_slots(&mut self, now: Moment, slots: &Counts) {
        let gained = slots
            .iter()
            .map(|(peer, count)| (*peer, count.saturating_sub(*self.slots.get(peer).unwrap_or(&0))));
        let mut gained = Counts::from_iter(gained.filter(|(_, count)| *count > 0));
        // Until a slot comes, all run nodes stay. The hub may be emptying one of them for this step.
        if !gained.is_empty() {
            let mut is_served =
                |peer| gained.get_mut(&peer).filter(|count| **count > 0).map(|count| *count -= 1).is_some();
            self.waiting.retain(|(until, peer, _)| now < *until && !is_served(*peer));
            self.run_nodes = self.waiting.iter().map(|(_, peer, _)| *peer).collect();
        }
        self.slots.clone_from(slots);
    }

    /// `run_node` is `None` if the request has found no peer that fits. Returns whether the step has a new one.
    pub fn handle_match(&mut self, now: Moment, id: u64, run_node: Option<PeerKey>) -> bool {
        let Some((_, start)) = self.under_way.remove(&id) else { return false };
        let Some(peer) = run_node else {
            self.retry(start);
            return false;
        };
        let is_new = self.run_nodes.insert(peer) && !self.slots.contains_key(&peer);
        self.waiting.push((now + PATIENCE, peer, (!is_new).then_some(start)));
        is_new
    }

    /// The requests to make now, if the step wants so many slots in all, and has so many `others`: peers that fit but
    /// are not admitted.
    pub fn poll_requests(&mut self, now: Moment, wanted: usize, others: usize) -> Vec<(u64, Start)> {
        let lacking = self.lacking(wanted);
        if lacking == 0 {
            *self = Self { issued: self.issued, slots: std::mem::take(&mut self.slots), ..Self::default() };
        }
        for (_, (_, start)) in Vec::from_iter(self.under_way.extract_if(.., |_, (lost, _)| *lost <= now)) {
            self.retry(start);
        }
        for (.., failed) in Vec::from_iter(self.waiting.extract_if(.., |(until, ..)| *until <= now)) {
            failed.into_iter().for_each(|start| self.retry(start));
        }
        let due =
            lacking.min(others).min(MAX_REQUESTS).saturating_sub(self.under_way.len() + self.waiting.len());
        let issue = |_| {
            let start = self.retries.pop().unwrap_or(Start::Owner);
            self.issued += 1;
            self.under_way.insert(self.issued, (now + TIMEOUT, start));
            (self.issued, start)
        };
        (0..due).map(issue).collect()
    }

    fn retry(&mut self, failed: Start) {
        let next = if failed == Start::Owner { Start::Fitting } else { Start::Hub };
        self.retries.extend((self.retries.len() < MAX_REQUESTS).then_some(next));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::peer;

    #[test]
    fn a_lost_request_starts_again_ever_nearer_to_a_peer_that_fits() {
        let (mut search, now) = (Search::default(), Moment::ZERO);
        assert_eq!(search.poll_requests(now, 1, 9), [(1, Start::Owner)]);
        assert_eq!(search.poll_requests(TIMEOUT / 2, 1, 9), []);
        assert_eq!(search.poll_requests(TIMEOUT, 1, 9), [(2, Start::Fitting)]);
        assert!(!search.handle_match(TIMEOUT, 1, Some(peer(1))) && !search.handle_match(TIMEOUT, 2, None));
        assert_eq!(search.poll_requests(TIMEOUT, 1, 9), [(3, Start::Hub)]);
        assert!(search.handle_match(TIMEOUT, 3, Some(peer(2))));
        assert_eq!([1, 2].map(|n| search.admits(peer(n))), [false, true]);
    }

    /// It may lack a counted resource, of which the CAN knows nothing.
    #[test]
    fn a_peer_that_claims_room_in_vain_cannot_keep_a_step_from_the_others() {
        let mut search = Search::default();
        let starts = [0, 1, 2, 3].map(|round| {
            let [(id, start)] = search.poll_requests(PATIENCE * round, 1, 9)[..] else { panic!() };
            search.handle_match(PATIENCE * round, id, Some(peer(1)));
            start
        });
        assert_eq!(starts, [Start::Owner, Start::Owner, Start::Fitting, Start::Hub]);
    }

    #[test]
    fn run_nodes_add_up_until_the_step_gets_a_slot() {
        let mut search = Search::default();
        for round in 1..=3 {
            let now = PATIENCE * round.into();
            assert_eq!(search.poll_requests(now, 1, 9).len(), 1);
            search.handle_match(now, round.into(), Some(peer(round)));
            search.handle_slots(now, &Counts::new());
        }
        assert_eq!([1, 2, 3].map(|n| search.admits(peer(n))), [true; 3]);
        search.handle_slots(PATIENCE * 4, &[(peer(1), 1)].into());
        assert_eq!([1, 2, 3].map(|n| search.admits(peer(n))), [true, false, false]);
    }
}
