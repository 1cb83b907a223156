//! What is left of the peers' resources and of the groups' licences.

use std::collections::BTreeMap;

use super::{Amounts, Demand, Gpu, Needs, Offer};
use crate::PeerKey;

/// By group and name.
pub type Licences<'a> = BTreeMap<(&'a str, &'a str), u64>;

#[derive(Clone)]
pub(super) struct Room<'a> {
    pub peers: BTreeMap<PeerKey, Amounts>,
    pub licences: Licences<'a>,
    /// The free GPUs, smallest first, of the peers whose GPUs are not all alike. For the others a count is enough.
    unlike_gpus: BTreeMap<PeerKey, Vec<Gpu>>,
}

impl<'a> Room<'a> {
    pub fn new(offers: &BTreeMap<PeerKey, Offer>, licences: Licences<'a>) -> Self {
        let unlike = offers.iter().filter(|(_, it)| it.gpus.iter().any(|gpu| *gpu != it.gpus[0]));
        let mut unlike_gpus = BTreeMap::from_iter(unlike.map(|(peer, offer)| (*peer, offer.gpus.clone())));
        unlike_gpus.values_mut().for_each(|gpus| gpus.sort_by_key(|gpu| gpu.memory));
        let peers = offers.iter().map(|(peer, offer)| (*peer, offer.amounts.clone())).collect();
        Self { peers, licences, unlike_gpus }
    }

    pub fn has_licences(&self, demand: &Demand) -> bool {
        let left = |name: &str| self.licences.get(&(demand.group, name)).copied().unwrap_or(0);
        demand.needs.licences.iter().all(|(name, count)| left(name) >= *count)
    }

    /// Whether one more slot fits on a peer where the demand has `held` already.
    pub fn has_slot(&self, demand: &Demand, peer: PeerKey, held: usize) -> bool {
        let needs = &demand.needs.amounts;
        // A peer of exactly the memory asked for never has all of that free.
        let is_whole = held == 0 && demand.needs.exact.contains("memory");
        let fits =
            |left: &Amounts| left.has(needs) || is_whole && left.has(&Amounts { memory: 0, ..needs.clone() });
        self.peers.get(&peer).is_some_and(fits)
            && self.has_licences(demand)
            && self.unlike_gpus.get(&peer).is_none_or(|free| demand.needs.gpus.tasks_on(free) > 0)
    }

    pub fn charge(&mut self, demand: &Demand<'a>, peer: PeerKey, slots: usize) {
        let pay = |left: &mut u64, each: &u64| *left = left.saturating_sub(each.saturating_mul(slots as u64));
        let Needs { amounts, licences, gpus, .. } = demand.needs;
        if let Some(free) = self.unlike_gpus.get_mut(&peer) {
            // A nodelet lends the smallest that fits. If a less choosy task was charged for that, it has another.
            for _ in 0..(gpus.count as usize).saturating_mul(slots).min(free.len()) {
                free.remove(free.iter().position(|gpu| gpus.accepts(gpu)).unwrap_or(0));
            }
        }
        if let Some(left) = self.peers.get_mut(&peer) {
            pay(&mut left.cores, &amounts.cores);
            pay(&mut left.memory, &amounts.memory);
            pay(&mut left.disk, &amounts.disk);
            left.counted
                .iter_mut()
                .for_each(|(name, left)| pay(left, amounts.counted.get(name).unwrap_or(&0)));
        }
        for (name, each) in licences {
            self.licences.entry((demand.group, name)).and_modify(|left| pay(left, each));
        }
    }
}
