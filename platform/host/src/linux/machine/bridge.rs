//! Forwarding a Unix socket's bytes between a virtual machine and its host.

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

/// The socket's data in pieces, followed by an empty piece that marks the end.
pub(super) fn read(socket: OwnedReadHalf) -> impl Stream<Item = Bytes> {
    let pieces =
        ReaderStream::with_capacity(socket, 64 << 10).scan((), |(), piece| std::future::ready(piece.ok()));
    pieces.chain(stream::iter([Bytes::new()]))
}

/// Writes the pieces to the socket until an empty one comes, and then closes the socket for writing.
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

/// Returns a socket on the host that is connected to a socket in the guest. [`Piece`] explains the arguments.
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
        guest.forward(pieces).await.map_err(|status| io::Error::other(status.message()))?.into_inner();
    tokio::spawn(async move {
        write(writer, &mut replies, |chunk| chunk.data).await;
        // Dropping the replies before they end would also cut off the other direction.
        replies.message().await.ok();
    });
    Ok(theirs)
}
