//! Storing a job's proof log: what its workers record of their work, in one order, for its check.
//!
//! A peer lets nothing that rests on a fragment go until that is durable. So the order here is one in
//! which every fragment comes after all that it uses, and no peer's death leaves a gap in it.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    io,
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use bytes::Bytes;
use covey_core::{Digest, JobId};
use covey_proto::v1::{self, to_worker};
use covey_sdk::{Trail, host::Orders};
use covey_store::Blobs;
use prost::Message;
use tokio::{sync::oneshot, time::Instant};

use super::{Driver, store::cannot_store};

/// A proof log's blob opens with this, whose last byte is the version, and then holds a `Fragments`.
const MAGIC: &[u8] = b"CVYTRL\0\x01";
/// A blob takes no further offers once it has this much.
const BLOB_BYTES: usize = 16 << 20;
/// Each blob is a write to the ledger. A log gets so many at once, so that a short job waits for nothing,
/// and the others this far apart.
const PROMPT_BLOBS: usize = 2000;
const PACE: Duration = Duration::from_millis(200);
/// The default quota on a bucket, which has no free space to go by.
const BUCKET_QUOTA: u64 = 100 << 30;
const QUOTA_REVIEW: Duration = Duration::from_secs(5);

/// A job and its generation.
type LogId = (JobId, Digest);

struct Offer {
    fragments: Vec<v1::Fragment>,
    durable: oneshot::Sender<()>,
}

pub(super) struct ProofWriters {
    /// A log is here exactly while its writer runs. A peer makes one offer at a time.
    waiting: Mutex<BTreeMap<LogId, Vec<Offer>>>,
    quota: Option<u64>,
}

impl ProofWriters {
    pub fn new(quota: Option<u64>) -> Self {
        Self { waiting: Mutex::default(), quota }
    }

    /// The offers for the next blob. With `None`, the writer must end.
    fn take(&self, log: &LogId) -> Option<Vec<Offer>> {
        let mut all = self.waiting();
        let waiting = all.get_mut(log)?;
        // A peer that has lost its call makes the offer again.
        waiting.retain(|offer| !offer.durable.is_closed());
        let (mut count, mut bytes) = (0, 0);
        while let Some(offer) = waiting.get(count).filter(|_| bytes < BLOB_BYTES) {
            bytes += offer.fragments.iter().map(|fragment| fragment.data.len()).sum::<usize>();
            count += 1;
        }
        if count == 0 { all.remove(log).and(None) } else { Some(waiting.drain(..count).collect()) }
    }

    fn waiting(&self) -> MutexGuard<'_, BTreeMap<LogId, Vec<Offer>>> {
        self.waiting.lock().expect("a panic ends the process")
    }
}

/// Returns whether the fragments are durable.
pub(crate) async fn append(driver: &Driver, log: LogId, fragments: Vec<v1::Fragment>) -> bool {
    let (durable, confirmation) = oneshot::channel();
    match driver.proof_writers.waiting().entry(log.clone()) {
        Entry::Occupied(mut waiting) => waiting.get_mut().push(Offer { fragments, durable }),
        Entry::Vacant(vacant) => {
            vacant.insert(vec![Offer { fragments, durable }]);
            driver.spawn(write(driver.clone(), log));
        }
    }
    confirmation.await.is_ok()
}

fn encode(fragments: Vec<v1::Fragment>) -> Vec<u8> {
    [MAGIC, &v1::Fragments { fragments }.encode_to_vec()].concat()
}

/// Returns the log with a last blob that marks where the job starts over, and the size of it all.
pub(super) async fn mark_restart(driver: &Driver, blobs: &[Digest]) -> io::Result<(Vec<Digest>, u64)> {
    let mark = v1::Fragment { peer: Bytes::from_static(&Trail::RESTART), data: Bytes::new() };
    let blobs = [blobs, &[driver.store.put(&encode(vec![mark])).await?]].concat();
    let bytes = blobs.iter().map(|blob| driver.store.blobs.size(*blob)).sum::<io::Result<_>>()?;
    Ok((blobs, bytes))
}

async fn write(driver: Driver, log: LogId) {
    let (id, generation) = (&log.0, log.1);
    while let Some(offers) = driver.proof_writers.take(&log) {
        let (start, fragments) =
            (Instant::now(), offers.iter().flat_map(|it| it.fragments.clone()).collect());
        let content = encode(fragments);
        let stored = driver.store.put(&content).await;
        let queued = driver.update(|state| {
            let trouble = stored.as_ref().err().map(cannot_store);
            state.jobs.job_mut(id)?.set_stall(&mut state.cx, trouble.as_deref());
            let blobs = state.jobs.extend_proof_log(id, generation, stored.ok()?, content.len() as u64)?;
            // Under the lock, so that a removal's delete cannot come before this write.
            Some((blobs.len(), driver.journal.record_proof_log(id, generation, blobs)))
        });
        let Some((length, durable)) = queued else { continue };
        if durable.await.is_ok() {
            offers.into_iter().for_each(|offer| _ = offer.durable.send(()));
        }
        apply_quota(&driver);
        if length > PROMPT_BLOBS {
            tokio::time::sleep_until(start + PACE).await;
        }
    }
}

/// By default, a job whose log is as large as the room that is left has half of what it could have had.
pub(super) fn quota(driver: &Driver) -> u64 {
    driver.proof_writers.quota.or_else(|| driver.store.blobs.room()).unwrap_or(BUCKET_QUOTA)
}

fn apply_quota(driver: &Driver) {
    let quota = quota(driver);
    driver.update(|state| state.jobs.apply_proof_quota(&mut state.cx, quota));
}

/// Lets the jobs that are at their quota go on once there is room.
pub(crate) async fn keep_applying_quota(driver: Driver) {
    loop {
        apply_quota(&driver);
        tokio::time::sleep(QUOTA_REVIEW).await;
    }
}

/// Sends a proof log to a worker, newest first.
pub(super) async fn send(store: &Blobs, blobs: &[Digest], orders: &mut Orders) -> io::Result<()> {
    for blob in blobs.iter().rev() {
        let bytes = store.load(*blob).await?;
        let content = bytes
            .strip_prefix(MAGIC)
            .ok_or_else(|| io::Error::other("a proof log is of no known version"))?;
        for fragment in v1::Fragments::decode(bytes.slice_ref(content))?.fragments.into_iter().rev() {
            if !orders.send(to_worker::Body::Fragment(fragment)).await {
                return Ok(());
            }
        }
    }
    orders.send(to_worker::Body::Fragment(v1::Fragment::default())).await;
    Ok(())
}
