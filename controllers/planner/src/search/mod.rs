//! The heuristics. Iterated greedy gives a good start. Then one environment after another is taken
//! away, and a local search tries to fit all modules into the rest.

mod assignment;
mod evolution;
mod partial;
mod tabu;

use covey_core::isolation::count;

use self::assignment::Assignment;
use crate::{
    graph::{Graph, members},
    incumbent::Incumbent,
    layout,
};

/// Iterated greedy ends after about this many placements without a gain.
const MAX_FRUITLESS_PLACEMENTS: usize = 100_000;
const FIRST_STEPS: u64 = 2000;

#[derive(Clone, Copy)]
pub(crate) enum Method {
    Evolution,
    Partial,
}

/// For each depth and module: the modules that must be apart from it at that depth, but at no outer one.
pub(crate) type Neighbours = [Vec<Vec<u32>>; 3];

pub(crate) fn neighbours(graph: &Graph) -> Neighbours {
    let own = |depth: usize, module| {
        let first_here = members(graph.row(depth, module))
            .filter(|other| depth == 0 || !graph.are_apart(depth - 1, module, *other));
        first_here.map(|other| other as u32).collect()
    };
    [0, 1, 2].map(|depth| (0..graph.size).map(|module| own(depth, module)).collect())
}

pub(crate) fn run(incumbent: &Incumbent, neighbours: &Neighbours, method: Method, seed: u64) {
    let (rng, graph) = (&mut fastrand::Rng::with_seed(seed), &incumbent.graph);
    let (mut steps, mut max_fruitless) = ([FIRST_STEPS; 3], MAX_FRUITLESS_PLACEMENTS);
    while !incumbent.is_over() {
        iterate_greedy(incumbent, std::mem::replace(&mut max_fruitless, MAX_FRUITLESS_PLACEMENTS / 20), rng);
        let counts = incumbent.counts();
        let is_open = |depth: &usize| graph.matters(*depth) && counts[*depth] > incumbent.bound[*depth];
        let open: Vec<_> = (0..3).filter(is_open).collect();
        for &depth in &open {
            let (counts, best) = incumbent.best();
            let Some(mut assignment) = Assignment::without_one(neighbours, &best, depth, rng) else {
                continue;
            };
            // With a single level there is only one thing to try, so it gets all the time.
            let budget = if open.len() == 1 && assignment.is_flat() { u64::MAX } else { steps[depth] };
            let stop = || incumbent.is_over() || incumbent.counts()[..=depth] < counts[..=depth];
            let solved = match method {
                Method::Evolution if budget == u64::MAX => evolution::run(&mut assignment, &stop, rng),
                Method::Evolution => tabu::run(&mut assignment, budget, &stop, rng) == 0,
                Method::Partial => partial::run(&mut assignment, budget, &stop, rng),
            };
            if solved {
                incumbent.offer(&layout::complete(graph, &assignment.locations(), depth + 1));
            } else {
                steps[depth] += steps[depth] / 2;
            }
        }
    }
}

fn iterate_greedy(incumbent: &Incumbent, max_fruitless: usize, rng: &mut fastrand::Rng) {
    let ((mut counts, mut current), mut idle) = (incumbent.best(), 0);
    while idle < max_fruitless && !incumbent.is_over() {
        let next = layout::regroup(&incumbent.graph, &current, rng);
        let next_counts = count(&next);
        idle = if next_counts < counts { 0 } else { idle + next.len() };
        if next_counts <= counts {
            (counts, current) = (next_counts, next);
            incumbent.offer(&current);
        }
    }
}
