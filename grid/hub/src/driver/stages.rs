//! Carrying out a job's stages on the hub: preparing its input, and checking its answer.
//!
//! Each runs as a task, retries what may pass, and ends by telling the state what came of it.

use std::{io, time::Duration};

use bytes::Bytes;
use covey_core::{Digest, JobId};
use covey_proto::{
    counters,
    v1::{self, open::Operation},
};
use covey_store::BlobStream;
use futures::{StreamExt, stream};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep},
};

use super::{
    Driver, proof_log, result_checks, result_log,
    store::cannot_store,
    workers::{Call, Failure},
};
use crate::{
    Ending, JobSpec,
    state::{
        CheckOrder, CheckResult, End, Life, Owner, PrepareOrder, Prepared, Salvage, Source, snapshot_of,
    },
};

/// How often a worker may crash before that is the job's end.
const ATTEMPTS: u32 = 3;
const RETRY: Duration = Duration::from_secs(1);
const LONG_RETRY: Duration = Duration::from_secs(600);

/// What an operation wrote, as a blob.
struct Stored {
    digest: Digest,
    bytes: u64,
    content: Option<Bytes>,
    done: v1::Done,
}

impl Failure {
    fn into_end(self) -> End {
        match self {
            Self::Refused(why) => End::BadInput(why),
            Self::Crashed(why) | Self::Blamed(v1::Blame { why, .. }) => End::Broken(why),
            Self::Storage(error) | Self::Lost(error) => End::Broken(error.to_string()),
        }
    }
}

pub(super) async fn prepare(driver: Driver, id: JobId, PrepareOrder { serial, source }: PrepareOrder) {
    let by_application = async |spec| match (Stage { driver: &driver, id: &id, spec: &spec }).prepare().await
    {
        Ok(stored) => Ok(Prepared { digest: stored.digest, bytes: stored.bytes, about: stored.done }),
        Err(failure) => Err(failure.into_end()),
    };
    let prepared = match source {
        Source::Application(spec) => by_application(spec).await,
        Source::HandedOver { spec, inputs, task } => {
            match result_checks::input_of(&driver, &inputs, task).await {
                Some(input) if input.fingerprint() == spec.input => by_application(spec).await,
                _ => Err(End::Broken("the input that was handed over is not the task's".into())),
            }
        }
        Source::Step { flow, index } => match result_log::make_step_input(&driver, &flow, index).await {
            Some((digest, bytes)) => Ok(Prepared { digest, bytes, about: v1::Done::default() }),
            None => return,
        },
    };
    driver.update(|state| state.handle_prepared(&id, serial, prepared));
}

pub(super) async fn check(driver: Driver, id: JobId, order: CheckOrder) {
    let CheckOrder { spec, generation, claimant, check, proof_log, snapshot } = order;
    let stage = Stage { driver: &driver, id: &id, spec: &spec };
    if let Some((prepared, snapshot)) = snapshot
        && let Some(blob) = stage.last_snapshot(prepared, snapshot).await
    {
        driver.update(|state| state.jobs.handle_snapshot(&id, generation, blob));
    }
    let wrong =
        async |culprit, why| CheckResult::Wrong(culprit, why, stage.salvage(generation, &proof_log).await);
    let result = match stage.check(check, &proof_log).await {
        Ok(Stored { digest, bytes, content, done }) => {
            CheckResult::Over(End::Passed { verdict: done.verdict, result: digest, bytes, content, claimant })
        }
        // The check may have refused the input and not the answer, if an earlier release prepared that input.
        Err(Failure::Refused(why)) if claimant.is_some() => match stage.prepare().await {
            Err(Failure::Refused(why)) => CheckResult::Over(End::BadInput(why)),
            _ => wrong(claimant, why).await,
        },
        Err(Failure::Blamed(blame)) => wrong(covey_proto::peer_key(&blame.peer).ok(), blame.why).await,
        Err(failure) => CheckResult::Over(failure.into_end()),
    };
    driver.update(|state| state.handle_checked(&id, generation, result));
}

