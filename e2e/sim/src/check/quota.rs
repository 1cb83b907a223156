//! A job whose proof log has passed its quota stops working, until there is room again.

use std::time::Duration;

use covey_core::Moment;
use covey_hub::Phase;

use super::{Violation, ensure};
use crate::{runtime::now, world::World};

/// Ample time for the hub to store what workers have sent, and to take their threads.
const NOTICE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct QuotaWatch {
    /// Since when the job has been running with too long a log.
    over_since: Option<Moment>,
}

impl QuotaWatch {
    /// Call it regularly while the job is unfinished.
    pub fn look(&mut self, world: &World, job: usize, phase: &Phase) -> Result<(), Violation> {
        let (storm, history) = (&world.scenario.storm, world.history());
        let quota = storm.room.filter(|_| storm.is_mild() && storm.faults.is_empty() && now() < storm.until);
        // The log of an earlier generation no longer counts, so all of the job's logs must be too long.
        let logs = history.proof_bytes.iter().filter(|((of, _), _)| *of == job);
        let is_over =
            quota.zip(logs.map(|(_, bytes)| *bytes).min()).is_some_and(|(quota, bytes)| bytes > quota);
        if !is_over || *phase != Phase::Running || !history.catches.is_empty() {
            self.over_since = None;
            return Ok(());
        }
        ensure(now() < *self.over_since.get_or_insert(now()) + NOTICE, Violation::QuotaIgnored { job })
    }
}
