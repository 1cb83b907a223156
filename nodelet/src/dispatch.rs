//! The nodelet's one loop. It owns all jobs and groups, takes events in turn, and never waits for anything else.

use std::{
    collections::{BTreeMap, VecDeque},
    pin::pin,
    time::Duration,
};

use covey_core::{
    JobId, Moment, PeerKey,
    tracker::{HEARTBEAT, IDLE_HEARTBEAT},
};
use covey_proto::{
    GRACE, Malformed, counters,
    v1::{self, from_peer, from_worker, peer_message, to_peer},
};
use covey_sdk::host::is_out_of_memory;
use tokio::{
    sync::{mpsc, watch},
    time::Instant,
};

use crate::{
    contacts::Contacts,
    group::Group,
    job::{Job, RESTART_DELAY},
    links::Way,
    sensors::Sensors,
    uplink::Uplink,
    worker::{Recipe, Supplies, WorkerEvent},
};

/// How long workers get to checkpoint and return their tasks when the nodelet leaves.
const HANDOVER: Duration = Duration::from_secs(2);
/// How soon a steal is followed by a heartbeat, which tells the hub who has the task now.
const AFTER_STEAL: Duration = Duration::from_millis(100);

pub(crate) enum Event {
    /// A session began, with this queue to the hub, or it ended.
    Session(Option<mpsc::Sender<v1::FromPeer>>),
    Hub(v1::ToPeer),
    Peer(PeerKey, Way, v1::PeerMessage),
    Worker {
        job: JobId,
        life: u64,
        event: WorkerEvent,
    },
}

pub(crate) struct Dispatcher {
    me: PeerKey,
    sensors: Sensors,
    supplies: Supplies,
    uplink: Uplink,
    jobs: BTreeMap<JobId, Job>,
    groups: BTreeMap<String, Group>,
    node_status: watch::Receiver<v1::NodeStatus>,
    /// The node_status as last acted on, and those that the hub has yet to hear.
    current: v1::NodeStatus,
    untold: VecDeque<v1::NodeStatus>,
    /// Whether views or lanes have changed in this turn.
    changed: bool,
    running: watch::Sender<Vec<v1::Running>>,
    next_heartbeat: Moment,
    start: Instant,
}

