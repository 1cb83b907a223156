//! A job's derived inputs: blobs that one worker has made from the input, and that save the others work.
//!
//! No result rests on their arrival. So peers hear of one once its blob is stored, and one that is lost is dropped.

use std::collections::BTreeMap;

use bytes::Bytes;
use covey_core::{Digest, PeerKey};
use covey_proto::v1::{self, to_peer::Body};

use super::Job;
use crate::state::{Context, blobs::SharedBlob};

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

    /// Takes the place of the input of this kind, unless it is that one. An increment stays, since workers may have it.
    pub(super) fn replace(
        &mut self,
        cx: &mut Context,
        job: &mut Job,
        (kind, digest, bytes): (u32, Digest, u64),
    ) {
        if self
            .by_kind
            .get(&kind)
            .is_none_or(|known| known.digest != digest && kind < covey_proto::DERIVED_KINDS)
        {
            let replaced = self.by_kind.insert(kind, SharedBlob::new(digest, bytes));
            self.replaced.extend(replaced.map(|blob| blob.digest));
            self.announce(cx, job);
        }
    }

    pub(super) fn blob_mut(&mut self, digest: Digest) -> Option<&mut SharedBlob> {
        self.by_kind.values_mut().find(|blob| blob.digest == digest)
    }

    pub(super) fn handle_lost(&mut self, cx: &mut Context, job: &mut Job, digest: Digest) {
        if self.by_kind.extract_if(.., |_, blob| blob.digest == digest).count() > 0 {
            self.announce(cx, job);
        }
    }

    pub(super) fn take_replaced(&mut self) -> Vec<Digest> {
        std::mem::take(&mut self.replaced)
    }

    fn announce(&self, cx: &mut Context, job: &mut Job) {
        job.saved = None;
        for peer in job.slots().keys() {
            cx.send_about_job(*peer, &job.id, Body::Derived(v1::DerivedBlobs { blobs: self.list() }));
        }
    }
}
