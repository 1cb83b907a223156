//! Greedy placement: each module in turn goes where it needs the fewest new environments.

use std::collections::BTreeMap;

use covey_core::isolation::Location;

use crate::graph::{Bits, Graph, contains, unite};

struct Environment {
    /// The indices past its own depth are 0.
    location: Location,
    /// The modules that must be kept apart from one of its members.
    barred: Bits,
    /// The index of the enclosing environment, among those one level out.
    parent: usize,
}

pub(crate) struct Layout<'a> {
    graph: &'a Graph,
    environments: [Vec<Environment>; 3],
    places: [BTreeMap<Location, usize>; 3],
    pub locations: Vec<Location>,
}

fn outer(location: Location, depth: usize) -> Location {
    std::array::from_fn(|place| if place <= depth { location[place] } else { 0 })
}

impl<'a> Layout<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        Self {
            graph,
            environments: Default::default(),
            places: Default::default(),
            locations: vec![[0; 3]; graph.size],
        }
    }

    /// Places a module inside the environment with these indices, which must admit it.
    pub fn place(&mut self, module: usize, within: &[u32]) {
        let fitting = (within.len()..3).rev().find_map(|depth| {
            let inside = |place: &usize| self.environments[depth][*place].location.starts_with(within);
            let place = (0..self.environments[depth].len())
                .find(|place| self.admits(depth, *place, module) && inside(place))?;
            Some((self.environments[depth][place].location, depth + 1))
        });
        let given = (std::array::from_fn(|depth| within.get(depth).copied().unwrap_or(0)), within.len());
        let (mut location, known) = fitting.unwrap_or(given);
        while known < 3 && self.places[known].contains_key(&location) {
            location[known] += 1;
        }
        let mut parent = 0;
        for depth in 0..3 {
            let (location, environments) = (outer(location, depth), &mut self.environments[depth]);
            parent = *self.places[depth].entry(location).or_insert_with(|| {
                environments.push(Environment { location, barred: self.graph.set([]), parent });
                environments.len() - 1
            });
            unite(&mut environments[parent].barred, self.graph.row(depth, module));
        }
        self.locations[module] = location;
    }

    fn admits(&self, depth: usize, place: usize, module: usize) -> bool {
        let Environment { barred, parent, .. } = &self.environments[depth][place];
        !contains(barred, module) && (depth == 0 || self.admits(depth - 1, *parent, module))
    }
}

/// Places all modules, the most constrained first. Each keeps the first `kept` indices that it has.
pub(crate) fn complete(graph: &Graph, locations: &[Location], kept: usize) -> Vec<Location> {
    let (mut layout, mut order) = (Layout::new(graph), Vec::from_iter(0..graph.size));
    order.sort_by_cached_key(|module| std::cmp::Reverse([0, 1, 2].map(|depth| graph.degree(depth, *module))));
    order.into_iter().for_each(|module| layout.place(module, &locations[module][..kept]));
    layout.locations
}

/// A step of iterated greedy: places all modules again, in a new order that keeps each environment's together.
pub(crate) fn regroup(graph: &Graph, locations: &[Location], rng: &mut fastrand::Rng) -> Vec<Location> {
    let (salt, reverse) = (rng.u64(..), rng.bool());
    let key = |index: u32| {
        if reverse {
            !u64::from(index)
        } else {
            fastrand::Rng::with_seed(salt ^ u64::from(index) << 32).u64(..)
        }
    };
    let (mut layout, mut order) = (Layout::new(graph), Vec::from_iter(0..graph.size));
    order.sort_by_cached_key(|module| locations[*module].map(key));
    order.into_iter().for_each(|module| layout.place(module, &[]));
    layout.locations
}
