//! The nodelet's event loop. It owns all jobs and groups, handles one event at a time, and waits for nothing else.

use std::{
    collections::{BTreeMap, VecDeque},
    pin::pin,
    time::Duration,
};

use covey_core::{
    JobId, Moment, PeerKey, Resources,
    tracker::{HEARTBEAT, IDLE_HEARTBEAT},
};
use covey_proto::{
    GRACE, Malformed, counters,
    v1::{self, from_peer, from_worker, peer_message, to_peer},
};
use covey_sdk::exit::{Exit, ExitCause};
use tokio::{
    sync::{mpsc, watch},
    time::Instant,
};

use crate::{
    contacts::Contacts,
    dispatch::Dispatch,
    group::Group,
    input::Input,
    job::{Job, RESTART_DELAY},
    links::Route,
    sensors::Sensors,
    uplink::Uplink,
    worker::{WorkerContext, WorkerEvent, WorkerSpec},
};

/// How long workers get to checkpoint and return their tasks when the nodelet leaves.
const HANDOVER: Duration = Duration::from_secs(2);
/// How soon a steal is followed by a heartbeat, which tells the hub who has the task now.
const AFTER_STEAL: Duration = Duration::from_millis(100);

pub(crate) enum Event {
    /// A session has begun, with this queue of messages to the hub. `None` means that it has ended.
    Session(Option<mpsc::Sender<v1::FromPeer>>),
    Hub(v1::ToPeer),
    Peer(PeerKey, Route, v1::PeerMessage),
    /// Another peer's results, for this one to get to the hub.
    Copies(v1::ResultCopies),
    Worker {
        job: JobId,
        /// The id of the worker that the event is from.
        worker: u64,
        event: WorkerEvent,
    },
}

pub(crate) struct EventLoop {
    me: PeerKey,
    sensors: Sensors,
    context: WorkerContext,
    uplink: Uplink,
    dispatch: Dispatch,
    jobs: BTreeMap<JobId, Job>,
    groups: BTreeMap<String, Group>,
    status_updates: watch::Receiver<v1::NodeStatus>,
    /// The node's status as last acted on.
    status: v1::NodeStatus,
    /// The statuses that the hub has yet to be sent, oldest first.
    unsent_statuses: VecDeque<v1::NodeStatus>,
    /// Whether views, slots or the status have changed in this turn of the loop.
    changed: bool,
    running: watch::Sender<Vec<v1::Running>>,
    next_heartbeat: Moment,
    start: Instant,
}

/// What the owner allows of `size` now, and what tasks leave of that. Splittable jobs give way at once, so they take none.
fn room(size: Resources, status: &v1::NodeStatus, jobs: &BTreeMap<JobId, Job>) -> [Resources; 2] {
    let size = if status.pause.is_some() {
        Resources::default()
    } else {
        size.with_memory_up_to(status.memory.unwrap_or(u64::MAX))
    };
    [size, jobs.values().fold(size, |free, job| free.less(job.slot_size, job.slots.len().max(job.attempts)))]
}

impl EventLoop {
    pub fn new(
        me: PeerKey,
        threads: usize,
        context: WorkerContext,
        dispatch: Dispatch,
        status_updates: watch::Receiver<v1::NodeStatus>,
    ) -> Self {
        let status = status_updates.borrow().clone();
        Self {
            me,
            sensors: Sensors::new(threads),
            status_updates,
            status,
            unsent_statuses: VecDeque::new(),
            context,
            uplink: Uplink::default(),
            dispatch,
            jobs: BTreeMap::new(),
            groups: BTreeMap::new(),
            changed: false,
            running: watch::Sender::default(),
            next_heartbeat: Moment::ZERO,
            start: Instant::now(),
        }
    }

    pub fn running(&self) -> watch::Receiver<Vec<v1::Running>> {
        self.running.subscribe()
    }

    /// Works until `leave`, then returns its tasks to the hub and closes its end of the session.
    pub async fn run(mut self, events: &mut mpsc::Receiver<Event>, leave: impl Future<Output = ()>) {
        let mut leave = pin!(leave);
        loop {
            tokio::select! {
                () = &mut leave => break,
                () = self.turn(events) => {}
            }
        }
        self.jobs.values_mut().for_each(Job::evict);
        let grace = if self.jobs.values().any(|job| job.attempts > 0) { GRACE } else { Duration::ZERO };
        let returned = async {
            while self.jobs.values().any(|job| job.pool.is_running_tasks() || job.attempts > 0) {
                self.turn(events).await;
            }
        };
        tokio::time::timeout(HANDOVER + grace, returned).await.ok();
        self.stop_all();
        self.uplink.flush();
    }

