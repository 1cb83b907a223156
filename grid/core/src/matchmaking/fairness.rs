//! Sharing the grid among namespaces whose jobs have different needs.
//!
//! Equal numbers of cores are not enough: a job may be unable to use its part, or need just the peers that
//! another holds. So when namespaces compete, an empty grid is filled one slot at a time, each for the namespace
//! that has least. The real slots then move to that plan as their tasks end.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use super::{Amounts, Bid, Counts, Demand, Licences, Market, Offer, room::Room, shares};
use crate::PeerKey;

const MAX_REPLANS: usize = 2;

/// A job that wants cores. Its demand's share and plan are filled in here.
#[derive(Clone, Copy)]
pub struct Contender<'a> {
    pub namespace: &'a str,
    pub priority: i32,
    pub demand: Demand<'a>,
}

impl Contender<'_> {
    fn width(&self) -> u64 {
        self.demand.needs.amounts.cores
    }
}

pub struct Sharing {
    /// Those of each step.
    pub slots: Vec<Counts>,
    /// What the steps leave.
    pub free: BTreeMap<PeerKey, Amounts>,
    /// How much of that each splittable job is due.
    pub threads: Vec<usize>,
}

/// Gives slots to the steps, which come most urgent first. Splittable jobs give way at once, so they get only counts.
pub fn share_out(
    offers: &BTreeMap<PeerKey, Offer>,
    licences: Licences,
    steps: &[Contender],
    splittable: &[Contender],
) -> Sharing {
    let all = Vec::from_iter(steps.iter().chain(splittable).copied());
    let cores = offers.values().map(|offer| offer.amounts.cores).sum::<u64>();
    let place = |shares: &[u64], plans: Option<&[Counts]>| {
        let demands = Vec::from_iter((0..steps.len()).map(|at| Demand {
            share: shares[at],
            plan: plans.map(|plans| &plans[at]).filter(|_| steps[at].width() > 0),
            ..steps[at].demand
        }));
        let (mut market, others) = (Market::new(offers, licences.clone()), &shares[steps.len()..]);
        let slots = market.place(&demands, cores - others.iter().sum::<u64>());
        let due = |share: &u64| if plans.is_some() { *share as usize } else { usize::MAX };
        Sharing { slots, free: market.now.peers, threads: others.iter().map(due).collect() }
    };
    let bid = |it: &Contender<'_>| (it.demand.wanted.slots as u64).saturating_mul(it.width());
    let bids = Vec::from_iter(all.iter().map(|it| Bid {
        namespace: it.namespace,
        priority: it.priority,
        cores: bid(it),
    }));
    let unplanned = place(&shares(cores, &bids), None);
    let is_short =
        |(step, slots): (&Contender, &Counts)| slots.values().sum::<usize>() < step.demand.wanted.slots;
    let namespaces = BTreeSet::from_iter(bids.iter().filter(|bid| bid.cores > 0).map(|bid| bid.namespace));
    let is_scarce =
        splittable.iter().any(|it| bid(it) > 0) || steps.iter().zip(&unplanned.slots).any(is_short);
    if namespaces.len() < 2 || !is_scarce {
        return unplanned;
    }
    let plans = best_plan(offers, &Room::new(offers, licences.clone()), &all);
    let cores_of = |(it, plan): (&Contender, &Counts)| it.width() * plan.values().sum::<usize>() as u64;
    place(&Vec::from_iter(all.iter().zip(&plans).map(cores_of)), Some(&plans))
}

/// Narrow tasks can leave gaps that are all too small for a namespace's wide ones. That namespace then gets a
/// lead, which brings its turns forward, for as long as that helps.
fn best_plan<'a>(offers: &BTreeMap<PeerKey, Offer>, room: &Room<'a>, all: &[Contender<'a>]) -> Vec<Counts> {
    let (choices, mut leads) = (choices(offers, all), BTreeMap::new());
    let mut best = plan(&choices, room.clone(), all, &leads);
    for _ in 0..MAX_REPLANS {
        let Some((least, namespace, lead)) = poorest(all, &best) else { break };
        *leads.entry(namespace).or_default() += lead;
        let next = plan(&choices, room.clone(), all, &leads);
        if poorest(all, &next).is_none_or(|(cores, ..)| cores > least) {
            best = next;
        }
    }
    best
}

/// The cores, the name and the task width of a namespace that wants more wide tasks, and is over one task behind another.
fn poorest<'a>(all: &[Contender<'a>], plans: &[Counts]) -> Option<(u64, &'a str, u64)> {
    let mut namespaces = BTreeMap::<_, (u64, u64)>::new();
    for (it, plan) in all.iter().zip(plans) {
        let ((cores, width), slots) =
            (namespaces.entry(it.namespace).or_default(), plan.values().sum::<usize>());
        *cores += it.width() * slots as u64;
        *width = (*width).max(if (1..it.demand.wanted.slots).contains(&slots) { it.width() } else { 0 });
    }
    let most = namespaces.values().map(|(cores, _)| *cores).max()?;
    let behind = namespaces.into_iter().filter(|(_, (cores, width))| *width > 1 && cores + width < most);
    behind.map(|(name, (cores, width))| (cores, name, width)).min()
}

