//! The listening end of a link.

use std::{
    io,
    net::IpAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use covey_core::PeerKey;
use futures::{Stream, StreamExt, stream::BoxStream};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tonic::{
    Code, Request, Status,
    body::Body,
    codegen::http::{HeaderValue, Response, header::DATE},
    transport::{Server, server::Connected},
};
use tower::{
    layer::util::{self, Stack},
    util::MapResponseLayer,
};

use crate::{Identity, Listener, Wire, verify};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HANDSHAKES: usize = 512;

type Layers = Stack<MapResponseLayer<fn(Response<Body>) -> Response<Body>>, util::Identity>;

/// A [`server`] with its services.
pub type Router = tonic::transport::server::Router<Layers>;

/// A gRPC server that notices callers who have vanished.
pub fn server() -> Server<Layers> {
    Server::builder()
        .http2_keepalive_interval(Some(Duration::from_secs(20)))
        .max_concurrent_streams(256)
        .layer(MapResponseLayer::new((|response| with_fixed_date(explain_unknown_call(response))) as _))
}

/// A call that no service has comes from another release. Released clients retry `Unimplemented` for ever, as they do
/// an outage, so it becomes an error that they report.
fn explain_unknown_call(response: Response<Body>) -> Response<Body> {
    let status = Status::from_header_map(response.headers());
    if status.is_some_and(|status| status.code() == Code::Unimplemented) {
        let advice = "this program and the grid are different releases of Covey: upgrade the older one";
        return Status::invalid_argument(advice).into_http();
    }
    response
}

/// HTTP/2 would add the wall clock's date, which no caller reads. Its length varies, so no simulation would replay.
fn with_fixed_date(mut response: Response<Body>) -> Response<Body> {
    response.headers_mut().insert(DATE, HeaderValue::from_static("Thu, 01 Jan 1970 00:00:00 GMT"));
    response
}

/// The key that the caller proved in its handshake.
pub fn caller<T>(request: &Request<T>) -> Result<PeerKey, Status> {
    let key = request.extensions().get::<Caller>().map(|caller| caller.key);
    key.ok_or_else(|| Status::unauthenticated("no client certificate"))
}

/// Where a call came from, unless it came through a tunnel.
pub fn origin<T>(request: &Request<T>) -> Option<IpAddr> {
    request.extensions().get::<Caller>()?.origin
}

/// The connections that finish a mutual handshake, for [`server`]. Dropping the stream closes the port.
pub fn accept(listener: impl Listener, identity: &Identity) -> io::Result<Incoming<Box<dyn Wire>>> {
    let sockets = futures::stream::unfold(listener, |mut listener| async move {
        loop {
            match listener.next_socket().await {
                Ok(socket) => return Some(((socket.wire, Some(socket.remote)), listener)),
                Err(error) => {
                    // Usually the process is out of file descriptors, and trying again at once would spin.
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(200)).await;
                }
            }
        }
    });
    secure_all(sockets, identity)
}

/// The same over any streams of bytes.
pub fn accept_over<S: Wire>(
    wires: impl Stream<Item = S> + Send + 'static,
    identity: &Identity,
) -> io::Result<Incoming<S>> {
    secure_all(wires.map(|wire| (wire, None)), identity)
}

/// Each wire comes with the address of its other end, if it has one.
fn secure_all<S: Wire>(
    wires: impl Stream<Item = (S, Option<IpAddr>)> + Send + 'static,
    identity: &Identity,
) -> io::Result<Incoming<S>> {
    let acceptor = TlsAcceptor::from(Arc::new(verify::server_config(identity).map_err(io::Error::other)?));
    let attempts = wires.map(move |(wire, origin)| tokio::spawn(handshake(acceptor.clone(), wire, origin)));
    let secured = attempts.buffer_unordered(MAX_HANDSHAKES).filter_map(async |outcome| {
        outcome.ok()?.inspect_err(|error| tracing::debug!(%error, "handshake failed")).ok().map(Ok)
    });
    Ok(secured.boxed())
}

async fn handshake<S: Wire>(
    acceptor: TlsAcceptor,
    wire: S,
    origin: Option<IpAddr>,
) -> io::Result<Secured<S>> {
    let stream = tokio::time::timeout(HANDSHAKE_TIMEOUT, acceptor.accept(wire)).await??;
    let leaf = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let key = verify::key_of(leaf.ok_or(io::ErrorKind::PermissionDenied)?).map_err(io::Error::other)?;
    Ok(Secured { stream, caller: Caller { key: PeerKey(key), origin } })
}

type Incoming<S> = BoxStream<'static, io::Result<Secured<S>>>;

/// A connection that tells gRPC its caller's key.
pub struct Secured<S> {
    stream: TlsStream<S>,
    caller: Caller,
}

#[derive(Clone, Copy)]
pub struct Caller {
    pub(crate) key: PeerKey,
    origin: Option<IpAddr>,
}

impl<S: Wire> Connected for Secured<S> {
    type ConnectInfo = Caller;

    fn connect_info(&self) -> Caller {
        self.caller
    }
}

impl<S: Wire> AsyncRead for Secured<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl<S: Wire> AsyncWrite for Secured<S> {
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