    async fn turn(&mut self, events: &mut mpsc::Receiver<Event>) {
        let deadlines =
            self.jobs.values().map(Job::deadline).chain(self.groups.values().map(Group::deadline));
        let deadline = deadlines.flatten().fold(self.next_heartbeat, Moment::min);
        let mut event = tokio::select! {
            biased;
            _ = self.status_updates.changed() => {
                self.handle_status_change();
                None
            }
            event = tokio::time::timeout_at(self.start + deadline, events.recv()) => event.ok().flatten(),
        };
        // All waiting events are handled together, so that a burst costs only one round of outgoing messages.
        let mut waiting = events.len();
        while let Some(next) = event {
            if let Err(error) = self.handle(next) {
                tracing::warn!(%error, "dropped a message");
            }
            event = waiting.checked_sub(1).and_then(|_| events.try_recv().ok());
            waiting = waiting.saturating_sub(1);
        }
        if std::mem::take(&mut self.changed) {
            self.share_memory();
            self.publish();
        }
        self.act(self.start.elapsed());
    }

    fn handle_status_change(&mut self) {
        self.status = self.status_updates.borrow_and_update().clone();
        if self.status.away {
            self.stop_all();
        }
        // A newer status replaces unsent ones, except that the hub must learn of every absence, however short,
        // since it has stopped the jobs here.
        self.unsent_statuses.retain(|earlier| earlier.away && !self.status.away);
        self.unsent_statuses.push_back(self.status.clone());
        self.changed = true;
    }

    /// Gives each job the memory that it needs, and divides the rest in proportion to the jobs' threads.
    fn share_memory(&mut self) {
        let Some(memory) = self.status.memory else { return };
        // A step's running tasks count too, since they finish even after their slots are taken away.
        let threads = |job: &Job| job.slots.len().max(job.attempts).max(1);
        let needed = self.jobs.values().map(|job| job.need.of(threads(job))).fold(0, u64::saturating_add);
        let spare =
            memory.saturating_sub(needed) / self.jobs.values().map(threads).sum::<usize>().max(1) as u64;
        for job in self.jobs.values_mut() {
            job.set_memory(job.need.of(threads(job)).min(memory) + spare * threads(job) as u64);
        }
    }

    fn stop_all(&mut self) {
        self.jobs.keys().cloned().collect::<Vec<_>>().iter().for_each(|id| self.stop(id));
    }

    fn act(&mut self, now: Moment) {
        // An order can find the worker's queue full at any time, and not only while an event of its job is handled.
        let behind = self.jobs.iter().filter(|(_, job)| job.is_behind_orders()).map(|(id, _)| id.clone());
        for id in Vec::from_iter(behind) {
            self.restart_if_faulty(&id);
        }
        let links = &self.context.links;
        self.jobs.values_mut().for_each(|job| job.act(now, &mut self.uplink, links));
        for (name, group) in &mut self.groups {
            // A group reads the sensors of its own jobs only. Of other jobs it sees just the number of busy threads.
            let read = |sensor: &str| {
                let jobs = self.jobs.values().filter(|job| job.spec.group == *name);
                let sensed = jobs.filter_map(|job| job.sense(sensor)).reduce(|a, b| a + b);
                sensed.or(self.sensors.read(now, sensor, self.jobs.values().map(|job| job.slots.len()).sum()))
            };
            group.act(now, name, &mut self.uplink, links, read);
            if let Some(matchmaking) = &mut group.matchmaking {
                matchmaking
                    .act(now, name, &mut self.uplink, links, |size| room(size, &self.status, &self.jobs));
            }
        }
        while self
            .uplink
            .try_send("", || Some(from_peer::Body::NodeStatus(self.unsent_statuses.pop_front()?.into())))
        {
        }
        if now >= self.next_heartbeat {
            self.next_heartbeat = now + if self.jobs.is_empty() { IDLE_HEARTBEAT } else { HEARTBEAT };
            self.dispatch.copy_results(self.me, &mut self.uplink.outbox, links);
            let jobs = self.jobs.values_mut().map(|job| job.inventory(links));
            self.uplink.try_send("", || {
                Some(from_peer::Body::Heartbeat(v1::Heartbeat {
                    jobs: jobs.collect(),
                    unix_seconds: crate::session::unix_seconds(),
                }))
            });
        }
    }

