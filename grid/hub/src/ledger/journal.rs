//! The one writer of the ledger. It keeps writes in order, batches them, and outlasts outages.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use covey_core::{Digest, JobId};
use covey_proto::v1::{SavedFlow, SavedHead, SavedJob, SavedUsage};
use futures::{FutureExt, future::BoxFuture};
use prost::Message;
use tokio::sync::{
    mpsc::{self, error::TrySendError},
    oneshot,
};
use tokio_util::sync::CancellationToken;

use super::{
    FLOWS, JOBS, Ledger, LedgerError, OUTCOMES, PIECES, PROOF_LOGS, RIGHTS, Recalled, TOMBSTONES, USAGE,
    Writes, format,
};
use crate::Outcome;

/// etcd takes 128 operations and 1.5 MiB in a transaction. A batch closes once it has passed either
/// figure here, so it can be one piece larger.
pub(super) const BATCH_WRITES: usize = 100;
pub(super) const BATCH_BYTES: usize = 768 << 10;
const PIECE_BYTES: usize = 512 << 10;
/// The digests of a proof log under one key.
const PAGE_BLOBS: usize = 256;
/// Those who write much wait until it is durable, so only a ledger that is away for very long lets this fill.
const QUEUE: usize = 1 << 20;
const RETRY: Duration = Duration::from_millis(500);

/// Waits until a write, which is already queued, is durable.
type Durable = BoxFuture<'static, Result<(), LedgerError>>;

struct Entry {
    key: String,
    value: Option<Vec<u8>>,
    durable: oneshot::Sender<()>,
}

pub(crate) struct Journal {
    queue: mpsc::Sender<Entry>,
    /// Once it is cancelled, nothing more is written.
    ended: CancellationToken,
    pub epoch: u64,
    pieces_written: AtomicU64,
    /// The keys of the pieces of each job that the ledger has.
    pieces: Mutex<BTreeMap<JobId, Vec<String>>>,
    /// The same for the pages of its proof log.
    pages: Mutex<BTreeMap<JobId, BTreeSet<String>>>,
}

impl Journal {
    pub fn start(ledger: Box<dyn Ledger>, recalled: &mut Recalled, stopped: &CancellationToken) -> Self {
        let ((queue, entries), pieces) = (mpsc::channel(QUEUE), std::mem::take(&mut recalled.pieces).into());
        let pages = std::mem::take(&mut recalled.pages).into();
        let ended = stopped.child_token();
        let journal = Self {
            queue,
            ended: ended.clone(),
            epoch: ledger.epoch(),
            pieces_written: 0.into(),
            pieces,
            pages,
        };

        tokio::spawn(ended.run_until_cancelled_owned(write_all(ledger, entries)));
        journal
    }

    pub async fn deposed(&self) {
        self.queue.closed().await;
    }

    /// New pieces go under new keys, and the head last, so a crash leaves the old state or the new.
    pub fn record_job(&self, id: &JobId, job: &SavedJob) -> Durable {
        let bytes = job.encode_to_vec();
        let mut pieces = bytes.chunks(PIECE_BYTES);
        let first = Bytes::copy_from_slice(pieces.next().unwrap_or_default());
        let write_piece = |piece: &[u8]| {
            let key = format!("{PIECES}{id}/{}-{}", self.epoch, self.pieces_written.fetch_add(1, Relaxed));
            drop(self.write(key.clone(), Some(piece.into())));
            key
        };
        let head = SavedHead { first, more: pieces.map(write_piece).collect() };
        let durable = self.write(format!("{JOBS}{id}"), Some(head.encode_to_vec()));
        let old = self.pieces.lock().expect("a panic ends the process").insert(id.clone(), head.more);
        self.delete(old.into_iter().flatten());
        durable
    }

    pub fn forget_job(&self, id: &JobId) {
        if let Some(pieces) = self.pieces.lock().expect("a panic ends the process").remove(id) {
            self.delete([format!("{JOBS}{id}")].into_iter().chain(pieces));
        }
        self.delete(self.pages.lock().expect("a panic ends the process").remove(id).into_iter().flatten());
    }

    /// Call it after each new blob.
    pub fn record_proof_log(&self, id: &JobId, generation: Digest, blobs: &[Digest]) -> Durable {
        let page = blobs.len().saturating_sub(1) / PAGE_BLOBS;
        let key = format!("{PROOF_LOGS}{id}/{}/{page:010}", generation.hex());
        self.pages
            .lock()
            .expect("a panic ends the process")
            .entry(id.clone())
            .or_default()
            .insert(key.clone());
        self.write(key, Some(blobs[page * PAGE_BLOBS..].iter().flat_map(|blob| blob.0).collect()))
    }

