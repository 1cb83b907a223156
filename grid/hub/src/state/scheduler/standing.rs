//! How the jobs stand once the slots are dealt: which wait behind which, and which owners want their peers back.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use covey_core::{
    PeerKey,
    matchmaking::{Entrant, take_turns},
    scheduler::{Request, Slots, Workload},
};

use super::eligibility::Supply;
use crate::{Obstacle, Queued};

pub(super) struct Standing<'a> {
    requests: &'a [Request<'a>],
    slots: &'a [Slots],
    /// The cores of each namespace in each group.
    of_namespaces: BTreeMap<[&'a str; 2], u64>,
    /// The groups, namespaces and users that have any.
    served: BTreeSet<[&'a str; 3]>,
}

fn count(slots: &Slots) -> usize {
    slots.values().map(Vec::len).sum()
}

/// A task keeps its cores after its job has lost the slot.
fn cores(request: &Request, slots: &Slots) -> u64 {
    let running =
        if let Workload::Numbered { wanted, .. } = request.workload { wanted.busy.values().sum() } else { 0 };
    request.width() * count(slots).max(running) as u64
}

/// Exact up to ten, and then to one digit, so that a job's status is not written whenever another job ends.
fn rounded(place: usize) -> usize {
    place - place % 10usize.pow(place.ilog10())
}

impl<'a> Standing<'a> {
    pub fn new(requests: &'a [Request<'a>], slots: &'a [Slots]) -> Self {
        let mut standing = Self { requests, slots, of_namespaces: BTreeMap::new(), served: BTreeSet::new() };
        for (request @ Request { group, account, .. }, slots) in requests.iter().zip(slots) {
            let cores = cores(request, slots);
            *standing.of_namespaces.entry([group, account.namespace]).or_default() += cores;
            standing.served.extend((cores > 0).then_some([*group, account.namespace, account.user]));
        }
        standing
    }

    fn obstacle(&self, request @ Request { group, account, .. }: &Request) -> Obstacle {
        let cores = self.of_namespaces[&[*group, account.namespace]];
        match request.cap {
            Some(cap) if cores + request.width() > cap => Obstacle::Cap(cap),
            _ if self.served.contains(&[*group, account.namespace, account.user]) => Obstacle::OwnJobs,
            _ if cores > 0 => Obstacle::OtherUsers,
            _ if !request.owned.is_disjoint(&request.peers) => Obstacle::Guests,
            _ => Obstacle::OtherNamespaces,
        }
    }

    /// Where each job stands that wants slots and has none.
    pub fn queue(&self) -> Vec<Option<Queued>> {
        let waits = |at: usize| self.requests[at].wants_slots() && count(&self.slots[at]) == 0;
        let mut queue = vec![None; self.requests.len()];
        if !(0..queue.len()).any(waits) {
            return queue;
        }
        let entrants = Vec::from_iter(self.requests.iter().zip(self.slots).map(|(request, slots)| {
            let (account, priority, width) = (request.account, request.priority, request.width());
            Entrant { account, priority, width, held: cores(request, slots), lead: 0 }
        }));
        let mut lengths = BTreeMap::<_, usize>::new();
        take_turns(&entrants, |at| {
            let (request, is_next) = (&self.requests[at], waits(at) && queue[at].is_none());
            if is_next {
                let place = lengths.entry(request.group).and_modify(|length| *length += 1).or_insert(1);
                queue[at] = Some(Queued { place: rounded(*place), obstacle: self.obstacle(request) });
            }
            is_next
        });
        queue
    }

    /// The peers on which a job of their owner's could have more, each with how long the tasks of others may go on there.
    pub fn wanted_back(&self, supply: &Supply) -> BTreeMap<PeerKey, Duration> {
        let mut wanted = BTreeMap::new();
        for (request, slots) in self.requests.iter().zip(self.slots).filter(|(it, _)| !it.owned.is_empty()) {
            let is_satisfied =
                matches!(request.workload, Workload::Numbered { wanted, .. } if count(slots) >= wanted.slots);
            if !is_satisfied && !matches!(self.obstacle(request), Obstacle::Cap(_)) {
                let is_open = |peer: &&PeerKey| slots.len() < request.max_peers || slots.contains_key(peer);
                let peers = request.owned.intersection(&request.peers).filter(is_open);
                wanted.extend(peers.map(|peer| (*peer, supply.reclaim_after[peer])));
            }
        }
        wanted
    }
}