    fn handle(&mut self, event: Event) -> Result<(), Malformed> {
        use peer_message::Body::{Load, Push, Reduction};
        let now = self.start.elapsed();
        match event {
            Event::Session(session) => {
                // Jobs go on without the hub, but groups begin anew with each session.
                self.groups.clear();
                self.jobs.values_mut().for_each(|job| job.messaging.caster.set_connected(false));
                self.uplink.set_session(session);
                self.unsent_statuses =
                    Vec::from_iter(self.status.capabilities.as_ref().map(|_| self.status.clone())).into();
                (self.changed, self.next_heartbeat) = (true, now);
            }
            Event::Hub(v1::ToPeer { job, group, body: Some(body) }) => {
                use to_peer::Body::{Assignment, Slots, Stop, View};
                self.changed |= matches!(body, Assignment(_) | Slots(_) | Stop(_) | View(_));
                match body {
                    body if group.is_empty() => self.handle_hub(now, JobId::new(&job), body)?,
                    Stop(_) => drop(self.groups.remove(&group)),
                    body => self.groups.entry(group).or_default().handle_hub(self.me, body)?,
                }
            }
            Event::Peer(
                from,
                _,
                v1::PeerMessage { scope, body: Some(body @ (Reduction(_) | Load(_) | Push(_))) },
            ) => {
                if let Some(group) = self.groups.get_mut(&scope) {
                    group.handle_peer(now, from, body)?;
                }
            }
            Event::Peer(from, route, v1::PeerMessage { scope, body: Some(body) }) => {
                if let Some(job) = self.jobs.get_mut(&JobId::new(&scope))
                    && job.handle_peer(now, from, route, body)?
                {
                    self.next_heartbeat = self.next_heartbeat.min(now + AFTER_STEAL);
                }
            }
            Event::Copies(held) => held.copies.into_iter().for_each(|copy| self.uplink.outbox.hold(copy)),
            Event::Worker { job: id, worker, event } => {
                let Some(job) = self.jobs.get_mut(&id).filter(|job| job.is_current_worker(worker)) else {
                    return Ok(());
                };
                match event {
                    WorkerEvent::Report(from_worker::Body::Unfit(reason)) => {
                        self.report_failure(&id, reason, true)
                    }
                    WorkerEvent::Report(report) => job.handle_report(report)?,
                    WorkerEvent::GotBankItems(items) => {
                        job.counted.add(counters::ITEMS_RECALLED, items as u64)
                    }
                    WorkerEvent::Answered => {
                        // Its tasks stay open, in case the answer is lost or rejected.
                        job.pool.handle_worker_exit();
                        self.next_heartbeat = now;
                    }
                    WorkerEvent::Moved => job.move_worker(&self.context, Duration::ZERO),
                    WorkerEvent::Unfit(reason) => {
                        job.move_worker(&self.context, RESTART_DELAY);
                        self.report_failure(&id, reason, true);
                    }
                    WorkerEvent::Exited(Exit { cause: ExitCause::OutOfMemory(_), .. })
                        if job.halve_threads() =>
                    {
                        job.move_worker(&self.context, Duration::ZERO)
                    }
                    WorkerEvent::Exited(exit) => {
                        job.restart_worker(&self.context);
                        self.report_failure(&id, format!("the worker {exit}"), false);
                    }
                }
                self.restart_if_faulty(&id);
            }
            // A kind of message that only a newer release knows is ignored.
            Event::Hub(_) | Event::Peer(..) => {}
        }
        Ok(())
    }

