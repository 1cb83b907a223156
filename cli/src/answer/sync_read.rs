//! Reading an async stream through `std::io::Read`, from a thread that may block.

use std::io::{self, Read};

use bytes::{Buf, Bytes};
use covey_store::BlobStream;
use futures::{StreamExt, TryStreamExt};
use tokio::runtime::Handle;

pub struct SyncRead(BlobStream, Bytes, Handle);

impl SyncRead {
    pub fn new(stream: BlobStream) -> Self {
        Self(stream.fuse().boxed(), Bytes::new(), Handle::current())
    }
}

impl Read for SyncRead {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(stream, chunk, runtime) = self;
        while chunk.is_empty()
            && let Some(next) = runtime.block_on(stream.try_next())?
        {
            *chunk = next;
        }
        chunk.reader().read(buffer)
    }
}
