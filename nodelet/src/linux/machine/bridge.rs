//! Carrying a Unix socket's bytes across a virtual machine's wall.

use std::io;

use bytes::Bytes;
use covey_proto::v1::{Piece, guest_client::GuestClient};
use futures::{Stream, StreamExt, stream};
use tokio::{
    io::AsyncWriteExt,
    net::{
        UnixStream,
        unix::{OwnedReadHalf, OwnedWriteHalf},
    },
};
use tokio_util::io::ReaderStream;
use tonic::transport::Channel;

/// What the socket gives, and then an empty piece.
pub(super) fn read(socket: OwnedReadHalf) -> impl Stream<Item = Bytes> {
    let pieces =
        ReaderStream::with_capacity(socket, 64 << 10).scan((), |(), piece| std::future::ready(piece.ok()));
    pieces.chain(stream::iter([Bytes::new()]))
}

/// Writes up to the empty piece, and then ends this direction.
pub(super) async fn write<T>(
    mut socket: OwnedWriteHalf,
    pieces: &mut tonic::Streaming<T>,
    data: fn(T) -> Bytes,
) {
    while let Ok(Some(piece)) = pieces.message().await.map(|piece| piece.map(data))
        && !piece.is_empty()
        && socket.write_all(&piece).await.is_ok()
    {}
}

pub(super) async fn connect(
    mut guest: GuestClient<Channel>,
    number: u64,
    service: String,
) -> io::Result<UnixStream> {
    let (theirs, ours) = UnixStream::pair()?;
    let (reader, writer) = ours.into_split();
    let first = stream::iter([Piece { number, service, data: Bytes::new() }]);
    let pieces = first.chain(read(reader).map(|data| Piece { data, ..Piece::default() }));
    let mut replies =
        guest.carry(pieces).await.map_err(|status| io::Error::other(status.message()))?.into_inner();
    tokio::spawn(async move {
        write(writer, &mut replies, |chunk| chunk.data).await;
        // Letting go sooner would cut the other direction off too.
        replies.message().await.ok();
    });
    Ok(theirs)
}
