//! Running the heuristics and the integer program side by side, until one has a proof or time is up.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    thread,
    time::Instant,
};

use covey_core::isolation::{Counts, Location};

use crate::{
    exact,
    graph::Graph,
    incumbent::Incumbent,
    layout,
    search::{self, Method},
};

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
    let incumbent = Arc::new(Incumbent::new(whole.induced(&kernel), bound, deadline));
    incumbent.offer(&layout::complete(&incumbent.graph, &vec![[0; 3]; kernel.len()], 0));
    if !incumbent.is_over() {
        run(&incumbent, seed);
    }
    // The flag is read before the plan, so that a proof is never credited to an earlier, worse plan.
    let (proven, (counts, best)) = (incumbent.proven.load(Relaxed), incumbent.best());
    let mut locations = vec![[0; 3]; whole.size];
    kernel.into_iter().zip(best).for_each(|(module, location)| locations[module] = location);
    aside.into_iter().rev().for_each(|(module, stand_in)| locations[module] = locations[stand_in]);
    (locations, if proven { counts } else { bound })
}

fn run(incumbent: &Arc<Incumbent>, seed: u64) {
    if exact::is_tractable(&incumbent.graph) {
        // The integer program cannot be interrupted, so if a heuristic wins, its thread is left to run out.
        let incumbent = incumbent.clone();
        thread::spawn(move || {
            let limit = incumbent.deadline.saturating_duration_since(Instant::now());
            if let Some((locations, proven)) = exact::solve(&incumbent.graph, incumbent.bound, limit) {
                incumbent.offer(&locations);
                incumbent.proven.fetch_or(proven, Relaxed);
            }
        });
    }
    let neighbours = search::neighbours(&incumbent.graph);
    thread::scope(|scope| {
        scope.spawn(|| search::run(incumbent, &neighbours, Method::Partial, !seed));
        search::run(incumbent, &neighbours, Method::Evolution, seed);
    });
}
