//! This peer's part in one job: its worker, wired to the task pool and to the other workers' news.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use covey_core::{
    Moment, PeerKey, Role, Totals, Update,
    aggregation::MAX_SENSORS,
    allot::Need,
    cast::bimodal,
    gossip::Item,
    pool::{Effect, Pool, Progress, Ticket},
};
use covey_proto::{
    MAX_NAME_BYTES, Malformed, counters,
    v1::{self, from_peer, from_worker, peer_message, to_peer, to_worker},
};
use prost::Message;

use crate::{
    contacts::Contacts,
    links::{Links, Way},
    news::{Delivery, News},
    uplink::Uplink,
    worker::{Recipe, Supplies, Worker},
};

pub(crate) const RESTART_DELAY: Duration = Duration::from_secs(1);
/// Short of the largest message that the hub takes.
const MAX_NOTE_BYTES: usize = 4_000_000;

pub(crate) struct Job {
    pub recipe: Recipe,
    pub pool: Pool,
    pub news: News,
    pub contacts: Contacts,
    worker: Worker,
    pub lanes: Vec<u32>,
    /// How many of them its worker gets, after one has run out of memory.
    most_lanes: usize,
    pub need: Need,
    memory: Option<u64>,
    /// How many other peers the job has. The view may hold far fewer.
    others: u32,
    /// What this peer and its children in the aggregation tree have counted since the last heartbeat.
    pub counted: Totals,
    sensed: BTreeMap<String, f64>,
    /// How many numbered tasks the worker runs, and its last note if that may be lost and is not sent yet.
    pub attempts: usize,
    note: Option<Bytes>,
    /// Whether the present worker has said what it runs.
    has_noted: bool,
    /// Why the worker must be ended, though it lives.
    pub fault: Option<String>,
}

impl Job {
    pub fn start(me: PeerKey, recipe: Recipe, supplies: &Supplies) -> Self {
        Self {
            pool: Pool::new(me, fastrand::u64(..)),
            news: News::new(me, recipe.topic),
            contacts: Contacts::default(),
            worker: Worker::start(supplies.clone(), recipe.clone(), Duration::ZERO),
            lanes: Vec::new(),
            most_lanes: usize::MAX,
            has_noted: false,
            need: Need::default(),
            memory: None,
            others: 0,
            counted: Totals::default(),
            sensed: BTreeMap::new(),
            attempts: 0,
            note: None,
            fault: None,
            recipe,
        }
    }

    pub fn is_life(&self, life: u64) -> bool {
        self.worker.life == life
    }

    pub fn set_lanes(&mut self, lanes: Vec<u32>) {
        self.lanes = lanes;
        let lanes = self.lanes.iter().copied().take(self.most_lanes).collect();
        self.worker.order(to_worker::Body::Lanes(v1::Lanes { lanes }));
        // A worker that waits for its place or its input says nothing, and the hub would count the last one's tasks.
        if self.recipe.quarters.is_some() && !self.has_noted {
            let topic = Bytes::from_owner(self.recipe.topic.0);
            self.note = Some(v1::Note { topic, ..Default::default() }.encode_to_vec().into());
        }
    }

    /// Returns false if the worker had only one thread, so that memory is not to be had this way.
    pub fn halve_threads(&mut self) -> bool {
        let threads = self.lanes.len().min(self.most_lanes);
        let can_halve = threads > 1 && self.recipe.quarters.is_none();
        self.most_lanes = if can_halve { threads / 2 } else { self.most_lanes };
        can_halve
    }

    /// Has the worker give up its tasks.
    pub fn evict(&mut self) {
        self.set_lanes(Vec::new());
        self.worker.order(to_worker::Body::Directive(v1::Directive { evict: true, ..Default::default() }));
    }

    pub fn set_memory(&mut self, bytes: u64) {
        if self.memory.replace(bytes) != Some(bytes) {
            self.worker.order(to_worker::Body::Memory(bytes));
        }
    }

    pub fn restart_worker(&mut self, supplies: &Supplies) {
        self.pool.handle_worker_crash();
        self.replace_worker(supplies, RESTART_DELAY);
    }

    /// For an end that is no fault of the tasks.
    pub fn move_worker(&mut self, supplies: &Supplies, delay: Duration) {
        self.pool.handle_worker_exit();
        self.replace_worker(supplies, delay);
    }

    fn replace_worker(&mut self, supplies: &Supplies, delay: Duration) {
        self.sensed.clear();
        (self.attempts, self.has_noted) = (0, false);
        self.worker = Worker::start(supplies.clone(), self.recipe.clone(), delay);
        self.worker.order(to_worker::Body::Peers(self.others));
        self.memory.inspect(|bytes| self.worker.order(to_worker::Body::Memory(*bytes)));
        self.set_lanes(self.lanes.clone());
    }

