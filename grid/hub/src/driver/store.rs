//! The blob store, as the hub uses it beside its collector.

use std::io;

use bytes::Bytes;
use covey_core::Digest;
use covey_proto::v1;
use covey_store::{BlobStream, BlobWriter, Blobs};
use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};

/// Whether trying again cannot bring the blob back.
pub(crate) fn is_lost(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::InvalidData)
}

/// What a job's status says while its blobs cannot be written.
pub(super) fn cannot_store(error: &io::Error) -> String {
    format!("the hub cannot store a blob: {error}")
}

pub(crate) struct Store {
    pub blobs: Blobs,
    /// The collector writes, so that it cannot delete a blob that has just been stored again.
    storing: RwLock<()>,
}

impl Store {
    pub fn new(blobs: Blobs) -> Self {
        Self { blobs, storing: RwLock::default() }
    }

    pub async fn finish(&self, writer: BlobWriter) -> io::Result<Digest> {
        Ok(self.finish_and_spare(writer).await?.0)
    }

    /// The collector waits until the guard is dropped.
    pub async fn finish_and_spare(
        &self,
        mut writer: BlobWriter,
    ) -> io::Result<(Digest, RwLockReadGuard<'_, ()>)> {
        // The slow part comes first, or a collector that waits for the lock would hold up every save.
        writer.send_ahead().await?;
        let storing = self.storing.read().await;
        Ok((writer.finish().await?, storing))
    }

    pub async fn put(&self, content: &[u8]) -> io::Result<Digest> {
        let mut writer = self.blobs.writer()?;
        writer.write(content).await?;
        self.finish(writer).await
    }

    /// Content that is known to be small, wherever it is.
    pub async fn load(&self, data: &v1::Data) -> io::Result<Bytes> {
        match data.blob() {
            Some(blob) => self.blobs.load(blob).await,
            None => Ok(data.inline.clone()),
        }
    }

    /// For a reader that may stop before the end, where damage would show.
    pub async fn read_verified(&self, blob: Digest) -> io::Result<BlobStream> {
        match self.blobs.verify(blob).await {
            Ok(()) => self.blobs.read(blob),
            Err(error) if is_lost(&error) => {
                Err(io::Error::new(error.kind(), format!("{error}, so the job's work must be done again")))
            }
            Err(error) => Err(error),
        }
    }

    /// Whether a blob is gone for good. A store that fails as a whole, such as a volume that is not mounted, may
    /// come back with all that it had.
    pub fn is_lost_for_good(&self, error: &io::Error) -> bool {
        is_lost(error) && self.blobs.writer().is_ok()
    }

    /// No blob is finished while this is held.
    pub(super) async fn exclude_writers(&self) -> RwLockWriteGuard<'_, ()> {
        self.storing.write().await
    }
}
