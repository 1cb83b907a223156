//! One operation of a job's application, in a worker of the hub's own.
//!
//! The worker's memory is limited, so a huge or broken input cannot take the hub down.

use std::{io, time::Duration};

use bytes::Bytes;
use covey_core::Digest;
use covey_proto::v1::{self, from_worker::Body, open::Operation};
use covey_store::BlobWriter;
use futures::StreamExt;

use crate::{Hub, JobSpec};

/// The most memory that one of the hub's workers may use.
const WORKER_MEMORY: u64 = 4 << 30;

/// How long a busy worker may be silent: at least, for each MiB of its input, and with a trail to check.
const SILENCE: (Duration, Duration, Duration) =
    (Duration::from_secs(600), Duration::from_secs(1), Duration::from_secs(24 * 3600));

pub(crate) enum Failure {
    /// The input is damaged or missing, so whatever the worker made of it means nothing.
    Lost(io::Error),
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
        let (output, done) = self.run_worker(spec, &v1::Data::in_blob(input, 0), trail, operation).await?;
        Ok((self.finish_blob(output).await?, done))
    }

    /// A worker may give up before it has read its input to the end, where damage shows.
    /// So no failure is believed until the input's digest is verified.
    pub(crate) async fn run_worker(
        &self,
        spec: &JobSpec,
        input: &v1::Data,
        trail: &[Digest],
        operation: Operation,
    ) -> Result<(BlobWriter, v1::Done), Failure> {
        let annex = spec.annex.filter(|_| matches!(operation, Operation::Prepare(_) | Operation::Check(_)));
        let failure = match self.feed_worker(spec, (input, annex), trail, operation).await {
            Ok(output) => return Ok(output),
            Err(failure) => failure,
        };
        let classify =
            |error| if crate::is_lost(&error) { Failure::Lost(error) } else { Failure::Storage(error) };
        if let Failure::Storage(error) = failure {
            return Err(classify(error));
        }
        for blob in input.blob().into_iter().chain(annex) {
            self.blobs().verify(blob).await.map_err(classify)?;
        }
        Err(failure)
    }

    async fn feed_worker(
        &self,
        spec: &JobSpec,
        (data, annex): (&v1::Data, Option<Digest>),
        trail: &[Digest],
        operation: Operation,
    ) -> Result<(BlobWriter, v1::Done), Failure> {
        let has_trail = matches!(&operation, Operation::Check(check) if check.has_trail);
        let blobs = self.blobs();
        let (mut input, bytes) = match data.blob() {
            Some(blob) => (blobs.read(blob)?, blobs.size(blob)?),
            None => (futures::stream::iter([Ok(data.inline.clone())]).boxed(), 0),
        };
        let (mut output, mut annex_bytes) = (blobs.writer()?, None);
        if let Some(annex) = annex {
            (input, annex_bytes) = (blobs.read(annex)?.chain(input).boxed(), Some(blobs.size(annex)?));
        }
        let spawned = self.0.launcher.spawn(&spec.application);
        let (mut orders, mut process) =
            spawned.map_err(|error| Failure::Crashed(format!("cannot start a worker: {error}")))?;
        process.allow_silence(if has_trail {
            SILENCE.2
        } else {
            SILENCE.0 + SILENCE.1 * (bytes >> 20) as u32
        });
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
        Ok((output, done))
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
            None => return Err(Failure::Crashed(format!("the worker {}", process.exit().await))),
        }
    }
}
