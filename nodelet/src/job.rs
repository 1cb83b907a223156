//! This peer's part in one job: its worker, its share of the task pool, and its messages to the other workers.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use covey_core::{
    Moment, PeerKey, Resources, Role, Totals, Update,
    aggregation::MAX_SENSORS,
    cast::bimodal,
    gossip::Item,
    pool::{Effect, Pool, Progress, Ticket},
    scheduler::Need,
};
use covey_proto::{
    MAX_NAME_BYTES, Malformed, counters,
    v1::{self, from_peer, from_worker, peer_message, to_peer, to_worker},
};
use prost::Message;
use tokio::sync::watch;

use crate::{
    contacts::Contacts,
    links::{Links, Route},
    messaging::{Delivery, Messaging},
    uplink::Uplink,
    worker::{Worker, WorkerContext, WorkerSpec},
};

pub(crate) const RESTART_DELAY: Duration = Duration::from_secs(1);
/// A note is a worker's report on its numbered tasks. This limit is just below the hub's on a message.
const MAX_NOTE_BYTES: usize = 4_000_000;

pub(crate) struct Job {
    pub spec: WorkerSpec,
    pub pool: Pool,
    pub messaging: Messaging,
    pub contacts: Contacts,
    worker: Worker,
    /// The derived inputs that the hub has named last.
    derived: watch::Sender<Vec<v1::DerivedBlob>>,
    /// The numbers of the slots that the hub has given the job here. A slot is one of the worker's threads.
    pub slots: Vec<u32>,
    /// What each of them takes up, if the job is a step of numbered tasks.
    pub slot_size: Resources,
    /// How many of the slots the worker may use. It falls each time that a worker runs out of memory.
    max_slots: usize,
    /// The memory that the worker needs.
    pub need: Need,
    /// The bytes that the worker may use, as it was last told.
    memory: Option<u64>,
    /// How many other peers the job has. The view may hold far fewer.
    others: u32,
    /// What this peer and its children in the aggregation tree have counted since the last heartbeat.
    pub counted: Totals,
    /// The latest value of each of the worker's own sensors.
    sensed: BTreeMap<String, f64>,
    /// How many numbered tasks the worker runs.
    pub attempts: usize,
    /// The worker's latest note, if it is not sent yet and only says what runs, so that it may be lost.
    note: Option<Bytes>,
    /// Whether the present worker has sent a note.
    has_noted: bool,
    /// Why the worker must be replaced, though it is alive.
    fault: Option<String>,
}

impl Job {
    pub fn start(me: PeerKey, spec: WorkerSpec, context: &WorkerContext) -> Self {
        let (derived, named) = watch::channel(Vec::new());
        Self {
            pool: Pool::new(me, fastrand::u64(..)),
            messaging: Messaging::new(me, spec.generation),
            contacts: Contacts::default(),
            worker: Worker::start(context.clone(), spec.clone(), named, Duration::ZERO),
            derived,
            slots: Vec::new(),
            slot_size: Resources::default(),
            max_slots: usize::MAX,
            has_noted: false,
            need: Need::default(),
            memory: None,
            others: 0,
            counted: Totals::default(),
            sensed: BTreeMap::new(),
            attempts: 0,
            note: None,
            fault: None,
            spec,
        }
    }

    pub fn is_current_worker(&self, id: u64) -> bool {
        self.worker.id == id
    }

    /// Whether the worker's queue of orders has overflowed, which is a fault.
    pub fn is_behind_orders(&self) -> bool {
        self.worker.has_missed_order()
    }

    /// Why the worker must be replaced, though it is alive. The caller must then call [`Self::restart_worker`].
    pub fn take_fault(&mut self) -> Option<String> {
        let is_behind = self.is_behind_orders();
        self.fault.take().or_else(|| is_behind.then(|| "the worker fell too far behind its orders".into()))
    }

