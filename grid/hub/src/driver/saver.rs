//! Saving jobs and flows, and telling peers which of their updates are durable.

use std::time::Duration;

use covey_core::{Digest, tracker::SAVE};
use futures::future::try_join_all;
use prost::Message;
use tokio::{
    sync::{Mutex, Notify},
    time::{Instant, sleep, timeout_at},
};

use super::{Driver, collector, result_log, store::cannot_store};
use crate::{LedgerError, state::Draft};

/// etcd keeps every write until it is compacted, so large states are saved less often.
const BYTES_PER_SECOND: f64 = 512e3;
/// A bank's blob opens with this, whose last byte is the version, and then holds an `Items`.
pub(super) const BANK_MAGIC: &[u8] = b"CVYBNK\0\x01";
const RETRY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Saver {
    /// Held by the one save that is under way.
    turn: Mutex<()>,
    hurry: Notify,
}

impl Saver {
    /// Brings the next save of flows forward.
    pub fn hurry(&self) {
        self.hurry.notify_one();
    }
}

pub(crate) async fn keep_saving(driver: Driver) {
    let mut pause = SAVE;
    loop {
        let due = Instant::now() + pause;
        while timeout_at(due, driver.saver.hurry.notified()).await.is_ok() && due.elapsed().is_zero() {
            let Ok(_) = save_flows_alone(&driver).await else { return };
        }
        let Ok(bytes) = save(&driver, false).await else { return };
        pause = SAVE.max(Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND));
    }
}

/// Makes all that the hub knows durable.
pub(crate) async fn flush(driver: &Driver) -> Result<(), LedgerError> {
    save(driver, true).await?;
    driver.journal.barrier().await
}

/// Returns once all that the result logs have now is durable. Callers that wait together share a save.
pub(crate) async fn commit_flows(driver: &Driver) -> Result<(), LedgerError> {
    let own = driver.clone();
    // A save that was dropped with its caller, half done, would lose entries.
    let saving = driver.spawn(async move {
        while !save_flows_alone(&own).await? {
            sleep(RETRY).await;
        }
        Ok(())
    });
    saving.await.ok().flatten().unwrap_or_else(|| Err(LedgerError::Unavailable("the hub has stopped".into())))
}

/// Returns how many bytes went to the ledger. With `everything`, nothing waits for its turn.
async fn save(driver: &Driver, everything: bool) -> Result<usize, LedgerError> {
    let _turn = driver.saver.turn.lock().await;
    let mut replaced = store_banks(driver, everything).await;
    // Under the lock, so that a removal's delete cannot come before these writes.
    let (receipts, bytes, writes) = driver.update(|state| {
        let jobs = state.jobs.take_unsaved(state.cx.now, everything);
        replaced.extend(state.jobs.take_replaced_derived());
        let writes = Vec::from_iter(jobs.iter().map(|(id, job)| driver.journal.record_job(id, job)));
        (state.peers.take_receipts(), jobs.iter().map(|(_, job)| job.encoded_len()).sum(), writes)
    });
    let (_, is_complete) = tokio::try_join!(try_join_all(writes), save_flows(driver, everything))?;
    if is_complete {
        driver.update(|state| state.peers.send_receipts(&mut state.cx, receipts));
    }
    // What this misses, the collector finds later.
    if !replaced.is_empty() {
        collector::collect(driver, || Ok(replaced)).await.ok();
    }
    Ok(bytes)
}

/// Returns the blobs of the banks that were replaced.
async fn store_banks(driver: &Driver, everything: bool) -> Vec<Digest> {
    let mut replaced = Vec::new();
    for (id, bank) in driver.update(|state| state.jobs.take_unstored_banks(state.cx.now, everything)) {
        let stored = driver.store.put(&[BANK_MAGIC, &bank.encode_to_vec()].concat()).await;
        driver.update(|state| match stored {
            Ok(blob) => replaced.extend(state.jobs.handle_bank_stored(&id, blob)),
            Err(error) => state.jobs.handle_bank_failure(&mut state.cx, &id, &cannot_store(&error)),
        });
    }
    replaced
}

async fn save_flows_alone(driver: &Driver) -> Result<bool, LedgerError> {
    let _turn = driver.saver.turn.lock().await;
    save_flows(driver, false).await
}

/// Returns whether all that was due is durable. It must be the caller's turn.
async fn save_flows(driver: &Driver, everything: bool) -> Result<bool, LedgerError> {
    let drafts = driver.update(|state| state.flows.draft_saves(&state.cx, everything));
    let saved = try_join_all(drafts.into_iter().map(|draft| save_flow(driver, draft))).await?;
    Ok(saved.into_iter().all(|is_saved| is_saved))
}

async fn save_flow(driver: &Driver, mut draft: Draft) -> Result<bool, LedgerError> {
    if let Err(error) = result_log::append(&driver.store, &mut draft.segments, &draft.entries).await {
        result_log::handle_storage_error(driver, &draft.id, &error);
        return Ok(false);
    }
    // Under the lock, so that a removal's delete cannot come before this write.
    let queued = driver
        .update(|state| state.flows.seal(&draft).map(|saved| driver.journal.record_flow(&draft.id, &saved)));
    if let Some(durable) = queued {
        durable.await?;
        driver.update(|state| state.flows.handle_saved(&mut state.cx, &mut state.jobs, draft));
    }
    Ok(true)
}
