//! Giving slots to steps whose tasks have needs, after Marsh et al.
//!
//! A slot is room for one task. A step gets slots only on peers that fit it, and only its own peers
//! steal from each other, so stealing honours the needs. No running task is stopped to make room:
//! a slot that is taken away stays occupied until its task ends.

mod fairness;
#[cfg(test)]
mod fairness_tests;
mod gpus;
mod needs;
pub mod pushing;
mod room;
mod search;
mod shares;
#[cfg(test)]
mod tests;
mod turns;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, BinaryHeap},
};

use self::room::Room;
pub use self::{
    fairness::{Contender, Sharing, share_out},
    gpus::{GPUS, Gpu, GpuNeeds},
    needs::{Amounts, Needs, Offer},
    room::Licences,
    search::{Search, Start},
    shares::{Bid, shares},
    turns::{Account, Entrant, take_turns},
};
use crate::{PeerKey, tally::SlotDemand};

/// The most slots that a peer gives a step whose tasks need no core.
const MAX_IDLE_SLOTS: usize = 64;

/// With more of the cores asked for, peers are filled one by one, since an even load leaves no room for wide tasks.
const CROWDED_PERCENT: u64 = 80;

pub type Counts = BTreeMap<PeerKey, usize>;

#[derive(Clone, Copy)]
pub struct Demand<'a> {
    pub needs: &'a Needs,
    pub wanted: &'a SlotDemand,
    /// The group whose licences it uses.
    pub group: &'a str,
    /// Whether the peer is in that group, and is allowed the step.
    pub admits: &'a dyn Fn(PeerKey) -> bool,
    /// Its fair share of the cores.
    pub share: u64,
    /// Where that share is to be, if users compete.
    pub plan: Option<&'a Counts>,
    pub max_peers: usize,
    pub slots: &'a Counts,
    /// The slots that its workers may still be using, those above included.
    pub occupied: &'a Counts,
    /// The peers that have its inputs.
    pub cached: &'a BTreeSet<PeerKey>,
}

impl Demand<'_> {
    /// The most slots that a peer could give, if it had nothing else to do.
    fn most_slots(&self, peer: PeerKey, offer: &Offer) -> usize {
        let most = offer
            .amounts
            .cores
            .checked_div(self.needs.amounts.cores)
            .map_or(MAX_IDLE_SLOTS, |slots| slots as usize)
            .min(self.needs.gpus.tasks_on(&offer.gpus));
        let busy = || self.wanted.busy.get(&peer).copied().unwrap_or(0);
        if self.wanted.shunned.contains(&peer) { most.min(busy()) } else { most }
    }
}

pub struct Market<'a> {
    offers: &'a BTreeMap<PeerKey, Offer>,
    now: Room<'a>,
    /// What is left once the slots that are taken away have come free, and those that wait for them have moved in.
    later: Room<'a>,
    /// Whether the shares are dealt, so that plans no longer bind.
    is_spare: bool,
    /// A peer that is being emptied for a step that fits nowhere yet.
    reserved: Option<PeerKey>,
    /// Whether that step lacks only devices there, such as GPUs, so that tasks without any are not in its way.
    reserves_only_devices: bool,
    is_crowded: bool,
}

/// What a demand has so far.
struct Deal<'a> {
    demand: &'a Demand<'a>,
    slots: Counts,
    total: usize,
    /// The slots that it will get when other jobs' tasks have ended.
    awaited: usize,
}

impl Deal<'_> {
    fn on(&self, peer: PeerKey) -> usize {
        self.slots.get(&peer).copied().unwrap_or(0)
    }

    fn add(&mut self, peer: PeerKey, slots: usize) {
        if slots > 0 {
            *self.slots.entry(peer).or_default() += slots;
            self.total += slots;
        }
    }

    fn due(&self) -> usize {
        let Demand { needs, wanted, share, .. } = self.demand;
        let due = if needs.amounts.cores == 0 { u64::MAX } else { share.div_ceil(needs.amounts.cores) };
        wanted.slots.min(due.try_into().unwrap_or(usize::MAX))
    }
}

impl<'a> Market<'a> {
    pub fn new(offers: &'a BTreeMap<PeerKey, Offer>, licences: Licences<'a>) -> Self {
        let now = Room::new(offers, licences);
        Self {
            offers,
            later: now.clone(),
            now,
            is_spare: false,
            reserved: None,
            reserves_only_devices: false,
            is_crowded: false,
        }
    }