    pub fn set_slots(&mut self, slots: Vec<u32>) {
        self.slots = slots;
        let slots = self.slots.iter().copied().take(self.max_slots).collect();
        self.worker.order(to_worker::Body::Slots(v1::Slots { slots }));
        // A new worker sends no note while it waits for its place or its input. Without this empty note, the hub
        // would think that the previous worker's tasks still run.
        if self.spec.runs_step() && !self.has_noted {
            let generation = Bytes::from_owner(self.spec.generation.0);
            self.note = Some(v1::Note { generation, ..Default::default() }.encode_to_vec().into());
        }
    }

    /// Gives the next worker half as many threads, so that it needs less memory. Returns false if that cannot help.
    pub fn halve_threads(&mut self) -> bool {
        let threads = self.slots.len().min(self.max_slots);
        let can_halve = threads > 1 && !self.spec.runs_step();
        self.max_slots = if can_halve { threads / 2 } else { self.max_slots };
        can_halve
    }

    /// Asks the worker to checkpoint its tasks and give them up.
    pub fn evict(&mut self) {
        self.set_slots(Vec::new());
        self.worker.order(to_worker::Body::Directive(v1::Directive {
            evict_down_to: Some(0),
            ..Default::default()
        }));
    }

    pub fn set_memory(&mut self, bytes: u64) {
        if self.memory.replace(bytes) != Some(bytes) {
            self.worker.order(to_worker::Body::Memory(bytes));
        }
    }

    /// Replaces a worker that has failed. The failure counts against the tasks that it was running.
    pub fn restart_worker(&mut self, context: &WorkerContext) {
        self.pool.handle_worker_crash();
        self.replace_worker(context, RESTART_DELAY);
    }

    /// Replaces a worker that has ended through no fault of its tasks.
    pub fn move_worker(&mut self, context: &WorkerContext, delay: Duration) {
        self.pool.handle_worker_exit();
        self.replace_worker(context, delay);
    }

    fn replace_worker(&mut self, context: &WorkerContext, delay: Duration) {
        self.sensed.clear();
        (self.attempts, self.has_noted) = (0, false);
        self.worker = Worker::start(context.clone(), self.spec.clone(), self.derived.subscribe(), delay);
        self.worker.order(to_worker::Body::Peers(self.others));
        if let Some(bytes) = self.memory {
            self.worker.order(to_worker::Body::Memory(bytes));
        }
        self.set_slots(self.slots.clone());
        for body in self.messaging.caster.delivered() {
            self.worker.cast(to_worker::Body::Groupcast(body.clone()));
        }
    }

    /// The value of a sensor named `APPLICATION/NAME`.
    pub fn sense(&self, sensor: &str) -> Option<f64> {
        self.sensed.get(sensor.strip_prefix(&self.spec.application)?.strip_prefix('/')?).copied()
    }

