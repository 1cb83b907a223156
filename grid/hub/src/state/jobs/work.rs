//! What a job has once its input is prepared: its tasks, and all that peers have found.

use std::collections::BTreeSet;

use bytes::Bytes;
use covey_core::{Bank, Digest, Moment, PeerKey, tracker::Tracker};
use covey_proto::v1;

use super::derived::DerivedInputs;
use crate::state::{blobs::SharedBlob, flows::Numbered};

const BANK_BYTES: usize = 1 << 20;

pub(crate) struct Work {
    /// The input that peers get.
    pub prepared: SharedBlob,
    /// What its tasks, items and answers name. It is new whenever the job starts over, so that nothing from
    /// before counts.
    pub generation: Digest,
    pub footprint: v1::Footprint,
    /// How often a wrong result has made it start over.
    pub restarts: u32,
    /// Who holds which task of the pool.
    pub tracker: Tracker,
    pub tasks: Tasks,
}

pub(crate) enum Tasks {
    /// The tracker decides when the job is done, so it is saved.
    Splittable(Splittable),
    /// The flow's result log decides that. The pool only spreads the numbers, and a new hub makes it anew.
    Numbered(Numbered),
}

pub(crate) struct Splittable {
    pub root_task: Bytes,
    pub bank: StoredBank,
    pub derived: DerivedInputs,
    pub proof_log: Option<ProofLog>,
    /// Whether a last snapshot is kept with the result.
    pub keeps_snapshot: bool,
}

/// The best items that the job's workers have gossiped.
pub(crate) struct StoredBank {
    pub items: Bank,
    pub blob: Option<Digest>,
    /// The revision of the items when they were last stored, and the time.
    pub stored: (u64, Moment),
}

/// What the job's workers have recorded of their work, in one order, for its check.
#[derive(Default)]
pub(crate) struct ProofLog {
    pub blobs: Vec<Digest>,
    pub bytes: u64,
    /// The peers that have closed tasks under this hub.
    pub closers: BTreeSet<PeerKey>,
    pub is_over_quota: bool,
}

/// What a job keeps when it starts over: items that its proof log bears out, and that log.
#[derive(Default)]
pub(crate) struct Salvage {
    pub items: Vec<v1::Item>,
    pub blobs: Vec<Digest>,
    pub bytes: u64,
}

impl StoredBank {
    /// Items of another generation are left out.
    pub fn new(now: Moment, generation: Digest, known: v1::Items) -> Self {
        let mut items = Bank::new(BANK_BYTES);
        known.about(generation).iter().for_each(|item| items.insert(item));
        Self { items, blob: None, stored: (0, now) }
    }
}

pub(super) fn random_generation() -> Digest {
    Digest(std::array::from_fn(|_| fastrand::u8(..)))
}

impl Work {
    pub fn splittable(&self) -> Option<&Splittable> {
        if let Tasks::Splittable(tasks) = &self.tasks { Some(tasks) } else { None }
    }

    pub fn splittable_mut(&mut self) -> Option<&mut Splittable> {
        if let Tasks::Splittable(tasks) = &mut self.tasks { Some(tasks) } else { None }
    }

    pub fn proof_log(&self) -> Option<&ProofLog> {
        self.splittable()?.proof_log.as_ref()
    }

    pub fn proof_log_mut(&mut self) -> Option<&mut ProofLog> {
        self.splittable_mut()?.proof_log.as_mut()
    }

    /// Throws away all that peers have found, but for the salvage. Numbered tasks start over through their step.
    pub(super) fn start_over(&mut self, now: Moment, salvage: Option<Salvage>) {
        let Tasks::Splittable(tasks) = &mut self.tasks else { return };
        self.generation = random_generation();
        self.tracker.start_over(tasks.root_task.clone());
        let Salvage { items, blobs, bytes } = salvage.unwrap_or_default();
        let items = v1::Items { generation: Bytes::from_owner(self.generation.0), items };
        tasks.bank = StoredBank::new(now, self.generation, items);
        tasks.derived = DerivedInputs::default();
        tasks.proof_log = tasks.proof_log.take().map(|_| ProofLog { blobs, bytes, ..ProofLog::default() });
    }

    pub(super) fn blobs(&self) -> impl Iterator<Item = Digest> {
        let bank = self.splittable().and_then(|tasks| tasks.bank.blob);
        let proof_log = self.proof_log().into_iter().flat_map(|log| log.blobs.iter().copied());
        let derived = self.splittable().into_iter().flat_map(|tasks| tasks.derived.digests());
        [self.prepared.digest].into_iter().chain(bank).chain(derived).chain(proof_log)
    }
}
