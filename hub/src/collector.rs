//! Deleting the blobs that no job needs.
//!
//! A blob that was used lately is spared, since its job may be on its way. Any other first loses its
//! rights and gets a tombstone, in a write that the ledger refuses a deposed hub.

use std::time::{Duration, SystemTime};

use crate::{Hub, HubError};

const LONGEST_PAUSE: Duration = Duration::from_secs(60);

impl Hub {
    pub(crate) async fn keep_collecting(self, epoch: u64, keep: Duration) {
        if let Err(error) = self.blobs().fence(epoch) {
            tracing::warn!(%error, "cannot fence the blob store");
        }
        // Jobs that the ledger lacks get this long to be submitted again.
        tokio::time::sleep(keep).await;
        loop {
            match self.collect(epoch, keep).await {
                Err(HubError::Ledger(_)) => return,
                Err(error) => tracing::warn!(%error, "cannot collect blobs"),
                Ok(()) => {}
            }
            tokio::time::sleep(keep.min(LONGEST_PAUSE)).await;
        }
    }

    async fn collect(&self, epoch: u64, keep: Duration) -> Result<(), HubError> {
        let _alone = self.0.storing.write().await;
        let unused = self.blobs().unused_since(SystemTime::now() - keep)?;
        let doomed = self.state().condemn(unused);
        let tombstones =
            doomed.iter().map(|(blob, namespaces)| self.0.journal.record_tombstone(*blob, namespaces));
        futures::future::try_join_all(tombstones).await?;
        for blob in doomed.into_keys() {
            let discarded = self.blobs().discard(epoch, blob);
            self.0.journal.forget_tombstone(blob);
            discarded?;
        }
        Ok(())
    }
}
