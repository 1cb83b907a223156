//! A job's worker process, and the task that starts it and carries its messages.

mod derived;
mod driver;
mod proof_log;
mod requests;
mod spec;

use std::{sync::Arc, time::Duration};

use covey_proto::v1::{self, from_worker, to_worker};
use covey_sdk::{
    exit::Exit,
    host::{Orders, Process, Spawner},
};
use futures::{Stream, StreamExt, future::BoxFuture, stream};
use tokio::sync::{
    mpsc::{self, error::TrySendError},
    watch,
};
use tokio_util::task::AbortOnDropHandle;

use self::driver::Driver;
pub(crate) use self::spec::WorkerSpec;
use crate::{
    event_loop::Event, gpus::GpuPool, hub_connection::HubConnection, input::Fetcher, links::Links,
    placement::Placement,
};

/// How many orders may wait for a worker. One that reads its orders has only a few for each of its tasks, but
/// changes of memory and slots also pile up while a worker loads a large input.
pub(crate) const MAX_ORDERS: usize = 16_384;
/// How many groupcast and multicast messages may wait. All that are kept for a new worker fit, with room
/// for those that arrive meanwhile.
const MAX_CASTS: usize = 2 * covey_core::cast::ordered::KEPT;
/// How many batches of gossip may wait, as they do while a worker loads or is starved. Further ones are dropped.
const MAX_BATCHES: usize = 128;

/// The parts of the nodelet that every worker needs.
#[derive(Clone)]
pub(crate) struct WorkerContext {
    pub hub: HubConnection,
    pub links: Links,
    pub fetcher: Fetcher,
    pub gpus: GpuPool,
    /// Starts workers where the plan says. Without it, `launcher` starts them.
    pub placement: Option<Placement>,
    pub launcher: Arc<dyn Spawner>,
    /// See [`crate::Config::memory_sharers`].
    pub memory_sharers: Option<usize>,
    pub events: mpsc::Sender<Event>,
}

impl WorkerContext {
    /// The messages of an upload, slowed to the cap on bandwidth.
    fn paced(&self, parts: Vec<v1::AnswerPart>) -> impl Stream<Item = v1::AnswerPart> + use<> {
        let links = self.links.clone();
        stream::iter(parts).then(move |part| {
            let links = links.clone();
            async move { (links.meter().pace(part.data.len()).await, part).1 }
        })
    }
}

/// A worker process that has been started.
pub(crate) struct WorkerProcess {
    pub orders: Orders,
    pub process: Process,
    /// Whether it may run native code of users.
    pub runs_commands: bool,
    /// The most memory that its place can give it, in bytes.
    pub max_memory: u64,
    /// Resolves when the plan moves the worker, or the owner no longer allows what it needs.
    pub moved: BoxFuture<'static, ()>,
}

pub(crate) enum WorkerEvent {
    Report(from_worker::Body),
    /// The worker was given this many items from the job's bank.
    GotBankItems(usize),
    /// The worker gave an answer, and was ended.
    Answered,
    /// The worker lost its place in the plan, and was ended.
    Moved,
    /// The worker ended without an answer, or was killed for being stuck.
    Exited(Exit),
    /// This machine could not give the worker what it needs, such as room for its input. The text says what.
    Unfit(String),
}

/// The handle on a worker. Sending never waits. Dropping the handle kills the process.
pub(crate) struct Worker {
    /// Tells this worker's events from those of the job's earlier workers.
    pub id: u64,
    orders: mpsc::Sender<to_worker::Body>,
    has_missed_order: bool,
    casts: mpsc::Sender<to_worker::Body>,
    gossip: mpsc::Sender<v1::Items>,
    _driver: AbortOnDropHandle<()>,
}

/// The receiving ends of a [`Worker`]'s queues.
struct Inbox {
    orders: mpsc::Receiver<to_worker::Body>,
    casts: mpsc::Receiver<to_worker::Body>,
    gossip: mpsc::Receiver<v1::Items>,
    derived: watch::Receiver<Vec<v1::DerivedBlob>>,
}

impl Worker {
    /// Starts the process after `delay`. Messages that are sent before then wait for it.
    pub fn start(
        context: WorkerContext,
        spec: WorkerSpec,
        derived: watch::Receiver<Vec<v1::DerivedBlob>>,
        delay: Duration,
    ) -> Self {
        let (orders, queued_orders) = mpsc::channel(MAX_ORDERS);
        let (casts, queued_casts) = mpsc::channel(MAX_CASTS);
        let (gossip, queued_gossip) = mpsc::channel(MAX_BATCHES);
        let inbox = Inbox { orders: queued_orders, casts: queued_casts, gossip: queued_gossip, derived };
        let id = fastrand::u64(..);
        let driver = tokio::spawn(Driver { context, spec, id }.run(delay, inbox, gossip.clone()));
        Self { id, orders, has_missed_order: false, casts, gossip, _driver: AbortOnDropHandle::new(driver) }
    }

    /// Once an order does not fit into the queue, the worker gets no later one, and must be replaced.
    pub fn order(&mut self, order: to_worker::Body) {
        if !self.has_missed_order {
            self.has_missed_order = matches!(self.orders.try_send(order), Err(TrySendError::Full(_)));
        }
    }

    pub fn has_missed_order(&self) -> bool {
        self.has_missed_order
    }

    /// Returns false if the worker is alive, and its queue has no room for the message.
    pub fn cast(&self, message: to_worker::Body) -> bool {
        !matches!(self.casts.try_send(message), Err(TrySendError::Full(_)))
    }

    pub fn gossip(&self, items: v1::Items) {
        self.gossip.try_send(items).ok();
    }
}
