//! Each object that a task puts into a space is taken once, however often the tasks are cut short and run again.

use bytes::Bytes;

use super::{Violation, ensure};
use crate::workload::unpadded;

/// The objects are the numbers below `count`. Each output lists those that its task took, or was started with.
pub(super) fn taken_once(job: usize, count: u64, outputs: &[Bytes]) -> Result<(), Violation> {
    let taken = Vec::from_iter(outputs.iter().flat_map(|output| unpadded(output)));
    for object in 0..count {
        let times = taken.iter().filter(|it| **it == object).count();
        ensure(times > 0, Violation::ObjectLost { job, object })?;
        ensure(times == 1, Violation::ObjectDoubled { job, object })?;
    }
    Ok(())
}
