//! The heuristics. Iterated greedy gives a good start. Then one environment after another is taken
//! away, and a local search tries to fit all modules into the rest.

mod board;
mod evolution;
mod partial;
mod tabu;

use covey_core::isolation::count;

use self::board::Board;
use crate::{
    graph::{Graph, members},
    layout,
    race::Race,
};

/// Iterated greedy ends after about this many placements without a gain.
const PATIENCE: usize = 100_000;
const FIRST_STEPS: u64 = 2000;

#[derive(Clone, Copy)]
pub(crate) enum Method {
    Evolution,
    Partial,
}

/// For each depth and module, those that must be apart from it at that depth, and at none before.
pub(crate) type Neighbours = [Vec<Vec<u32>>; 3];

pub(crate) fn neighbours(graph: &Graph) -> Neighbours {
    let own = |depth: usize, module| {
        let first_here = members(graph.row(depth, module))
            .filter(|other| depth == 0 || !graph.are_apart(depth - 1, module, *other));
        first_here.map(|other| other as u32).collect()
    };
    [0, 1, 2].map(|depth| (0..graph.size).map(|module| own(depth, module)).collect())
}

pub(crate) fn run(race: &Race, neighbours: &Neighbours, method: Method, seed: u64) {
    let (rng, graph) = (&mut fastrand::Rng::with_seed(seed), &race.graph);
    let (mut steps, mut patience) = ([FIRST_STEPS; 3], PATIENCE);
    while !race.is_over() {
        iterate_greedy(race, std::mem::replace(&mut patience, PATIENCE / 20), rng);
        let counts = race.counts();
        let is_open = |depth: &usize| graph.matters(*depth) && counts[*depth] > race.bound[*depth];
        let open: Vec<_> = (0..3).filter(is_open).collect();
        for &depth in &open {
            let (counts, best) = race.best();
            let Some(mut board) = Board::without_one(neighbours, &best, depth, rng) else { continue };
            // With a single level there is only one thing to try, so it gets all the time.
            let budget = if open.len() == 1 && board.is_flat() { u64::MAX } else { steps[depth] };
            let stop = || race.is_over() || race.counts()[..=depth] < counts[..=depth];
            let solved = match method {
                Method::Evolution if budget == u64::MAX => evolution::run(&mut board, &stop, rng),
                Method::Evolution => tabu::run(&mut board, budget, &stop, rng) == 0,
                Method::Partial => partial::run(&mut board, budget, &stop, rng),
            };
            if solved {
                race.offer(&layout::complete(graph, &board.locations(), depth + 1));
            } else {
                steps[depth] += steps[depth] / 2;
            }
        }
    }
}

fn iterate_greedy(race: &Race, patience: usize, rng: &mut fastrand::Rng) {
    let ((mut counts, mut current), mut idle) = (race.best(), 0);
    while idle < patience && !race.is_over() {
        let next = layout::regroup(&race.graph, &current, rng);
        let next_counts = count(&next);
        idle = if next_counts < counts { 0 } else { idle + next.len() };
        if next_counts <= counts {
            (counts, current) = (next_counts, next);
            race.offer(&current);
        }
    }
}
