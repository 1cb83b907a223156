//! The task behind one worker: it starts the process, sends it the input, and carries messages until it ends.

use std::{convert::Infallible, future::pending, io, time::Duration};

use bytes::Bytes;
use covey_host::LocalBudget;
use covey_proto::{
    RUNNER,
    v1::{self, from_worker, open::Operation, to_worker},
};
use covey_sdk::{
    exit::{Exit, ExitCause},
    host::{Orders, Process},
    watchdog,
};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;
use tonic::Code;

use super::{
    Inbox, WorkerContext, WorkerEvent, WorkerProcess, WorkerSpec, derived, proof_log, requests::Requests,
};
use crate::event_loop::Event;

const RETRY: Duration = Duration::from_millis(500);

enum End {
    Answer(Bytes),
    Moved,
    Exit(Exit),
}

pub(super) struct Driver {
    pub context: WorkerContext,
    pub spec: WorkerSpec,
    pub id: u64,
}

impl Driver {
    /// `gossip` is the sending end of the inbox's queue of gossip.
    pub async fn run(self, delay: Duration, inbox: Inbox, gossip: mpsc::Sender<v1::Items>) {
        if !delay.is_zero() {
            sleep(delay).await;
        }
        let event = match self.run_process(inbox, gossip).await {
            // The answer gets a task of its own, which goes on even if this peer is taken off the job.
            Ok(End::Answer(answer)) => return drop(tokio::spawn(self.submit_answer(answer))),
            Ok(End::Moved) => WorkerEvent::Moved,
            Ok(End::Exit(exit)) => WorkerEvent::Exited(exit),
            Err(error) => WorkerEvent::Unfit(error.to_string()),
        };
        self.emit(event).await;
    }

