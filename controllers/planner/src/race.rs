//! Running the heuristics and the integer program side by side, until one has a proof or time is up.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Instant,
};

use covey_core::isolation::{Counts, Location, count};

use crate::{
    exact,
    graph::Graph,
    layout,
    search::{self, Method},
};

/// What the runners share.
pub(crate) struct Race {
    pub graph: Graph,
    /// For each level by itself.
    pub bound: Counts,
    best: Mutex<(Counts, Vec<Location>)>,
    proven: AtomicBool,
    deadline: Instant,
}

impl Race {
    pub fn is_over(&self) -> bool {
        self.proven.load(Relaxed) || Instant::now() >= self.deadline
    }

    pub fn best(&self) -> (Counts, Vec<Location>) {
        self.best.lock().expect("a panic ends the process").clone()
    }

    pub fn counts(&self) -> Counts {
        self.best.lock().expect("a panic ends the process").0
    }

    pub fn offer(&self, locations: &[Location]) {
        let (counts, mut best) = (count(locations), self.best.lock().expect("a panic ends the process"));
        if counts <= best.0 {
            *best = (counts, locations.into());
            self.proven.fetch_or(counts == self.bound, Relaxed);
        }
    }
}

/// Returns the best plan, and a lower bound.
pub(crate) fn minimise(whole: &Graph, deadline: Instant, seed: u64) -> (Vec<Location>, Counts) {
    let (mut kernel, aside) = whole.kernel();
    let (graph, start) = (whole.induced(&kernel), Instant::now());
    let (mut bound, mut clique) = ([graph.size.min(1); 3], Vec::new());
    for depth in (0..3).filter(|depth| graph.matters(*depth)) {
        let until = Instant::now() + deadline.saturating_duration_since(start) / 20;
        clique = std::cmp::max_by_key(clique, graph.clique(depth, || Instant::now() >= until), Vec::len);
        bound[depth..].fill(clique.len());
    }
    // With a clique first, its modules are their own representatives, which fixes much of the program.
    let first: Vec<_> = clique.iter().map(|module| kernel[*module]).collect();
    kernel.sort_by_cached_key(|module| !first.contains(module));
    let best = Mutex::new(([usize::MAX; 3], Vec::new()));
    let race = Arc::new(Race { graph: whole.induced(&kernel), bound, best, proven: false.into(), deadline });
    race.offer(&layout::complete(&race.graph, &vec![[0; 3]; kernel.len()], 0));
    if !race.is_over() {
        run(&race, seed);
    }
    // In this order, a proof is never taken for an earlier plan's.
    let (proven, (counts, best)) = (race.proven.load(Relaxed), race.best());
    let mut locations = vec![[0; 3]; whole.size];
    kernel.into_iter().zip(best).for_each(|(module, location)| locations[module] = location);
    aside.into_iter().rev().for_each(|(module, stand_in)| locations[module] = locations[stand_in]);
    (locations, if proven { counts } else { bound })
}

fn run(race: &Arc<Race>, seed: u64) {
    if exact::is_tractable(&race.graph) {
        // It cannot be interrupted, so it is left to run out if a heuristic wins.
        let race = race.clone();
        thread::spawn(move || {
            let limit = race.deadline.saturating_duration_since(Instant::now());
            if let Some((locations, proven)) = exact::solve(&race.graph, race.bound, limit) {
                race.offer(&locations);
                race.proven.fetch_or(proven, Relaxed);
            }
        });
    }
    let neighbours = search::neighbours(&race.graph);
    thread::scope(|scope| {
        scope.spawn(|| search::run(race, &neighbours, Method::Partial, !seed));
        search::run(race, &neighbours, Method::Evolution, seed);
    });
}
