//! Changing a plan as little as its new modules and constraints allow.

use std::{cmp::Reverse, time::Instant};

use covey_core::isolation::{Location, count};

use crate::{
    Module,
    graph::{Graph, contains, members, unite},
    layout::Layout,
};

/// How many orders of the free modules are tried.
const ORDERS: usize = 20;

pub(crate) struct Repair<'a> {
    graph: &'a Graph,
    /// Where each module stays, if it can.
    kept: Vec<Option<Location>>,
    /// Whether each module has been given a place on machine 0.
    hosted: Vec<bool>,
}

impl<'a> Repair<'a> {
    pub fn new(graph: &'a Graph, modules: &[Module]) -> Self {
        let on_host = |module: usize| modules[module].previous.is_some_and(|location| location[0] == 0);
        let mut anchored: Vec<_> = (0..graph.size).filter(|module| modules[*module].anchor > 0).collect();
        anchored.sort_by_key(|module| Reverse((modules[*module].anchor, on_host(*module))));
        let (mut hosted, mut barred) = (vec![false; graph.size], graph.set([]));
        for module in anchored {
            hosted[module] = !contains(&barred, module);
            if hosted[module] {
                unite(&mut barred, graph.row(0, module));
            }
        }
        let stays =
            |module: usize| if on_host(module) { !contains(&barred, module) } else { !hosted[module] };
        let kept = (0..graph.size).map(|module| modules[module].previous.filter(|_| stays(module))).collect();
        let mut repair = Self { graph, kept, hosted };
        repair.evict();
        repair
    }

    /// Takes few modules out of their places, so that the rest break no separation. In a tie, the later module goes.
    fn evict(&mut self) {
        let clash = |a: usize, b: usize| {
            let together = |depth: &usize| {
                self.kept[a].zip(self.kept[b]).is_some_and(|(a, b)| a[..=*depth] == b[..=*depth])
            };
            (0..3).take_while(together).any(|depth| self.graph.are_apart(depth, a, b))
        };
        let mut clashes: Vec<Vec<_>> = (0..self.graph.size)
            .map(|a| members(self.graph.row(2, a)).filter(|b| clash(a, *b)).collect())
            .collect();
        let mut degrees: Vec<_> = clashes.iter().map(Vec::len).collect();
        loop {
            // Where a module clashes with just one, freeing that one is never worse.
            let lone = degrees.iter().position(|degree| *degree == 1);
            let forced =
                lone.and_then(|lone| clashes[lone].iter().copied().find(|other| degrees[*other] > 0));
            let worst = || {
                (0..degrees.len()).filter(|module| degrees[*module] > 0).max_by_key(|module| degrees[*module])
            };
            let Some(module) = forced.or_else(worst) else { return };
            (self.kept[module], degrees[module]) = (None, 0);
            clashes[module].drain(..).for_each(|other| degrees[other] = degrees[other].saturating_sub(1));
        }
    }

    pub fn place(&self, deadline: Instant, seed: u64) -> Vec<Location> {
        let mut free: Vec<_> = (0..self.graph.size).filter(|module| self.kept[*module].is_none()).collect();
        free.sort_by_cached_key(|module| Reverse([0, 1, 2].map(|depth| self.graph.degree(depth, *module))));
        let (mut best, mut rng) = (self.place_in_order(&mut free), fastrand::Rng::with_seed(seed));
        for _ in (1..ORDERS.min(free.len())).take_while(|_| Instant::now() < deadline) {
            rng.shuffle(&mut free);
            best = std::cmp::min_by_key(best, self.place_in_order(&mut free), |locations| count(locations));
        }
        best
    }

    fn place_in_order(&self, free: &mut [usize]) -> Vec<Location> {
        let mut layout = Layout::new(self.graph);
        for (module, location) in self.kept.iter().enumerate() {
            location.iter().for_each(|location| layout.place(module, location));
        }
        free.sort_by_key(|module| !self.hosted[*module]);
        free.iter().for_each(|module| layout.place(*module, if self.hosted[*module] { &[0] } else { &[] }));
        layout.locations
    }

    /// How many modules that were given a place on machine 0 are elsewhere.
    pub fn off_host(&self, locations: &[Location]) -> usize {
        self.hosted.iter().zip(locations).filter(|(hosted, location)| **hosted && location[0] != 0).count()
    }
}
