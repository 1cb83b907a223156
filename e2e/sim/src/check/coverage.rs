//! A search ends only when all its work is done, and its results count every part of that once.

use covey_core::Ranges;

use super::{Violation, ensure};
use crate::{history::History, workers::Task, workload::Search};

/// Judges the results of the closed tasks, which the hub takes to cover the search.
pub(crate) fn results(
    history: &History,
    job: usize,
    search: &Search,
    results: &[Task],
) -> Result<(), Violation> {
    let mut undone = Ranges::from_iter(std::iter::once(0..search.work.as_micros() as u64));
    history.searched.get(&job).into_iter().flat_map(Ranges::iter).for_each(|done| undone.remove(done));
    // The hub cannot know what a faulty peer has skipped.
    results.iter().filter(|result| result.liar.is_some()).for_each(|result| undone.remove(result.claimed()));
    if let Some(undone) = undone.pop_first() {
        return Err(Violation::EndedEarly { job, undone });
    }
    let mut claims = Vec::from_iter(results.iter().map(Task::claimed).filter(|claim| !claim.is_empty()));
    claims.sort_by_key(|claim| claim.start);
    let mut reach = 0;
    for claim in claims {
        ensure(claim.start == reach, Violation::WrongSum { job, at: claim.start.min(reach) })?;
        reach = claim.end;
    }
    ensure(reach == search.work.as_micros() as u64, Violation::WrongSum { job, at: reach })
}

/// Judges a proof log in which no fragment is forged.
pub(crate) fn proof(
    job: usize,
    search: &Search,
    proved: &Ranges,
    is_in_order: bool,
) -> Result<(), Violation> {
    ensure(proved.len() == search.work.as_micros() as u64, Violation::ProofHasGap { job })?;
    ensure(is_in_order, Violation::ProofOutOfOrder { job })
}
