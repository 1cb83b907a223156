//! One operation of a job's application, in a worker of the hub's own.
//!
//! The worker's memory is limited, so a huge or broken input cannot take the hub down.

use std::io;

use bytes::Bytes;
use covey_core::Digest;
use covey_proto::v1::{self, from_worker::Body, open::Operation};
use covey_store::BlobWriter;
use futures::StreamExt;

use crate::{Hub, JobSpec};

/// The most memory that one of the hub's workers may use.
const WORKER_MEMORY: u64 = 4 << 30;

pub(crate) enum Failure {
    Refused(String),
    Blamed(v1::Blame),
    Crashed(String),
    Storage(io::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Storage(error)
    }
}

impl Hub {
    /// Runs one operation on a blob, and stores what it writes.
    pub(crate) async fn run_errand(
        &self,
        spec: &JobSpec,
        input: Digest,
        trail: &[Digest],
        operation: Operation,
    ) -> Result<(Digest, v1::Done), Failure> {
        let has_trail = matches!(&operation, Operation::Check(check) if check.has_trail);
        let blobs = self.blobs();
        let (mut input, mut output, mut annex_bytes) = (blobs.read(input)?, blobs.writer()?, None);
        if let (Operation::Prepare(_), Some(annex)) = (&operation, spec.annex) {
            (input, annex_bytes) = (blobs.read(annex)?.chain(input).boxed(), Some(blobs.size(annex)?));
        }
        let spawned = self.0.launcher.spawn(&spec.application);
        let (mut orders, process) =
            spawned.map_err(|error| Failure::Crashed(format!("cannot start a worker: {error}")))?;
        let open = v1::Open {
            params: spec.params.clone(),
            memory_limit: WORKER_MEMORY,
            operation: Some(operation),
            annex_bytes,
        };
        let feeding = async {
            orders.open(open, input).await?;
            match if has_trail { self.send_trail(trail, &mut orders).await } else { Ok(()) } {
                Err(error) if crate::is_lost(&error) => Err(Failure::Blamed(v1::Blame {
                    why: format!("the hub lost a part of its record: {error}"),
                    peer: Bytes::new(),
                })),
                sent => Ok(sent?),
            }
        };
        let done = tokio::select! {
            Err(failure) = feeding => return Err(failure),
            done = collect(process, &mut output) => done?,
        };
        Ok((self.finish_blob(output).await?, done))
    }
}

async fn collect(
    mut process: covey_sdk::host::Process,
    output: &mut BlobWriter,
) -> Result<v1::Done, Failure> {
    loop {
        match process.next_report().await {
            Some(Body::Chunk(chunk)) => output.write(&chunk).await?,
            Some(Body::Done(done)) => return Ok(done),
            Some(Body::Refused(why)) => return Err(Failure::Refused(why)),
            Some(Body::Blame(blame)) => return Err(Failure::Blamed(blame)),
            Some(_) => {}
            None => return Err(Failure::Crashed(process.cause_of_death().await)),
        }
    }
}
