//! The nodelet: the daemon that lends a machine's threads to the grid.
//!
//! It keeps a session with the hub, runs a worker for each job that it is assigned, and steals tasks and gossips
//! items over links to the job's other peers. It knows nothing of SAT or Kubernetes.
//!
//! [`run`] wires the parts together. `session` talks to the hub, perhaps through `dispatch`, and `links` to other peers. Both send events to
//! `event_loop`, which owns each `job` and `group`. A job's `worker` gets its input from `input`.
//! On an installed nodelet, `placement` starts workers and modules where the plan says, through the platform
//! layer in `linux`, and `owner` holds them to the owner's terms.

mod contacts;
mod dispatch;
mod enrol;
mod error;
mod event_loop;
mod folder;
#[cfg(test)]
mod fuzz;
mod gateway;
mod gpus;
mod group;
mod hub_connection;
mod input;
mod installation;
mod job;
mod links;
mod matchmaking;
mod messaging;
mod node_state;
mod operations;
mod owner;
mod placement;
mod sensors;
mod session;
mod speed;
#[cfg(test)]
mod testing;
mod uplink;
mod worker;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use covey_core::Digest;
use covey_link::{Identity, Network};
use covey_sdk::host::Spawner;
use covey_store::Blobs;
pub use enrol::{enrol, withdraw};
pub use error::{NodeletError, Refusal};
pub use folder::Folder;
pub use operations::Logs;
pub use owner::{
    Host,
    control::{Request, ask, current_pause, pause, resume},
};
pub use speed::measure_speed;
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    dispatch::Dispatch,
    event_loop::EventLoop,
    hub_connection::{HubConnection, HubDialler},
    input::{Fetcher, InputCache},
    installation::Installation,
    links::{Links, PeerService, Route, Tunnels},
    node_state::NodeState,
    session::Dialler,
    worker::WorkerContext,
};

pub const DEFAULT_MAX_LINKS: usize = 32;
/// How many events may wait for the event loop. Beyond that, their senders wait.
const MAX_EVENTS: usize = 1024;
/// How long a nodelet that leaves waits for the hub to read its last messages.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// What makes a machine a peer of one grid.
pub struct Membership {
    pub identity: Identity,
    pub name: String,
    /// The digest by which the grid's certificate authority is recognised.
    pub pin: Digest,
    pub hub_addresses: Vec<String>,
}

impl Membership {
    /// Those from the join token, and then the others that the hub has announced.
    fn addresses(&self, learnt: &[String]) -> Vec<String> {
        let others = learnt.iter().filter(|address| !self.hub_addresses.contains(address));
        self.hub_addresses.iter().chain(others).cloned().collect()
    }
}

pub struct Config {
    pub membership: Membership,
    pub threads: usize,
    /// From [`measure_speed`]. Without it, the machine counts as a usual one.
    pub speed: Option<u32>,
    pub network: Arc<dyn Network>,
    /// Where other peers dial this one. By default, a free port on the interface that reaches the hub.
    pub listen: Option<SocketAddr>,
    /// The addresses that the hub has announced. The nodelet keeps them up to date, for the caller to store.
    pub learnt: watch::Sender<Vec<String>>,
    /// The most direct links to other peers. The rest are relayed.
    pub max_links: usize,
    pub cache: Blobs,
    pub max_cache_bytes: u64,
    pub launcher: Arc<dyn Spawner>,
    /// Without a host, the launcher starts the workers, and there are no sandboxes, modules or terms.
    pub host: Option<Host>,
    /// Without a host: how many nodelets share this machine's free memory. `None` leaves workers' memory uncapped.
    pub memory_sharers: Option<usize>,
}

/// Works until `leave` is cancelled, and then returns its tasks to the hub. It fails if the hub refuses this machine.
/// Dropping the future kills the workers.
pub async fn run(config: Config, leave: CancellationToken) -> Result<(), NodeletError> {
    let Config {
        membership,
        threads,
        speed,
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
    let (events, mut inbox) = mpsc::channel(MAX_EVENTS);
    let (hub, node) = (HubConnection::default(), NodeState::default());
    let cache = InputCache::new(cache, max_cache_bytes);

    let (tunnels, accepted_tunnels) = Tunnels::new();
    let links = Links::new(membership.clone(), network.clone(), events.clone(), tunnels.clone(), max_links);
    let dispatch = Dispatch::default();
    let service = PeerService {
        links: links.clone(),
        cache: cache.clone(),
        dispatch: dispatch.clone(),
        route: Route::Direct,
    };
    let relayed = covey_link::accept_over(ReceiverStream::new(accepted_tunnels), &membership.identity)?;
    let server =
        PeerService { route: Route::Relayed, ..service.clone() }.router().serve_with_incoming(relayed);
    let _server = AbortOnDropHandle::new(tokio::spawn(server));

    let hub_dialler = HubDialler { network, membership: membership.clone(), learnt: learnt.subscribe() };
    let gateway = gateway::keep_open(hub_dialler.clone(), node.gateway_port.subscribe());
    let _gateway = AbortOnDropHandle::new(tokio::spawn(gateway));

    let fetcher = Fetcher { cache, hub: hub.clone(), links: links.clone() };
    let gpus = gpus::GpuPool::default();
    let installation = match host {
        Some(host) => {
            let name = membership.name.clone();
            Some(
                Installation::start(host, name, fetcher.clone(), gpus.clone(), node.clone(), leave.clone())
                    .await?,
            )
        }
        None => None,
    };
    let context = WorkerContext {
        hub: hub.clone(),
        links,
        fetcher,
        gpus,
        launcher,
        placement: installation.as_ref().map(|it| it.placement.clone()),
        memory_sharers,
        events: events.clone(),
    };
    let event_loop =
        EventLoop::new(membership.identity.key(), threads, context, dispatch, node.status.subscribe());
    let dialler = Dialler {
        hub_dialler,
        threads,
        speed,
        listen,
        service,
        tunnels,
        learnt,
        running: event_loop.running(),
        node,
        operations: installation.as_ref().map(|it| it.operations.clone()),
        hub: hub.clone(),
        events,
    };
    let work = async {
        event_loop.run(&mut inbox, leave.cancelled()).await;
        inbox.close();
        // The hub ends the session once it has read all that was sent.
        tokio::time::timeout(FLUSH_TIMEOUT, hub.wait_until_disconnected()).await.ok();
    };
    tokio::select! {
        error = dialler.stay_connected() => Err(error),
        () = work => Ok(()),
    }
}