    pub fn handle_hub(&mut self, now: Moment, body: to_peer::Body) -> Result<(), Malformed> {
        use to_peer::Body;
        match body {
            Body::View(change) => {
                self.contacts.apply(change)?;
                self.pool.handle_view(&self.contacts.view);
                self.messaging.handle_view(&self.contacts.view);
            }
            Body::Peers(others) => {
                self.others = others;
                self.messaging.set_others(others as usize);
                self.worker.order(to_worker::Body::Peers(others));
            }
            Body::Slots(slots) => self.set_slots(slots.slots),
            Body::Derived(derived) => _ = self.derived.send_replace(derived.blobs),
            Body::Progress(progress) => _ = self.worker.cast(to_worker::Body::Progress(progress)),
            Body::Grant(task) => self.pool.handle_grant(task.try_into()?),
            Body::Cancel(task) => self.pool.handle_cancel(&task.try_into()?),
            Body::Directive(directive) => self.worker.order(to_worker::Body::Directive(directive)),
            Body::Shed(_) => self.pool.handle_shed(),
            Body::Multicast(data) => self.handle_multicast(now, None, data.try_into()?)?,
            Body::Cast(cast) => {
                let cast = cast.try_into()?;
                if self.messaging.caster.handle_cast(&cast)
                    && !self.worker.cast(to_worker::Body::Groupcast(cast.body))
                {
                    self.fault = Some("the worker fell too far behind the job's groupcast".into());
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Returns whether the message brought a task.
    pub fn handle_peer(
        &mut self,
        now: Moment,
        from: PeerKey,
        route: Route,
        body: peer_message::Body,
    ) -> Result<bool, Malformed> {
        use peer_message::Body;
        let neighbour = self.contacts.view.get(&from).copied();
        // Only neighbours are heard. The exception is a stolen task, since the view may have changed since the steal.
        if neighbour.is_none() && !matches!(body, Body::Give(_)) {
            return Ok(false);
        }
        let bytes = if route == Route::Direct { counters::BYTES_DIRECT } else { counters::BYTES_RELAYED };
        self.counted.add(bytes, body.encoded_len() as u64);
        match body {
            Body::Batch(batch) => {
                let items = self.messaging.gossip.handle_batch(batch.try_into()?);
                if neighbour.is_some_and(|neighbour| neighbour.segment.is_some()) {
                    self.counted.add(counters::ITEMS_FROM_AFAR, items.len() as u64);
                }
                self.deliver(items);
            }
            Body::Multicast(_) | Body::Held(_) | Body::Solicit(_) => {
                self.handle_multicast(now, Some(from), body.try_into()?)?
            }
            Body::Counters(counters) => self.counted.merge(&counters.amounts),
            body => {
                let stolen = self.pool.handle_message(from, body.try_into()?);
                if stolen {
                    tracing::debug!(job = %self.spec.job, "stole a task");
                }
                self.counted.add(counters::STEALS, stolen.into());
                return Ok(stolen);
            }
        }
        Ok(false)
    }

    fn handle_multicast(
        &mut self,
        now: Moment,
        from: Option<PeerKey>,
        message: bimodal::Message,
    ) -> Result<(), Malformed> {
        match self.messaging.handle_multicast(now, from, message)? {
            Some(Delivery::Items(items)) => self.deliver(items),
            Some(Delivery::Message(body)) => _ = self.worker.cast(to_worker::Body::Multicast(body)),
            None => {}
        }
        Ok(())
    }

    fn deliver(&mut self, items: Vec<Item>) {
        if !items.is_empty() {
            tracing::trace!(job = %self.spec.job, count = items.len(), "received items");
            self.counted.add(counters::ITEMS_RECEIVED, items.len() as u64);
            self.worker.gossip(v1::Items::new(self.spec.generation, items));
        }
    }

    pub fn handle_report(&mut self, report: from_worker::Body) -> Result<(), Malformed> {
        use from_worker::Body;
        match report {
            Body::Capacity(tasks) => self.pool.handle_progress(Progress::Capacity(tasks as usize)),
            Body::Split(v1::Split { ticket, kept, given }) => {
                self.pool.handle_progress(Progress::Split { ticket: Ticket(ticket), kept, given });
            }
            Body::Unsplittable(ticket) => self.pool.handle_progress(Progress::Unsplittable(Ticket(ticket))),
            Body::Spare(spare) => self.pool.handle_progress(Progress::Spare(spare as usize)),
            Body::Checkpoint(v1::Start { ticket, input }) => {
                self.pool.handle_progress(Progress::Checkpoint { ticket: Ticket(ticket), input });
            }
            Body::Closed(v1::Closed { ticket, result }) => {
                self.pool.handle_progress(Progress::Closed { ticket: Ticket(ticket), result });
            }
            Body::Returned(ticket) => self.pool.handle_progress(Progress::Returned(Ticket(ticket))),
            Body::Items(items) => self.messaging.spread(items),
            Body::Groupcast(body) => self.fault = self.messaging.groupcast(body).err(),
            Body::Multicast(body) => self.fault = self.messaging.multicast(body).err(),
            Body::Counters(counters) => self.counted.merge(&counters.amounts),
            Body::Sense(v1::Sense { sensor, value }) => {
                let fits = self.sensed.len() < MAX_SENSORS && sensor.len() <= MAX_NAME_BYTES;
                if fits || self.sensed.contains_key(&sensor) {
                    self.sensed.insert(sensor, value);
                }
            }
            Body::Note(note) if note.encoded_len() <= MAX_NOTE_BYTES => {
                self.has_noted = true;
                (self.attempts, self.note) = (note.running.len(), Some(note.encode_to_vec().into()));
                if let Some(note) =
                    self.note.take_if(|_| !note.endings.is_empty() || !note.declined.is_empty())
                {
                    self.pool.handle_note(note);
                }
            }
            Body::Chunk(_)
            | Body::Done(_)
            | Body::Refused(_)
            | Body::Answer(_)
            | Body::ProofLog(_)
            | Body::Derived(_)
            | Body::Blame(_)
            | Body::Pong(_)
            | Body::Unfit(_)
            | Body::Note(_)
            | Body::Request(_) => {
                return Err(Malformed("report"));
            }
        }
        Ok(())
    }

    /// Carries out the effects of the task pool, and sends the messages that are due.
    pub fn act(&mut self, now: Moment, uplink: &mut Uplink, links: &Links) {
        let job = &self.spec.job;
        for effect in self.pool.poll_effects(now) {
            match effect {
                Effect::Report(update, base) => uplink.report(job, update, base),
                Effect::Send(peer, message) => _ = links.send(peer, job.to_string(), message.into()),
                Effect::Start(Ticket(ticket), input) => {
                    self.worker.order(to_worker::Body::Start(v1::Start { ticket, input }));
                }
                Effect::Split(Ticket(ticket)) => self.worker.order(to_worker::Body::Split(ticket)),
                Effect::Checkpoint(Ticket(ticket)) => self.worker.order(to_worker::Body::Checkpoint(ticket)),
                Effect::Cancel(Ticket(ticket)) => self.worker.order(to_worker::Body::Cancel(ticket)),
            }
        }
        if self.note.is_some() {
            uplink.try_send(&job.to_string(), || self.note.take().map(from_peer::Body::Note));
        }
        self.messaging.act(now, job, uplink, links);
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.pool.poll_deadline().into_iter().chain(self.messaging.deadline()).min()
    }

    /// The job's part of a heartbeat. The counters go to this peer's parent in the aggregation tree, or into the
    /// inventory if it has no parent that it can reach.
    pub fn inventory(&mut self, links: &Links) -> v1::Inventory {
        let job = self.spec.job.to_string();
        let counters = v1::Counters { amounts: std::mem::take(&mut self.counted).amounts().clone() };
        let mut collector = self.contacts.view.with(Role::Collector).filter(|_| !counters.amounts.is_empty());
        let passed_up = collector
            .any(|peer| links.send(peer, job.clone(), peer_message::Body::Counters(counters.clone())));
        v1::Inventory {
            job,
            held: self.pool.inventory().into_iter().map(Into::into).collect(),
            deposit: Some(self.messaging.take_deposit()),
            counters: (!passed_up).then(|| counters.clone()),
            // The hub finds a task for a hungry peer. A peer of a step needs that even if it has neighbours, since
            // those that are busy steal nothing, and so may have no task to pass on.
            hungry: (self.contacts.view.is_blind() || self.spec.runs_step()) && self.pool.is_hungry(),
        }
    }

    /// Kills the worker, and gives up its tasks.
    pub fn stop(self) -> Vec<(Update, Bytes)> {
        self.pool.release()
    }
}

#[cfg(test)]
mod tests {
    use covey_link::Identity;

    use super::*;
    use crate::{links::Tunnels, testing, worker::MAX_ORDERS};

    #[tokio::test]
    async fn a_worker_whose_orders_pile_up_is_at_fault_and_its_successor_is_not() {
        let (scratch, identity) = (tempfile::tempdir().unwrap(), Identity::generate().unwrap());
        let me = identity.key();
        let context = testing::context(scratch.path(), identity, Tunnels::new().0);
        // The test never yields, so the worker's task takes nothing from the queue.
        let mut job = Job::start(me, testing::spec(), &context);
        (0..MAX_ORDERS as u64).for_each(|bytes| job.set_memory(bytes));
        assert_eq!(job.take_fault(), None);
        job.set_slots(vec![0]);
        assert!(job.take_fault().unwrap().contains("too far behind"));
        job.restart_worker(&context);
        assert_eq!(job.take_fault(), None);
    }
}
