//! The scheduler: which job gets which threads of which peers.
//!
//! Every job makes one [`Request`]. Jobs get slots [in turns](crate::matchmaking::take_turns).
//! Numbered tasks are [matched](crate::matchmaking) with peers first, since a running task cannot be moved.
//! Splittable jobs give way at once, so they then [fill](elastic) what is left.

mod elastic;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use self::elastic::Claim;
pub use self::elastic::{Need, Slots};
use crate::{
    PeerKey,
    matchmaking::{Account, Amounts, Contender, Counts, Demand, Licences, Needs, Offer, share_out},
    tally::SlotDemand,
};

/// What there is to share.
#[derive(Clone)]
pub struct Capacity<'a> {
    pub threads: BTreeMap<PeerKey, usize>,
    /// A peer's memory may be unknown.
    pub memory: BTreeMap<PeerKey, u64>,
    /// All that the peers offer to numbered tasks. It may be empty while there are none.
    pub offers: &'a BTreeMap<PeerKey, Offer>,
    pub licences: Licences<'a>,
}

#[derive(Clone)]
pub struct Request<'a> {
    pub account: Account<'a>,
    pub group: &'a str,
    /// The most cores that the namespace's jobs in the group may have together.
    pub cap: Option<u64>,
    /// The peers on which the namespace comes before all others.
    pub owned: &'a BTreeSet<PeerKey>,
    pub priority: i32,
    pub max_peers: usize,
    /// The peers that may run the job. None, if it wants no threads now.
    pub peers: BTreeSet<PeerKey>,
    pub current: &'a Slots,
    /// The slots that peers still run from an earlier session. They count as the job's own.
    pub announced: &'a Slots,
    pub workload: Workload<'a>,
}

#[derive(Clone, Copy)]
pub enum Workload<'a> {
    /// It can use any number of threads, as far as memory allows.
    Splittable(Need),
    /// Each slot is room for one task.
    Numbered {
        needs: &'a Needs,
        wanted: &'a SlotDemand,
        /// The slots that its tasks may still be using, though it has lost them.
        occupied: &'a Counts,
        /// The peers that have its inputs.
        cached: &'a BTreeSet<PeerKey>,
    },
}

/// Returns the slots of each request in turn. The requests are given oldest first.
pub fn schedule(capacity: Capacity, requests: &[Request]) -> Vec<Slots> {
    let (mut numbered, splittable): (Vec<_>, Vec<_>) =
        (0..requests.len()).partition(|at| matches!(requests[*at].workload, Workload::Numbered { .. }));
    numbered.sort_by_key(|at| Reverse(requests[*at].priority));
    let Capacity { mut threads, mut memory, offers, licences } = capacity;
    // A cap is a licence of which each core takes one.
    let cap_names = Vec::from_iter(
        requests.iter().map(|it| it.cap.map(|_| format!("cores of {}", it.account.namespace))),
    );
    let caps =
        Vec::from_iter(requests.iter().zip(&cap_names).map(|(it, name)| Some((it.group, name.as_deref()?))));
    let mut licences: Licences = licences;
    licences.extend(requests.iter().zip(&caps).filter_map(|(request, name)| name.zip(request.cap)));
    let mut slots = vec![Slots::new(); requests.len()];
    let mut claims = Vec::from_iter(splittable.iter().filter_map(|at| requests[*at].claim(caps[*at])));

    if !numbered.is_empty() {
        let mut bids = Vec::from_iter(requests.iter().map(|request| Bid::new(request, &threads)));
        for (Bid { needs, .. }, name) in bids.iter_mut().zip(&cap_names) {
            needs.licences.extend(name.clone().map(|name| (name, needs.amounts.cores)));
        }
        let admits = Vec::from_iter(requests.iter().map(|request| |peer| request.peers.contains(&peer)));
        let contenders = |places: &[usize]| {
            Vec::from_iter(places.iter().map(|at| bids[*at].contender(&requests[*at], &admits[*at])))
        };
        let sharing = share_out(offers, licences, &contenders(&numbered), &contenders(&splittable));
        for (at, counts) in numbered.iter().zip(sharing.slots) {
            slots[*at] =
                counts.into_iter().map(|(peer, count)| (peer, (0..count as u32).collect())).collect();
        }
        licences = sharing.licences;
        claims.iter_mut().zip(sharing.threads).for_each(|(claim, share)| claim.share = share);
        for (peer, free) in sharing.free {
            threads.insert(peer, free.cores as usize);
            memory.entry(peer).and_modify(|memory| *memory = free.memory);
        }
    }

    for (at, given) in splittable.iter().zip(elastic::allot(&threads, &memory, licences, &claims)) {
        slots[*at] = given;
    }
    slots
}

