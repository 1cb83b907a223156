//! Deleting the blobs that no job needs.
//!
//! A blob that was used lately is spared, since its job may be on its way. Any other first loses its
//! rights and gets a tombstone, in a write that the ledger refuses a deposed hub.

use std::{io, time::Duration};

use covey_core::Digest;

use crate::{Hub, HubError};

const LONGEST_PAUSE: Duration = Duration::from_secs(60);

impl Hub {
    pub(crate) async fn keep_collecting(self, keep: Duration) {
        // Jobs that the ledger lacks get this long to be submitted again.
        tokio::time::sleep(keep).await;
        loop {
            match self.collect(|| self.blobs().unused_for(keep)).await {
                Err(HubError::Ledger(_)) => return,
                Err(error) => tracing::warn!(%error, "cannot collect blobs"),
                Ok(()) => {}
            }
            tokio::time::sleep(keep.min(LONGEST_PAUSE)).await;
        }
    }

    /// Deletes those of the candidates that nothing needs.
    pub(crate) async fn collect(
        &self,
        candidates: impl FnOnce() -> io::Result<Vec<Digest>>,
    ) -> Result<(), HubError> {
        let (_alone, epoch) = (self.0.storing.write().await, self.0.journal.epoch);
        // Again, since the disk may have been full when this hub started.
        self.blobs().fence(epoch)?;
        let unused = candidates()?;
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