    /// Returns the slots of each demand, which are given most urgent first. Together they get `cores` at most,
    /// unless their shares are more. The rest is for other jobs.
    pub fn place(&mut self, demands: &'a [Demand<'a>], cores: u64) -> Vec<Counts> {
        self.is_crowded =
            demands.iter().map(|demand| demand.share).sum::<u64>() * 100 > cores * CROWDED_PERCENT;
        for demand in demands {
            demand.occupied.iter().for_each(|(peer, slots)| self.now.charge(demand, *peer, *slots));
        }
        let mut deals = Vec::from_iter(demands.iter().map(|demand| Deal {
            demand,
            slots: Counts::new(),
            total: 0,
            awaited: 0,
        }));
        deals.iter_mut().for_each(|deal| self.keep(deal, deal.due()));
        for starved in 0..deals.len() {
            if deals[starved].total == 0 && deals[starved].due() > 0 && deals[starved].demand.plan.is_none() {
                self.grow(&mut deals[starved], 1);
                self.earmark(&mut deals[starved], 1);
                self.reserve(&mut deals, starved);
            }
        }
        // Narrow tasks fit the gaps that wide ones leave, and not the other way round.
        let mut widest_first = Vec::from_iter(deals.iter_mut());
        widest_first.sort_by_key(|deal| {
            let needs = &deal.demand.needs.amounts;
            Reverse((needs.counted.len(), needs.cores, needs.memory))
        });
        for deal in
            widest_first.iter_mut().filter(|deal| deal.total + deal.awaited > 0 || deal.demand.plan.is_some())
        {
            self.grow(deal, deal.due() - deal.awaited);
            self.earmark(deal, deal.due());
        }
        self.is_spare = true;
        let used = |deal: &Deal| (deal.total + deal.awaited) as u64 * deal.demand.needs.amounts.cores;
        let mut spare = cores.saturating_sub(widest_first.iter().map(|deal| used(deal)).sum());
        for step in [Self::keep, Self::grow] {
            for deal in &mut widest_first {
                let (before, more) =
                    (used(deal), spare.checked_div(deal.demand.needs.amounts.cores).unwrap_or(0));
                step(self, deal, (deal.demand.wanted.slots - deal.awaited).min(deal.total + more as usize));
                spare -= used(deal) - before;
            }
        }
        deals.into_iter().map(|deal| deal.slots).collect()
    }

    /// Busy slots are kept first, since they would not come free if they were taken away.
    fn keep(&mut self, deal: &mut Deal<'a>, target: usize) {
        let Demand { slots, wanted, .. } = deal.demand;
        if deal.total >= target {
            return;
        }
        let count = |counts: &Counts, peer| counts.get(&peer).copied().unwrap_or(0);
        let busy = slots.iter().map(|(peer, slots)| (*peer, count(&wanted.busy, *peer).min(*slots)));
        for (peer, most) in busy.chain(slots.iter().map(|(peer, slots)| (*peer, *slots))) {
            let held = deal.on(peer);
            if deal.total < target && held < most {
                let paid = deal.demand.occupied.get(&peer).copied().unwrap_or(0);
                let more = most.min(paid).min(self.limit(deal, peer, held)).saturating_sub(held);
                for held in held..held + more.min(target - deal.total) {
                    // A slot beyond the share goes to whoever waits for it.
                    if self.is_spare && !self.later.has_slot(deal.demand, peer, held) {
                        break;
                    }
                    self.later.charge(deal.demand, peer, 1);
                    deal.add(peer, 1);
                }
            }
        }
    }

    /// Sets slots aside that are still occupied, so that they are not given back to the jobs that hold too many.
    fn earmark(&mut self, deal: &mut Deal<'a>, target: usize) {
        if deal.total + deal.awaited >= target {
            return;
        }
        let (demand, mut peers) = (deal.demand, deal.slots.len());
        let has_room = |peer: &&PeerKey| self.later.has_slot(demand, **peer, deal.on(**peer));
        let mut open = Vec::from_iter(self.offers.keys().filter(has_room).copied());
        // The emptiest peer is the first to have room, and stays the emptiest while it drains.
        open.sort_by_key(|peer| (deal.on(*peer) == 0, Reverse(self.now.peers[peer].cores)));
        for peer in open {
            peers += usize::from(deal.on(peer) == 0 && self.limit(deal, peer, 0) > 0);
            for held in deal.on(peer)..self.limit(deal, peer, deal.on(peer)) {
                if deal.total + deal.awaited >= target || peers > demand.max_peers {
                    return;
                } else if !self.later.has_slot(demand, peer, held) {
                    break;
                }
                self.later.charge(demand, peer, 1);
                deal.awaited += 1;
            }
        }
    }

    fn grow(&mut self, deal: &mut Deal<'a>, target: usize) {
        if deal.total >= target {
            return;
        }
        // On a busy grid this spares nearly every peer the whole check.
        let Demand { needs, occupied, .. } = deal.demand;
        let roomy =
            self.now.peers.iter().filter(|(_, free)| free.has(&needs.amounts) || !needs.exact.is_empty());
        let paid = occupied.iter().filter(|(peer, slots)| deal.on(**peer) < **slots);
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
            (&self.offers[&peer].amounts, &self.now.peers[&peer], &deal.demand.needs.amounts);
        let wasted = size.counted.keys().filter(|name| !needs.counted.contains_key(*name)).count();
        let load =
            if self.is_crowded { free.cores } else { size.cores - free.cores } * 1000 / size.cores.max(1);
        // Free memory never rests, so peers within a factor of two are of one kind.
        (wasted, size.cores, size.memory.checked_ilog2(), load, !deal.demand.cached.contains(&peer))
    }

    /// Small tasks that come and go would never leave room for a large one, so one peer is emptied for it.
    fn reserve(&mut self, deals: &mut [Deal<'a>], starved: usize) {
        let demand = deals[starved].demand;
        if deals[starved].total + deals[starved].awaited > 0
            || self.reserved.is_some()
            || !self.now.has_licences(demand)
        {
            return;
        }
        let fitting = self
            .now
            .peers
            .iter()
            .filter(|(peer, _)| self.fits(demand, **peer) && !demand.wanted.shunned.contains(peer));
        let emptiest = fitting.max_by_key(|(_, free)| (free.cores, free.memory));
        self.reserved = emptiest.map(|(peer, _)| *peer);
        let Some((&peer, free)) = emptiest else { return };
        self.reserves_only_devices =
            free.has(&Amounts { counted: BTreeMap::new(), ..demand.needs.amounts.clone() });
        // A step that has yet to use its slots keeps them, or two could take them from each other for ever.
        for deal in deals.iter_mut().filter(|deal| deal.demand.wanted.busy.contains_key(&peer)) {
            if self.is_reserved(deal.demand, peer) {
                deal.total -= deal.slots.remove(&peer).unwrap_or(0);
            }
        }
    }

    fn is_reserved(&self, against: &Demand, peer: PeerKey) -> bool {
        self.reserved == Some(peer)
            && !(self.reserves_only_devices && against.needs.amounts.counted.is_empty())
    }

    fn fits(&self, demand: &Demand, peer: PeerKey) -> bool {
        self.offers.get(&peer).is_some_and(|offer| demand.needs.are_met_by(offer)) && (demand.admits)(peer)
    }

    fn has_room(&self, deal: &Deal, peer: PeerKey) -> bool {
        let (demand, held) = (deal.demand, deal.on(peer));
        let is_paid = held < demand.occupied.get(&peer).copied().unwrap_or(0);
        (is_paid || self.now.has_slot(demand, peer, held))
            && self.later.has_slot(demand, peer, held)
            && held < self.limit(deal, peer, held)
    }

    /// The most slots that the deal may have on a peer.
    fn limit(&self, deal: &Deal, peer: PeerKey, held: usize) -> usize {
        let Demand { max_peers, plan, .. } = deal.demand;
        let is_open = held > 0 || deal.slots.len() < *max_peers && self.fits(deal.demand, peer);
        if !is_open || self.is_reserved(deal.demand, peer) {
            return 0;
        }
        let planned = plan.filter(|_| !self.is_spare).map(|plan| plan.get(&peer).copied().unwrap_or(0));
        deal.demand.most_slots(peer, &self.offers[&peer]).min(planned.unwrap_or(usize::MAX))
    }

    fn take(&mut self, deal: &mut Deal<'a>, peer: PeerKey) {
        let is_paid = deal.on(peer) < deal.demand.occupied.get(&peer).copied().unwrap_or(0);
        self.now.charge(deal.demand, peer, usize::from(!is_paid));
        self.later.charge(deal.demand, peer, 1);
        deal.add(peer, 1);
    }
}
