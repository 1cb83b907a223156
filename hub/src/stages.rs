//! A job's stages on the hub: preparing its input, recapping its state, checking its answer, and recording its end.
//!
//! The application does the first three in workers with limited memory, so a huge or broken input
//! cannot take the hub down.

use std::{io, time::Duration};

use bytes::Bytes;
use covey_core::{Digest, JobId, PeerKey};
use covey_proto::v1::{self, from_worker::Body, open::Operation};
use covey_store::{BlobStream, BlobWriter};
use futures::{StreamExt, stream};
use tokio::sync::{Semaphore, mpsc, oneshot};

use crate::{Ending, Hub, JobSpec, Phase, state::Case};

/// The most memory that one of the hub's workers may use.
const WORKER_MEMORY: u64 = 4 << 30;
const ATTEMPTS: u32 = 3;
const RETRY: Duration = Duration::from_secs(1);

/// A reason to think that the job is over.
pub(crate) enum Claim {
    Answer {
        peer: PeerKey,
        answer: Bytes,
        rejection: oneshot::Sender<String>,
    },
    /// With the tasks' results.
    AllClosed(Vec<Bytes>),
    /// No peer can run the job.
    Hopeless(String),
}

enum Failure {
    Refused(String),
    Crashed(String),
    Storage(io::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Storage(error)
    }
}

/// Runs until the job's outcome is durable, or the job is removed.
pub(crate) async fn see_through(hub: Hub, Case { id, spec, prepared, claims, removed }: Case) {
    let stages = Stages { hub: &hub, id: &id, spec: &spec };
    let Some(ending) = removed.run_until_cancelled(stages.reach_end(prepared, claims)).await else { return };
    // Queued under the lock, so that a removal's delete cannot come before this write.
    let (outcome, durable) = {
        let mut state = hub.state();
        let Some(outcome) = state.outcome(&id, ending) else { return };
        let durable = hub.0.journal.record_outcome(&id, &outcome);
        (outcome, durable)
    };
    if durable.await.is_ok() {
        tracing::info!(job = %id, ending = ?outcome.ending, "job ended");
        let mut state = hub.state();
        state.finish(&id, outcome);
        hub.0.journal.forget_job(&id);
    }
}

impl Hub {
    /// How a job stands, in its application's terms. It is empty for a finished job that kept none.
    pub async fn read_recap(&self, id: &JobId) -> io::Result<BlobStream> {
        let _permit = self.0.preparers.acquire().await;
        let draft = self.state().draft_recap(id, false);
        let Some((spec, prepared, recap)) = draft else {
            let Some(Phase::Finished(Ending::Succeeded { recap, .. })) = self.job(id).map(|it| it.phase)
            else {
                return Err(io::Error::new(
                    io::ErrorKind::NotFound,
                    "the job has not begun, or it has failed",
                ));
            };
            return match recap {
                None => Ok(stream::empty().boxed()),
                Some(recap) if self.blobs().size(recap)? == 0 => {
                    Err(io::Error::other("the job's last recap failed; the hub's log says why"))
                }
                Some(recap) => self.blobs().read(recap),
            };
        };
        match (Stages { hub: self, id, spec: &spec }).attempt(prepared, Operation::Recap(recap)).await {
            Ok((recap, _)) => self.blobs().read(recap),
            Err(Failure::Refused(why) | Failure::Crashed(why)) => Err(io::Error::other(why)),
            Err(Failure::Storage(error)) => Err(error),
        }
    }
}

struct Stages<'a> {
    hub: &'a Hub,
    id: &'a JobId,
    spec: &'a JobSpec,
}

