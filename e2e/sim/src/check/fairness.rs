//! Namespaces that all have work waiting get equal shares, to within a tenth or one thread.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use covey_core::Moment;

use super::{Violation, ensure};
use crate::{Scenario, history::History};

/// Judges the time that threads were really busy during the window.
pub(crate) fn shares(
    scenario: &Scenario,
    window: &Range<Moment>,
    history: &History,
) -> Result<(), Violation> {
    let overlap =
        |busy: &Range<Moment>| busy.end.min(window.end).saturating_sub(busy.start.max(window.start));
    let mut namespaces = BTreeMap::<_, Duration>::new();
    for (index, job) in scenario.jobs.iter().enumerate() {
        *namespaces.entry(job.namespace).or_default() +=
            history.busy.get(&index).into_iter().flatten().map(overlap).sum::<Duration>();
    }
    let share =
        scenario.peers.iter().map(|peer| peer.threads).sum::<usize>() as f64 / namespaces.len() as f64;
    for (namespace, busy) in namespaces {
        let threads = busy.div_duration_f64(window.end - window.start);
        ensure(
            (threads - share).abs() <= (share / 10.0).max(1.0),
            Violation::UnfairShare { namespace, threads, share },
        )?;
    }
    Ok(())
}