/// One job's part of the plan so far.
#[derive(Default)]
struct Filling {
    slots: Counts,
    total: usize,
    choices: Choices,
}

/// Peers, each with the most slots to take there. The best comes last.
type Choices = Vec<(PeerKey, usize)>;

/// The job's slots on a grid that is shared fairly.
fn plan<'a>(
    choices: &[Choices],
    mut room: Room<'a>,
    all: &[Contender<'a>],
    leads: &BTreeMap<&str, u64>,
) -> Vec<Counts> {
    let mut jobs =
        Vec::from_iter(choices.iter().cloned().map(|choices| Filling { choices, ..Filling::default() }));
    // A first slot comes before all others, the widest first, or narrow tasks would leave no room for it.
    let turn = |cores: u64, width: u64| (if cores == 0 { 0 } else { cores + width }, Reverse(width));
    let mut queues = BTreeMap::<_, BTreeSet<_>>::new();
    for (at, it) in all.iter().enumerate() {
        queues.entry(it.namespace).or_default().insert((Reverse(it.priority), turn(0, it.width()), at));
    }
    let mut namespaces = Vec::from_iter(queues.into_values().map(|queue| (0, queue)));
    // The oldest job breaks ties between namespaces.
    namespaces.sort_by_key(|(_, queue)| queue.iter().map(|job| job.2).min());
    let place_of = |number: usize, (cores, queue): &(u64, BTreeSet<(_, _, usize)>)| {
        let job = &all[queue.first()?.2];
        let (end, width) = turn(*cores, job.width());
        Some((
            (end.saturating_sub(leads.get(job.namespace).copied().unwrap_or(0)).max(end.min(1)), width),
            number,
        ))
    };
    let mut order =
        BTreeSet::from_iter(namespaces.iter().enumerate().filter_map(|(number, it)| place_of(number, it)));
    while let Some((_, number)) = order.pop_first() {
        let (cores, queue) = &mut namespaces[number];
        let Some((priority, _, at)) = queue.pop_first() else { continue };
        let (job, width) = (&mut jobs[at], all[at].width());
        if job.add_slot(&all[at].demand, &mut room) {
            *cores += width;
            queue.insert((priority, turn(job.total as u64 * width, width), at));
        }
        order.extend(place_of(number, &namespaces[number]));
    }
    jobs.into_iter().map(|job| job.slots).collect()
}

impl Filling {
    fn add_slot<'a>(&mut self, demand: &Demand<'a>, room: &mut Room<'a>) -> bool {
        while let Some(&(peer, most)) = self.choices.last().filter(|_| self.total < demand.wanted.slots) {
            let held = self.slots.get(&peer).copied().unwrap_or(0);
            if held < most
                && (held > 0 || self.slots.len() < demand.max_peers)
                && room.has_slot(demand, peer, held)
            {
                room.charge(demand, peer, 1);
                self.slots.insert(peer, held + 1);
                self.total += 1;
                return true;
            }
            self.choices.pop();
        }
        false
    }
}

/// A job takes first the peers that others need least, and of those first the slots that it has.
fn choices(offers: &BTreeMap<PeerKey, Offer>, all: &[Contender]) -> Vec<Choices> {
    let fitting = Vec::from_iter(all.iter().map(|it @ Contender { demand, .. }| {
        let wanted = offers.iter().take_while(|_| it.width() > 0 && demand.wanted.slots > 0);
        let fits = wanted.filter(|(peer, offer)| demand.needs.are_met_by(offer) && (demand.admits)(**peer));
        Vec::from_iter(fits.map(|(peer, _)| *peer))
    }));
    // For each peer: how much the jobs depend on it, and the cores that they hold there.
    let mut pressure = BTreeMap::<PeerKey, (usize, u64)>::new();
    for (it, peers) in all.iter().zip(&fitting) {
        for peer in peers {
            let (dependence, held) = pressure.entry(*peer).or_default();
            *dependence += offers.len() / peers.len() + usize::from(peers.len() < offers.len());
            *held += it.width() * it.demand.slots.get(peer).copied().unwrap_or(0) as u64;
        }
    }
    let ranked = |(Contender { demand, .. }, peers): (&Contender, Vec<PeerKey>)| {
        let own = peers.iter().filter_map(|peer| Some((*peer, *demand.slots.get(peer)?)));
        let mut choices = Vec::from_iter(
            own.chain(peers.iter().map(|peer| (*peer, demand.most_slots(*peer, &offers[peer])))),
        );
        let own = choices.len() - peers.len();
        let mut places = 0..;
        choices.sort_by_cached_key(|(peer, _)| {
            let ((dependence, held), is_new) = (pressure[peer], places.next() >= Some(own));
            let unheld = if is_new { offers[peer].amounts.cores.saturating_sub(held) } else { 0 };
            Reverse((dependence, is_new, Reverse(unheld), *peer))
        });
        choices
    };
    all.iter().zip(fitting).map(ranked).collect()
}
