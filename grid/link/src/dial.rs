//! The dialling end of a link.

use std::{io, net::IpAddr, sync::Arc, time::Duration};

use covey_core::Digest;
use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio_rustls::TlsConnector;
use tonic::transport::{Channel, Endpoint};

use crate::{HUB_NAME, Identity, Network, Socket, Trust, Wire, verify};

const TIMEOUT: Duration = Duration::from_secs(10);
/// A peer is near or else behind a firewall, and there is the relay. This allows for one lost packet.
const NEAR_CONNECT: Duration = Duration::from_millis(1500);
/// The patience for a link that may be busy with a large transfer, or has no need to fail fast.
pub const PATIENT: Duration = Duration::from_secs(30);
/// The head start that each of the hub's addresses has on the next.
const STAGGER: Duration = Duration::from_millis(200);
/// A ping waits behind this much of a download at the most.
const WINDOW_BYTES: u32 = 512 << 10;

#[derive(Debug, thiserror::Error)]
pub enum DialError {
    #[error("cannot reach {0}: {1}")]
    Unreachable(String, io::Error),
    #[error("{0} did not answer within {seconds} s", seconds = TIMEOUT.as_secs())]
    Silent(String),
    #[error("{0} answered with a key other than the pinned one, so it belongs to another grid")]
    Stranger(String),
    #[error("{0} does not speak Covey's TLS: {1}")]
    Handshake(String, io::Error),
    #[error("{0}; or else the proxy {1} opens TLS, and must be told to leave the hub alone")]
    Proxied(Box<DialError>, String),
    #[error("no address to dial")]
    NoAddress,
}

/// One connection. It does not reconnect: when it breaks, dial again.
pub struct Link {
    pub channel: Channel,
    /// This machine's address on the way to the other end.
    pub local: IpAddr,
}

/// Dials `address`, which is `host:port`. The link breaks if a ping goes unanswered for `patience`.
pub async fn dial(
    network: &dyn Network,
    address: &str,
    identity: &Identity,
    trust: Trust,
    patience: Duration,
) -> Result<Link, DialError> {
    let attempt = async |connecting: BoxFuture<'_, io::Result<Socket>>| {
        let Socket { wire, local, .. } =
            connecting.await.map_err(|error| DialError::Unreachable(address.into(), error))?;
        match secure(wire, identity, trust, patience).await {
            Ok(channel) => Ok(Link { channel, local }),
            Err(error) if is_stranger(&error) => Err(DialError::Stranger(address.into())),
            Err(error) => Err(DialError::Handshake(address.into(), error)),
        }
    };
    let direct = || async { tokio::time::timeout(NEAR_CONNECT, network.connect(address)).await? }.boxed();
    let attempts = async {
        if matches!(trust, Trust::Peer(_)) {
            return attempt(direct()).await;
        }
        match (attempt(network.connect_to_hub(address)).await, network.proxy_for(address)) {
            // A proxy that opens TLS takes the connection, and then answers with a key of its own.
            (Err(error @ (DialError::Stranger(_) | DialError::Handshake(..))), Some(proxy)) => {
                attempt(direct()).await.map_err(|_| DialError::Proxied(error.into(), proxy))
            }
            (outcome, _) => outcome,
        }
    };
    tokio::time::timeout(TIMEOUT, attempts).await.map_err(|_| DialError::Silent(address.into()))?
}

/// Dials the first of the hub's addresses that answers. If none does, returns the first one's error.
///
/// They race, since a replica that hangs still takes connections.
pub async fn dial_hub(
    network: &dyn Network,
    addresses: &[String],
    identity: &Identity,
    pin: Digest,
    patience: Duration,
) -> Result<Link, DialError> {
    let attempt = |place: usize| async move {
        if place > 0 {
            tokio::time::sleep(STAGGER * place as u32).await;
        }
        (place, dial(network, &addresses[place], identity, Trust::Hub(pin), patience).await)
    };
    let mut attempts: FuturesUnordered<_> = (0..addresses.len()).map(attempt).collect();
    let mut failure = DialError::NoAddress;
    while let Some(outcome) = attempts.next().await {
        match outcome {
            (_, Ok(link)) => return Ok(link),
            (0, Err(error)) => failure = error,
            _ => {}
        }
    }
    Err(failure)
}

/// Runs the same handshake over a stream that is already open.
pub async fn dial_over(wire: impl Wire, identity: &Identity, trust: Trust) -> io::Result<Channel> {
    tokio::time::timeout(TIMEOUT, secure(wire, identity, trust, PATIENT)).await?
}

async fn secure(
    socket: impl Wire,
    identity: &Identity,
    trust: Trust,
    patience: Duration,
) -> io::Result<Channel> {
    let config = verify::client_config(identity, trust).map_err(io::Error::other)?;
    let name = ServerName::try_from(HUB_NAME).map_err(io::Error::other)?;
    // The handshake is done first, so that its failure keeps its cause.
    let stream = TlsConnector::from(Arc::new(config)).connect(name, socket).await?;
    let endpoint = Endpoint::from_static("http://covey")
        .http2_keep_alive_interval(patience / 2)
        .keep_alive_timeout(patience)
        .initial_connection_window_size(WINDOW_BYTES);
    connect(endpoint, stream).await
}

/// gRPC without TLS or pings, for a wire that never leaves this machine and may be frozen for long.
pub async fn speak_over(wire: impl Wire) -> io::Result<Channel> {
    connect(Endpoint::from_static("http://covey"), wire).await
}

async fn connect(endpoint: Endpoint, wire: impl Wire) -> io::Result<Channel> {
    let mut wire = Some(wire);
    let connector = tower::service_fn(move |_| {
        let closed = || io::Error::new(io::ErrorKind::NotConnected, "the link is closed");
        std::future::ready(wire.take().map(TokioIo::new).ok_or_else(closed))
    });
    endpoint.connect_with_connector(connector).await.map_err(io::Error::other)
}

fn is_stranger(error: &io::Error) -> bool {
    error.get_ref().and_then(|cause| cause.downcast_ref()) == Some(&verify::STRANGER)
}
