//! Running one operation of a job's application, in a worker of the hub's own.
//!
//! The worker's memory is limited, so a huge or broken input cannot take the hub down.

use std::{io, sync::Arc, time::Duration};

use bytes::Bytes;
use covey_core::Digest;
use covey_proto::{
    INLINE_BYTES,
    v1::{self, from_worker::Body, open::Operation},
};
use covey_sdk::host::{Process, Spawner, reads_proof_log};
use covey_store::{BlobWriter, Blobs};
use futures::StreamExt;
use tokio::sync::Semaphore;

use super::{is_lost, proof_log};
use crate::JobSpec;

/// The most memory that one of the hub's workers may use.
const WORKER_MEMORY: u64 = 4 << 30;
/// How long a busy worker may be silent: at least, more for each MiB of its input, and with a proof log to check.
const SILENCE: Duration = Duration::from_secs(600);
const SILENCE_PER_MIB: Duration = Duration::from_secs(1);
const SILENCE_WITH_PROOF: Duration = Duration::from_secs(24 * 3600);
/// How many inputs are prepared at once, and how many answers checked.
const WORKERS: usize = 4;
/// How many proof logs are checked at once. They take long, so other checks do not wait for them.
const PROOF_CHECKERS: usize = 2;

pub(crate) struct Workers {
    spawner: Arc<dyn Spawner>,
    blobs: Blobs,
    /// The callers take their turns at these.
    pub(super) preparers: Semaphore,
    pub(super) checkers: Semaphore,
    pub(super) proof_checkers: Semaphore,
}

pub(super) struct Call<'a> {
    pub spec: &'a JobSpec,
    pub operation: Operation,
    pub input: v1::Data,
    pub proof_log: &'a [Digest],
}

/// What a worker wrote, which is not stored yet, and what it said at its end.
pub(super) struct Output {
    pub writer: BlobWriter,
    pub bytes: u64,
    /// Set if it is short.
    pub content: Option<Bytes>,
    pub done: v1::Done,
    pub items: v1::Items,
}

pub(super) enum Failure {
    /// The input is damaged or missing, so whatever the worker made of it means nothing.
    Lost(io::Error),
    /// The application finds the input or the answer no good.
    Refused(String),
    /// The proof log does not bear the answer out.
    Blamed(v1::Blame),
    Crashed(String),
    Storage(io::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        if is_lost(&error) { Self::Lost(error) } else { Self::Storage(error) }
    }
}

impl Workers {
    pub fn new(spawner: Arc<dyn Spawner>, blobs: Blobs) -> Self {
        let [preparers, checkers, proof_checkers] = [WORKERS, WORKERS, PROOF_CHECKERS].map(Semaphore::new);
        Self { spawner, blobs, preparers, checkers, proof_checkers }
    }

    /// A worker may give up before it has read its input to the end, where damage shows.
    /// So no failure is believed until the input's digest is verified.
    pub(super) async fn run(&self, call: &Call<'_>) -> Result<Output, Failure> {
        let takes_auxiliary = !matches!(call.operation, Operation::Snapshot(_));
        let auxiliary = call.spec.auxiliary.filter(|_| takes_auxiliary);
        let outcome = self.feed(call, auxiliary).await;
        if let Err(Failure::Refused(_) | Failure::Blamed(_) | Failure::Crashed(_)) = outcome {
            for blob in call.input.blob().into_iter().chain(auxiliary) {
                self.blobs.verify(blob).await?;
            }
        }
        outcome
    }

    async fn feed(&self, call: &Call<'_>, auxiliary: Option<Digest>) -> Result<Output, Failure> {
        let has_proof_log = reads_proof_log(&call.operation);
        let (mut input, bytes) = match call.input.blob() {
            Some(blob) => (self.blobs.read(blob)?, self.blobs.size(blob)?),
            None => (futures::stream::iter([Ok(call.input.inline.clone())]).boxed(), 0),
        };
        if let Some(auxiliary) = auxiliary {
            input = self.blobs.read(auxiliary)?.chain(input).boxed();
        }
        let open = v1::Open {
            params: call.spec.params.clone(),
            memory_limit: WORKER_MEMORY,
            operation: Some(call.operation.clone()),
            auxiliary_bytes: auxiliary.map(|blob| self.blobs.size(blob)).transpose()?,
        };
        let bytes = bytes + open.auxiliary_bytes.unwrap_or(0);
        let writer = self.blobs.writer().map_err(Failure::Storage)?;
        let spawned = self.spawner.spawn(&call.spec.application);
        let (mut orders, mut process) =
            spawned.map_err(|error| Failure::Crashed(format!("cannot start a worker: {error}")))?;
        process.allow_silence(if has_proof_log {
            SILENCE_WITH_PROOF
        } else {
            SILENCE + SILENCE_PER_MIB * (bytes >> 20) as u32
        });
        let feeding = async {
            orders.open(open, input).await?;
            if !has_proof_log {
                return Ok(());
            }
            proof_log::send(&self.blobs, call.proof_log, &mut orders).await.map_err(|error| {
                match is_lost(&error) {
                    true => Failure::Blamed(v1::Blame {
                        why: format!("the hub lost a part of its record: {error}"),
                        peer: Bytes::new(),
                    }),
                    false => Failure::Storage(error),
                }
            })
        };
        tokio::select! {
            Err(failure) = feeding => Err(failure),
            output = collect(process, writer) => output,
        }
    }
}

async fn collect(mut process: Process, mut writer: BlobWriter) -> Result<Output, Failure> {
    let (mut bytes, mut content, mut items) = (0, Some(Vec::new()), v1::Items::default());
    loop {
        match process.next_report().await {
            Some(Body::Chunk(chunk)) => {
                writer.write(&chunk).await.map_err(Failure::Storage)?;
                bytes += chunk.len() as u64;
                content = content
                    .filter(|_| bytes <= INLINE_BYTES as u64)
                    .map(|start| [&start[..], &chunk].concat());
            }
            Some(Body::Done(done)) => {
                return Ok(Output { writer, bytes, content: content.map(Bytes::from), done, items });
            }
            Some(Body::Items(reported)) => items = reported,
            Some(Body::Refused(why)) => return Err(Failure::Refused(why)),
            Some(Body::Blame(blame)) => return Err(Failure::Blamed(blame)),
            Some(_) => {}
            None => return Err(Failure::Crashed(format!("the worker {}", process.exit().await))),
        }
    }
}
