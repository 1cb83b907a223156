//! Deleting the blobs that no job needs.
//!
//! A blob that was used lately is spared, since its job may be on its way. Any other first loses its
//! rights and gets a tombstone, in a write that the ledger refuses a deposed hub.

use std::{io, time::Duration};

use covey_core::Digest;

use super::Driver;
use crate::HubError;

const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// The most blobs that go in one round, which bounds its writes to the ledger.
const ROUND: usize = 50_000;

pub(crate) async fn keep_collecting(driver: Driver, keep: Duration) {
    // Jobs that the ledger lacks get this long to be submitted again.
    tokio::time::sleep(keep).await;
    loop {
        match collect(&driver, || driver.store.blobs.unused_for(keep)).await {
            Err(HubError::Ledger(_)) => return,
            Err(error) => tracing::warn!(%error, "cannot collect blobs"),
            Ok(()) => {}
        }
        tokio::time::sleep(keep.min(LONGEST_PAUSE)).await;
    }
}

/// Deletes those of the candidates that nothing needs.
pub(crate) async fn collect(
    driver: &Driver,
    candidates: impl FnOnce() -> io::Result<Vec<Digest>>,
) -> Result<(), HubError> {
    let (_alone, journal, blobs) =
        (driver.store.exclude_writers().await, &driver.journal, &driver.store.blobs);
    // Again, since the disk may have been full when this hub started.
    blobs.fence(journal.epoch)?;
    let unused = candidates()?;
    let unneeded = driver.update(|state| {
        state.blobs.take_unneeded((&state.jobs, &state.flows, &state.accounts), unused, ROUND)
    });
    let tombstones = unneeded.iter().map(|(blob, namespaces)| journal.record_tombstone(*blob, namespaces));
    futures::future::try_join_all(tombstones).await?;
    for blob in unneeded.into_keys() {
        let discarded = blobs.discard(journal.epoch, blob);
        journal.forget_tombstone(blob);
        discarded?;
    }
    Ok(())
}
