//! All that the hub knows, behind one lock. Nothing here waits: messages go into sessions' queues.

mod jobs;
mod schedule;
mod sessions;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use covey_core::{Digest, JobId, Moment, PeerKey};
use tokio::sync::broadcast;

pub(crate) use self::jobs::Case;
pub use self::sessions::{Admission, PeerReport};
use self::{jobs::Job, sessions::Session};
use crate::{Outcome, ledger::Recalled};

/// A listener that falls this far behind misses changes, and must look for itself.
const CHANGES: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Job(JobId),
    Peer(PeerKey),
    /// A namespace got a blob.
    Blob(Digest),
}

pub(crate) struct State {
    epoch: u64,
    now: Moment,
    roster: BTreeMap<PeerKey, Admission>,
    sessions: BTreeMap<PeerKey, Session>,
    sessions_opened: u64,
    jobs: BTreeMap<JobId, Job>,
    outcomes: BTreeMap<JobId, Outcome>,
    rights: BTreeSet<(String, Digest)>,
    pub changes: broadcast::Sender<Change>,
}

impl State {
    pub fn new(epoch: u64, Recalled { outcomes, rights }: Recalled) -> Self {
        Self {
            epoch,
            now: Moment::ZERO,
            roster: BTreeMap::new(),
            sessions: BTreeMap::new(),
            sessions_opened: 0,
            jobs: BTreeMap::new(),
            outcomes,
            rights,
            changes: broadcast::channel(CHANGES).0,
        }
    }

    pub fn tick(&mut self, elapsed: Duration) {
        self.now += elapsed;
        self.end_dead_sessions();
        let mut overdue = false;
        for job in self.jobs.values_mut().filter(|job| !job.lanes.is_empty() && job.unchecked_claims == 0) {
            job.running += elapsed;
            overdue |= job.is_overdue();
        }
        if overdue {
            self.reschedule();
        }
        self.send_grants();
    }

    pub fn grant_right(&mut self, namespace: &str, blob: Digest) {
        self.rights.insert((namespace.into(), blob));
        self.announce(Change::Blob(blob));
    }

    pub fn has_right(&self, namespace: &str, blob: Digest) -> bool {
        self.rights.contains(&(namespace.into(), blob))
    }

    fn announce(&self, change: Change) {
        self.changes.send(change).ok();
    }
}