impl Dispatcher {
    pub fn new(me: PeerKey, threads: usize, supplies: Supplies) -> Self {
        let current = supplies.dossier.node_status.borrow().clone();
        Self {
            me,
            sensors: Sensors::new(threads),
            node_status: supplies.dossier.node_status.subscribe(),
            current,
            untold: VecDeque::new(),
            supplies,
            uplink: Uplink::default(),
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

    /// Works until `leave`, then hands its tasks to the hub and lets go of the session.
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
            _ = self.node_status.changed() => {
                self.take_node_status();
                None
            }
            event = tokio::time::timeout_at(self.start + deadline, events.recv()) => event.ok().flatten(),
        };
        // All that waits is taken at once, so that a burst costs one round of messages.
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

    fn take_node_status(&mut self) {
        self.current = self.node_status.borrow_and_update().clone();
        if self.current.away {
            self.stop_all();
        }
        // The hub must hear of an absence, however short, since it ended the jobs here.
        self.untold.retain(|earlier| earlier.away && !self.current.away);
        self.untold.push_back(self.current.clone());
        self.changed = true;
    }

    /// Each job gets what it needs, and they share the rest as they share the threads.
    fn share_memory(&mut self) {
        let Some(memory) = self.current.memory else { return };
        // A step's tasks run to their ends after their lanes are gone.
        let lanes = |job: &Job| job.lanes.len().max(job.attempts).max(1);
        let needed = self.jobs.values().map(|job| job.need.of(lanes(job))).fold(0, u64::saturating_add);
        let spare =
            memory.saturating_sub(needed) / self.jobs.values().map(lanes).sum::<usize>().max(1) as u64;
        for job in self.jobs.values_mut() {
            job.set_memory(job.need.of(lanes(job)).min(memory) + spare * lanes(job) as u64);
        }
    }

    fn stop_all(&mut self) {
        self.jobs.keys().cloned().collect::<Vec<_>>().iter().for_each(|id| self.stop(id));
    }

    fn act(&mut self, now: Moment) {
        let links = &self.supplies.links;
        self.jobs.values_mut().for_each(|job| job.act(now, &mut self.uplink, links));
        for (name, group) in &mut self.groups {
            // A group learns nothing of other groups' jobs but the threads that they take.
            let read = |sensor: &str| {
                let jobs = self.jobs.values().filter(|job| job.recipe.group == *name);
                let sensed = jobs.filter_map(|job| job.sense(sensor)).reduce(|a, b| a + b);
                sensed.or(self.sensors.read(now, sensor, self.jobs.values().map(|job| job.lanes.len()).sum()))
            };
            group.act(now, name, &mut self.uplink, links, read);
        }
        while self.uplink.tell("", || Some(from_peer::Body::NodeStatus(self.untold.pop_front()?.into()))) {}
        if now >= self.next_heartbeat {
            self.next_heartbeat = now + if self.jobs.is_empty() { IDLE_HEARTBEAT } else { HEARTBEAT };
            let jobs = self.jobs.values_mut().map(|job| job.inventory(links));
            self.uplink.tell("", || Some(from_peer::Body::Heartbeat(v1::Heartbeat { jobs: jobs.collect() })));
        }
    }

    fn handle(&mut self, event: Event) -> Result<(), Malformed> {
        let now = self.start.elapsed();
        match event {
            Event::Session(session) => {
                // Jobs go on without the hub, but groups begin anew with each session.
                self.groups.clear();
                self.jobs.values_mut().for_each(|job| job.news.caster.set_connected(false));
                self.uplink.set_session(session);
                self.untold =
                    Vec::from_iter(self.current.capabilities.as_ref().map(|_| self.current.clone())).into();
                (self.changed, self.next_heartbeat) = (true, now);
            }
            Event::Hub(v1::ToPeer { job, group, body: Some(body) }) => {
                use to_peer::Body::{Assignment, Lanes, Stop, View};
                self.changed |= matches!(body, Assignment(_) | Lanes(_) | Stop(_) | View(_));
                if group.is_empty() {
                    self.handle_hub(now, JobId::new(&job), body)?
                } else {
                    self.handle_group(group, body)?
                }
            }
            Event::Peer(
                from,
                _,
                v1::PeerMessage { scope, body: Some(peer_message::Body::Reduction(reduction)) },
            ) => {
                if let Some(group) = self.groups.get_mut(&scope) {
                    group.handle_reduction(now, from, reduction)?;
                }
            }
            Event::Peer(from, way, v1::PeerMessage { scope, body: Some(body) }) => {
                if let Some(job) = self.jobs.get_mut(&JobId::new(&scope))
                    && job.handle_peer(now, from, way, body)?
                {
                    self.next_heartbeat = self.next_heartbeat.min(now + AFTER_STEAL);
                }
            }
            Event::Worker { job: id, life, event } => {
                let Some(job) = self.jobs.get_mut(&id).filter(|job| job.is_life(life)) else { return Ok(()) };
                match event {
                    WorkerEvent::Report(from_worker::Body::Unfit(reason)) => {
                        self.tell_failure(&id, reason, true)
                    }
                    WorkerEvent::Report(report) => job.handle_report(report)?,
                    WorkerEvent::Warmed(items) => job.counted.add(counters::ITEMS_RECALLED, items as u64),
                    WorkerEvent::Answered => {
                        // Its tasks stay open, in case the answer is lost or rejected.
                        job.pool.handle_worker_exit();
                        self.next_heartbeat = now;
                    }
                    WorkerEvent::Moved => job.move_worker(&self.supplies, Duration::ZERO),
                    WorkerEvent::Unfit(reason) => {
                        job.move_worker(&self.supplies, RESTART_DELAY);
                        self.tell_failure(&id, reason, true);
                    }
                    WorkerEvent::Failed(reason) if is_out_of_memory(&reason) && job.halve_threads() => {
                        job.move_worker(&self.supplies, Duration::ZERO)
                    }
                    WorkerEvent::Failed(reason) => job.fault = Some(reason),
                }
                self.restart_if_faulty(&id);
            }
            // Kinds of message that only a newer release knows.
            Event::Hub(_) | Event::Peer(..) => {}
        }
        Ok(())
    }

    fn handle_hub(&mut self, now: Moment, id: JobId, body: to_peer::Body) -> Result<(), Malformed> {
        match (body, self.jobs.get_mut(&id)) {
            (to_peer::Body::Durable(sequence), _) => self.uplink.outbox.handle_durable(sequence),
            (to_peer::Body::Gap(sequence), _) => self.uplink.outbox.handle_gap(sequence),
            (to_peer::Body::Locate(_), _) => self.next_heartbeat = now,
            (to_peer::Body::Assignment(_), _) if self.current.away => {}
            (to_peer::Body::Assignment(assignment), _) => self.take_assignment(now, id, *assignment)?,
            (to_peer::Body::Stop(_), _) => self.stop(&id),
            (to_peer::Body::Serve(member), job) => {
                // A module's code goes by its digest.
                if let Some(input) = job.map(|job| job.recipe.input).or(id.to_string().parse().ok()) {
                    self.supplies.shelf.grant_pass(covey_proto::peer_key(&member.key)?, id, input);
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

    fn handle_group(&mut self, name: String, body: to_peer::Body) -> Result<(), Malformed> {
        match body {
            to_peer::Body::View(change) => self.groups.entry(name).or_default().change_view(change)?,
            to_peer::Body::Sensing(sensing) => {
                self.groups.entry(name).or_default().set_sensing(self.me, sensing)
            }
            to_peer::Body::Stop(_) => drop(self.groups.remove(&name)),
            _ => {}
        }
        Ok(())
    }

    fn take_assignment(
        &mut self,
        now: Moment,
        id: JobId,
        assignment: v1::Assignment,
    ) -> Result<(), Malformed> {
        let v1::Assignment {
            application,
            params,
            input,
            input_bytes,
            lanes,
            view,
            group,
            peers,
            footprint,
            quarters,
            topic,
        } = assignment;
        let input = covey_proto::digest(&input)?;
        let topic = covey_proto::digest(&topic).unwrap_or(input);
        // The job may have started over, or a hub of another release may have prepared it differently.
        if self.jobs.get(&id).is_some_and(|job| job.recipe.topic != topic) {
            self.stop(&id);
        }
        tracing::info!(job = %id, threads = lanes.len(), "working");
        self.next_heartbeat = self.next_heartbeat.min(now + HEARTBEAT);
        let recipe =
            Recipe { job: id.clone(), group, application, params, input, input_bytes, topic, quarters };
        let job = self.jobs.entry(id).or_insert_with(|| Job::start(self.me, recipe, &self.supplies));
        // The worker must know its memory before it starts threads. Its share follows.
        self.current.memory.inspect(|memory| job.set_memory(*memory));
        (job.contacts, job.need) = (Contacts::default(), footprint.unwrap_or_default().need());
        job.news.caster.set_connected(true);
        job.handle_hub(now, to_peer::Body::View(v1::ViewChange { joined: view, left: Vec::new() }))?;
        job.handle_hub(now, to_peer::Body::Peers(peers))?;
        job.set_lanes(lanes);
        Ok(())
    }

    fn restart_if_faulty(&mut self, id: &JobId) {
        if let Some(job) = self.jobs.get_mut(id)
            && let Some(reason) = job.fault.take()
        {
            job.restart_worker(&self.supplies);
            self.tell_failure(id, reason, false);
        }
    }

    fn tell_failure(&mut self, id: &JobId, reason: String, is_unfit: bool) {
        tracing::warn!(job = %id, "{reason}");
        let failure = v1::WorkerFailed { job: id.to_string(), reason, is_unfit };
        self.uplink.tell("", || Some(from_peer::Body::WorkerFailed(failure)));
    }

    fn stop(&mut self, id: &JobId) {
        if let Some(job) = self.jobs.remove(id) {
            tracing::info!(job = %id, "stopped");
            job.stop().into_iter().for_each(|(update, base)| self.uplink.report(id, update, base));
        }
    }

    fn publish(&self) {
        let contacts = self
            .groups
            .values()
            .map(|group| &group.contacts)
            .chain(self.jobs.values().map(|job| &job.contacts));
        self.supplies.links.set_directory(contacts.flat_map(|contacts| contacts.addresses.clone()).collect());
        let running =
            self.jobs.iter().map(|(id, job)| v1::Running { job: id.to_string(), lanes: job.lanes.clone() });
        self.running.send_replace(running.collect());
    }
}
