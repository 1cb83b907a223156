//! One life of a job's worker: fetch the input, start the process, and carry messages until it ends.

use std::{convert::Infallible, io, sync::Arc, time::Duration};

use bytes::Bytes;
use covey_core::{Digest, JobId};
use covey_proto::{
    CHUNK_BYTES, RUNNER,
    v1::{self, from_worker, hub_client::HubClient, open::Operation, to_worker},
};
use covey_sdk::{
    host::{Orders, Spawner},
    watchdog,
};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Code, transport::Channel};

use crate::{
    dispatch::Event,
    dossier::Dossier,
    estate::{Estate, Lodging},
    input::Shelf,
    links::Links,
    linux::LocalBudget,
    requests::Requests,
    trail,
};

const RETRY: Duration = Duration::from_millis(500);
/// Gossip is dropped while this many batches wait, as they do while a worker loads or is starved.
const BACKLOG: usize = 128;
/// The groupcast and multicast messages that may wait. The hub's whole log fits.
const CASTS: usize = 8192;

/// What every worker is made from.
#[derive(Clone)]
pub(crate) struct Supplies {
    pub shelf: Shelf,
    pub links: Links,
    pub launcher: Arc<dyn Spawner>,
    /// Without one, the launcher starts workers.
    pub estate: Option<Estate>,
    pub memory_sharers: Option<usize>,
    pub dossier: Dossier,
    pub hub: watch::Receiver<Option<HubClient<Channel>>>,
    pub events: mpsc::Sender<Event>,
}

