//! A peer's side of the task pool, for one job: work stealing with splits on demand.
//!
//! A peer with a free slot first splits its own tasks, and otherwise steals. A victim with nothing
//! to give remembers the thief and wakes it later, so idle peers need not poll. A sent task is never
//! taken back: if it is lost, the hub's [`Tracker`](crate::tracker::Tracker) restores it.

#[cfg(test)]
mod tests;
mod thief;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use bytes::Bytes;

use self::thief::Thief;
use crate::{Holding, Input, Interval, Moment, PeerKey, Task, TaskId, Update, View};

/// How many thieves may wait on each running task. Others are better off elsewhere.
const THIEVES_PER_TASK: usize = 2;
/// How long a task runs before it is asked for a checkpoint, and so the most that a crash undoes.
const CHECKPOINT_PERIOD: Duration = Duration::from_secs(3);

/// Names a running task to the worker. After a split it stays with the half that the worker keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub u64);

/// What peers say to each other. `request` pairs a reply with its steal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    Steal { request: u64 },
    Give { request: u64, task: Task },
    Refuse { request: u64 },
    Wake,
}

/// What the worker says about its tasks.
#[derive(Clone, Debug)]
pub enum Progress {
    /// How many tasks the worker can run at once.
    Capacity(usize),
    /// How many tasks to split off eagerly, and keep ready for thieves.
    Spare(usize),
    Checkpoint {
        ticket: Ticket,
        input: Bytes,
    },
    Split {
        ticket: Ticket,
        kept: Bytes,
        given: Bytes,
    },
    Unsplittable(Ticket),
    Closed {
        ticket: Ticket,
        result: Bytes,
    },
    /// The worker stopped the task, undone.
    Returned(Ticket),
}

/// What the driver must do, in the order given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Tell the hub. The bytes are the task's input before the update, for [`Outbox`](crate::Outbox).
    Report(Update, Bytes),
    Send(PeerKey, Message),
    Start(Ticket, Bytes),
    Split(Ticket),
    Checkpoint(Ticket),
    Cancel(Ticket),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Splitting {
    Possible,
    Underway,
    Impossible,
}

#[derive(Debug)]
struct Running {
    task: Task,
    splitting: Splitting,
    /// Set at the next poll, which knows the time.
    checkpoint_due: Option<Moment>,
}

impl Running {
    fn new(task: Task) -> Self {
        let too_deep = task.id.interval.depth() >= Interval::MAX_DEPTH;
        Self {
            task,
            checkpoint_due: None,
            splitting: if too_deep { Splitting::Impossible } else { Splitting::Possible },
        }
    }
}

#[derive(Debug)]
pub struct Pool {
    me: PeerKey,
    capacity: usize,
    spare: usize,
    queue: VecDeque<Task>,
    running: BTreeMap<Ticket, Running>,
    tickets: u64,
    thief: Thief,
    /// Steals that wait for a split, oldest first.
    requests: VecDeque<(PeerKey, u64)>,
    /// Thieves that were refused, and wait to be woken.
    sleepers: BTreeSet<PeerKey>,
    /// How many tasks the hub wants, for peers that have nobody to steal from.
    owed: usize,
    gained_work: bool,
    effects: Vec<Effect>,
}

impl Pool {
    /// The seed must differ between pools, since it also keeps their requests apart.
    pub fn new(me: PeerKey, seed: u64) -> Self {
        Self {
            me,
            capacity: 0,
            spare: 0,
            queue: VecDeque::new(),
            running: BTreeMap::new(),
            tickets: 0,
            thief: Thief::new(seed),
            requests: VecDeque::new(),
            sleepers: BTreeSet::new(),
            owed: 0,
            gained_work: false,
            effects: Vec::new(),
        }
    }

    pub fn handle_view(&mut self, view: &View) {
        self.requests.retain(|(peer, _)| view.contains_key(peer));
        self.sleepers.retain(|peer| view.contains_key(peer));
        self.thief.handle_view(self.me, view);
    }

    /// Takes a task from the hub.
    pub fn handle_grant(&mut self, task: Task) {
        self.queue.push_back(task);
        self.gained_work = true;
    }

    /// The hub asks for a task to pass on.
    pub fn handle_shed(&mut self) {
        self.owed = 1;
    }