impl Stages<'_> {
    async fn prepare(&self) -> Result<Digest, Ending> {
        let (prepared, done) =
            self.persevere(&self.hub.0.preparers, self.spec.input, Operation::Prepare(v1::Empty {})).await?;
        let bytes = self.hub.blobs().size(prepared).map_err(|error| Ending::Broken(error.to_string()))?;
        self.hub.state().set_prepared(self.id, prepared, bytes, done);
        Ok(prepared)
    }

    async fn reach_end(
        &self,
        prepared: Option<Digest>,
        mut claims: mpsc::UnboundedReceiver<Claim>,
    ) -> Ending {
        let prepared = match prepared {
            Some(prepared) => prepared,
            None => match self.prepare().await {
                Ok(prepared) => prepared,
                Err(ending) => return ending,
            },
        };
        loop {
            let (answer, results, claimant) = match claims.recv().await {
                Some(Claim::Answer { peer, answer, rejection }) => {
                    (Some(answer), Vec::new(), Some((peer, rejection)))
                }
                Some(Claim::AllClosed(results)) => (None, results, None),
                Some(Claim::Hopeless(reason)) => return Ending::Broken(reason),
                None => return Ending::Broken("the job was removed".into()),
            };
            let recap = self.last_recap(answer.clone()).await;
            let check =
                Operation::Check(v1::Check { prepared: Bytes::from_owner(prepared.0), answer, results });
            match (self.persevere(&self.hub.0.checkers, self.spec.input, check).await, claimant) {
                (Ok((result, done)), _) => return Ending::Succeeded { verdict: done.verdict, result, recap },
                (Err(Ending::BadInput(why)), Some((peer, rejection))) => {
                    let reason = format!("a peer's answer failed its check: {why}");
                    self.hub.state().reject_answer(peer, self.id, &reason);
                    rejection.send(reason).ok();
                }
                (Err(ending), _) => return ending,
            }
        }
    }

    /// A job ends without its recap rather than not at all. An empty blob then stands for that.
    async fn last_recap(&self, answer: Option<Bytes>) -> Option<Digest> {
        let (_, prepared, recap) = self.hub.state().draft_recap(self.id, true)?;
        let operation = Operation::Recap(v1::Recap { answer, ..recap });
        match self.persevere(&self.hub.0.checkers, prepared, operation).await {
            Ok((recap, _)) => Some(recap),
            Err(ending) => {
                tracing::warn!(job = %self.id, ?ending, "the last recap failed");
                self.hub.finish_blob(self.hub.blobs().writer().ok()?).await.ok()
            }
        }
    }

    /// Tries a crashing worker a few times, and a failing disk for as long as it takes.
    async fn persevere(
        &self,
        room: &Semaphore,
        input: Digest,
        operation: Operation,
    ) -> Result<(Digest, v1::Done), Ending> {
        let mut crashes = 0;
        loop {
            let permit = room.acquire().await;
            match self.attempt(input, operation.clone()).await {
                Ok(output) => {
                    self.hub.state().set_stall(self.id, None);
                    return Ok(output);
                }
                Err(Failure::Refused(why)) => return Err(Ending::BadInput(why)),
                Err(Failure::Storage(error)) if error.kind() == io::ErrorKind::NotFound => {
                    return Err(Ending::Broken(format!("the hub lost the input; submit it again: {error}")));
                }
                Err(Failure::Storage(error)) => self.hub.state().set_stall(self.id, Some(&error)),
                Err(Failure::Crashed(cause)) if crashes + 1 == ATTEMPTS => return Err(Ending::Broken(cause)),
                Err(Failure::Crashed(cause)) => {
                    crashes += 1;
                    self.hub.state().set_trouble(self.id, &cause);
                }
            }
            drop(permit);
            tokio::time::sleep(RETRY).await;
        }
    }

    /// Runs one operation on a blob, and stores what it writes.
    async fn attempt(&self, input: Digest, operation: Operation) -> Result<(Digest, v1::Done), Failure> {
        let blobs = self.hub.blobs();
        let (mut input, mut output, mut annex_bytes) = (blobs.read(input)?, blobs.writer()?, None);
        if let (Operation::Prepare(_), Some(annex)) = (&operation, self.spec.annex) {
            (input, annex_bytes) = (blobs.read(annex)?.chain(input).boxed(), Some(blobs.size(annex)?));
        }
        let spawned = self.hub.0.launcher.spawn(&self.spec.application);
        let (mut orders, process) =
            spawned.map_err(|error| Failure::Crashed(format!("cannot start a worker: {error}")))?;
        let open = v1::Open {
            params: self.spec.params.clone(),
            memory_limit: WORKER_MEMORY,
            operation: Some(operation),
            annex_bytes,
        };
        let done = tokio::select! {
            Err(error) = orders.open(open, input) => return Err(error.into()),
            done = collect(process, &mut output) => done?,
        };
        Ok((self.hub.finish_blob(output).await?, done))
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
            Some(_) => {}
            None => return Err(Failure::Crashed(process.cause_of_death().await)),
        }
    }
}
