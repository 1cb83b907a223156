//! Giving lanes to steps whose tasks have needs, after Marsh et al.
//!
//! A lane is room for one task. A step gets lanes only on peers that fit it, and only its own peers
//! steal from each other, so stealing honours the needs. No running task is stopped to make room:
//! a lane that is taken away stays occupied until its task ends.

mod needs;
mod shares;
#[cfg(test)]
mod tests;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, BinaryHeap},
};

pub use self::{
    needs::{Amounts, Needs, Offer},
    shares::{Bid, shares},
};
use crate::{PeerKey, tally::Appetite};

/// The most lanes that a peer gives a step whose tasks need no core.
const MAX_IDLE_LANES: usize = 64;

/// With more of the cores asked for, peers are filled one by one, since an even load leaves no room for wide tasks.
const CROWDED_PERCENT: u64 = 80;

pub type Counts = BTreeMap<PeerKey, usize>;

pub struct Demand<'a> {
    pub needs: &'a Needs,
    pub appetite: &'a Appetite,
    /// The group whose licences it uses.
    pub group: &'a str,
    /// Whether the peer is in that group, and is allowed the step.
    pub admits: &'a dyn Fn(PeerKey) -> bool,
    /// Its fair share of the cores.
    pub share: u64,
    pub max_peers: usize,
    pub lanes: &'a Counts,
    /// The lanes that its workers may still be using, those above included.
    pub occupied: &'a Counts,
    /// The peers that have its inputs.
    pub cached: &'a BTreeSet<PeerKey>,
}

pub struct Market<'a> {
    offers: &'a BTreeMap<PeerKey, Offer>,
    pub free: BTreeMap<PeerKey, Amounts>,
    /// By group and name.
    licences: BTreeMap<(&'a str, &'a str), u64>,
    /// A peer that is being emptied for a step that fits nowhere yet.
    reserved: Option<PeerKey>,
    is_crowded: bool,
}

/// What a demand has so far.
struct Deal<'a> {
    demand: &'a Demand<'a>,
    lanes: Counts,
    total: usize,
}

impl Deal<'_> {
    fn on(&self, peer: PeerKey) -> usize {
        self.lanes.get(&peer).copied().unwrap_or(0)
    }

    fn add(&mut self, peer: PeerKey, lanes: usize) {
        if lanes > 0 {
            *self.lanes.entry(peer).or_default() += lanes;
            self.total += lanes;
        }
    }

    fn due(&self) -> usize {
        let Demand { needs, appetite, share, .. } = self.demand;
        let due = if needs.amounts.cores == 0 { u64::MAX } else { share.div_ceil(needs.amounts.cores) };
        appetite.lanes.min(due.try_into().unwrap_or(usize::MAX))
    }
}

impl<'a> Market<'a> {
    pub fn new(offers: &'a BTreeMap<PeerKey, Offer>, licences: BTreeMap<(&'a str, &'a str), u64>) -> Self {
        let free = offers.iter().map(|(peer, offer)| (*peer, offer.amounts.clone())).collect();
        Self { offers, free, licences, reserved: None, is_crowded: false }
    }