    /// The value of a sensor named `APPLICATION/NAME`.
    pub fn sense(&self, sensor: &str) -> Option<f64> {
        self.sensed.get(sensor.strip_prefix(&self.recipe.application)?.strip_prefix('/')?).copied()
    }

    pub fn handle_hub(&mut self, now: Moment, body: to_peer::Body) -> Result<(), Malformed> {
        use to_peer::Body;
        match body {
            Body::View(change) => {
                self.contacts.apply(change)?;
                self.pool.handle_view(&self.contacts.view);
                self.news.handle_view(&self.contacts.view);
            }
            Body::Peers(others) => {
                self.others = others;
                self.news.set_others(others as usize);
                self.worker.order(to_worker::Body::Peers(others));
            }
            Body::Lanes(lanes) => self.set_lanes(lanes.lanes),
            Body::Grant(task) => self.pool.handle_grant(task.try_into()?),
            Body::Cancel(task) => self.pool.handle_cancel(&task.try_into()?),
            Body::Directive(directive) => self.worker.order(to_worker::Body::Directive(directive)),
            Body::Shed(_) => self.pool.handle_shed(),
            Body::Multicast(data) => self.handle_multicast(now, None, data.try_into()?)?,
            Body::Cast(cast) => {
                let cast = cast.try_into()?;
                if self.news.caster.handle_cast(&cast)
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
        way: Way,
        body: peer_message::Body,
    ) -> Result<bool, Malformed> {
        use peer_message::Body;
        let neighbour = self.contacts.view.get(&from).copied();
        // A gift answers a steal that this peer made, though the view may have changed since.
        if neighbour.is_none() && !matches!(body, Body::Give(_)) {
            return Ok(false);
        }
        let bytes = if way == Way::Direct { counters::BYTES_DIRECT } else { counters::BYTES_RELAYED };
        self.counted.add(bytes, body.encoded_len() as u64);
        match body {
            Body::Batch(batch) => {
                let items = self.news.gossip.handle_batch(batch.try_into()?);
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
        match self.news.handle_multicast(now, from, message)? {
            Some(Delivery::Items(items)) => self.deliver(items),
            Some(Delivery::Message(body)) => _ = self.worker.cast(to_worker::Body::Multicast(body)),
            None => {}
        }
        Ok(())
    }

    fn deliver(&mut self, items: Vec<Item>) {
        if !items.is_empty() {
            self.counted.add(counters::ITEMS_RECEIVED, items.len() as u64);
            self.worker.gossip(v1::Items::new(self.recipe.topic, items));
        }
    }

    pub fn handle_report(&mut self, report: from_worker::Body) -> Result<(), Malformed> {
        use from_worker::Body;
        match report {
            Body::Slots(slots) => self.pool.handle_progress(Progress::Slots(slots as usize)),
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
            Body::Items(items) => self.news.spread(items),
            Body::Groupcast(body) => self.fault = self.news.groupcast(body).err(),
            Body::Multicast(body) => self.fault = self.news.multicast(body).err(),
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
            | Body::Trail(_)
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

    /// Carries out what the protocols want done.
    pub fn act(&mut self, now: Moment, uplink: &mut Uplink, links: &Links) {
        let job = &self.recipe.job;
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
            uplink.tell(&job.to_string(), || self.note.take().map(from_peer::Body::Note));
        }
        self.news.act(now, job, uplink, links);
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.pool.poll_deadline().into_iter().chain(self.news.deadline()).min()
    }

    /// The counts go up the aggregation tree, or with the inventory if this peer has no way up.
    pub fn inventory(&mut self, links: &Links) -> v1::Inventory {
        let job = self.recipe.job.to_string();
        let counters = v1::Counters { amounts: std::mem::take(&mut self.counted).amounts().clone() };
        let mut collector = self.contacts.view.with(Role::Collector).filter(|_| !counters.amounts.is_empty());
        let passed_up = collector
            .any(|peer| links.send(peer, job.clone(), peer_message::Body::Counters(counters.clone())));
        v1::Inventory {
            job,
            held: self.pool.inventory().into_iter().map(Into::into).collect(),
            deposit: Some(self.news.take_deposit()),
            counters: (!passed_up).then(|| counters.clone()),
            // Peers that are busy with numbered tasks steal none, so they could cut an idle one off.
            hungry: (self.contacts.view.is_blind() || self.recipe.quarters.is_some())
                && self.pool.is_hungry(),
        }
    }

    /// Kills the worker, and gives up its tasks.
    pub fn stop(self) -> Vec<(Update, Bytes)> {
        self.pool.release()
    }
}
