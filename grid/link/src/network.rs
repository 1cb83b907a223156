//! The sockets under all links. Programs use [`Tcp`], and the simulator supplies a network of its own.

use std::{
    io,
    net::{IpAddr, SocketAddr},
};

use futures::{FutureExt, future::BoxFuture};
use tokio::net::{TcpListener, TcpStream};

use crate::Wire;

/// One machine's access to a network.
pub trait Network: Send + Sync {
    /// `address` is `host:port`.
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Socket>>;

    /// The hub may be behind a proxy, which a peer never is.
    fn connect_to_hub<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Socket>> {
        self.connect(address)
    }

    /// The proxy that [`Self::connect_to_hub`] tries first.
    fn proxy_for(&self, _address: &str) -> Option<String> {
        None
    }

    /// Port 0 asks for any free port.
    fn listen(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Listener>>>;
}

/// An open port. Dropping it closes the port.
pub trait Listener: Send + 'static {
    fn address(&self) -> io::Result<SocketAddr>;

    fn next_socket(&mut self) -> BoxFuture<'_, io::Result<Socket>>;
}

/// One end of a connection.
pub struct Socket {
    pub wire: Box<dyn Wire>,
    pub local: IpAddr,
    pub remote: IpAddr,
}

/// The operating system's network.
pub struct Tcp;

impl Network for Tcp {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Socket>> {
        async move {
            let stream = TcpStream::connect(address).await?;
            let remote = stream.peer_addr()?;
            tcp_socket(stream, remote)
        }
        .boxed()
    }

    fn listen(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Listener>>> {
        async move { Ok(Box::new(TcpListener::bind(address).await?) as Box<dyn Listener>) }.boxed()
    }
}

impl Listener for TcpListener {
    fn address(&self) -> io::Result<SocketAddr> {
        self.local_addr()
    }

    fn next_socket(&mut self) -> BoxFuture<'_, io::Result<Socket>> {
        async move {
            let (stream, remote) = self.accept().await?;
            tcp_socket(stream, remote)
        }
        .boxed()
    }
}

impl Listener for Box<dyn Listener> {
    fn address(&self) -> io::Result<SocketAddr> {
        (**self).address()
    }

    fn next_socket(&mut self) -> BoxFuture<'_, io::Result<Socket>> {
        (**self).next_socket()
    }
}

fn tcp_socket(stream: TcpStream, remote: SocketAddr) -> io::Result<Socket> {
    // This fails only on a connection that has broken, which the first read reports.
    stream.set_nodelay(true).ok();
    // A socket that takes both families gives IPv4 addresses in the form of IPv6.
    let [local, remote] = [stream.local_addr()?, remote].map(|address| address.ip().to_canonical());
    Ok(Socket { local, remote, wire: Box::new(stream) })
}
