//! A job whose input grows. Its caller stores increments and other derived inputs, and reads those of the workers.
//!
//! None of them is acknowledged as durable. The caller compares the hub's list with its own, and sends what is missing.

use std::io;

use covey_core::JobId;
use covey_proto::{DERIVED_KINDS, MAX_ANSWER_BYTES, MAX_INCREMENTS, v1};
use covey_store::BlobWriter;

use crate::Hub;

fn not_running() -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, "the job is not under way")
}

impl Hub {
    /// The job's derived inputs, by rising kind. Those from [`DERIVED_KINDS`] on are its increments.
    pub fn derived(&self, id: &JobId) -> io::Result<Vec<v1::DerivedBlob>> {
        self.0.read(|state| state.jobs.list_derived(id)).ok_or_else(not_running)
    }

    /// Makes a blob of so many bytes the job's derived input of this kind.
    pub async fn put_derived(&self, id: &JobId, kind: u32, writer: BlobWriter, bytes: u64) -> io::Result<()> {
        if kind >= DERIVED_KINDS + MAX_INCREMENTS || !(1..=MAX_ANSWER_BYTES as u64).contains(&bytes) {
            let why =
                format!("the limit is {MAX_INCREMENTS} increments, of {} MiB each", MAX_ANSWER_BYTES >> 20);
            return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
        }
        let (digest, _spared) = self.0.store.finish_and_spare(writer).await?;
        self.0
            .update(|state| state.jobs.put_derived(&mut state.cx, id, (kind, digest, bytes)))
            .map_err(|_| not_running())
    }
}
