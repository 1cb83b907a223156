//! The listening end of a link.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use covey_core::PeerKey;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
    sync::{Semaphore, mpsc},
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{
    Request, Status,
    transport::{Server, server::Connected},
};

use crate::{Identity, verify};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HANDSHAKES: usize = 512;

/// A gRPC server that notices callers who have vanished.
pub fn server() -> Server {
    Server::builder().http2_keepalive_interval(Some(Duration::from_secs(20))).max_concurrent_streams(256)
}

/// The key that the caller proved in its handshake.
pub fn caller<T>(request: &Request<T>) -> Result<PeerKey, Status> {
    request.extensions().get().copied().ok_or_else(|| Status::unauthenticated("no client certificate"))
}

/// The connections that finish a mutual handshake, for [`server`]. Dropping the stream closes the port.
pub fn accept(listener: TcpListener, identity: &Identity) -> io::Result<ReceiverStream<io::Result<Secured>>> {
    let acceptor = TlsAcceptor::from(Arc::new(verify::server_config(identity).map_err(io::Error::other)?));
    let (secured, incoming) = mpsc::channel(16);
    let room = Arc::new(Semaphore::new(MAX_HANDSHAKES));
    tokio::spawn(async move {
        while let Ok(permit) = room.clone().acquire_owned().await {
            let accepted = tokio::select! {
                accepted = listener.accept() => accepted,
                () = secured.closed() => return,
            };
            let (acceptor, secured) = (acceptor.clone(), secured.clone());
            match accepted {
                Ok((socket, from)) => drop(tokio::spawn(async move {
                    match handshake(acceptor, socket).await {
                        Ok(connection) => drop(secured.send(Ok(connection)).await),
                        Err(error) => tracing::debug!(%from, %error, "handshake failed"),
                    }
                    drop(permit);
                })),
                Err(error) => {
                    // Usually the process is out of file descriptors, and trying again at once would spin.
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(200)).await;
                }
            }
        }
    });
    Ok(ReceiverStream::new(incoming))
}

async fn handshake(acceptor: TlsAcceptor, socket: TcpStream) -> io::Result<Secured> {
    socket.set_nodelay(true)?;
    let stream = tokio::time::timeout(HANDSHAKE_TIMEOUT, acceptor.accept(socket)).await??;
    let leaf = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let key = verify::key_of(leaf.ok_or(io::ErrorKind::PermissionDenied)?).map_err(io::Error::other)?;
    Ok(Secured { stream, key: PeerKey(key) })
}

/// A connection that tells gRPC its caller's key.
pub struct Secured {
    stream: TlsStream<TcpStream>,
    key: PeerKey,
}

impl Connected for Secured {
    type ConnectInfo = PeerKey;

    fn connect_info(&self) -> PeerKey {
        self.key
    }
}

impl AsyncRead for Secured {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Secured {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, data: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, data)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
