//! Taking in a blob from a user or a peer.

use bytes::Bytes;
use covey_core::Digest;
use covey_store::BlobWriter;
use futures::{Stream, TryStreamExt};
use tonic::Status;

use crate::driver::Driver;

const MAX_UPLOAD_BYTES: u64 = 64 << 30;

pub(crate) fn cannot_store(error: impl std::fmt::Display) -> Status {
    Status::internal(format!("the hub cannot store the blob: {error}"))
}

/// Returns the blob, which must have this digest and is not stored yet, and its length.
pub(crate) async fn receive(
    driver: &Driver,
    first: Bytes,
    mut rest: impl Stream<Item = Result<Bytes, Status>> + Unpin,
    expected: Digest,
) -> Result<(BlobWriter, u64), Status> {
    let mut writer = driver.store.blobs.writer().map_err(cannot_store)?;
    let (mut next, mut total) = (Some(first), 0);
    while let Some(data) = next {
        total += data.len() as u64;
        if total > MAX_UPLOAD_BYTES {
            return Err(Status::out_of_range(format!(
                "the limit of a file is {} GiB",
                MAX_UPLOAD_BYTES >> 30
            )));
        }
        writer.write(&data).await.map_err(cannot_store)?;
        next = rest.try_next().await?;
    }
    if writer.digest() != expected {
        return Err(Status::data_loss("the upload does not match the job's digest: did the file change?"));
    }
    driver.update(|state| state.meters.count_traffic("uploads", total));
    Ok((writer, total))
}
