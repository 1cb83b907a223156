//! Sharing threads among splittable jobs, which can use any number of them.
//!
//! Jobs get their numbers of threads [in turns](take_turns). They keep the threads that they have where possible,
//! since a worker that moves loses what it has learnt.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use crate::{
    PeerKey,
    matchmaking::{Account, Entrant, Licences, take_turns},
};

/// A job's threads on each peer. Each thread is a slot, numbered from 0 across the whole job, by
/// which an application can give every thread its own role.
pub type Slots = BTreeMap<PeerKey, Vec<u32>>;

/// The bytes that a job's worker needs on a peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Need {
    pub base: u64,
    pub per_slot: u64,
}

impl Need {
    pub fn of(self, slots: usize) -> u64 {
        if slots == 0 { 0 } else { self.base.saturating_add(self.per_slot.saturating_mul(slots as u64)) }
    }

    pub fn slots_in(self, memory: u64) -> usize {
        memory
            .checked_sub(self.base)
            .map_or(0, |rest| (rest / self.per_slot.max(1)).try_into().unwrap_or(usize::MAX))
    }
}

/// A job that wants threads.
#[derive(Debug)]
pub(super) struct Claim<'a> {
    pub account: Account<'a>,
    /// The licence that stands for a cap on its namespace's cores.
    pub cap: Option<(&'a str, &'a str)>,
    pub owned: &'a BTreeSet<PeerKey>,
    pub priority: i32,
    pub max_peers: usize,
    /// The most threads that it is due beside steps of flows. It gets more only if nobody wants them.
    pub share: usize,
    /// The peers that may run it.
    pub peers: BTreeSet<PeerKey>,
    pub need: Need,
    pub current: Slots,
}

/// What the peers have left. A peer's memory may be unknown.
struct Free<'a> {
    licences: Licences<'a>,
    threads: BTreeMap<PeerKey, usize>,
    memory: BTreeMap<PeerKey, u64>,
}

/// Returns the new slots of each claim. Claims are given oldest first.
pub(super) fn allot<'a>(
    threads: &BTreeMap<PeerKey, usize>,
    memory: &BTreeMap<PeerKey, u64>,
    licences: Licences<'a>,
    claims: &'a [Claim],
) -> Vec<Slots> {
    let mut free = Free { threads: threads.clone(), memory: memory.clone(), licences: licences.clone() };
    let mut shares: Vec<_> = claims
        .iter()
        .zip(quotas(threads, memory, licences, claims))
        .map(|(claim, quota)| Share::new(claim, quota))
        .collect();
    // Jobs with the fewest peers to choose from go first, or the others could take just those.
    let mut by_choice: Vec<_> = shares.iter_mut().collect();
    by_choice.sort_by_key(|share| share.claim.peers.len());
    for equals in by_choice.chunk_by_mut(|a, b| a.claim.peers.len() == b.claim.peers.len()) {
        equals.iter_mut().for_each(|share| share.keep(&mut free));
        equals.iter_mut().for_each(|share| share.fill(&mut free));
    }
    // Caps on peers can leave a quota unused, and no thread should idle for that.
    for share in &mut shares {
        share.quota = usize::MAX;
        share.fill(&mut free);
    }
    shares.iter().map(Share::slots).collect()
}

