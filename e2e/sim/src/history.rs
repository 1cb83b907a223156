//! What really happened in a run, as workers and the fault injector saw it. The shipped code never sees this.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use bytes::Bytes;
use covey_core::{Moment, PeerKey, Ranges};

use crate::{Fault, scenario::Defect, workload::TaskName};

/// A peer's place among all that the run has had. It outlasts the peer's restarts.
pub(crate) type PeerId = usize;

/// Where a worker runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Host {
    Hub,
    Peer(PeerId),
}

#[derive(Default)]
pub(crate) struct History {
    pub peers: Vec<(PeerKey, Option<Defect>)>,
    pub faults: Vec<Fault>,
    /// How often each host's workers were killed, or made to hang.
    pub worker_faults: BTreeMap<Host, u32>,
    /// How many blobs and entries of the ledger were damaged.
    pub damages: u32,
    /// The microseconds that workers have waited out, for each job's search.
    pub searched: BTreeMap<usize, Ranges>,
    /// For each job: when a thread was busy with it.
    pub busy: BTreeMap<usize, Vec<Range<Moment>>>,
    /// For each job: how long its attempts that have ended or were killed had run.
    pub ran: BTreeMap<usize, Duration>,
    /// For each job and generation: what its workers have added to the proof log.
    pub proof_bytes: BTreeMap<(usize, u64), u64>,
    /// The checks that passed. A job's result is its place in this list.
    pub checks: Vec<PassedCheck>,
    pub catches: Vec<Catch>,
    /// The attempts that ran to their ends, by id.
    pub attempts: BTreeMap<u64, EndedAttempt>,
    /// For each task: the most rounds in a checkpoint that the hub has acknowledged.
    pub checkpoints: BTreeMap<TaskName, u64>,
}

#[derive(Clone)]
pub(crate) struct PassedCheck {
    pub job: usize,
    pub ended: Moment,
    /// The epoch of the hub that ran it.
    pub epoch: u64,
    /// The peers that skipped some of the work that it passed.
    pub liars: Vec<PeerId>,
}

/// A hub cordoned a peer for a wrong answer.
pub(crate) struct Catch {
    pub peer: PeerId,
    pub epoch: u64,
    pub at: Moment,
}

pub(crate) struct EndedAttempt {
    pub task: TaskName,
    pub peer: PeerId,
    pub ended: Moment,
    pub output: Result<Bytes, AttemptFailure>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AttemptFailure {
    /// The task fails wherever it runs.
    BadTask,
    /// The peer fails all tasks.
    BadPeer,
    /// The nodelet said that the hub has lost a blob.
    LostInput,
    /// The output is larger than the peer's whole cache.
    NoRoomForOutput,
    /// The nodelet or the hub refused a request, in these words.
    Refused(String),
}

impl History {
    pub fn peer_with(&self, key: &[u8]) -> Option<PeerId> {
        self.peers.iter().position(|(known, _)| known.0.0 == key)
    }

    pub fn defect(&self, peer: PeerId) -> Option<Defect> {
        self.peers[peer].1
    }

    pub fn worker_faults(&self, host: Host) -> u32 {
        self.worker_faults.get(&host).copied().unwrap_or(0)
    }

    pub fn record_work(&mut self, job: usize, start: Moment, length: Duration) {
        self.busy.entry(job).or_default().push(start..start + length);
    }
}