    /// Whether a slot is free, and no task of this peer's own can fill it.
    pub fn is_hungry(&self) -> bool {
        self.capacity > self.running.len() + self.queue.len() + self.count(Splitting::Underway)
    }

    /// Drops a task that the hub no longer wants, and the halves made of it since.
    pub fn handle_cancel(&mut self, id: &TaskId) {
        self.queue.retain(|task| !id.contains(&task.id));
        let cancelled = self.running.extract_if(.., |_, running| id.contains(&running.task.id));
        self.effects.extend(cancelled.map(|(ticket, _)| Effect::Cancel(ticket)));
    }

    /// Returns whether the message brought a task.
    pub fn handle_message(&mut self, from: PeerKey, message: Message) -> bool {
        match message {
            Message::Steal { request } => {
                self.sleepers.remove(&from);
                self.requests.retain(|(peer, _)| *peer != from);
                self.requests.push_back((from, request));
            }
            // A repeated gift would make two copies under one id, so each request is honoured once.
            Message::Give { request, task } if self.thief.handle_gift(from, request) => {
                self.handle_grant(Task { counter: task.counter.saturating_add(1), ..task });
                return true;
            }
            Message::Give { .. } => {}
            Message::Refuse { request } => self.thief.handle_refusal(request),
            Message::Wake => self.thief.handle_wake(from),
        }
        false
    }

    pub fn handle_progress(&mut self, progress: Progress) {
        match progress {
            Progress::Capacity(capacity) => self.capacity = capacity,
            Progress::Spare(spare) => self.spare = spare,
            Progress::Checkpoint { ticket, input } => self.record_checkpoint(ticket, input),
            Progress::Split { ticket, kept, given } => self.record_split(ticket, kept, given),
            Progress::Unsplittable(ticket) => {
                self.running.entry(ticket).and_modify(|running| running.splitting = Splitting::Impossible);
            }
            Progress::Closed { ticket, result } => {
                if let Some(running) = self.running.remove(&ticket) {
                    self.effects
                        .push(Effect::Report(Update::Closed { id: running.task.id, result }, Bytes::new()));
                }
            }
            Progress::Returned(ticket) => {
                if let Some(running) = self.running.remove(&ticket) {
                    self.handle_grant(running.task);
                }
            }
        }
    }

    /// Queues the running tasks again. They keep their ids, since their only copy has just ended.
    pub fn handle_worker_exit(&mut self) {
        self.capacity = 0;
        for running in std::mem::take(&mut self.running).into_values() {
            self.handle_grant(running.task);
        }
    }

    /// Gives the running tasks up, so that the hub can try them elsewhere and count whom they kill.
    pub fn handle_worker_crash(&mut self) {
        self.capacity = 0;
        let crashed = std::mem::take(&mut self.running).into_values();
        self.effects
            .extend(crashed.map(|running| Effect::Report(Update::Crashed(running.task.id), Bytes::new())));
    }

    /// Passes a worker's note to the hub, in its order with what the worker said of its tasks.
    pub fn handle_note(&mut self, note: Bytes) {
        self.effects.push(Effect::Report(Update::Note(note), Bytes::new()));
    }

    pub fn is_running_tasks(&self) -> bool {
        !self.running.is_empty()
    }

    /// Leaves the job, and returns the last reports. The worker must not be heard from again.
    pub fn release(self) -> Vec<(Update, Bytes)> {
        let reports = self.effects.iter().filter_map(|effect| match effect {
            Effect::Report(update, base) => Some((update.clone(), base.clone())),
            _ => None,
        });
        reports.chain(self.tasks().map(|task| (Update::Released(task.id.clone()), Bytes::new()))).collect()
    }

    pub fn inventory(&self) -> Vec<Holding> {
        self.tasks().map(|task| Holding { id: task.id.clone(), counter: task.counter }).collect()
    }

    /// When to call [`Self::poll_effects`] again if nothing else happens.
    pub fn poll_deadline(&self) -> Option<Moment> {
        self.running.values().filter_map(|running| running.checkpoint_due).chain(self.thief.deadline()).min()
    }