/// How a job stands, in its application's terms. It is empty for a finished job that kept no snapshot.
pub(crate) async fn read_snapshot(driver: &Driver, id: &JobId) -> io::Result<BlobStream> {
    enum Found {
        Kept(Option<Digest>),
        UnderWay(Box<JobSpec>, Digest, v1::Snapshot),
    }
    let _turn = driver.workers.preparers.acquire().await;
    let found = driver.read(|state| match state.jobs.get(id)? {
        Life::Recording { outcome, .. } | Life::Finished(outcome) => match outcome.ending {
            Ending::Succeeded { snapshot, .. } => Some(Found::Kept(snapshot)),
            Ending::BadInput(_) | Ending::Broken(_) => None,
        },
        life => {
            let (job, work) = life.prepared().filter(|(job, _)| matches!(job.owner, Owner::User))?;
            Some(Found::UnderWay(job.spec.clone().into(), work.prepared.digest, snapshot_of(work)))
        }
    });
    match found
        .ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, "the job has not begun, or it has failed"))?
    {
        Found::Kept(None) => Ok(stream::empty().boxed()),
        Found::Kept(Some(blob)) if driver.store.blobs.size(blob)? == 0 => {
            Err(io::Error::other("the job's last snapshot failed; the hub's log says why"))
        }
        Found::Kept(Some(blob)) => driver.store.read_verified(blob).await,
        Found::UnderWay(spec, prepared, snapshot) => {
            let stage = Stage { driver, id, spec: &spec };
            match stage.run_once(&stage.call(Operation::Snapshot(snapshot), prepared, &[])).await {
                Ok(stored) => driver.store.blobs.read(stored.digest),
                Err(
                    Failure::Refused(why) | Failure::Crashed(why) | Failure::Blamed(v1::Blame { why, .. }),
                ) => Err(io::Error::other(why)),
                Err(Failure::Lost(error)) => {
                    driver.update(|state| state.jobs.handle_lost_blob(&mut state.cx, prepared));
                    Err(error)
                }
                Err(Failure::Storage(error)) => Err(error),
            }
        }
    }
}

struct Stage<'a> {
    driver: &'a Driver,
    id: &'a JobId,
    spec: &'a JobSpec,
}