fn quotas<'a>(
    threads: &BTreeMap<PeerKey, usize>,
    memory: &BTreeMap<PeerKey, u64>,
    mut licences: Licences<'a>,
    claims: &[Claim<'a>],
) -> Vec<usize> {
    let most_usable = |claim: &Claim| {
        let allowed = threads.iter().filter(|(peer, _)| claim.peers.contains(peer));
        let mut sizes: Vec<_> = allowed
            .map(|(peer, size)| {
                memory.get(peer).map_or(*size, |bytes| claim.need.slots_in(*bytes).min(*size))
            })
            .collect();
        sizes.sort_by_key(|size| Reverse(*size));
        sizes.iter().take(claim.max_peers).sum::<usize>().min(claim.share)
    };
    let caps: Vec<_> = claims.iter().map(most_usable).collect();
    // A job's thread counts against every set of peers that holds all of the job's.
    let sets = Vec::from_iter(claims.iter().map(|claim| &claim.peers).collect::<BTreeSet<_>>());
    let mut room: Vec<usize> =
        sets.iter().map(|set| set.iter().filter_map(|key| threads.get(key)).sum()).collect();
    let within = |claim: &Claim| (0..sets.len()).filter(|set| claim.peers.is_subset(sets[*set])).collect();
    let within: Vec<Vec<_>> = claims.iter().map(within).collect();
    let mut quotas = vec![0; claims.len()];
    let mut give = |job: usize| {
        let left = claims[job].cap.and_then(|cap| licences.get_mut(&cap));
        let has_room = quotas[job] < caps[job] && within[job].iter().all(|set| room[*set] > 0);
        if !has_room || left.as_deref() == Some(&0) {
            return false;
        }
        left.into_iter().for_each(|left| *left -= 1);
        within[job].iter().for_each(|set| room[*set] -= 1);
        quotas[job] += 1;
        true
    };
    let entrant =
        |it: &Claim<'a>| Entrant { account: it.account, priority: it.priority, width: 1, held: 0, lead: 0 };
    let entrants = Vec::from_iter(claims.iter().map(entrant));
    // Owners first get the threads of their own peers.
    let own = |claim: &Claim| Vec::from_iter(claim.owned.intersection(&claim.peers).copied());
    let (mut own, mut unclaimed) = (Vec::from_iter(claims.iter().map(own)), threads.clone());
    take_turns(&entrants, |job| {
        while own[job].pop_if(|peer| unclaimed.get(peer).is_none_or(|left| *left == 0)).is_some() {}
        let left = own[job].last().and_then(|peer| unclaimed.get_mut(peer));
        left.filter(|_| give(job)).map(|left| *left -= 1).is_some()
    });
    take_turns(&entrants, give);
    quotas
}

struct Share<'a> {
    claim: &'a Claim<'a>,
    /// How many more threads the job is due.
    quota: usize,
    threads: BTreeMap<PeerKey, usize>,
}

impl<'a> Share<'a> {
    fn new(claim: &'a Claim, quota: usize) -> Self {
        Self { claim, quota, threads: BTreeMap::new() }
    }

    fn take(&mut self, free: &mut Free<'a>, peer: PeerKey, most: usize) {
        let (Some(threads), memory) = (free.threads.get_mut(&peer), free.memory.get_mut(&peer)) else {
            return;
        };
        let (need, held) = (self.claim.need, self.threads.get(&peer).copied().unwrap_or(0));
        let room = memory
            .as_ref()
            .map_or(usize::MAX, |bytes| need.slots_in(**bytes + need.of(held)).saturating_sub(held));
        let cap = self.claim.cap.and_then(|cap| free.licences.get_mut(&cap));
        let count = most
            .min(*threads)
            .min(self.quota)
            .min(room)
            .min(cap.as_deref().map_or(usize::MAX, |it| *it as usize));
        let may_join = self.threads.len() < self.claim.max_peers && self.claim.peers.contains(&peer);
        if count > 0 && (may_join || self.threads.contains_key(&peer)) {
            *self.threads.entry(peer).or_default() += count;
            *threads -= count;
            cap.into_iter().for_each(|left| *left -= count as u64);
            memory.into_iter().for_each(|bytes| *bytes -= need.of(held + count) - need.of(held));
            self.quota -= count;
        }
    }

    /// The lowest slots stay, because applications put their most useful roles there.
    fn keep(&mut self, free: &mut Free<'a>) {
        let mut held: Vec<_> = self.claim.current.iter().collect();
        held.sort_by_key(|(_, slots)| slots.first());
        held.into_iter().for_each(|(peer, slots)| self.take(free, *peer, slots.len()));
    }

    /// Prefers the job's own peers and then the emptiest, since each peer holds the input once.
    fn fill(&mut self, free: &mut Free<'a>) {
        let mut peers: Vec<_> =
            free.threads.iter().filter(|(_, free)| **free > 0).map(|(peer, _)| *peer).collect();
        peers.sort_by_key(|peer| (!self.threads.contains_key(peer), Reverse(free.threads[peer])));
        peers.into_iter().for_each(|peer| self.take(free, peer, usize::MAX));
    }

    fn slots(&self) -> Slots {
        let kept = |(peer, count): (&PeerKey, &usize)| {
            (*peer, self.claim.current.get(peer).into_iter().flatten().copied().take(*count).collect())
        };
        let mut slots: Slots = self.threads.iter().map(kept).collect();
        let used: BTreeSet<_> = slots.values().flatten().copied().collect();
        let mut unused = (0..).filter(|slot| !used.contains(slot));
        for (slots, count) in slots.values_mut().zip(self.threads.values()) {
            slots.extend(unused.by_ref().take(count - slots.len()));
            slots.sort_unstable();
        }
        slots
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::peer;

    fn claim(namespace: &str, priority: i32) -> Claim<'_> {
        static NONE: BTreeSet<PeerKey> = BTreeSet::new();
        Claim {
            account: Account::of(namespace),
            cap: None,
            owned: &NONE,
            priority,
            max_peers: usize::MAX,
            share: usize::MAX,
            peers: (0..9).map(peer).collect(),
            need: Need::default(),
            current: Slots::new(),
        }
    }

