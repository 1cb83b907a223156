//! When a thread looks for symmetries, and what it takes for threads to search the formula with those broken.
//!
//! Breaking makes some formulas far easier and others harder, and the lemmas of a symmetry-broken formula are of no
//! use to the other threads. So only a few threads search it, and only if the symmetries move much of it.

use std::time::Duration;

use covey_cores::Formula;
use covey_sdk::{Report, pacing};

use super::{Shared, clock, counters};
use crate::{
    derived::{Derived, Kind, Name},
    symmetry::break_symmetries,
};

/// A larger formula would need too much memory for its graph, and too long for a single round.
const MAX_LITERALS: usize = 1_500_000;
/// About what a node of the search for symmetries takes.
const NODE_NANOS_PER_LITERAL: u64 = 3;
/// About what it needs for a moment.
pub(super) const BYTES_PER_LITERAL: u64 = 150;

#[derive(Clone, Copy, Debug)]
pub(crate) struct BreakerTuning {
    /// The CPU time for which the thread searches first, so that an easy formula is not delayed. It is for each
    /// million literals, and the formula counts as at least a twentieth of that.
    pub delay: Duration,
    pub limit: Duration,
    /// The least share of the variables that the symmetries must move.
    pub reach: f64,
    /// The fewest halvings of the search space that breaking must bring.
    pub bits: f64,
}

impl Default for BreakerTuning {
    fn default() -> Self {
        Self { delay: Duration::from_secs(2), limit: Duration::from_secs(1), reach: 0.3, bits: 2.0 }
    }
}

impl BreakerTuning {
    /// The CPU time of its thread at which the breaker runs. `None` if it never does.
    pub(super) fn due(&self, literals: usize) -> Option<Duration> {
        (literals <= MAX_LITERALS).then(|| self.delay.mul_f64((literals as f64 / 1e6).max(0.05)))
    }
}

/// Publishes the formula with its symmetries broken, if that is worth a thread. `goes_on` can end the attempt.
pub(super) fn run(shared: &Shared, goes_on: impl Fn() -> bool) {
    let (formula, tuning) = (&shared.formula, shared.tuning.breaker);
    let end = clock::cpu_time() + tuning.limit;
    let breaking = break_symmetries(formula.variables(), &formula.literals(), tuning.reach, &mut || {
        clock::count(NODE_NANOS_PER_LITERAL * formula.length() as u64);
        pacing::pace();
        clock::cpu_time() < end && goes_on()
    });
    if breaking.bits >= tuning.bits {
        let name = Name {
            source: shared.digest,
            id: fastrand::u64(1..),
            serial: shared.derived.next_serial(Kind::Broken),
        };
        shared.reporter.send(Report::Count(counters::SYMMETRY_CLAUSES, breaking.clauses.len() as u64));
        shared.publish(Kind::Broken, Derived::broken(name, formula.variables(), &breaking.clauses));
    }
}
