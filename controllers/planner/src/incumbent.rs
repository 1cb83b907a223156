//! The best plan found so far, which the concurrent searches share.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Instant,
};

use covey_core::isolation::{Counts, Location, count};

use crate::graph::Graph;

pub(crate) struct Incumbent {
    pub graph: Graph,
    /// A lower bound on the environments of each level, taken by itself.
    pub bound: Counts,
    best: Mutex<(Counts, Vec<Location>)>,
    pub proven: AtomicBool,
    pub deadline: Instant,
}

impl Incumbent {
    pub fn new(graph: Graph, bound: Counts, deadline: Instant) -> Self {
        Self { graph, bound, best: Mutex::new(([usize::MAX; 3], Vec::new())), proven: false.into(), deadline }
    }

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
