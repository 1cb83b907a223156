//! Places modules in the fewest machines, then the fewest sandboxes, then the fewest cgroups.
//!
//! At each level this is graph colouring, but the levels cannot be solved one after another: which
//! modules share a machine decides how many sandboxes they need. So the heuristics and the integer
//! program, which race each other, both work on all three at once.

mod align;
pub mod col;
mod exact;
mod graph;
mod incumbent;
mod layout;
mod race;
mod repair;
mod search;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use covey_core::isolation::{Counts, Location, Separation, count};

use crate::{graph::Graph, repair::Repair};

pub const MAX_MODULES: usize = 5000;
/// The time for a plan on the grid.
pub const GRID_LIMIT: Duration = Duration::from_millis(1500);
/// If the old plan needs no move and no new environment, the search gets only this share of the time, to find a lower bound.
const BOUND_ONLY_SHARE: f64 = 0.05;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Module {
    /// Where the previous plan has the module.
    pub previous: Option<Location>,
    /// Above 0, the module should run on machine 0, which is the peer itself. Of two modules that cannot both be
    /// there, the one with the higher anchor is.
    pub anchor: u8,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    pub locations: Vec<Location>,
    pub counts: Counts,
    /// No plan is better than this.
    pub lower_bound: Counts,
    /// How many modules are no longer where they were.
    pub moves: usize,
}

impl Plan {
    pub fn is_minimal(&self) -> bool {
        self.counts == self.lower_bound
    }
}

/// Of the plans found within `limit`, returns the one that moves the fewest modules. Among equals, it returns the
/// one with the fewest environments.
pub fn plan(modules: &[Module], separations: &[Separation], limit: Duration, seed: u64) -> Plan {
    let (start, graph) = (Instant::now(), Graph::new(modules.len(), separations));
    let repair = Repair::new(&graph, modules);
    let repaired = repair.place(start + limit / 10, seed);
    let previous: Vec<_> = modules.iter().filter_map(|module| module.previous).collect();
    let moves = |locations: &[Location]| {
        modules
            .iter()
            .zip(locations)
            .filter(|(module, new)| module.previous.is_some_and(|old| old != **new))
            .count()
    };
    let is_unchanged = moves(&repaired) == 0 && count(&repaired) <= count(&previous);
    let (fresh, lower_bound) = race::minimise(
        &graph,
        start + if is_unchanged { limit.mul_f64(BOUND_ONLY_SHARE) } else { limit },
        seed,
    );
    let score = |locations: &Vec<Location>| (repair.off_host(locations), moves(locations), count(locations));
    let locations = std::cmp::min_by_key(repaired, align::align(&fresh, modules), score);
    Plan { counts: count(&locations), lower_bound, moves: moves(&locations), locations }
}
