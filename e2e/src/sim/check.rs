//! What must hold of every run. The checkers see what workers really did, which no protocol does.

use std::{ops::Range, time::Duration};

use bytes::Bytes;
use covey_core::Moment;

use super::{Scenario, task::Wait};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Violation {
    /// The end was announced, but no worker ever did this microsecond of the work.
    EndedEarly {
        undone: u64,
    },
    /// The results do not add up to the work, so something was counted twice or not at all.
    WrongSum {
        sum: u64,
    },
    NeverEnded,
}

/// After healing, one slot could do all the work again in this time, with a minute for timeouts.
pub(super) fn deadline(scenario: &Scenario) -> Moment {
    scenario.faults.until + scenario.work + Duration::from_secs(60)
}

pub(super) fn end(scenario: &Scenario, executed: &[Range<u64>], results: &[Bytes]) -> Result<(), Violation> {
    let total = scenario.work.as_micros() as u64;
    let mut ranges = executed.to_vec();
    ranges.sort_by_key(|range| range.start);
    let covered =
        ranges.iter().fold(0, |reach, range| if range.start <= reach { reach.max(range.end) } else { reach });
    if covered < total {
        return Err(Violation::EndedEarly { undone: covered });
    }
    let sum = results.iter().filter_map(|result| Wait::from_bytes(result)).map(|task| task.waited).sum();
    if sum == total { Ok(()) } else { Err(Violation::WrongSum { sum }) }
}
