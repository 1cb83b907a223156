//! Once a peer is caught lying, its jobs start over, and nothing from before that counts.

use super::{Violation, ensure};
use crate::history::History;

/// Judges something that was made in one generation of a job, and is used in another.
pub(crate) fn is_current(job: usize, made_in: u64, used_in: u64) -> Result<(), Violation> {
    ensure(made_in == used_in, Violation::EarlierGeneration { job })
}

/// Judges the result of a search, which names the check that wrote it.
///
/// A catch binds the hub that made it. The ledger may lag, so the next leader need not know of it.
pub(crate) fn published(history: &History, job: usize, result: &[u64]) -> Result<(), Violation> {
    let check = result.first().and_then(|place| history.checks.get(*place as usize));
    let check = check.filter(|check| check.job == job).ok_or(Violation::ResultChanged { job })?;
    let mut earlier =
        history.catches.iter().filter(|catch| catch.epoch == check.epoch && catch.at < check.ended);
    match earlier.find(|catch| check.liars.contains(&catch.peer)) {
        Some(catch) => Err(Violation::TrustedCaughtPeer { job, peer: catch.peer }),
        None => Ok(()),
    }
}
