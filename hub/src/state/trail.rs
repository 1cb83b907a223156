//! A job's trail: its blobs in order, and the fragments that wait to join them.

use std::collections::BTreeSet;

use covey_core::{Digest, JobId, PeerKey};
use covey_proto::v1;
use tokio::sync::oneshot;

use super::{State, job::Job};
use crate::Wait;

/// A blob takes no further offers once it has this much.
const BLOB_BYTES: usize = 16 << 20;

pub(crate) struct Offer {
    pub fragments: Vec<v1::Fragment>,
    pub durable: oneshot::Sender<()>,
}

#[derive(Default)]
pub(super) struct Trail {
    pub blobs: Vec<Digest>,
    bytes: u64,
    pub closers: BTreeSet<PeerKey>,
    /// A peer makes one offer at a time.
    waiting: Vec<Offer>,
    has_writer: bool,
}

impl Trail {
    pub fn of(blobs: Vec<Digest>, bytes: u64) -> Self {
        Self { blobs, bytes, ..Self::default() }
    }
}

impl State {
    fn trail(&mut self, id: &JobId, topic: Digest) -> Option<&mut Trail> {
        self.jobs.get_mut(id)?.work.as_mut().filter(|work| work.topic == topic)?.trail.as_mut()
    }

    /// Returns whether the caller must start the trail's writer.
    pub fn offer_fragments(&mut self, id: &JobId, topic: Digest, offer: Offer) -> bool {
        self.trail(id, topic).is_some_and(|trail| {
            trail.waiting.push(offer);
            !std::mem::replace(&mut trail.has_writer, true)
        })
    }

    /// The offers for the next blob. With `None`, the writer must end.
    pub fn take_fragments(&mut self, id: &JobId, topic: Digest) -> Option<Vec<Offer>> {
        let (trail, mut bytes) = (self.trail(id, topic)?, 0);
        // A peer that has lost its call makes the offer again.
        trail.waiting.retain(|offer| !offer.durable.is_closed());
        let fits = |offer: &&Offer| {
            let size: usize = offer.fragments.iter().map(|fragment| fragment.data.len()).sum();
            bytes += size;
            bytes - size < BLOB_BYTES
        };
        let count = trail.waiting.iter().take_while(fits).count();
        trail.has_writer = count > 0;
        trail.has_writer.then(|| trail.waiting.drain(..count).collect())
    }

    /// Returns all the trail's blobs.
    pub fn extend_trail(&mut self, id: &JobId, topic: Digest, blob: Digest, bytes: u64) -> Option<&[Digest]> {
        let trail = self.trail(id, topic)?;
        trail.blobs.push(blob);
        trail.bytes += bytes;
        Some(&trail.blobs)
    }

    /// Holds the jobs whose trails have passed the quota. They go on once they are well below it.
    pub fn review_trails(&mut self, quota: u64) {
        let change = |(id, job): (&JobId, &Job)| {
            let bytes = job.work.as_ref()?.trail.as_ref()?.bytes;
            match &job.hold {
                None if bytes > quota => Some((id.clone(), Some(Wait::TrailQuota))),
                Some(Wait::TrailQuota) if bytes < quota / 10 * 9 => Some((id.clone(), None)),
                _ => None,
            }
        };
        for (id, hold) in Vec::from_iter(self.jobs.iter().filter_map(change)) {
            self.set_hold(&id, hold);
        }
    }
}
