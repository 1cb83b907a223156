//! The latest derived formulas that a worker knows: its own threads', and those that the hub has sent.

use std::sync::{Arc, Mutex, MutexGuard};

use crate::derived::{Derived, Kind};

#[derive(Default)]
pub(super) struct LatestDerived(Mutex<[Known; Kind::ALL.len()]>);

#[derive(Default)]
struct Known {
    latest: Option<Arc<Derived>>,
    /// The highest serial and id so far. They outlast a formula that was found faulty, so that it is not taken again.
    highest: (u64, u64),
}

impl LatestDerived {
    pub fn latest(&self, kind: Kind) -> Option<Arc<Derived>> {
        self.lock()[kind as usize].latest.clone()
    }

    pub fn next_serial(&self, kind: Kind) -> u64 {
        self.lock()[kind as usize].highest.0.saturating_add(1)
    }

    /// Keeps the formula, unless a later one is known.
    pub fn offer(&self, kind: Kind, formula: Arc<Derived>) {
        let (known, rank) = (&mut self.lock()[kind as usize], (formula.serial(), formula.id()));
        if rank > known.highest {
            *known = Known { latest: Some(formula), highest: rank };
        }
    }

    /// Drops a formula that has a model which leads to none of the job's formula.
    pub fn reject(&self, kind: Kind, faulty: &Derived) {
        self.lock()[kind as usize].latest.take_if(|latest| latest.id() == faulty.id());
    }

    fn lock(&self) -> MutexGuard<'_, [Known; Kind::ALL.len()]> {
        self.0.lock().expect("a panic ends the worker")
    }
}