impl<'a> Request<'a> {
    /// The cores of one slot.
    pub fn width(&self) -> u64 {
        if let Workload::Numbered { needs, .. } = self.workload { needs.amounts.cores } else { 1 }
    }

    pub fn wants_slots(&self) -> bool {
        !self.peers.is_empty()
            && !matches!(self.workload, Workload::Numbered { wanted, .. } if wanted.slots == 0)
    }

    /// `None` for numbered tasks.
    fn claim(&self, cap: Option<(&'a str, &'a str)>) -> Option<Claim<'a>> {
        let Workload::Splittable(need) = self.workload else { return None };
        // A slot's number is unique in the job, so an announced one counts only if no other peer has taken it.
        let mut taken: BTreeSet<_> = self.current.values().flatten().copied().collect();
        let untaken = |(peer, wanted): (&PeerKey, &Vec<u32>)| {
            (*peer, wanted.iter().copied().filter(|slot| taken.insert(*slot)).collect())
        };
        Some(Claim {
            account: self.account,
            cap,
            owned: self.owned,
            priority: self.priority,
            max_peers: self.max_peers,
            share: usize::MAX,
            peers: self.peers.clone(),
            need,
            current: self.announced.iter().map(untaken).chain(self.current.clone()).collect(),
        })
    }
}

/// A request in matchmaking's terms. A splittable job competes as a step would whose tasks each take one core.
struct Bid {
    needs: Needs,
    wanted: SlotDemand,
    held: Counts,
    occupied: Counts,
    cached: BTreeSet<PeerKey>,
}

impl Bid {
    fn new(request: &Request, threads: &BTreeMap<PeerKey, usize>) -> Self {
        let own = request.announced.iter().chain(request.current);
        let held = Counts::from_iter(own.map(|(peer, slots)| (*peer, slots.len())));
        match request.workload {
            Workload::Numbered { needs, wanted, occupied, cached } => Self {
                needs: needs.clone(),
                wanted: if request.peers.is_empty() { SlotDemand::default() } else { wanted.clone() },
                occupied: held.clone().into_iter().chain(occupied.clone()).collect(),
                held,
                cached: cached.clone(),
            },
            Workload::Splittable(need) => {
                let amounts = Amounts { cores: 1, memory: need.per_slot, ..Amounts::default() };
                let usable =
                    request.peers.iter().take(request.max_peers).filter_map(|peer| threads.get(peer));
                Self {
                    needs: Needs { amounts, is_built_in: true, ..Needs::default() },
                    wanted: SlotDemand { slots: usable.sum(), ..SlotDemand::default() },
                    held,
                    occupied: Counts::new(),
                    cached: BTreeSet::new(),
                }
            }
        }
    }

    fn contender<'a>(&'a self, request: &'a Request, admits: &'a dyn Fn(PeerKey) -> bool) -> Contender<'a> {
        let demand = Demand {
            needs: &self.needs,
            wanted: &self.wanted,
            group: request.group,
            admits,
            share: 0,
            plan: None,
            max_peers: request.max_peers,
            slots: &self.held,
            occupied: &self.occupied,
            cached: &self.cached,
        };
        let Request { account, priority, owned, cap, .. } = *request;
        Contender { account, priority, owned, is_capped: cap.is_some(), demand }
    }
}