    /// Returns the lanes of each demand, which are given most urgent first. Together they get `cores` at most,
    /// unless their shares are more. The rest is for other jobs, and is left in `free`.
    pub fn place(&mut self, demands: &'a [Demand<'a>], cores: u64) -> Vec<Counts> {
        self.is_crowded =
            demands.iter().map(|demand| demand.share).sum::<u64>() * 100 > cores * CROWDED_PERCENT;
        for demand in demands {
            demand.occupied.iter().for_each(|(peer, lanes)| self.charge(demand, *peer, *lanes as u64));
        }
        let mut deals =
            Vec::from_iter(demands.iter().map(|demand| Deal { demand, lanes: Counts::new(), total: 0 }));
        deals.iter_mut().for_each(|deal| self.keep(deal, deal.due()));
        for starved in 0..deals.len() {
            if deals[starved].total == 0 && deals[starved].due() > 0 {
                self.grow(&mut deals[starved], 1);
                self.reserve(&mut deals, starved);
            }
        }
        // Narrow tasks fit the gaps that wide ones leave, and not the other way round.
        let mut widest_first = Vec::from_iter(deals.iter_mut());
        widest_first.sort_by_key(|deal| {
            let needs = &deal.demand.needs.amounts;
            Reverse((needs.counted.len(), needs.cores, needs.memory))
        });
        widest_first.iter_mut().filter(|deal| deal.total > 0).for_each(|deal| self.grow(deal, deal.due()));
        let used = |deal: &Deal| deal.total as u64 * deal.demand.needs.amounts.cores;
        let mut spare = cores.saturating_sub(widest_first.iter().map(|deal| used(deal)).sum());
        for step in [Self::keep, Self::grow] {
            for deal in &mut widest_first {
                let (before, more) =
                    (used(deal), spare.checked_div(deal.demand.needs.amounts.cores).unwrap_or(0));
                step(self, deal, deal.demand.appetite.lanes.min(deal.total + more as usize));
                spare -= used(deal) - before;
            }
        }
        deals.into_iter().map(|deal| deal.lanes).collect()
    }

    /// Busy lanes are kept first, and of those first the ones that would not come free if they were taken away.
    fn keep(&mut self, deal: &mut Deal<'a>, target: usize) {
        let Demand { lanes, appetite, .. } = deal.demand;
        if deal.total >= target {
            return;
        }
        let count = |counts: &Counts, peer| counts.get(&peer).copied().unwrap_or(0);
        let busy = lanes.iter().map(|(peer, lanes)| (*peer, count(&appetite.busy, *peer).min(*lanes)));
        let leading = lanes.iter().map(|(peer, lanes)| {
            (*peer, count(&appetite.busy, *peer).saturating_sub(count(&appetite.helping, *peer)).min(*lanes))
        });
        for (peer, most) in leading.chain(busy).chain(lanes.iter().map(|(peer, lanes)| (*peer, *lanes))) {
            let held = deal.on(peer);
            if deal.total < target && held < most {
                let paid = deal.demand.occupied.get(&peer).copied().unwrap_or(0);
                let more = most.min(paid).min(self.limit(deal, peer, held)).saturating_sub(held);
                deal.add(peer, more.min(target - deal.total));
            }
        }
    }

    fn grow(&mut self, deal: &mut Deal<'a>, target: usize) {
        if deal.total >= target {
            return;
        }
        // On a busy grid this spares nearly every peer the whole check.
        let Demand { needs, occupied, .. } = deal.demand;
        let roomy = self.free.iter().filter(|(_, free)| free.has(&needs.amounts) || !needs.exact.is_empty());
        let paid = occupied.iter().filter(|(peer, lanes)| deal.on(**peer) < **lanes);
        let open = roomy.map(|it| it.0).chain(paid.map(|it| it.0)).filter(|peer| self.has_room(deal, **peer));
        let mut best: BinaryHeap<_> = open.map(|peer| Reverse((self.rank(deal, *peer), *peer))).collect();
        while let Some(Reverse((_, peer))) = best.pop().filter(|_| deal.total < target) {
            if self.has_room(deal, peer) {
                self.take(deal, peer);
                best.push(Reverse((self.rank(deal, peer), peer)));
            }
        }
    }

    /// Lower is better: the smallest kind of peer, then the least loaded, then one that has the inputs.
    fn rank(&self, deal: &Deal, peer: PeerKey) -> impl Ord + use<> {
        let (size, free, needs) =
            (&self.offers[&peer].amounts, &self.free[&peer], &deal.demand.needs.amounts);
        let wasted = size.counted.keys().filter(|name| !needs.counted.contains_key(*name)).count();
        let load =
            if self.is_crowded { free.cores } else { size.cores - free.cores } * 1000 / size.cores.max(1);
        // Free memory never rests, so peers within a factor of two are of one kind.
        (wasted, size.cores, size.memory.checked_ilog2(), load, !deal.demand.cached.contains(&peer))
    }

    /// Small tasks that come and go would never leave room for a large one, so one peer is emptied for it.
    fn reserve(&mut self, deals: &mut [Deal<'a>], starved: usize) {
        let demand = deals[starved].demand;
        if deals[starved].total > 0 || self.reserved.is_some() || !self.has_licences(demand) {
            return;
        }
        let fitting = self
            .free
            .iter()
            .filter(|(peer, _)| self.fits(demand, **peer) && !demand.appetite.shunned.contains(peer));
        // A helper leaves as soon as it is told to, so its cores are as good as free.
        let yielding = |peer| -> u64 {
            let lanes = |it: &Demand| it.appetite.helping.get(peer).map_or(0, |lanes| *lanes as u64);
            deals.iter().map(|deal| lanes(deal.demand) * deal.demand.needs.amounts.cores).sum()
        };
        let emptiest = fitting.max_by_key(|(peer, free)| (free.cores + yielding(*peer), free.memory));
        self.reserved = emptiest.map(|(peer, _)| *peer);
        let Some(peer) = self.reserved else { return };
        // A step that has yet to use its lanes keeps them, or two could take them from each other for ever.
        for deal in deals.iter_mut().filter(|deal| deal.demand.appetite.busy.contains_key(&peer)) {
            deal.total -= deal.lanes.remove(&peer).unwrap_or(0);
        }
    }

    fn fits(&self, demand: &Demand, peer: PeerKey) -> bool {
        self.offers.get(&peer).is_some_and(|offer| demand.needs.are_met_by(offer)) && (demand.admits)(peer)
    }

    fn has_licences(&self, demand: &Demand) -> bool {
        let left = |name: &str| self.licences.get(&(demand.group, name)).copied().unwrap_or(0);
        demand.needs.licences.iter().all(|(name, count)| left(name) >= *count)
    }

    fn has_room(&self, deal: &Deal, peer: PeerKey) -> bool {
        let (Some(free), demand, held) = (self.free.get(&peer), deal.demand, deal.on(peer)) else {
            return false;
        };
        let needs = &demand.needs.amounts;
        let is_paid = held < demand.occupied.get(&peer).copied().unwrap_or(0);
        let is_free = || {
            // A peer of exactly the memory asked for never has all of that free.
            let is_whole = held == 0 && demand.needs.exact.contains("memory");
            (free.has(needs) || is_whole && free.has(&Amounts { memory: 0, ..needs.clone() }))
                && self.has_licences(demand)
        };
        (is_paid || is_free()) && held < self.limit(deal, peer, held)
    }

    /// The most lanes that a peer could give, if it had nothing else to do.
    fn limit(&self, deal: &Deal, peer: PeerKey, held: usize) -> usize {
        let Demand { needs, appetite, max_peers, .. } = deal.demand;
        let is_open = held > 0 || deal.lanes.len() < *max_peers && self.fits(deal.demand, peer);
        if !is_open || self.reserved == Some(peer) {
            return 0;
        }
        let cores = self.offers[&peer].amounts.cores;
        let most = cores.checked_div(needs.amounts.cores).map_or(MAX_IDLE_LANES, |lanes| lanes as usize);
        if appetite.shunned.contains(&peer) {
            most.min(appetite.busy.get(&peer).copied().unwrap_or(0))
        } else {
            most
        }
    }

    fn take(&mut self, deal: &mut Deal<'a>, peer: PeerKey) {
        let is_paid = deal.on(peer) < deal.demand.occupied.get(&peer).copied().unwrap_or(0);
        self.charge(deal.demand, peer, u64::from(!is_paid));
        deal.add(peer, 1);
    }

    fn charge(&mut self, demand: &'a Demand<'a>, peer: PeerKey, lanes: u64) {
        let pay = |left: &mut u64, each: &u64| *left = left.saturating_sub(each.saturating_mul(lanes));
        let Needs { amounts, licences, .. } = demand.needs;
        if let Some(free) = self.free.get_mut(&peer) {
            pay(&mut free.cores, &amounts.cores);
            pay(&mut free.memory, &amounts.memory);
            pay(&mut free.disk, &amounts.disk);
            free.counted
                .iter_mut()
                .for_each(|(name, left)| pay(left, amounts.counted.get(name).unwrap_or(&0)));
        }
        for (name, each) in licences {
            self.licences.entry((demand.group, name)).and_modify(|left| pay(left, each));
        }
    }
}