impl Supplies {
    /// Waits for a session.
    pub async fn hub(&self) -> HubClient<Channel> {
        let connected = self.hub.clone().wait_for(Option::is_some).await.ok().and_then(|hub| hub.clone());
        match connected {
            Some(hub) => hub,
            None => std::future::pending().await,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Recipe {
    pub job: JobId,
    pub group: String,
    pub application: String,
    pub params: Bytes,
    pub input: Digest,
    pub input_bytes: u64,
    /// What the job's tasks, items and answers name.
    pub topic: Digest,
    /// Set for a step of a flow.
    pub quarters: Option<v1::Quarters>,
}

impl Recipe {
    /// For fetching a blob that goes by its digest.
    pub fn of_blob(input: Digest, input_bytes: u64) -> Self {
        let (group, application, params, quarters) = Default::default();
        let job = JobId::new(&input.to_string());
        Self { job, group, application, params, input, input_bytes, topic: input, quarters }
    }

    /// An answer or a piece of the trail, as it goes to the hub.
    pub fn parts_of(&self, whole: Bytes) -> Vec<v1::AnswerPart> {
        let (job, length, topic) =
            (self.job.to_string(), whole.len() as u64, Bytes::from_owner(self.topic.0));
        let rest = whole
            .chunks(CHUNK_BYTES)
            .map(|data| v1::AnswerPart { data: whole.slice_ref(data), ..Default::default() });
        [v1::AnswerPart { job, length, topic, data: Bytes::new() }].into_iter().chain(rest).collect()
    }
}

pub(crate) enum WorkerEvent {
    Report(from_worker::Body),
    /// The worker was given this many items from the job's bank.
    Warmed(usize),
    /// The worker gave an answer, and was ended.
    Answered,
    /// The plan has it elsewhere, so it was ended.
    Moved,
    Failed(String),
    /// This machine could not give it what it needs, such as room for its input.
    Unfit(String),
}

/// The handle on a worker. Dropping it kills the process.
pub(crate) struct Worker {
    /// Tells this worker's events from those of earlier ones.
    pub life: u64,
    /// Unbounded because the pool and the hub never have more orders out than the worker has room for tasks.
    orders: mpsc::UnboundedSender<to_worker::Body>,
    casts: mpsc::Sender<to_worker::Body>,
    gossip: mpsc::Sender<v1::Items>,
    _task: AbortOnDropHandle<()>,
}

struct Inbox {
    orders: mpsc::UnboundedReceiver<to_worker::Body>,
    casts: mpsc::Receiver<to_worker::Body>,
    gossip: mpsc::Receiver<v1::Items>,
}

impl Worker {
    pub fn start(supplies: Supplies, recipe: Recipe, delay: Duration) -> Self {
        let ((orders, orders_out), (gossip, gossip_out)) =
            (mpsc::unbounded_channel(), mpsc::channel(BACKLOG));
        let (casts, casts_out) = mpsc::channel(CASTS);
        let (life, inbox) =
            (fastrand::u64(..), Inbox { orders: orders_out, casts: casts_out, gossip: gossip_out });
        let warming = gossip.clone();
        let task = tokio::spawn(async move {
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            let life = Life { supplies, recipe, life };
            let event = match life.live(inbox, warming).await {
                // On a task of its own, which outlives this peer's part in the job.
                Ok(End::Answer(answer)) => return drop(tokio::spawn(life.deliver(answer))),
                Ok(End::Moved) => WorkerEvent::Moved,
                Ok(End::Death(cause)) => WorkerEvent::Failed(cause),
                Err(error) => WorkerEvent::Unfit(error.to_string()),
            };
            life.emit(event).await;
        });
        Self { life, orders, casts, gossip, _task: AbortOnDropHandle::new(task) }
    }

    pub fn order(&self, order: to_worker::Body) {
        self.orders.send(order).ok();
    }

    /// Returns false if the worker lives, and has no room for the message.
    pub fn cast(&self, message: to_worker::Body) -> bool {
        !matches!(self.casts.try_send(message), Err(mpsc::error::TrySendError::Full(_)))
    }

    pub fn gossip(&self, items: v1::Items) {
        self.gossip.try_send(items).ok();
    }
}

enum End {
    Answer(Bytes),
    Moved,
    Death(String),
}

struct Life {
    supplies: Supplies,
    recipe: Recipe,
    life: u64,
}

impl Life {
    async fn live(&self, inbox: Inbox, gossip: mpsc::Sender<v1::Items>) -> io::Result<End> {
        let (mut requests, responses) = Requests::new(self.supplies.clone(), self.recipe.job.clone());
        let Lodging { orders, mut process, ceiling, moved } = match &self.supplies.estate {
            Some(estate) => estate.lodge_worker(&self.recipe).await?,
            None => {
                let (orders, process) = self.supplies.launcher.spawn(&self.recipe.application)?;
                Lodging { orders, process, ceiling: u64::MAX, moved: Box::pin(std::future::pending()) }
            }
        };
        let (sender, mut waiting) = mpsc::channel(trail::REPORTS);
        let reading = async move {
            while let Some(report) = process.next_report().await {
                match report {
                    from_worker::Body::Request(request) => requests.handle(request).await,
                    from_worker::Body::Answer(answer) => return End::Answer(answer),
                    // These rest on nothing, and would fill the queue while the hub is away.
                    report @ (from_worker::Body::Counters(_)
                    | from_worker::Body::Sense(_)
                    | from_worker::Body::Unfit(_)) => self.emit(WorkerEvent::Report(report)).await,
                    report => _ = sender.send(report).await,
                }
            }
            drop(sender);
            End::Death(process.cause_of_death().await)
        };
        let passing = async move {
            let mut reports = Vec::new();
            while waiting.recv_many(&mut reports, trail::REPORTS).await > 0 {
                trail::secure(&self.supplies, &self.recipe, &mut reports).await;
                for report in reports.drain(..) {
                    self.emit(WorkerEvent::Report(report)).await;
                }
            }
        };
        let listening = async { tokio::join!(reading, passing).0 };
        tokio::select! {
            Err(error) = self.feed(orders, inbox, responses, ceiling) => Err(error),
            () = moved => Ok(End::Moved),
            never = self.warm(gossip) => match never {},
            end = listening => Ok(end),
        }
    }

    async fn feed(
        &self,
        mut orders: Orders,
        mut inbox: Inbox,
        mut responses: mpsc::Receiver<v1::Response>,
        ceiling: u64,
    ) -> io::Result<()> {
        let run = Operation::Run(Bytes::from_owner(self.recipe.topic.0));
        let open =
            v1::Open { params: self.recipe.params.clone(), operation: Some(run), ..Default::default() };
        let input = self.supplies.input(&self.recipe).await?;
        let (supplies, recipe) = (self.supplies.clone(), self.recipe.clone());
        let _seeding = AbortOnDropHandle::new(tokio::spawn(async move { supplies.seed(&recipe).await }));
        orders.open(open, input).await?;
        // Users' commands on their own machine take what memory they like.
        let sharers = self.supplies.memory_sharers.filter(|_| self.recipe.application != RUNNER);
        let (mut budget, mut next_ping) = (sharers.map(LocalBudget::new), Instant::now());
        loop {
            if Instant::now() >= next_ping {
                next_ping = Instant::now() + watchdog::PERIOD;
                if let Some(bytes) = budget.as_mut().and_then(LocalBudget::read) {
                    orders.send(to_worker::Body::Memory(bytes)).await;
                }
                orders.send(to_worker::Body::Ping(v1::Empty {})).await;
            }
            let order = tokio::select! {
                biased;
                Some(order) = inbox.orders.recv() => match order {
                    to_worker::Body::Memory(bytes) => to_worker::Body::Memory(bytes.min(ceiling)),
                    other => other,
                },
                Some(response) = responses.recv() => to_worker::Body::Response(response),
                Some(message) = inbox.casts.recv() => message,
                Some(items) = inbox.gossip.recv() => to_worker::Body::Items(items),
                () = sleep_until(next_ping) => continue,
            };
            orders.send(order).await;
        }
    }

    /// Passes the job's bank to the worker, beside its work.
    async fn warm(&self, gossip: mpsc::Sender<v1::Items>) -> Infallible {
        let gossip = &gossip;
        let fetch = || async move {
            let mut bank = self
                .supplies
                .hub()
                .await
                .fetch_bank(v1::JobName { job: self.recipe.job.to_string() })
                .await?;
            while let Some(items) = bank.get_mut().message().await? {
                self.emit(WorkerEvent::Warmed(items.items.len())).await;
                gossip.send(items).await.ok();
            }
            Ok::<_, tonic::Status>(())
        };
        while fetch().await.is_err() {
            tokio::time::sleep(RETRY).await;
        }
        std::future::pending().await
    }

    /// Offers an answer until the hub has rejected it, or has the job no more.
    async fn deliver(self, answer: Bytes) {
        self.emit(WorkerEvent::Answered).await;
        let parts = self.recipe.parts_of(answer);
        for attempt in 1.. {
            match self.supplies.hub().await.submit_answer(futures::stream::iter(parts.clone())).await {
                Err(status) if status.code() == Code::InvalidArgument => {
                    return tracing::error!(job = %self.recipe.job, "{}", status.message());
                }
                Err(status) if status.code() == Code::NotFound => return,
                // Even an answer that passed is lost if the hub dies before it is durable.
                Ok(_) | Err(_) => tokio::time::sleep(RETRY * attempt.min(60)).await,
            }
        }
    }

    async fn emit(&self, event: WorkerEvent) {
        self.supplies
            .events
            .send(Event::Worker { job: self.recipe.job.clone(), life: self.life, event })
            .await
            .ok();
    }
}
