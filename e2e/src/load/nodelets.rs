//! Whole nodelets inside the load generator, as one office. They reach the hub over TCP, and each other through memory,
//! since one process may not have sockets for all their links.

use std::{
    collections::BTreeMap,
    io,
    net::SocketAddr,
    path::Path,
    sync::{Arc, Mutex},
};

use anyhow::Result;
use covey_link::{Identity, Listener, Network, Socket, Tcp, Token};
use covey_nodelet::{Config, DEFAULT_MAX_LINKS, Membership};
use covey_sdk::host::Launcher;
use covey_store::{Blobs, Durability};
use futures::{FutureExt, future::BoxFuture};
use tokio::{sync::mpsc, task::JoinSet};

const BUFFER_BYTES: usize = 64 << 10;
const BACKLOG: usize = 1024;

/// By port.
#[derive(Default)]
struct Lan(Mutex<BTreeMap<u16, mpsc::Sender<Socket>>>);

struct Port(SocketAddr, mpsc::Receiver<Socket>);

impl Network for Lan {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Socket>> {
        async move {
            let (address, (ours, theirs)): (SocketAddr, _) =
                (address.parse().map_err(io::Error::other)?, tokio::io::duplex(BUFFER_BYTES));
            let [ours, theirs] = [ours, theirs].map(|wire| Socket {
                wire: Box::new(wire),
                local: address.ip(),
                remote: address.ip(),
            });
            let accepted =
                self.0.lock().unwrap().get(&address.port()).and_then(|port| port.try_send(theirs).ok());
            accepted.map(|()| ours).ok_or(io::ErrorKind::ConnectionRefused.into())
        }
        .boxed()
    }

    fn connect_to_hub<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Socket>> {
        Tcp.connect(address)
    }

    fn listen(&self, mut address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Listener>>> {
        let (mut ports, (sender, sockets)) = (self.0.lock().unwrap(), mpsc::channel(BACKLOG));
        address.set_port(ports.len() as u16 + 1);
        ports.insert(address.port(), sender);
        std::future::ready(Ok(Box::new(Port(address, sockets)) as _)).boxed()
    }
}

impl Listener for Port {
    fn address(&self) -> io::Result<SocketAddr> {
        Ok(self.0)
    }

    fn next_socket(&mut self) -> BoxFuture<'_, io::Result<Socket>> {
        async { self.1.recv().await.ok_or(io::ErrorKind::NotConnected.into()) }.boxed()
    }
}

/// They run on the present `LocalSet`. Dropping it ends them all.
#[derive(Default)]
pub(super) struct Nodelets {
    lan: Arc<Lan>,
    running: JoinSet<Result<(), covey_nodelet::NodeletError>>,
}

impl Nodelets {
    pub fn len(&self) -> usize {
        self.running.len()
    }

    /// It gets no jobs, so all can share one `folder`.
    pub fn start(&mut self, hub: &Token, identity: &Identity, folder: &Path) -> Result<()> {
        let identity = Identity::from_pem(&identity.to_pem())?;
        let config = Config {
            membership: Membership {
                identity,
                name: String::new(),
                pin: hub.pin,
                hub_addresses: hub.addresses.clone(),
            },
            threads: 1,
            speed: None,
            network: self.lan.clone(),
            listen: None,
            learnt: Default::default(),
            max_links: DEFAULT_MAX_LINKS,
            cache: Blobs::open(folder, Durability::Volatile)?,
            max_cache_bytes: 0,
            launcher: Arc::new(Launcher { program: folder.join("none") }),
            host: None,
            memory_sharers: None,
        };
        self.running.spawn_local(covey_nodelet::run(config, Default::default()));
        Ok(())
    }
}
