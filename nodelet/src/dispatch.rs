//! The nodelet's one loop. It owns all jobs, takes events in turn, and never waits for anything else.

use std::{collections::BTreeMap, pin::pin, time::Duration};

use covey_core::{JobId, Moment, PeerKey, tracker::HEARTBEAT};
use covey_proto::{
    Malformed, counters,
    v1::{self, from_peer, to_peer},
};
use tokio::{
    sync::{mpsc, watch},
    time::Instant,
};

use crate::{
    job::Job,
    links::Links,
    uplink::Uplink,
    worker::{Recipe, Supplies, WorkerEvent},
};

/// How long workers get to checkpoint and return their tasks when the nodelet leaves.
const HANDOVER: Duration = Duration::from_secs(2);
/// How soon a steal is followed by a heartbeat, which tells the hub who has the task now.
const AFTER_STEAL: Duration = Duration::from_millis(100);

pub(crate) enum Event {
    /// A session began, with this queue to the hub, or it ended.
    Session(Option<mpsc::Sender<from_peer::Body>>),
    Hub(v1::ToPeer),
    Peer(PeerKey, v1::PeerMessage),
    Worker {
        job: JobId,
        life: u64,
        event: WorkerEvent,
    },
}

pub(crate) struct Dispatcher {
    me: PeerKey,
    links: Links,
    supplies: Supplies,
    uplink: Uplink,
    jobs: BTreeMap<JobId, Job>,
    running: watch::Sender<Vec<v1::Running>>,
    next_heartbeat: Moment,
    start: Instant,
}

impl Dispatcher {
    pub fn new(me: PeerKey, links: Links, supplies: Supplies) -> Self {
        Self {
            me,
            links,
            supplies,
            uplink: Uplink::default(),
            jobs: BTreeMap::new(),
            running: watch::Sender::default(),
            next_heartbeat: Moment::ZERO,
            start: Instant::now(),
        }
    }

    pub fn running(&self) -> watch::Receiver<Vec<v1::Running>> {
        self.running.subscribe()
    }

    /// Works until `leave`, then hands its tasks to the hub and lets go of the session.
    pub async fn run(mut self, events: &mut mpsc::Receiver<Event>, leave: impl Future<Output = ()>) {
        let mut leave = pin!(leave);
        loop {
            tokio::select! {
                () = &mut leave => break,
                () = self.turn(events) => {}
            }
        }
        self.jobs.values_mut().for_each(|job| job.set_lanes(Vec::new()));
        let returned = async {
            while self.jobs.values().any(|job| job.pool.is_running_tasks()) {
                self.turn(events).await;
            }
        };
        tokio::time::timeout(HANDOVER, returned).await.ok();
        self.jobs.keys().cloned().collect::<Vec<_>>().iter().for_each(|id| self.stop(id));
        self.uplink.flush();
    }

    async fn turn(&mut self, events: &mut mpsc::Receiver<Event>) {
        let deadline = self.jobs.values().filter_map(Job::deadline).fold(self.next_heartbeat, Moment::min);
        let mut event = tokio::time::timeout_at(self.start + deadline, events.recv()).await.ok().flatten();
        // All that waits is taken at once, so that a burst costs one round of messages.
        let mut waiting = events.len();
        while let Some(next) = event {
            if let Err(error) = self.handle(next) {
                tracing::warn!(%error, "dropped a message");
            }
            event = waiting.checked_sub(1).and_then(|_| events.try_recv().ok());
            waiting = waiting.saturating_sub(1);
        }
        let now = self.start.elapsed();
        self.jobs.values_mut().for_each(|job| job.act(now, &mut self.uplink, &self.links));
        self.uplink.flush();
        if now >= self.next_heartbeat {
            self.next_heartbeat = now + HEARTBEAT;
            let jobs = self.jobs.values_mut().map(Job::inventory);
            self.uplink.tell(|| from_peer::Body::Heartbeat(v1::Heartbeat { jobs: jobs.collect() }));
        }
    }

