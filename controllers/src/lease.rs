//! Jobs that last only as long as the command that waits for them, however that command is killed.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard},
    time::Instant,
};

use covey_api::access::{LEASE, LEASE_ANNOTATION};
use covey_core::JobId;
use kube::ResourceExt;

use crate::lifetime::job_id;

/// Each job's lease annotation, and when this controller first saw that value. No other machine's clock is trusted.
#[derive(Default)]
pub(crate) struct Leases(Mutex<BTreeMap<JobId, (String, Instant)>>);

impl Leases {
    /// Returns true at most once for each [`LEASE`]. If the deletion that follows fails, the API server is down and
    /// the command could not renew either, so it gets a new lease.
    pub fn has_lapsed(&self, job: &impl ResourceExt) -> bool {
        let Some(value) = job.annotations().get(LEASE_ANNOTATION) else { return false };
        let mut leases = self.all();
        let (seen, since) = leases.entry(job_id(job)).or_insert_with(|| (value.clone(), Instant::now()));
        let has_lapsed = seen == value && since.elapsed() >= LEASE;
        if seen != value || has_lapsed {
            (*seen, *since) = (value.clone(), Instant::now());
        }
        has_lapsed
    }

    pub fn job_ids(&self) -> Vec<JobId> {
        self.all().keys().cloned().collect()
    }

    pub fn forget(&self, id: &JobId) {
        self.all().remove(id);
    }

    fn all(&self) -> MutexGuard<'_, BTreeMap<JobId, (String, Instant)>> {
        self.0.lock().expect("a panic ends the process")
    }
}
