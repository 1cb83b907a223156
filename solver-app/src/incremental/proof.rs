//! The proof of an incremental solver: each clause that its core derives.
//!
//! It has no deletions, since the core may bring a deleted clause back for a later call.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use covey_cores::{Event, Trace};

/// Each clause ends with a 0.
#[derive(Clone, Default)]
pub(super) struct ProofSteps(Arc<Mutex<Vec<i32>>>);

impl ProofSteps {
    pub fn map(&self, rename: impl Fn(i32) -> i32) -> Vec<i32> {
        self.lock().iter().copied().map(rename).collect()
    }

    fn lock(&self) -> MutexGuard<'_, Vec<i32>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Trace for ProofSteps {
    fn step(&mut self, event: Event, _: u64, literals: &[i32], _: &[i64]) {
        if matches!(event, Event::Private | Event::Shared | Event::Concluded) {
            self.lock().extend(literals.iter().chain(&[0]));
        }
    }
}