impl Stage<'_> {
    async fn prepare(&self) -> Result<Stored, Failure> {
        let call = self.call(Operation::Prepare(v1::Empty {}), self.spec.input, &[]);
        self.run_with_retries(&self.driver.workers.preparers, &call).await
    }

    async fn check(&self, check: v1::Check, proof_log: &[Digest]) -> Result<Stored, Failure> {
        let (start, workers, has_proof_log) = (Instant::now(), &self.driver.workers, check.has_proof_log);
        let turns = if has_proof_log { &workers.proof_checkers } else { &workers.checkers };
        let checked = self
            .run_with_retries(turns, &self.call(Operation::Check(check), self.spec.input, proof_log))
            .await;
        if has_proof_log {
            let millis = start.elapsed().as_millis() as u64;
            self.driver.update(|state| {
                state.jobs.job_mut(self.id).map(|job| job.counters.add(counters::AUDIT_MILLIS, millis))
            });
        }
        checked
    }

    /// What is sound of a proof log. It only saves work, so it is tried once.
    async fn salvage(&self, generation: Digest, proof_log: &[Digest]) -> Option<Salvage> {
        // The log is kept with the salvage, and must leave room for the rest of the search.
        let stored =
            proof_log.iter().map(|blob| self.driver.store.blobs.size(*blob).ok()).sum::<Option<u64>>()?;
        if stored == 0 || stored > proof_log::quota(self.driver) / 2 {
            return None;
        }
        let _turn = self.driver.workers.proof_checkers.acquire().await;
        let call = self.call(Operation::Salvage(Bytes::from_owner(generation.0)), self.spec.input, proof_log);
        let items =
            Some(self.driver.workers.run(&call).await.ok()?.items.items).filter(|it| !it.is_empty())?;
        let (blobs, bytes) = proof_log::mark_restart(self.driver, proof_log).await.ok()?;
        Some(Salvage { items, blobs, bytes })
    }

    /// A job ends without its snapshot rather than not at all. An empty blob then stands for that.
    async fn last_snapshot(&self, prepared: Digest, snapshot: v1::Snapshot) -> Option<Digest> {
        let call = self.call(Operation::Snapshot(snapshot), prepared, &[]);
        let mut made = self.run_with_retries(&self.driver.workers.checkers, &call).await;
        if matches!(made, Err(Failure::Lost(_))) && self.prepare().await.is_ok() {
            made = self.run_with_retries(&self.driver.workers.checkers, &call).await;
        }
        match made.map_err(Failure::into_end) {
            Ok(stored) => Some(stored.digest),
            Err(end) => {
                tracing::warn!(job = %self.id, ?end, "the last snapshot failed");
                self.driver.store.put(&[]).await.ok()
            }
        }
    }

    fn call<'a>(&'a self, operation: Operation, input: Digest, proof_log: &'a [Digest]) -> Call<'a> {
        Call { spec: self.spec, operation, input: v1::Data::in_blob(input, 0), proof_log }
    }

    async fn run_once(&self, call: &Call<'_>) -> Result<Stored, Failure> {
        let output = self.driver.workers.run(call).await?;
        let digest = self.driver.store.finish(output.writer).await.map_err(Failure::Storage)?;
        Ok(Stored { digest, bytes: output.bytes, content: output.content, done: output.done })
    }

    /// Tries a crashing worker a few times, and a failing disk or a lost input for as long as it takes.
    async fn run_with_retries(&self, turns: &Semaphore, call: &Call<'_>) -> Result<Stored, Failure> {
        let mut crashes = 0;
        loop {
            let turn = turns.acquire().await;
            let outcome = self.run_once(call).await;
            drop(turn);
            match outcome {
                Ok(stored) => {
                    self.set_stall(None);
                    return Ok(stored);
                }
                Err(Failure::Storage(error)) => self.set_stall(Some(&cannot_store(&error))),
                Err(Failure::Lost(error)) if !matches!(call.operation, Operation::Snapshot(_)) => {
                    self.await_input(&error).await
                }
                Err(Failure::Crashed(cause)) if crashes + 1 < ATTEMPTS => {
                    crashes += 1;
                    self.set_trouble(&cause);
                }
                // The check may lack only disk or memory. Giving up would lose the whole search, so it is retried.
                Err(Failure::Crashed(cause)) if !call.proof_log.is_empty() => {
                    self.set_stall(Some(&format!("the check keeps failing: {cause}")));
                    sleep(LONG_RETRY).await;
                }
                Err(failure) => return Err(failure),
            }
            sleep(RETRY).await;
        }
    }

    /// Waits, with all that the job has achieved, until somebody has supplied its files again.
    async fn await_input(&self, error: &io::Error) {
        let set_lacks_input =
            |lacks| self.driver.update(|state| state.jobs.set_lacks_input(&mut state.cx, self.id, lacks));
        self.set_trouble(&format!("the hub lost its copy of the input: {error}"));
        set_lacks_input(true);
        let inputs = [Some(self.spec.input), self.spec.auxiliary];
        loop {
            sleep(RETRY).await;
            if inputs.into_iter().flatten().all(|blob| self.driver.store.blobs.contains(blob)) {
                return set_lacks_input(false);
            }
        }
    }

    fn set_trouble(&self, trouble: &str) {
        self.driver
            .update(|state| state.jobs.job_mut(self.id).map(|job| job.set_trouble(&mut state.cx, trouble)));
    }

    fn set_stall(&self, trouble: Option<&str>) {
        self.driver
            .update(|state| state.jobs.job_mut(self.id).map(|job| job.set_stall(&mut state.cx, trouble)));
    }
}