    fn handle(&mut self, event: Event) -> Result<(), Malformed> {
        match event {
            Event::Session(session) => {
                self.uplink.set_session(session);
                self.hasten_heartbeat();
            }
            Event::Hub(v1::ToPeer { job, body: Some(body) }) => self.handle_hub(JobId::new(&job), body)?,
            Event::Peer(from, v1::PeerMessage { job, body: Some(body) }) => {
                if let Some(job) =
                    self.jobs.get_mut(&JobId::new(&job)).filter(|job| job.view.contains_key(&from))
                    && job.handle_peer(from, body)?
                {
                    self.next_heartbeat = self.next_heartbeat.min(self.start.elapsed() + AFTER_STEAL);
                }
            }
            Event::Worker { job: id, life, event } => {
                let Some(job) = self.jobs.get_mut(&id).filter(|job| job.is_life(life)) else { return Ok(()) };
                match event {
                    WorkerEvent::Report(report) => job.handle_report(report)?,
                    WorkerEvent::Warmed(items) => job.count(counters::ITEMS_RECALLED, items as u64),
                    WorkerEvent::Answered => {
                        // Its tasks stay open, in case the answer is lost or rejected.
                        job.pool.handle_worker_exit();
                        self.hasten_heartbeat();
                    }
                    WorkerEvent::Failed(reason) => {
                        tracing::warn!(job = %id, "{reason}");
                        job.restart_worker(&self.supplies);
                        self.uplink.tell(|| {
                            from_peer::Body::WorkerFailed(v1::WorkerFailed { job: id.to_string(), reason })
                        });
                    }
                }
            }
            // Kinds of message that only a newer release knows.
            Event::Hub(_) | Event::Peer(..) => {}
        }
        Ok(())
    }

    fn handle_hub(&mut self, id: JobId, body: to_peer::Body) -> Result<(), Malformed> {
        match (body, self.jobs.get_mut(&id)) {
            (to_peer::Body::Durable(sequence), _) => self.uplink.outbox.handle_durable(sequence),
            (to_peer::Body::Gap(sequence), _) => self.uplink.outbox.handle_gap(sequence),
            (to_peer::Body::Locate(_), _) => self.hasten_heartbeat(),
            (to_peer::Body::Assignment(assignment), _) => self.take_assignment(id, assignment)?,
            (to_peer::Body::Stop(_), _) => self.stop(&id),
            (to_peer::Body::View(change), Some(job)) => {
                job.change_view(change)?;
                self.publish_jobs();
            }
            (to_peer::Body::Grant(task), Some(job)) => job.pool.handle_grant(task.try_into()?),
            (to_peer::Body::Cancel(task), Some(job)) => job.pool.handle_cancel(&task.try_into()?),
            (to_peer::Body::Addresses(_), _) | (_, None) => {}
        }
        Ok(())
    }

    fn take_assignment(&mut self, id: JobId, assignment: v1::Assignment) -> Result<(), Malformed> {
        let v1::Assignment { application, params, input, lanes, view } = assignment;
        let input = covey_proto::digest(&input)?;
        // A hub of another release may prepare the same job differently.
        if self.jobs.get(&id).is_some_and(|job| job.recipe.input != input) {
            self.stop(&id);
        }
        tracing::info!(job = %id, threads = lanes.len(), "working");
        let recipe = Recipe { job: id.clone(), application, params, input };
        let job = self.jobs.entry(id).or_insert_with(|| Job::start(self.me, recipe, &self.supplies));
        job.view.clear();
        job.change_view(v1::ViewChange { joined: view, left: Vec::new() })?;
        job.set_lanes(lanes);
        self.publish_jobs();
        Ok(())
    }

    fn stop(&mut self, id: &JobId) {
        if let Some(job) = self.jobs.remove(id) {
            tracing::info!(job = %id, "stopped");
            job.stop().into_iter().for_each(|(update, base)| self.uplink.report(id, update, base));
            self.publish_jobs();
        }
    }

    fn publish_jobs(&self) {
        self.links.set_directory(self.jobs.values().flat_map(|job| job.view.clone()).collect());
        let running =
            self.jobs.iter().map(|(id, job)| v1::Running { job: id.to_string(), lanes: job.lanes.clone() });
        self.running.send_replace(running.collect());
    }

    fn hasten_heartbeat(&mut self) {
        self.next_heartbeat = Moment::ZERO;
    }
}
