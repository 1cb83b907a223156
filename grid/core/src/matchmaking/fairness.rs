//! Sharing the grid among namespaces whose jobs have different needs.
//!
//! Equal numbers of cores are not enough: a job may be unable to use its part, or need just the peers that
//! another holds. So when users compete, an empty grid is filled one slot at a time, [in turns](super::turns).
//! Owners fill their own peers first. The real slots then move to that plan as their tasks end.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use super::{
    Account, Amounts, Bid, Counts, Demand, Entrant, Licences, Market, Offer, room::Room, shares, take_turns,
};
use crate::PeerKey;

const MAX_REPLANS: usize = 2;

/// A job that wants cores. Its demand's share and plan are filled in here.
#[derive(Clone, Copy)]
pub struct Contender<'a> {
    pub account: Account<'a>,
    pub priority: i32,
    /// The peers that its namespace owns.
    pub owned: &'a BTreeSet<PeerKey>,
    /// Whether a licence in its needs stands for a cap on its namespace's cores.
    pub is_capped: bool,
    pub demand: Demand<'a>,
}

impl Contender<'_> {
    fn width(&self) -> u64 {
        self.demand.needs.amounts.cores
    }
}

pub struct Sharing<'a> {
    /// Those of each step.
    pub slots: Vec<Counts>,
    /// What the steps leave.
    pub free: BTreeMap<PeerKey, Amounts>,
    pub licences: Licences<'a>,
    /// How much of that each splittable job is due.
    pub threads: Vec<usize>,
}

/// Gives slots to the steps, which come most urgent first. Splittable jobs give way at once, so they get only counts.
pub fn share_out<'a>(
    offers: &BTreeMap<PeerKey, Offer>,
    licences: Licences<'a>,
    steps: &[Contender],
    splittable: &[Contender],
) -> Sharing<'a> {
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
        let left = licences.keys().map(|name| (*name, market.now.licences[name])).collect();
        Sharing { slots, free: market.now.peers, licences: left, threads: others.iter().map(due).collect() }
    };
    let bid = |it: &Contender<'_>| (it.demand.wanted.slots as u64).saturating_mul(it.width());
    let bids = Vec::from_iter(all.iter().map(|it| Bid {
        namespace: it.account.namespace,
        priority: it.priority,
        cores: bid(it),
    }));
    let unplanned = place(&shares(cores, &bids), None);
    let is_short =
        |(step, slots): (&Contender, &Counts)| slots.values().sum::<usize>() < step.demand.wanted.slots;
    let bidders = all.iter().filter(|it| bid(it) > 0);
    let users = BTreeSet::from_iter(bidders.map(|it| (it.account.namespace, it.account.user)));
    let is_scarce =
        splittable.iter().any(|it| bid(it) > 0) || steps.iter().zip(&unplanned.slots).any(is_short);
    if (users.len() < 2 || !is_scarce) && !all.iter().any(|it| it.is_capped) {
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

/// The level, the name and the task width of a namespace that wants more wide tasks, and is over one task behind another.
fn poorest<'a>(all: &[Contender<'a>], plans: &[Counts]) -> Option<(f64, &'a str, u64)> {
    let mut namespaces = BTreeMap::new();
    for (it, plan) in all.iter().zip(plans) {
        let (account, cores, width) = namespaces.entry(it.account.namespace).or_insert((it.account, 0, 0u64));
        let shared = plan.iter().filter(|(peer, _)| !it.owned.contains(peer)).map(|(_, slots)| *slots as u64);
        *cores += it.width() * shared.sum::<u64>();
        let is_short = (1..it.demand.wanted.slots).contains(&plan.values().sum());
        (*account, *width) =
            if is_short && it.width() > *width { (it.account, it.width()) } else { (*account, *width) };
    }
    let most = namespaces.values().map(|(account, cores, _)| account.level(*cores)).reduce(f64::max)?;
    let behind =
        namespaces.into_values().filter(|(it, cores, width)| *width > 1 && it.level(cores + width) < most);
    behind.map(|(it, cores, width)| (it.level(cores), it.namespace, width)).min_by(|a, b| a.0.total_cmp(&b.0))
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
    let mut jobs = Vec::from_iter(all.iter().map(|_| Filling::default()));
    let entrants = Vec::from_iter(all.iter().map(|it @ Contender { account, priority, .. }| {
        let lead = leads.get(account.namespace).copied().unwrap_or(0);
        Entrant { account: *account, priority: *priority, width: it.width(), held: 0, lead }
    }));
    // What a namespace has on its own peers does not count against its share of the others.
    for is_owners_round in [true, false] {
        for ((job, choices), it) in jobs.iter_mut().zip(choices).zip(all) {
            let open = choices.iter().filter(|(peer, _)| !is_owners_round || it.owned.contains(peer));
            job.choices = open.copied().collect();
        }
        take_turns(&entrants, |at| jobs[at].add_slot(&all[at].demand, &mut room));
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
