//! The nodelet: the daemon that lends a machine's threads to the grid.
//!
//! It dials the hub, runs a worker for each job that it is assigned, and steals tasks and gossips
//! items over direct links to the job's other peers. It knows nothing of SAT or Kubernetes.

mod dispatch;
mod enrol;
mod folder;
mod job;
mod links;
mod session;
mod uplink;
mod worker;

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use covey_core::Digest;
use covey_link::{DialError, Identity};
use covey_sdk::host::Launcher;
use covey_store::Blobs;
pub use enrol::enrol;
pub use folder::Folder;
use tokio::sync::{mpsc, watch};

use crate::{dispatch::Dispatcher, links::Links, session::Dialler, worker::Supplies};

/// The events that may wait for the dispatcher. Beyond them, their sources are made to wait.
const EVENTS: usize = 1024;
/// How long a nodelet that leaves waits for the hub to take its last words.
const FAREWELL: Duration = Duration::from_secs(1);

/// What makes a machine a peer of one grid.
pub struct Membership {
    pub identity: Identity,
    pub name: String,
    /// The pin of the grid's authority.
    pub pin: Digest,
    pub hub_addresses: Vec<String>,
}

pub struct Config {
    pub membership: Membership,
    pub threads: usize,
    /// Where other peers dial this one. By default, a free port on the interface that reaches the hub.
    pub listen: Option<SocketAddr>,
    /// The hub's other addresses. The nodelet keeps them up to date, for its owner to store.
    pub learnt: watch::Sender<Vec<String>>,
    pub cache: Blobs,
    pub launcher: Launcher,
}

#[derive(Debug, thiserror::Error)]
pub enum NodeletError {
    #[error(transparent)]
    Dial(#[from] DialError),
    #[error("the hub refused: {0}")]
    Refused(String),
    #[error("the hub failed: {0}")]
    Hub(String),
    #[error("cannot listen for peers on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    #[error("another nodelet is using {0}; stop it, or choose another folder with --dir")]
    FolderInUse(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<tonic::Status> for NodeletError {
    fn from(status: tonic::Status) -> Self {
        match status.code() {
            tonic::Code::PermissionDenied | tonic::Code::FailedPrecondition => {
                Self::Refused(status.message().into())
            }
            _ => Self::Hub(status.message().into()),
        }
    }
}

/// Runs until `leave`, and then hands its tasks on, or until the hub shuts this machine out.
/// Dropping the future kills the workers.
pub async fn run(config: Config, leave: impl Future<Output = ()>) -> Result<(), NodeletError> {
    let Config { membership, threads, listen, learnt, cache, launcher } = config;
    let membership = Arc::new(membership);
    let (events, mut inbox) = mpsc::channel(EVENTS);
    let (hub, mut connection) = watch::channel(None);
    let links = Links::new(membership.clone(), events.clone());
    let supplies = Supplies { cache, launcher, hub: connection.clone(), events: events.clone() };
    let dispatcher = Dispatcher::new(membership.identity.key(), links.clone(), supplies);
    let running = dispatcher.running();
    let dialler = Dialler { membership, threads, listen, links, learnt, running, hub, events };
    let work = async {
        dispatcher.run(&mut inbox, leave).await;
        inbox.close();
        // The hub ends the session once it has read all that was sent.
        tokio::time::timeout(FAREWELL, connection.wait_for(Option::is_none)).await.ok();
    };
    tokio::select! {
        error = dialler.stay_connected() => Err(error),
        () = work => Ok(()),
    }
}