    pub fn poll_effects(&mut self, now: Moment) -> Vec<Effect> {
        self.fill();
        self.serve_thieves();
        let free = self.capacity.saturating_sub(self.running.len());
        let wanted = self.requests.len() + self.owed + self.spare.saturating_sub(self.queue.len());
        let underway = self.order_splits(free + wanted);
        self.order_checkpoints(now);
        let steal = self.thief.poll(now, free > underway);
        self.effects.extend(steal.map(|(victim, request)| Effect::Send(victim, Message::Steal { request })));
        std::mem::take(&mut self.effects)
    }

    fn tasks(&self) -> impl Iterator<Item = &Task> {
        self.running.values().map(|running| &running.task).chain(&self.queue)
    }

    fn count(&self, splitting: Splitting) -> usize {
        self.running.values().filter(|running| running.splitting == splitting).count()
    }

    fn record_split(&mut self, ticket: Ticket, kept: Bytes, given: Bytes) {
        let Some(running) = self.running.get_mut(&ticket) else { return };
        let Task { id, input: base, .. } = running.task.clone();
        *running = Running::new(Task { id: id.half(false), counter: 0, input: kept.clone() });
        self.handle_grant(Task { id: id.half(true), counter: 0, input: given.clone() });
        let update = Update::Split { id, lower: Input::Whole(kept), upper: Input::Whole(given) };
        self.effects.push(Effect::Report(update, base));
    }

    fn record_checkpoint(&mut self, ticket: Ticket, input: Bytes) {
        if let Some(Running { task, .. }) = self.running.get_mut(&ticket).filter(|it| it.task.input != input)
        {
            let base = std::mem::replace(&mut task.input, input.clone());
            task.counter = task.counter.saturating_add(1);
            let update =
                Update::Checkpoint { id: task.id.clone(), counter: task.counter, input: Input::Whole(input) };
            self.effects.push(Effect::Report(update, base));
        }
    }

    fn order_checkpoints(&mut self, now: Moment) {
        for (ticket, running) in &mut self.running {
            if running.checkpoint_due.take_if(|due| *due <= now).is_some() {
                self.effects.push(Effect::Checkpoint(*ticket));
            }
            running.checkpoint_due.get_or_insert(now + CHECKPOINT_PERIOD);
        }
    }

    fn fill(&mut self) {
        while self.running.len() < self.capacity
            && let Some(task) = self.queue.pop_back()
        {
            self.tickets += 1;
            self.effects.push(Effect::Start(Ticket(self.tickets), task.input.clone()));
            self.running.insert(Ticket(self.tickets), Running::new(task));
        }
    }

    fn serve_thieves(&mut self) {
        let served = self.queue.len().min(self.requests.len());
        for ((peer, request), task) in self.requests.drain(..served).zip(self.queue.drain(..served)) {
            self.effects.push(Effect::Send(peer, Message::Give { request, task }));
        }
        if self.owed > 0
            && let Some(task) = self.queue.pop_front()
        {
            self.owed -= 1;
            self.effects.push(Effect::Report(Update::Released(task.id), Bytes::new()));
        }
        let room = THIEVES_PER_TASK * (self.running.len() - self.count(Splitting::Impossible));
        if std::mem::take(&mut self.gained_work) && (self.requests.len() < room || !self.queue.is_empty()) {
            let woken = std::mem::take(&mut self.sleepers);
            self.effects.extend(woken.into_iter().map(|peer| Effect::Send(peer, Message::Wake)));
        }
        for (peer, request) in self.requests.drain(room.min(self.requests.len())..) {
            self.sleepers.insert(peer);
            self.effects.push(Effect::Send(peer, Message::Refuse { request }));
        }
    }

    /// Splits the widest tasks until `demand` splits are under way, and returns how many are.
    fn order_splits(&mut self, demand: usize) -> usize {
        let mut underway = self.count(Splitting::Underway);
        while underway < demand {
            let possible = self.running.iter_mut().filter(|(_, run)| run.splitting == Splitting::Possible);
            let Some((&ticket, widest)) = possible.min_by_key(|(_, run)| run.task.id.interval.depth()) else {
                break;
            };
            widest.splitting = Splitting::Underway;
            self.effects.push(Effect::Split(ticket));
            underway += 1;
        }
        underway
    }
}
