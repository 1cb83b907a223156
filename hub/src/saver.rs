//! Saving unfinished jobs, and going on from what an earlier hub saved.

use std::{io, time::Duration};

use covey_core::{Digest, JobId, tracker::SAVE};
use covey_proto::{digest, v1};
use covey_store::DAMAGE;
use prost::Message;

use crate::{Hub, LedgerError, stages};

/// etcd keeps every write until it is compacted, so large states are saved less often.
const BYTES_PER_SECOND: f64 = 512e3;
/// A bank's blob opens with this, whose last byte is the version, and then holds an `Items`.
const BANK_MAGIC: &[u8] = b"CVYBNK\0\x01";

impl Hub {
    /// Makes all that the hub knows durable. Call it before an orderly end.
    pub async fn flush(&self) -> Result<(), LedgerError> {
        self.save(true).await?;
        self.0.journal.barrier().await
    }

    pub(crate) async fn keep_saving(self) {
        let mut pause = SAVE;
        loop {
            let due = tokio::time::Instant::now() + pause;
            while tokio::time::timeout_at(due, self.0.hurry.notified()).await.is_ok()
                && due.elapsed().is_zero()
            {
                let Ok(_) = self.save_flows_alone().await else { return };
            }
            let Ok(bytes) = self.save(false).await else { return };
            pause = SAVE.max(Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND));
        }
    }

    /// Returns how many bytes went to the ledger.
    async fn save(&self, everything: bool) -> Result<usize, LedgerError> {
        let _saving = self.0.saving.lock().await;
        let (banks, mut replaced) = (self.state().take_unsaved_banks(everything), Vec::new());
        for (id, bank) in banks {
            // The job goes on without: its last bank is only less fresh.
            match self.store_bank(&bank).await {
                Ok(blob) => replaced.extend(self.state().set_bank_blob(&id, blob)),
                Err(error) => {
                    self.state().retry_bank(&id);
                    self.state().set_trouble(&id, &format!("the hub cannot store a blob: {error}"));
                }
            }
        }
        // Queued under the lock, so that a removal's delete cannot come before these writes.
        let (receipts, bytes, writes) = {
            let mut state = self.state();
            let jobs = state.take_unsaved_jobs(everything);
            let writes: Vec<_> = jobs.iter().map(|(id, job)| self.0.journal.record_job(id, job)).collect();
            (state.take_receipts(), jobs.iter().map(|(_, job)| job.encoded_len()).sum(), writes)
        };
        let (_, complete) =
            tokio::try_join!(futures::future::try_join_all(writes), self.save_flows(everything))?;
        if complete {
            self.state().send_receipts(receipts);
        }
        // What this misses, the collector finds later.
        if !replaced.is_empty() {
            self.collect(|| Ok(replaced)).await.ok();
        }
        Ok(bytes)
    }

    pub(crate) async fn resume(
        &self,
        id: JobId,
        saved: v1::SavedJob,
        trail: Vec<Digest>,
        reconnect: Duration,
    ) -> Result<(), LedgerError> {
        if !saved.flow.is_empty() {
            self.state().shelve(id, saved);
            return Ok(());
        }
        let size = |blob: &[u8]| self.blobs().size(digest(blob).ok()?).ok();
        let trail_bytes = trail.iter().map(|blob| self.blobs().size(*blob).ok()).sum::<Option<u64>>();
        // Peers fetch no chunk of a blob that was cut to nothing, so nobody would notice.
        let bytes = size(&saved.input).and(size(&saved.prepared)).filter(|bytes| *bytes > 0);
        let Some((bytes, trail_bytes)) = bytes.zip(trail_bytes) else {
            tracing::warn!(target: DAMAGE, job = %id, "some of the job's blobs are missing, so it is prepared again");
            self.state().shelve(id, saved);
            return Ok(());
        };
        let bank = self.load_bank(&saved.bank).await?.unwrap_or_default();
        let resumed = self.state().resume(id.clone(), saved, bytes, (bank, trail, trail_bytes), reconnect);
        match resumed {
            Ok(case) => _ = self.spawn(stages::see_through(self.clone(), case)),
            Err(error) => {
                tracing::warn!(target: DAMAGE, job = %id, "the job starts again, since its record is unsound: {error}");
                self.0.journal.forget_job(&id);
            }
        }
        Ok(())
    }

    async fn store_bank(&self, bank: &v1::Items) -> io::Result<Digest> {
        let mut writer = self.blobs().writer()?;
        writer.write(&[BANK_MAGIC, &bank.encode_to_vec()].concat()).await?;
        self.finish_blob(writer).await
    }

    async fn load_bank(&self, blob: &[u8]) -> Result<Option<v1::Items>, LedgerError> {
        let Ok(blob) = digest(blob) else { return Ok(None) };
        match self.blobs().load(blob).await {
            Ok(bytes) => Ok(bytes.strip_prefix(BANK_MAGIC).and_then(|items| v1::Items::decode(items).ok())),
            Err(error) if crate::is_lost(&error) => Ok(None),
            Err(error) => Err(LedgerError::Unavailable(error.to_string())),
        }
    }
}