    pub fn record_whole_proof_log(&self, id: &JobId, generation: Digest, blobs: &[Digest]) {
        for start in (0..blobs.len()).step_by(PAGE_BLOBS) {
            drop(self.record_proof_log(id, generation, &blobs[..blobs.len().min(start + PAGE_BLOBS)]));
        }
    }

    pub fn forget_other_proof_logs(&self, id: &JobId, generation: Digest) {
        let (kept, mut pages) = (
            format!("{PROOF_LOGS}{id}/{}/", generation.hex()),
            self.pages.lock().expect("a panic ends the process"),
        );
        self.delete(
            pages.get_mut(id).into_iter().flat_map(|keys| keys.extract_if(.., |key| !key.starts_with(&kept))),
        );
    }

    pub fn record_flow(&self, id: &JobId, flow: &SavedFlow) -> Durable {
        self.write(format!("{FLOWS}{id}"), Some(flow.encode_to_vec()))
    }

    pub fn forget_flow(&self, id: &JobId) {
        self.delete([format!("{FLOWS}{id}")]);
    }

    pub fn record_usage(&self, usage: &SavedUsage) -> Durable {
        self.write(USAGE.into(), Some(usage.encode_to_vec()))
    }

    pub fn record_outcome(&self, job: &JobId, outcome: &Outcome) -> Durable {
        self.write(
            format!("{OUTCOMES}{job}"),
            Some(serde_json::to_vec(outcome).expect("an outcome is plain data")),
        )
    }

    pub fn forget_outcome(&self, job: &JobId) {
        self.delete([format!("{OUTCOMES}{job}")]);
    }

    pub fn record_right(&self, namespace: &str, blob: Digest) -> Durable {
        self.write(format!("{RIGHTS}{namespace}/{blob}"), Some(Vec::new()))
    }

    /// Also ends these namespaces' rights to the blob.
    pub fn record_tombstone(&self, blob: Digest, namespaces: &[String]) -> Durable {
        self.delete(namespaces.iter().map(|namespace| format!("{RIGHTS}{namespace}/{blob}")));
        self.write(format!("{TOMBSTONES}{blob}"), Some(Vec::new()))
    }

    pub fn forget_tombstone(&self, blob: Digest) {
        self.delete([format!("{TOMBSTONES}{blob}")]);
    }

    /// Waits for all earlier writes, by way of one that changes nothing.
    pub fn barrier(&self) -> Durable {
        self.write(TOMBSTONES.into(), None)
    }

    fn delete(&self, keys: impl IntoIterator<Item = String>) {
        keys.into_iter().for_each(|key| drop(self.write(key, None)));
    }

    fn write(&self, key: String, value: Option<Vec<u8>>) -> Durable {
        let ((durable, confirmation), (key, value)) =
            (oneshot::channel(), format::seal(&key, value.as_deref()));
        // After a write that was dropped, any later one could make the ledger inconsistent.
        if !self.ended.is_cancelled()
            && let Err(TrySendError::Full(_)) = self.queue.try_send(Entry { key, value, durable })
        {
            tracing::error!("the ledger is {QUEUE} writes behind, so this hub gives up");
            self.ended.cancel();
        }
        confirmation.map(|confirmed| confirmed.map_err(|_| LedgerError::Deposed)).boxed()
    }
}

async fn write_all(ledger: Box<dyn Ledger>, mut entries: mpsc::Receiver<Entry>) {
    while let Some(first) = entries.recv().await {
        let (mut writes, mut waiting, mut bytes, mut next) = (Writes::new(), Vec::new(), 0, Some(first));
        while let Some(Entry { key, value, durable }) = next {
            bytes += key.len() + value.as_ref().map_or(0, Vec::len);
            writes.insert(key, value);
            waiting.push(durable);
            next = (writes.len() < BATCH_WRITES && bytes < BATCH_BYTES)
                .then(|| entries.try_recv().ok())
                .flatten();
        }
        while let Err(error) = ledger.commit(&writes).await {
            if matches!(error, LedgerError::Deposed) {
                return;
            }
            tracing::warn!(%error, "retrying a write to the ledger");
            tokio::time::sleep(RETRY).await;
        }
        waiting.into_iter().for_each(|durable| durable.send(()).unwrap_or_default());
    }
}
