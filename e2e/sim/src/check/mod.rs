//! What must hold of every run. Each module guards one invariant, and judges by what workers really did.
//!
//! Some faults rightly cost a job its results, or make it fail. A checker allows for that only if such a fault struck.

pub(crate) mod blame;
pub(crate) mod blobs;
pub(crate) mod coverage;
pub(crate) mod durability;
pub(crate) mod fairness;
pub(crate) mod generation;
mod objects;
pub(crate) mod progress;
pub(crate) mod quota;
pub(crate) mod results;
pub(crate) mod roles;
pub(crate) mod usage;

use covey_core::Digest;

use crate::{history::AttemptFailure, workload::TaskName};

/// Jobs and peers go by their numbers, as in the log.
#[derive(Clone, Debug, PartialEq)]
pub enum Violation {
    /// A search was taken to be over, but no worker ever did this microsecond of its work.
    EndedEarly {
        job: usize,
        undone: u64,
    },
    /// The results of a search do not cover its work once. This microsecond is missing, or counted twice.
    WrongSum {
        job: usize,
        at: u64,
    },
    /// The proof log lacks some of the work.
    ProofHasGap {
        job: usize,
    },
    /// A fragment of the proof log comes before one that it builds on, or without it.
    ProofOutOfOrder {
        job: usize,
    },
    /// A proof log went on growing past its quota.
    QuotaIgnored {
        job: usize,
    },
    /// An answer, a result or an item from before a job's fresh start was used after it.
    EarlierGeneration {
        job: usize,
    },
    /// A result was published that rests on the word of a peer which the hub had caught lying.
    TrustedCaughtPeer {
        job: usize,
        peer: usize,
    },
    /// A task that must have one accepted result has this many.
    NotOneResult {
        task: TaskName,
        accepted: usize,
    },
    /// The accepted result is not what an attempt of the task put out.
    InventedResult(TaskName),
    /// The accepted result is wrong, though a check or a quorum should have refused it.
    WrongResult(TaskName),
    ObjectLost {
        job: usize,
        object: u64,
    },
    ObjectDoubled {
        job: usize,
        object: u64,
    },
    /// A job that was reported finished is no longer so, or has another result.
    ResultChanged {
        job: usize,
    },
    /// A task began from an older checkpoint than one that the hub had acknowledged.
    CheckpointLost(TaskName),
    LiveBlobCollected {
        job: usize,
        blob: Digest,
    },
    /// A worker was given other content than its input.
    WrongInput {
        job: usize,
    },
    HealthyPeerCordoned {
        peer: usize,
    },
    HealthyPeerExcluded {
        job: usize,
        peer: usize,
    },
    /// A task that would have succeeded elsewhere, or later, was given up.
    SoundTaskFailed(TaskName, AttemptFailure),
    SoundJobFailed {
        job: usize,
        why: String,
    },
    /// A namespace had this many threads on average, where its share was `share`.
    UnfairShare {
        namespace: usize,
        threads: f64,
        share: f64,
    },
    /// The hub counted so many seconds for a namespace whose attempts ran for so many.
    WrongAccounts {
        namespace: usize,
        counted: f64,
        ran: f64,
    },
    /// These jobs were unfinished long after the last fault.
    NeverEnded {
        jobs: Vec<usize>,
    },
    /// A drained peer still had jobs long after its tasks died.
    DrainHangs {
        peer: usize,
    },
    /// Long after the last fault, a large segment lacked dispatchers, or a peer was one that may not be.
    WrongRoles,
    NodeletGaveUp(String),
    /// The panic's message has been printed.
    Panicked,
}

/// `Ok` if the condition holds.
fn ensure(holds: bool, violation: Violation) -> Result<(), Violation> {
    if holds { Ok(()) } else { Err(violation) }
}
