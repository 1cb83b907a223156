//! A job's derived inputs: blobs that one worker has made from the input, and that save the others work.
//!
//! No result rests on their arrival. So peers hear of one once its blob is stored, and one that is lost is dropped.

use std::collections::BTreeMap;

use bytes::Bytes;
use covey_core::{Digest, JobId, PeerKey};
use covey_proto::v1::{self, to_peer::Body};

use super::{Job, Jobs, Life};
use crate::state::{Context, Refusal, blobs::SharedBlob};

#[derive(Default)]
pub(crate) struct DerivedInputs {
    by_kind: BTreeMap<u32, SharedBlob>,
    /// The blobs that newer ones have replaced since the job was last saved.
    replaced: Vec<Digest>,
}

impl DerivedInputs {
    pub(super) fn restore(saved: &[v1::DerivedBlob]) -> Self {
        let restore = |blob: &v1::DerivedBlob| {
            Some((blob.kind, SharedBlob::new(covey_proto::digest(&blob.digest).ok()?, blob.bytes)))
        };
        Self { by_kind: saved.iter().filter_map(restore).collect(), replaced: Vec::new() }
    }

    pub(super) fn list(&self) -> Vec<v1::DerivedBlob> {
        let name = |(kind, blob): (&u32, &SharedBlob)| v1::DerivedBlob {
            kind: *kind,
            digest: Bytes::from_owner(blob.digest.0),
            bytes: blob.bytes,
        };
        self.by_kind.iter().map(name).collect()
    }

    pub(super) fn digests(&self) -> impl Iterator<Item = Digest> {
        self.by_kind.values().map(|blob| blob.digest)
    }

    pub(super) fn handle_leave(&mut self, peer: PeerKey) {
        self.by_kind.values_mut().for_each(|blob| blob.swarm.handle_leave(peer));
    }

    fn announce(&self, cx: &mut Context, job: &mut Job) {
        job.saved = None;
        for peer in job.slots().keys() {
            cx.send_about_job(*peer, &job.id, Body::Derived(v1::DerivedBlobs { blobs: self.list() }));
        }
    }
}

impl Jobs {
    /// Takes a derived input whose blob is stored. Its author may have been barred while that was done.
    pub fn handle_derived(
        &mut self,
        cx: &mut Context,
        (id, generation): (&JobId, Digest),
        author: PeerKey,
        (kind, digest, bytes): (u32, Digest, u64),
    ) -> Result<(), Refusal> {
        self.require_participant(author, id, generation)?;
        let (job, work) = self.prepared_mut(id).ok_or(Refusal::NoSuchJob)?;
        let derived = &mut work.splittable_mut().ok_or(Refusal::NoSuchJob)?.derived;
        if derived.by_kind.get(&kind).is_none_or(|known| known.digest != digest) {
            let replaced = derived.by_kind.insert(kind, SharedBlob::new(digest, bytes));
            derived.replaced.extend(replaced.map(|blob| blob.digest));
            derived.announce(cx, job);
        }
        Ok(())
    }

    /// The derived input with this digest, if it belongs to a job that the peer is in.
    pub(in crate::state) fn derived_for(&mut self, peer: PeerKey, digest: Digest) -> Option<&mut SharedBlob> {
        let mut blobs = self
            .all_derived()
            .filter(|(job, _)| job.has_peer(peer))
            .flat_map(|(_, it)| it.by_kind.values_mut());
        blobs.find(|blob| blob.digest == digest)
    }

    pub fn handle_lost_derived(&mut self, cx: &mut Context, digest: Digest) {
        for (job, derived) in self.all_derived() {
            if derived.by_kind.extract_if(.., |_, blob| blob.digest == digest).count() > 0 {
                derived.announce(cx, job);
            }
        }
    }

    /// The blobs that can be deleted once the jobs are saved as they are now.
    pub fn take_replaced_derived(&mut self) -> Vec<Digest> {
        self.all_derived().flat_map(|(_, derived)| std::mem::take(&mut derived.replaced)).collect()
    }

    fn all_derived(&mut self) -> impl Iterator<Item = (&mut Job, &mut DerivedInputs)> {
        let prepared = self.lives.values_mut().filter_map(Life::prepared_mut);
        prepared.filter_map(|(job, work)| Some((job, &mut work.splittable_mut()?.derived)))
    }
}
