//! Copying the input into a blob. A pipe can be read only once, and the model is checked on the original.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use covey_solver::{InputError, MAX_TEXT_BYTES, check_start};
use covey_store::{BlobWriter, Blobs};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::input::{is_stdin, name};

/// An input that grows past this has its start checked, so that an endless wrong one fills no disk.
const LARGE_BYTES: u64 = 16 << 20;
const START_BYTES: usize = 16 << 10;

pub async fn spool(file: &Path, blobs: &Blobs) -> Result<BlobWriter> {
    let copied = async {
        if is_stdin(file) {
            copy(tokio::io::stdin(), blobs).await
        } else {
            copy(tokio::fs::File::open(file).await?, blobs).await
        }
    };
    copied.await.with_context(|| name(file))
}

async fn copy(mut input: impl AsyncRead + Unpin, blobs: &Blobs) -> Result<BlobWriter> {
    let (mut writer, mut buffer, mut start, mut total) = (blobs.writer()?, vec![0; 1 << 20], Vec::new(), 0);
    while let count @ 1.. = input.read(&mut buffer).await? {
        start.extend(buffer[..count].iter().take(START_BYTES - start.len()));
        if total <= LARGE_BYTES && total + count as u64 > LARGE_BYTES {
            check_start(&start)?;
        }
        total += count as u64;
        ensure!(total <= MAX_TEXT_BYTES, InputError::TooLarge);
        writer
            .write(&buffer[..count])
            .await
            .context("cannot copy it to the scratch folder; TMPDIR chooses another")?;
    }
    Ok(writer)
}
