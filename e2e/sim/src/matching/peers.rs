//! Matchmaking among the peers: the shipped zones, pushes and searches. A request's hops take one of the hub's ticks together.

use std::{collections::BTreeMap, time::Duration};

use covey_core::{
    Digest, JobId, PeerKey, Resources, View,
    matchmaking::{
        Counts, Search, Start,
        pushing::{Matcher, Outcome, Push},
    },
    topology::{Overlay, Shape, Traits},
    tracker::TICK,
};
use fastrand::Rng;

use super::Workload;

/// How often the peers' timers are looked at while nothing else happens, in milliseconds.
const ROUND: u64 = 500;

/// How a request finds its run node.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Finder {
    Pushing,
    /// It takes any peer that fits. The difference shows what pushing adds to the rest.
    Chance,
}

pub struct Peers {
    finder: Finder,
    overlay: Overlay,
    matchers: BTreeMap<PeerKey, Matcher>,
    /// By job, each with the peers that fit it.
    searches: BTreeMap<usize, (Search, Vec<PeerKey>)>,
    next_round: u64,
    rng: Rng,
    pub requests: u64,
    pub hops: u64,
    /// The requests for which the hub has picked a run node itself.
    pub left_to_hub: u64,
}

impl Peers {
    pub fn new(workload: &Workload, finder: Finder) -> Self {
        let (mut overlay, mut rng) = (Overlay::new(vec![Shape::Can]), Rng::with_seed(0));
        for (peer, offer) in &workload.offers {
            overlay.join(*peer, Traits { resources: (&offer.amounts).into(), ..Traits::default() });
        }
        let matchers = overlay.poll_changes().into_iter().map(|(peer, changes)| {
            let (mut matcher, mut view) = (Matcher::new(peer, rng.u64(..)), View::default());
            view.apply(changes);
            matcher.handle_view(&view);
            (peer, matcher)
        });
        let matchers = matchers.collect();
        Self {
            finder,
            overlay,
            matchers,
            searches: BTreeMap::new(),
            next_round: 0,
            rng,
            requests: 0,
            hops: 0,
            left_to_hub: 0,
        }
    }

    pub(super) fn admits(&self, job: usize, peer: PeerKey) -> bool {
        self.searches.get(&job).is_some_and(|(search, _)| search.admits(peer))
    }

    /// Takes each open job with the slots that it wants, has and uses. Returns when the hub must schedule again.
    pub(super) fn handle_schedule(
        &mut self,
        workload: &Workload,
        millis: u64,
        open: Vec<(usize, usize, &Counts, &Counts)>,
    ) -> Option<u64> {
        let (now, needs) =
            (Duration::from_millis(millis), |job: usize| Resources::from(&workload.jobs[job].needs.amounts));
        self.searches.retain(|job, _| open.iter().any(|it| it.0 == *job));
        let mut requests = Vec::new();
        for (job, wanted, slots, _) in &open {
            let (search, fitting) =
                self.searches.entry(*job).or_insert_with(|| (Search::default(), workload.fitting(*job)));
            search.handle_slots(now, slots);
            let is_short = search.lacking(*wanted) > 0;
            let others = fitting.iter().filter(|peer| is_short && !search.admits(**peer)).count();
            requests.extend(
                search.poll_requests(now, *wanted, others).into_iter().map(|request| (*job, request)),
            );
        }
        if self.finder == Finder::Pushing && (millis >= self.next_round || !requests.is_empty()) {
            let mut free = BTreeMap::from_iter(
                self.overlay.members().iter().map(|(peer, it)| (*peer, [it.resources; 2])),
            );
            for (job, _, slots, busy) in &open {
                let unslotted = busy.iter().filter(|(peer, _)| !slots.contains_key(peer));
                for (peer, count) in slots.iter().chain(unslotted) {
                    let taken = *count.max(busy.get(peer).unwrap_or(&0));
                    free.entry(*peer).and_modify(|[_, free]| *free = free.less(needs(*job), taken));
                }
            }
            self.matchers
                .values_mut()
                .zip(free.into_values())
                .for_each(|(it, [size, free])| it.set_room(size, free));
            self.exchange_loads(now);
            self.next_round = millis + ROUND;
        }
        let mut has_news = false;
        for (job, (id, start)) in requests {
            let run_node = self.find(now, job, needs(job), start);
            has_news |= self.searches.get_mut(&job).unwrap().0.handle_match(now, id, run_node)
                || run_node.is_none() && start != Start::Hub;
        }
        (!open.is_empty()).then(|| millis + if has_news { TICK.as_millis() as u64 } else { ROUND })
    }

    /// All loads are made before any arrives, so news travels one hop in a round.
    fn exchange_loads(&mut self, now: Duration) {
        let due = self
            .matchers
            .iter_mut()
            .filter_map(|(peer, it)| Some((*peer, it.poll_load(now)?, Vec::from_iter(it.neighbours()))));
        for (from, load, neighbours) in Vec::from_iter(due) {
            neighbours
                .iter()
                .for_each(|to| self.matchers.get_mut(to).unwrap().handle_load(from, load.clone()));
        }
    }

    fn find(&mut self, now: Duration, job: usize, needs: Resources, start: Start) -> Option<PeerKey> {
        let (search, fitting) = &self.searches[&job];
        let first = self.rng.usize(..fitting.len());
        let any =
            fitting[first..].iter().chain(&fitting[..first]).copied().find(|peer| !search.admits(*peer));
        self.requests += 1;
        self.left_to_hub += u64::from(start == Start::Hub);
        let mut at = match (self.finder, start) {
            (Finder::Chance, _) | (_, Start::Hub) => return any,
            (_, Start::Fitting) => any?,
            (_, Start::Owner) => {
                self.overlay.owner(needs, PeerKey(Digest::of(&self.rng.u64(..).to_le_bytes())))?
            }
        };
        let mut push =
            Push { job: JobId::new(""), id: 0, needs, excluded: Vec::new(), visited: Vec::new(), best: None };
        loop {
            match self.matchers.get_mut(&at)?.handle_push(now, &mut push) {
                Outcome::Forward(next) => (at, self.hops) = (next, self.hops + 1),
                Outcome::Stop(run_node) => return run_node,
            }
        }
    }
}
