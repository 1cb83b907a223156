//! The nodelet: the daemon that lends a machine's threads to the grid.
//!
//! It dials the hub, runs a worker for each job that it is assigned, and steals tasks and gossips
//! items over links to the job's other peers. It knows nothing of SAT or Kubernetes.

mod contacts;
mod dispatch;
mod dossier;
mod enrol;
mod estate;
mod folder;
#[cfg(test)]
mod fuzz;
mod group;
mod input;
mod job;
mod links;
mod linux;
mod news;
mod operations;
mod owner;
mod requests;
mod sensors;
mod session;
mod trail;
mod uplink;
mod worker;

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use covey_core::Digest;
use covey_link::{DialError, Identity, Network};
use covey_sdk::host::Spawner;
use covey_store::Blobs;
pub use enrol::{enrol, withdraw};
pub use folder::Folder;
pub use linux::{WorkerSandbox, apparmor_blocks_namespaces, confine, guest};
pub use operations::Logs;
pub use owner::{
    Host,
    control::{Request, ask, current_pause, pause, resume},
};
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    dispatch::Dispatcher,
    dossier::Dossier,
    estate::Estate,
    input::Shelf,
    links::{Door, Links, Tunnels, Way},
    operations::Operations,
    owner::{OwnerConfig, Warden},
    session::Dialler,
    worker::Supplies,
};

pub const DEFAULT_MAX_LINKS: usize = 32;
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
    pub network: Arc<dyn Network>,
    /// Where other peers dial this one. By default, a free port on the interface that reaches the hub.
    pub listen: Option<SocketAddr>,
    /// The hub's other addresses. The nodelet keeps them up to date, for its owner to store.
    pub learnt: watch::Sender<Vec<String>>,
    /// The most direct links to other peers. The rest are relayed.
    pub max_links: usize,
    pub cache: Blobs,
    pub max_cache_bytes: u64,
    pub launcher: Arc<dyn Spawner>,
    /// Without one, the launcher starts the workers, and there are no modules and no terms.
    pub host: Option<Host>,
    /// Without a host: how many nodelets share this machine's free memory. `None` leaves workers' memory uncapped.
    pub memory_sharers: Option<usize>,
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

/// Leaves nothing of a site behind, however the nodelet ends.
struct Tenure(Estate);

impl Drop for Tenure {
    fn drop(&mut self) {
        self.0.site.close();
    }
}

/// Runs until `leave`, and then hands its tasks on, or until the hub shuts this machine out.
/// Dropping the future kills the workers.
pub async fn run(config: Config, leave: CancellationToken) -> Result<(), NodeletError> {
    let Config {
        membership,
        threads,
        network,
        listen,
        learnt,
        max_links,
        cache,
        max_cache_bytes,
        launcher,
        host,
        memory_sharers,
    } = config;
    let membership = Arc::new(membership);
    let (events, mut inbox) = mpsc::channel(EVENTS);
    let (hub, mut connection) = watch::channel(None);
    let ((tunnels, callers), shelf) = (Tunnels::new(), Shelf::new(cache, max_cache_bytes));
    let links = Links::new(membership.clone(), network.clone(), events.clone(), tunnels.clone(), max_links);
    let door = Door { links: links.clone(), shelf: shelf.clone(), way: Way::Direct };
    let relayed = covey_link::accept_over(ReceiverStream::new(callers), &membership.identity)?;
    let server = Door { way: Way::Relayed, ..door.clone() }.router().serve_with_incoming(relayed);
    let _server = AbortOnDropHandle::new(tokio::spawn(server));
    let dossier = Dossier::default();
    let mut supplies = Supplies {
        shelf,
        links,
        launcher,
        estate: None,
        memory_sharers,
        dossier: dossier.clone(),
        hub: connection.clone(),
        events: events.clone(),
    };
    let (mut _tenure, mut operations, mut tasks) = (None, None, tokio::task::JoinSet::new());
    if let Some(host) = host {
        let config = OwnerConfig::open(&host.folder)?;
        let estate = Estate::open(&host.program, &host.folder, !host.dedicated, &config).await?;
        (_tenure, supplies.estate) = (Some(Tenure(estate.clone())), Some(estate.clone()));
        operations = Some(Operations::open(&host, estate.clone(), supplies.clone()).into());
        let warden =
            Warden::start(host, membership.name.clone(), config, estate.clone(), supplies.clone()).await?;
        tasks.spawn(warden.watch(leave.clone()));
        tasks.spawn(estate.follow(supplies.clone()));
    }
    let dispatcher = Dispatcher::new(membership.identity.key(), threads, supplies);
    let running = dispatcher.running();
    let dialler = Dialler {
        membership,
        threads,
        network,
        listen,
        door,
        tunnels,
        learnt,
        running,
        dossier,
        operations,
        hub,
        events,
    };
    let work = async {
        dispatcher.run(&mut inbox, leave.cancelled()).await;
        inbox.close();
        // The hub ends the session once it has read all that was sent.
        tokio::time::timeout(FAREWELL, connection.wait_for(Option::is_none)).await.ok();
    };
    tokio::select! {
        error = dialler.stay_connected() => Err(error),
        () = work => Ok(()),
    }
}