    fn peers(sizes: &[usize]) -> BTreeMap<PeerKey, usize> {
        (0..).map(peer).zip(sizes.iter().copied()).collect()
    }

    fn totals(sizes: &[usize], claims: &[Claim]) -> Vec<usize> {
        allot(&peers(sizes), &BTreeMap::new(), Licences::new(), claims)
            .iter()
            .map(|slots| slots.values().flatten().count())
            .collect()
    }

    #[test]
    fn priority_orders_jobs_within_their_namespace_only() {
        assert_eq!(totals(&[4, 4], &[claim("a", 0), claim("b", 9), claim("b", 0)]), [4, 4, 0]);
        assert_eq!(totals(&[1], &[claim("a", 0), claim("b", 9)]), [1, 0]);
    }

    #[test]
    fn equals_share_evenly_and_the_youngest_waits() {
        assert_eq!(totals(&[2, 1], &[claim("a", 0), claim("a", 0)]), [2, 1]);
        assert_eq!(totals(&[2], &[claim("a", 0), claim("a", 0), claim("a", 0)]), [1, 1, 0]);
    }

    #[test]
    fn an_owner_has_its_peers_and_a_share_of_the_rest() {
        let owned = &[peer(0)].into();
        assert_eq!(totals(&[4, 4], &[claim("a", 0), Claim { owned, ..claim("b", 0) }]), [2, 6]);
    }

    #[test]
    fn a_cap_holds_for_a_namespace_even_beside_idle_threads() {
        let claims = [0, 0].map(|priority| Claim { cap: Some(("", "a")), ..claim("a", priority) });
        let slots = allot(&peers(&[8]), &BTreeMap::new(), [(("", "a"), 3)].into(), &claims);
        assert_eq!(Vec::from_iter(slots.iter().map(|it| it[&peer(0)].len())), [2, 1]);
    }

    #[test]
    fn what_a_capped_or_barred_job_cannot_use_goes_to_the_next() {
        assert_eq!(totals(&[2, 4, 2], &[Claim { max_peers: 1, ..claim("a", 1) }, claim("a", 0)]), [4, 4]);
        assert_eq!(
            totals(&[2, 4], &[Claim { peers: [peer(0)].into(), ..claim("a", 1) }, claim("a", 0)]),
            [2, 4]
        );
    }

    #[test]
    fn jobs_together_get_only_the_threads_that_memory_holds() {
        let job = |base, per_slot| Claim { need: Need { base, per_slot }, ..claim("a", 0) };
        let slots = |claims: &[Claim]| -> Vec<usize> {
            let allotted = allot(&[(peer(0), 8)].into(), &[(peer(0), 80)].into(), Licences::new(), claims);
            allotted.iter().map(|slots| slots.values().flatten().count()).collect()
        };
        assert_eq!(
            (slots(&[job(10, 50), job(2, 6)]), slots(&[job(10, 50), job(10, 50)])),
            (vec![1, 3], vec![1, 0])
        );
    }

    #[test]
    fn the_jobs_of_a_small_group_share_it_though_another_job_was_there_first() {
        let small = || Claim { peers: [peer(0)].into(), ..claim("a", 0) };
        let current = [(peer(0), vec![0, 1, 2, 3]), (peer(1), (4..20).collect())].into();
        assert_eq!(totals(&[4, 16], &[Claim { current, ..claim("a", 0) }, small(), small()]), [16, 2, 2]);
    }

    #[test]
    fn a_job_that_shrinks_or_grows_keeps_its_lowest_slots_in_place() {
        let before: Slots = [(peer(0), vec![2, 3]), (peer(1), vec![0, 1])].into();
        let running = || Claim { current: before.clone(), ..claim("a", 0) };
        let shrunk = allot(&peers(&[2, 2]), &BTreeMap::new(), Licences::new(), &[running(), claim("a", 0)]);
        assert_eq!(shrunk, [[(peer(1), vec![0, 1])].into(), [(peer(0), vec![0, 1])].into()]);
        let mut grown = before.clone();
        grown.insert(peer(2), vec![4]);
        assert_eq!(allot(&peers(&[2, 2, 1]), &BTreeMap::new(), Licences::new(), &[running()]), [grown]);
    }
}