    fn handle_hub(&mut self, now: Moment, id: JobId, body: to_peer::Body) -> Result<(), Malformed> {
        match (body, self.jobs.get_mut(&id)) {
            (to_peer::Body::Durable(sequence), _) => self.uplink.outbox.handle_durable(sequence),
            (to_peer::Body::Gap(sequence), _) => self.uplink.outbox.handle_gap(sequence),
            (to_peer::Body::Locate(_), _) => self.next_heartbeat = now,
            (to_peer::Body::Assignment(_), _) if self.status.away => {}
            (to_peer::Body::Assignment(assignment), _) => self.handle_assignment(now, id, *assignment)?,
            (to_peer::Body::Stop(_), _) => self.stop(&id),
            (to_peer::Body::Serve(member), job) => {
                // A blob that is no job's input, such as a module's code, has its digest in place of the job's id.
                if let Some(input) = job.map(|job| job.spec.input.digest).or(id.to_string().parse().ok()) {
                    self.context.fetcher.cache.permit(covey_proto::peer_key(&member.key)?, id, input);
                }
            }
            (body, Some(job)) => {
                job.handle_hub(now, body)?;
                self.restart_if_faulty(&id);
            }
            (_, None) => {}
        }
        Ok(())
    }

    fn handle_assignment(
        &mut self,
        now: Moment,
        id: JobId,
        assignment: v1::Assignment,
    ) -> Result<(), Malformed> {
        let generation = covey_proto::digest(&assignment.generation)?;
        let digest = covey_proto::digest(&assignment.input)?;
        // The job may have started over, or a hub of another release may have prepared it differently.
        if self.jobs.get(&id).is_some_and(|job| job.spec.generation != generation) {
            self.stop(&id);
        }
        tracing::info!(job = %id, threads = assignment.slots.len(), "working");
        self.next_heartbeat = self.next_heartbeat.min(now + HEARTBEAT);
        let spec = WorkerSpec {
            job: id.clone(),
            group: assignment.group,
            application: assignment.application,
            params: assignment.params,
            input: Input { job: id.clone(), digest, bytes: assignment.input_bytes },
            generation,
            sandbox: assignment.sandbox,
            memory_limit: assignment.memory_limit,
        };
        let job = self.jobs.entry(id).or_insert_with(|| Job::start(self.me, spec, &self.context));
        // The worker must be told some limit on memory before it starts threads. `share_memory` refines it.
        self.status.memory.inspect(|memory| job.set_memory(*memory));
        (job.contacts, job.need) = (Contacts::default(), assignment.footprint.unwrap_or_default().need());
        job.slot_size = assignment.slot_size.unwrap_or_default().into();
        job.messaging.caster.set_connected(true);
        job.handle_hub(
            now,
            to_peer::Body::View(v1::ViewChange { joined: assignment.view, left: Vec::new() }),
        )?;
        job.handle_hub(now, to_peer::Body::Peers(assignment.peers))?;
        job.handle_hub(now, to_peer::Body::Derived(v1::DerivedBlobs { blobs: assignment.derived }))?;
        job.set_slots(assignment.slots);
        Ok(())
    }

    fn restart_if_faulty(&mut self, id: &JobId) {
        if let Some(job) = self.jobs.get_mut(id)
            && let Some(reason) = job.take_fault()
        {
            job.restart_worker(&self.context);
            self.report_failure(id, reason, false);
        }
    }

    /// `is_unfit` means that the cause is this machine's, and says nothing against the job.
    fn report_failure(&mut self, id: &JobId, reason: String, is_unfit: bool) {
        tracing::warn!(job = %id, "{reason}");
        let failure = v1::WorkerFailed { job: id.to_string(), reason, is_unfit };
        self.uplink.try_send("", || Some(from_peer::Body::WorkerFailed(failure)));
    }

    fn stop(&mut self, id: &JobId) {
        if let Some(job) = self.jobs.remove(id) {
            tracing::info!(job = %id, "stopped");
            job.stop().into_iter().for_each(|(update, base)| self.uplink.report(id, update, base));
        }
    }

    /// Tells the links which peers are neighbours, and the session which jobs run here.
    fn publish(&self) {
        let contacts = self
            .groups
            .values()
            .map(|group| &group.contacts)
            .chain(self.jobs.values().map(|job| &job.contacts));
        self.context.links.set_directory(contacts.flat_map(|contacts| contacts.addresses.clone()).collect());
        let running =
            self.jobs.iter().map(|(id, job)| v1::Running { job: id.to_string(), slots: job.slots.clone() });
        self.running.send_replace(running.collect());
    }
}
