//! Jobs' inputs and other blobs: the local cache, downloads into it, and serving its chunks to other peers.

mod cache;
mod fetch;

use covey_core::{Digest, JobId, swarm::CHUNK_BYTES};

pub(crate) use self::{
    cache::{InputCache, Reservation},
    fetch::Fetcher,
};

/// A blob that this peer may fetch.
#[derive(Clone)]
pub(crate) struct Input {
    /// The name under which the hub and other peers are asked for it.
    pub job: JobId,
    pub digest: Digest,
    pub bytes: u64,
}

impl Input {
    /// A module's code or a blob of a flow, which is asked for by its digest in place of a job.
    pub fn of_blob(digest: Digest, bytes: u64) -> Self {
        Self { job: JobId::new(&digest.to_string()), digest, bytes }
    }

    fn chunks(&self) -> u64 {
        self.bytes.div_ceil(CHUNK_BYTES)
    }
}
