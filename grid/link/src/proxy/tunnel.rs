//! Reaching the hub through a proxy. The proxy passes bytes only, so TLS still runs from end to end.

use std::{
    future::ready,
    io,
    net::{IpAddr, SocketAddr, UdpSocket},
    sync::Arc,
    time::Duration,
};

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use futures::{
    FutureExt, TryFutureExt,
    future::{BoxFuture, Either, select},
};
use hyper_util::{
    client::legacy::connect::proxy::{SocksV5, Tunnel},
    rt::TokioIo,
};
use rustls::pki_types::ServerName;
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tower::ServiceExt;
use ureq::http::Uri;

use super::{Protocol, Proxies, Proxy, bare_host};
use crate::{Listener, Network, Socket, Tcp, Wire};

/// How long the proxy has before the hub is dialled directly as well.
const HEAD_START: Duration = Duration::from_secs(2);
/// Both together are below the limit for a whole dial, so that the error names the proxy.
const TIMEOUT: Duration = Duration::from_secs(7);

/// The operating system's network, with the hub behind a proxy. Peers are always dialled directly.
pub struct Proxied(pub Proxies);

impl Network for Proxied {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Socket>> {
        Tcp.connect(address)
    }

    /// Many offices set a proxy for the web only, which refuses the hub's port. So the direct way is tried too.
    fn connect_to_hub<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Socket>> {
        async move {
            let target: Uri = address.parse().map_err(io::Error::other)?;
            let Some(proxy) = self.0.choose(&target).map_err(io::Error::other)? else {
                return Tcp.connect(address).await;
            };
            let tunnel = async {
                let opened = timeout(TIMEOUT, open(&proxy, target)).await;
                let opened = opened.unwrap_or_else(|_| {
                    Err(io::Error::other("it does not answer; check its address, and its scheme"))
                });
                opened.map_err(|error| io::Error::other(format!("the proxy {proxy} failed: {error}")))
            };
            let mut tunnel = tunnel.boxed();
            let direct = || timeout(HEAD_START, Tcp.connect(address)).map(|it| it.ok()?.ok()).boxed();
            match timeout(HEAD_START, &mut tunnel).await {
                Ok(Ok(socket)) => Ok(socket),
                Ok(Err(error)) => direct().await.ok_or(error),
                Err(_) => match select(tunnel, direct()).await {
                    Either::Left((Ok(socket), _)) | Either::Right((Some(socket), _)) => Ok(socket),
                    Either::Left((Err(error), direct)) => direct.await.ok_or(error),
                    Either::Right((None, tunnel)) => tunnel.await,
                },
            }
        }
        .boxed()
    }

    fn proxy_for(&self, address: &str) -> Option<String> {
        Some(self.0.choose(&address.parse().ok()?).ok()??.to_string())
    }

    fn listen(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Listener>>> {
        Tcp.listen(address)
    }
}

async fn open(proxy: &Proxy, target: Uri) -> io::Result<Socket> {
    let Socket { mut wire, local, remote } = Tcp.connect(&proxy.to_string()).await?;
    // Peers are told to dial the local address, and could not reach the one that leads to a proxy on this machine.
    let local = if local.is_loopback() { on_default_route().unwrap_or(local) } else { local };
    if proxy.protocol == Protocol::Https {
        wire = Box::new(secure(wire, bare_host(&proxy.uri)).await?);
    }
    Ok(Socket { wire: handshake(proxy, wire, target).await?.into_inner(), local, remote })
}

/// This machine's address towards the internet. Connecting a UDP socket sends nothing, and the far address is one that is
/// reserved for documentation.
fn on_default_route() -> io::Result<IpAddr> {
    let socket = UdpSocket::bind("0.0.0.0:0")?;
    socket.connect("203.0.113.1:9")?;
    Ok(socket.local_addr()?.ip())
}

/// Asks the proxy at the other end of `wire` to connect it to `target`.
fn handshake<W: Wire>(proxy: &Proxy, wire: W, target: Uri) -> BoxFuture<'static, io::Result<TokioIo<W>>> {
    // hyper's handshakes take a connector, which here hands over the connection that is already open.
    let mut wire = Some(TokioIo::new(wire));
    let connector =
        tower::service_fn(move |_| ready(wire.take().ok_or(io::Error::from(io::ErrorKind::NotConnected))));
    if proxy.protocol == Protocol::Socks5 {
        let mut socks = SocksV5::new(proxy.uri.clone(), connector);
        if let Some([user, password]) = proxy.credentials() {
            socks = socks.with_auth(user, password);
        }
        return socks.oneshot(target).map_err(io::Error::other).boxed();
    }
    let mut tunnel = Tunnel::new(proxy.uri.clone(), connector);
    if let Some(credentials) = proxy.credentials() {
        let header = format!("Basic {}", BASE64.encode(credentials.join(":")));
        tunnel = tunnel.with_auth(header.try_into().expect("Base64 is fit for a header"));
    }
    let fix = "check the scheme and the password in HTTPS_PROXY, and that the proxy allows CONNECT to the hub's port";
    tunnel.oneshot(target).map_err(move |error| io::Error::other(format!("{error}; {fix}"))).boxed()
}

/// TLS to the proxy itself, which must show a certificate that this machine trusts.
async fn secure(wire: Box<dyn Wire>, host: &str) -> io::Result<impl Wire> {
    let config = rustls::ClientConfig::builder_with_provider(crate::crypto())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_platform_verifier())
        .map_err(io::Error::other)?
        .with_no_client_auth();
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    TlsConnector::from(Arc::new(config)).connect(name, wire).await
}
