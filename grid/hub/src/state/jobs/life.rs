//! A job's life, from its submission to its outcome.
//!
//! ```text
//! Incomplete --> Preparing <--> Working <--> Checking
//!                    |             |            |
//!                    +-------------+------------+--> Recording --> Finished
//! ```
//!
//! A job goes back to `Preparing` if the hub loses its prepared input, and back to `Working` if it starts over.
//! One that belongs to a flow has no outcome of its own: it is removed, and its end goes to the flow's result log.

use covey_core::Digest;
use covey_proto::v1;

use super::{Job, Work};
use crate::{Outcome, Phase, Wait};

pub(crate) enum Life {
    /// An earlier hub saved it, but some of its blobs are missing. It waits to be submitted again.
    Incomplete(Box<v1::SavedJob>),
    /// The hub makes the input that peers get.
    Preparing {
        job: Box<Job>,
        earlier: Earlier,
        serial: u64,
        lacks_input: bool,
    },
    /// Peers work on it, whenever the scheduler has threads for it.
    Working {
        job: Box<Job>,
        work: Box<Work>,
    },
    /// A peer has given an answer, or all tasks are closed, and a worker of the hub's checks that.
    Checking {
        job: Box<Job>,
        work: Box<Work>,
        snapshot: Option<Digest>,
        lacks_input: bool,
    },
    /// Its outcome is on its way to the ledger. Until it is there, the job still shows its last phase.
    Recording {
        outcome: Box<Outcome>,
        shown: Phase,
    },
    Finished(Box<Outcome>),
}

/// What a job had achieved before it was prepared. It still holds if the prepared input turns out the same.
pub(crate) enum Earlier {
    Nothing,
    /// The hub has lost the prepared input, and makes it again.
    Work(Box<Work>),
    Saved(Box<v1::SavedJob>),
    /// What an attempt had learnt before it was stopped for this job.
    Items(v1::Items),
}

impl Life {
    /// `None` unless it is under way.
    pub fn job(&self) -> Option<&Job> {
        match self {
            Self::Preparing { job, .. } | Self::Working { job, .. } | Self::Checking { job, .. } => Some(job),
            Self::Incomplete(_) | Self::Recording { .. } | Self::Finished(_) => None,
        }
    }

    pub fn job_mut(&mut self) -> Option<&mut Job> {
        match self {
            Self::Preparing { job, .. } | Self::Working { job, .. } | Self::Checking { job, .. } => Some(job),
            Self::Incomplete(_) | Self::Recording { .. } | Self::Finished(_) => None,
        }
    }

    /// `None` unless it is under way, and has been prepared.
    pub fn prepared(&self) -> Option<(&Job, &Work)> {
        match self {
            Self::Preparing { job, earlier: Earlier::Work(work), .. }
            | Self::Working { job, work }
            | Self::Checking { job, work, .. } => Some((job, work)),
            _ => None,
        }
    }

    pub fn prepared_mut(&mut self) -> Option<(&mut Job, &mut Work)> {
        match self {
            Self::Preparing { job, earlier: Earlier::Work(work), .. }
            | Self::Working { job, work }
            | Self::Checking { job, work, .. } => Some((job, work)),
            _ => None,
        }
    }

    /// What the job shows if it may have no threads, whatever the peers offer.
    fn standstill(&self) -> Option<Phase> {
        let (job, work) = match self {
            Self::Incomplete(_) => return Some(Phase::Preparing),
            Self::Recording { shown, .. } => return Some(shown.clone()),
            Self::Finished(outcome) => return Some(Phase::Finished(outcome.ending.clone())),
            Self::Preparing { job, .. } => (job, None),
            Self::Working { job, work } | Self::Checking { job, work, .. } => (job, Some(work)),
        };
        let proof_log = work.and_then(|work| work.proof_log());
        match self {
            _ if job.is_overdue() => Some(Phase::Overdue),
            Self::Preparing { lacks_input: true, .. } | Self::Checking { lacks_input: true, .. } => {
                Some(Phase::Waiting(Wait::Input))
            }
            // Checking a proof log takes long, and more work would only lengthen the log.
            Self::Checking { .. } if proof_log.is_some() => Some(Phase::Checking),
            _ if job.policy.suspended => Some(Phase::Suspended),
            Self::Preparing { .. } => Some(Phase::Preparing),
            _ => proof_log.filter(|log| log.is_over_quota).map(|_| Phase::Waiting(Wait::ProofLogQuota)),
        }
    }

    pub fn wants_threads(&self) -> bool {
        matches!(self, Self::Working { .. } | Self::Checking { .. }) && self.standstill().is_none()
    }

    pub fn phase(&self) -> Phase {
        let waiting = || self.job().filter(|job| job.slots().is_empty()).map(|job| job.wait.clone());
        self.standstill().or_else(|| waiting().map(Phase::Waiting)).unwrap_or(Phase::Running)
    }

    /// The blobs that the collector must spare.
    pub fn blobs(&self) -> Vec<Digest> {
        let inputs = self.job().into_iter().flat_map(|job| [Some(job.spec.input), job.spec.auxiliary]);
        let results = match self {
            Self::Checking { snapshot, .. } => [*snapshot, None],
            Self::Recording { outcome, .. } | Self::Finished(outcome) => outcome.ending.blobs(),
            _ => [None; 2],
        };
        let work = self.prepared().into_iter().flat_map(|(_, work)| work.blobs());
        inputs.chain(results).flatten().chain(work).collect()
    }
}
