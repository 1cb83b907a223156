//! Going on from what an earlier hub saved.

use std::{collections::BTreeMap, time::Duration};

use covey_core::{Digest, JobId};
use covey_proto::{digest, v1};
use covey_store::{Blobs, DAMAGE};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use prost::Message;

use super::{Driver, is_lost, result_log::read_segments, saver::BANK_MAGIC};
use crate::{
    LedgerError,
    state::{JobBlobs, Life, Owner, ResultLog, State},
};

/// How many blobs are fetched from S3 at once.
const FETCHES: usize = 32;
/// How long the hub waits for its steps' inputs before it takes calls.
const PREPARING: Duration = Duration::from_secs(3);

/// What the ledger has of unfinished work.
pub(crate) struct Saved {
    pub jobs: BTreeMap<JobId, v1::SavedJob>,
    pub proof_logs: BTreeMap<JobId, Vec<Digest>>,
    pub flows: BTreeMap<JobId, v1::SavedFlow>,
}

/// `reconnect` is how long the peers of the earlier hub get to come back with their tasks.
pub(crate) async fn resume(
    driver: &Driver,
    mut saved: Saved,
    reconnect: Duration,
) -> Result<(), LedgerError> {
    let (blobs, mut of_flows) = (&driver.store.blobs, BTreeMap::<_, Vec<_>>::new());
    for (id, job) in saved.jobs {
        let found = find_blobs(blobs, &job, saved.proof_logs.remove(&id).unwrap_or_default()).await?;
        if found.is_none() {
            tracing::warn!(target: DAMAGE, job = %id, "some of the job's blobs are missing, so it is prepared again");
        }
        if job.flow.is_empty() {
            driver.update(|state| state.jobs.resume(&mut state.cx, (id, job), found, Owner::User, reconnect));
        } else {
            of_flows.entry(JobId::new(&job.flow)).or_default().push((id, job, found));
        }
    }

    // From S3, one after the other would make a failover as long as the list of kept jobs.
    let segments =
        Vec::from_iter(saved.flows.values().flat_map(|flow| &flow.segments).map(v1::Data::fingerprint));
    stream::iter(segments).for_each_concurrent(FETCHES, |blob| blobs.fetch(blob).map(drop)).await;
    for (id, flow) in saved.flows {
        // The record of a flow without its log stays, since the hub may only have been started on the wrong folder.
        if let Some(log) = read_log(blobs, &id, &flow).await? {
            let jobs = of_flows.remove(&id).unwrap_or_default();
            driver.update(|state| {
                state.flows.resume(&mut state.cx, &mut state.jobs, (id, flow, log), jobs, reconnect)
            });
        }
    }
    of_flows.values().flatten().for_each(|(id, ..)| driver.journal.forget_job(id));

    // Peers must find their steps when they come back, but a full disk must not hold the hub up.
    let mut changes = driver.changes.subscribe();
    let prepared = async {
        while driver.read(is_preparing) {
            changes.recv().await.ok();
        }
    };
    tokio::time::timeout(PREPARING, prepared).await.ok();
    Ok(())
}

fn is_preparing(state: &State) -> bool {
    state.jobs.lives().any(|life| matches!(life, Life::Preparing { .. }))
}

/// `None` if the job cannot go on without being prepared again.
async fn find_blobs(
    blobs: &Blobs,
    job: &v1::SavedJob,
    proof_log: Vec<Digest>,
) -> Result<Option<JobBlobs>, LedgerError> {
    let size = |blob: &[u8]| blobs.size(digest(blob).ok()?).ok();
    // A step's own input is in its flow's log.
    let has_input = size(&job.input).is_some() || !job.flow.is_empty() && job.promotion.is_none();
    // Peers fetch no chunk of a blob that was cut to nothing, so nobody would notice.
    let prepared_bytes = size(&job.prepared).filter(|bytes| *bytes > 0 && has_input);
    let proof_log_bytes = proof_log.iter().map(|blob| blobs.size(*blob).ok()).sum::<Option<u64>>();
    let Some((prepared_bytes, proof_log_bytes)) = prepared_bytes.zip(proof_log_bytes) else {
        return Ok(None);
    };
    let bank = load_bank(blobs, &job.bank).await?.unwrap_or_default();
    Ok(Some(JobBlobs { prepared_bytes, bank, proof_log, proof_log_bytes }))
}

async fn load_bank(blobs: &Blobs, blob: &[u8]) -> Result<Option<v1::Items>, LedgerError> {
    let Ok(blob) = digest(blob) else { return Ok(None) };
    match blobs.load(blob).await {
        Ok(bytes) => Ok(bytes.strip_prefix(BANK_MAGIC).and_then(|items| v1::Items::decode(items).ok())),
        Err(error) if is_lost(&error) => Ok(None),
        Err(error) => Err(LedgerError::Unavailable(error.to_string())),
    }
}

/// `None` if a part of it is lost.
async fn read_log(blobs: &Blobs, id: &JobId, flow: &v1::SavedFlow) -> Result<Option<ResultLog>, LedgerError> {
    let (mut log, mut segments) = (ResultLog::default(), read_segments(blobs, flow.segments.clone()));
    let unreadable = || LedgerError::Unreadable(id.to_string());
    loop {
        match segments.try_next().await {
            Ok(Some(mut segment)) => {
                while let Some(entry) = v1::Entry::take(&mut segment).map_err(|_| unreadable())? {
                    log.replay(&entry).ok_or_else(unreadable)?;
                }
            }
            Ok(None) => return Ok(Some(log)),
            Err(error) if is_lost(&error) => {
                tracing::warn!(target: DAMAGE, job = %id, "the job's results are missing: {error}");
                return Ok(None);
            }
            Err(error) => {
                return Err(LedgerError::Unavailable(format!("the results of the job {id}: {error}")));
            }
        }
    }
}