    /// An error is this machine's fault, and not the job's.
    async fn run_process(&self, inbox: Inbox, gossip: mpsc::Sender<v1::Items>) -> io::Result<End> {
        let WorkerProcess { orders, process, runs_commands, max_memory, moved } =
            match &self.context.placement {
                Some(placement) => match placement.start_worker(&self.spec).await {
                    Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                        return Ok(End::Exit(Exit {
                            cause: ExitCause::BadImage(error.to_string()),
                            output_tail: String::new(),
                        }));
                    }
                    started => started?,
                },
                None => {
                    let (orders, process) = self.context.launcher.spawn(&self.spec.application)?;
                    let runs_commands = self.spec.application == RUNNER;
                    WorkerProcess {
                        orders,
                        process,
                        runs_commands,
                        max_memory: u64::MAX,
                        moved: Box::pin(pending()),
                    }
                }
            };
        let (requests, responses) =
            Requests::new(self.context.clone(), self.spec.job.clone(), !runs_commands);
        let (reports, waiting) = mpsc::channel(proof_log::MAX_WAITING_REPORTS);
        let (unsent, named, (downloads, downloaded)) =
            (derived::Unsent::default(), inbox.derived.clone(), mpsc::channel(1));
        let receive = async {
            tokio::join!(
                self.read_reports(process, requests, reports),
                self.pass_on_reports(waiting, &unsent)
            )
            .0
        };
        tokio::select! {
            Err(error) = self.send_orders(orders, inbox, responses, downloaded, max_memory) => Err(error),
            () = moved => Ok(End::Moved),
            never = self.send_bank(gossip) => match never {},
            never = derived::upload_all(&self.context, &self.spec, &unsent) => match never {},
            never = derived::download_all(&self.context, &named, downloads) => match never {},
            end = receive => Ok(end),
        }
    }

    /// Reads until the worker answers or ends. Reports that may depend on the proof log go into `reports`.
    async fn read_reports(
        &self,
        mut process: Process,
        mut requests: Requests,
        reports: mpsc::Sender<from_worker::Body>,
    ) -> End {
        use from_worker::Body;
        while let Some(report) = process.next_report().await {
            match report {
                Body::Request(request) => requests.handle(request).await,
                Body::Answer(answer) => return End::Answer(answer),
                // These do not depend on the proof log, and would fill the queue while the hub is away.
                Body::Counters(_) | Body::Sense(_) | Body::Unfit(_) => {
                    self.emit(WorkerEvent::Report(report)).await
                }
                _ => _ = reports.send(report).await,
            }
        }
        drop(reports);
        End::Exit(process.exit().await)
    }

    /// Passes reports on, each only once the proof log before it is durable.
    async fn pass_on_reports(
        &self,
        mut waiting: mpsc::Receiver<from_worker::Body>,
        unsent: &derived::Unsent,
    ) {
        let mut reports = Vec::new();
        while waiting.recv_many(&mut reports, proof_log::MAX_WAITING_REPORTS).await > 0 {
            proof_log::store_fragments(&self.context, &self.spec, &mut reports).await;
            for report in reports.drain(..) {
                match report {
                    from_worker::Body::Derived(input) => derived::queue(unsent, input),
                    report => self.emit(WorkerEvent::Report(report)).await,
                }
            }
        }
    }

    /// Sends the input, and then all that is queued for the worker. It returns only if the input cannot be had.
    async fn send_orders(
        &self,
        mut orders: Orders,
        mut inbox: Inbox,
        mut responses: mpsc::Receiver<v1::Response>,
        mut derived: mpsc::Receiver<v1::Derived>,
        max_memory: u64,
    ) -> io::Result<()> {
        let run = Operation::Run(Bytes::from_owner(self.spec.generation.0));
        let open = v1::Open { params: self.spec.params.clone(), operation: Some(run), ..Default::default() };
        let (fetcher, input) = (self.context.fetcher.clone(), self.spec.input.clone());
        let content = fetcher.read(&input).await?;
        let _seeding = AbortOnDropHandle::new(tokio::spawn(async move { fetcher.seed(&input).await }));
        orders.open(open, content).await?;
        let max_memory = max_memory.min(self.spec.memory_limit.unwrap_or(u64::MAX));
        // Commands that a user runs on their own machine get no memory budget.
        let sharers = self.context.memory_sharers.filter(|_| self.spec.application != RUNNER);
        let (mut budget, mut next_ping) = (sharers.map(LocalBudget::new), Instant::now());
        loop {
            if Instant::now() >= next_ping {
                next_ping = Instant::now() + watchdog::PERIOD;
                if let Some(bytes) = budget.as_mut().and_then(LocalBudget::read) {
                    orders.send(to_worker::Body::Memory(bytes.min(max_memory))).await;
                }
                orders.send(to_worker::Body::Ping(v1::Empty {})).await;
            }
            let order = tokio::select! {
                biased;
                Some(input) = derived.recv() => to_worker::Body::Derived(input),
                Some(order) = inbox.orders.recv() => match order {
                    to_worker::Body::Memory(bytes) => to_worker::Body::Memory(bytes.min(max_memory)),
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

    /// Fetches the job's bank, the best items that its workers have gossiped so far, and queues it as gossip.
    async fn send_bank(&self, gossip: mpsc::Sender<v1::Items>) -> Infallible {
        while self.try_send_bank(&gossip).await.is_err() {
            sleep(RETRY).await;
        }
        pending().await
    }

    async fn try_send_bank(&self, gossip: &mpsc::Sender<v1::Items>) -> Result<(), tonic::Status> {
        let job = v1::JobName { job: self.spec.job.to_string() };
        let mut bank = self.context.hub.client().await.fetch_bank(job).await?.into_inner();
        while let Some(items) = bank.message().await? {
            self.emit(WorkerEvent::GotBankItems(items.items.len())).await;
            gossip.send(items).await.ok();
        }
        Ok(())
    }

    /// Submits an answer again and again, until the worker is stopped, or the hub finds it malformed or lacks the job.
    async fn submit_answer(self, answer: Bytes) {
        self.emit(WorkerEvent::Answered).await;
        let parts = self.spec.upload_parts(answer);
        for attempt in 1.. {
            match self.context.hub.client().await.submit_answer(futures::stream::iter(parts.clone())).await {
                Err(status) if status.code() == Code::InvalidArgument => {
                    return tracing::error!(job = %self.spec.job, "{}", status.message());
                }
                Err(status) if status.code() == Code::NotFound => return,
                // Even an answer that passed its check is lost if the hub dies before it is durable.
                Ok(_) | Err(_) => sleep(RETRY * attempt.min(60)).await,
            }
        }
    }

    async fn emit(&self, event: WorkerEvent) {
        let event = Event::Worker { job: self.spec.job.clone(), worker: self.id, event };
        self.context.events.send(event).await.ok();
    }
}
