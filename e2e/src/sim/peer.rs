//! A nodelet's driver around the pool and the outbox, with a worker that waits.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use covey_core::{
    Holding, JobId, Moment, Outbox, PeerKey, Task, TaskId, View, ViewChange,
    pool::{Effect, Message, Pool, Progress, Ticket},
    tracker::{HEARTBEAT, SILENCE},
};

use super::{
    Bug,
    coordinator::{self, Word},
    task::Wait,
    world::{Event, World},
};

/// How long a worker's report takes, which is when it can cross with an order.
const WORKER_DELAY: Duration = Duration::from_micros(100);
const REDIAL: Duration = Duration::from_millis(200);

pub(super) enum Input {
    Order(u64, Order),
    Direct(PeerKey, Message),
    /// The next report of the worker with this number arrives.
    Worker(u64),
    Timer,
    Dial,
}

/// What the coordinator says in a session.
pub(super) enum Order {
    /// The view begins anew.
    Assignment,
    View(Vec<ViewChange>),
    Shed,
    Grant(Task),
    Cancel(TaskId),
    Durable(u64),
    Gap(u64),
    Locate,
    Closed,
}

pub(super) struct Peer {
    pub key: PeerKey,
    pub session: Option<u64>,
    /// How far this peer's clock is ahead.
    pub skew: Duration,
    asleep_until: Moment,
    pool: Pool,
    outbox: Outbox,
    view: View,
    worker: u64,
    /// On their way from the worker, in order.
    reports: VecDeque<Progress>,
    tasks: BTreeMap<Ticket, Wait>,
    worked_until: Moment,
    next_heartbeat: Moment,
    next_timer: Moment,
    /// Only for [`Bug::TrustSteals`].
    given: Vec<Holding>,
}

impl Peer {
    pub fn start(world: &mut World, place: usize) -> Self {
        let key = world.fresh_key(place);
        let mut peer = Self {
            key,
            session: None,
            skew: Duration::ZERO,
            asleep_until: Moment::ZERO,
            pool: Pool::new(key, world.rng.u64(..)),
            outbox: Outbox::default(),
            view: View::default(),
            worker: 0,
            reports: VecDeque::new(),
            tasks: BTreeMap::new(),
            worked_until: world.now,
            next_heartbeat: Moment::ZERO,
            next_timer: Moment::ZERO,
            given: Vec::new(),
        };
        peer.start_worker(world, Duration::ZERO);
        peer.handle(world, Input::Dial);
        if let Some(churn) = world.scenario.churn {
            let length = churn.session(&mut world.rng);
            world.after(length, Event::SessionOver(key));
        }
        peer
    }

    pub fn handle(&mut self, world: &mut World, input: Input) {
        if world.now < self.asleep_until {
            return world.after(self.asleep_until - world.now, Event::Peer(self.key, input));
        }
        self.work(world);
        match input {
            Input::Order(session, order) if self.session == Some(session) => self.obey(world, order),
            Input::Direct(from, message)
                if self.view.contains_key(&from) || matches!(message, Message::Give { .. }) =>
            {
                self.pool.handle_message(from, message);
            }
            Input::Worker(worker)
                if worker == self.worker
                    && let Some(progress) = self.reports.pop_front() =>
            {
                self.pool.handle_progress(progress)
            }
            Input::Dial if self.session.is_none() => {
                (self.session, self.next_heartbeat) = (Some(world.fresh_id()), Moment::ZERO);
                self.outbox.handle_session();
                self.say(world, Word::Hello);
            }
            _ => {}
        }
        self.act(world);
    }

    pub fn sleep(&mut self, world: &mut World, length: Duration) {
        self.work(world);
        self.asleep_until = self.asleep_until.max(world.now + length);
        self.worked_until = self.asleep_until;
    }

    pub fn crash_worker(&mut self, world: &mut World) {
        self.work(world);
        self.tasks.clear();
        self.pool.handle_worker_crash();
        self.start_worker(world, Duration::from_secs(1));
        self.handle(world, Input::Timer);
    }

    /// Cuts the session in one direction. The peer's pings tell it in the end.
    pub fn cut_session(&mut self, world: &mut World, to_coordinator: bool) {
        if let Some(session) = self.session {
            world.cut_streams.insert((session, to_coordinator));
            let noticed = world.up_to(SILENCE * 2);
            world.after(noticed, Event::Peer(self.key, Input::Order(session, Order::Closed)));
        }
    }

    /// Hands the tasks on, as they are now, and closes the session.
    pub fn leave(mut self, world: &mut World) {
        self.work(world);
        self.reports.drain(..).for_each(|progress| self.pool.handle_progress(progress));
        for (ticket, task) in &self.tasks {
            self.pool
                .handle_progress(Progress::Checkpoint { ticket: *ticket, input: task.to_bytes().into() });
        }
        for (update, base) in std::mem::replace(&mut self.pool, Pool::new(self.key, 0)).release() {
            self.outbox.push(JobId::new("job"), update, base);
        }
        self.flush(world);
        self.say(world, Word::Closed);
    }

    pub fn say(&self, world: &mut World, word: Word) {
        if let Some(session) = self.session {
            world.over_stream(
                session,
                Event::Coordinator(coordinator::Input::Session(self.key, session, word)),
            );
        }
    }

    fn obey(&mut self, world: &mut World, order: Order) {
        match order {
            Order::Assignment => {
                self.view = View::default();
                self.pool.handle_view(&self.view);
            }
            Order::View(changes) => {
                self.view.apply(changes);
                self.pool.handle_view(&self.view);
            }
            Order::Shed => self.pool.handle_shed(),
            Order::Grant(task) => self.pool.handle_grant(task),
            Order::Cancel(task) => self.pool.handle_cancel(&task),
            Order::Durable(sequence) => self.outbox.handle_durable(sequence),
            Order::Gap(sequence) => self.outbox.handle_gap(sequence),
            Order::Locate => self.next_heartbeat = Moment::ZERO,
            Order::Closed => {
                self.session = None;
                world.after(REDIAL, Event::Peer(self.key, Input::Dial));
            }
        }
    }

    fn act(&mut self, world: &mut World) {
        let clock = world.now + self.skew;
        for effect in self.pool.poll_effects(clock) {
            self.carry_out(world, effect);
        }
        self.flush(world);
        if clock >= self.next_heartbeat {
            self.next_heartbeat = clock + HEARTBEAT;
            let (held, hungry) = (
                [self.pool.inventory(), self.given.clone()].concat(),
                self.view.is_blind() && self.pool.is_hungry(),
            );
            self.say(world, Word::Heartbeat { held, hungry });
        }
        let ends = self.tasks.values().map(|task| clock + Duration::from_micros(task.left()));
        let wait = ends
            .chain(self.pool.poll_deadline())
            .fold(self.next_heartbeat, Moment::min)
            .saturating_sub(clock);
        if self.next_timer <= world.now || world.now + wait < self.next_timer {
            self.next_timer = world.now + wait;
            world.after(wait, Event::Peer(self.key, Input::Timer));
        }
    }

    fn carry_out(&mut self, world: &mut World, effect: Effect) {
        match effect {
            Effect::Report(update, base) => self.outbox.push(JobId::new("job"), update, base),
            Effect::Send(to, message) => {
                if let (Message::Give { task, .. }, Some(Bug::TrustSteals)) = (&message, world.scenario.bug) {
                    self.given.push(Holding { id: task.id.clone(), counter: task.counter });
                }
                world.between_peers(self.key, to, message);
            }
            Effect::Start(ticket, input) => {
                self.tasks.insert(ticket, Wait::from_bytes(&input).expect("a task"));
            }
            Effect::Cancel(ticket) => drop(self.tasks.remove(&ticket)),
            Effect::Split(ticket) if let Some(task) = self.tasks.get_mut(&ticket) => {
                let progress =
                    task.split(&mut world.rng).map_or(Progress::Unsplittable(ticket), |mut given| {
                        given.waited =
                            if world.scenario.bug == Some(Bug::CopyPartialResult) { task.waited } else { 0 };
                        Progress::Split {
                            ticket,
                            kept: task.to_bytes().into(),
                            given: given.to_bytes().into(),
                        }
                    });
                self.report(world, WORKER_DELAY, progress);
            }
            Effect::Checkpoint(ticket) if let Some(task) = self.tasks.get(&ticket) => {
                self.report(
                    world,
                    WORKER_DELAY,
                    Progress::Checkpoint { ticket, input: task.to_bytes().into() },
                );
            }
            Effect::Split(_) | Effect::Checkpoint(_) => {}
        }
    }

    fn flush(&mut self, world: &mut World) {
        while let Some((sequence, _, update)) = self.session.and_then(|_| self.outbox.poll_update()) {
            self.say(world, Word::Update(sequence, update));
        }
    }

    fn start_worker(&mut self, world: &mut World, delay: Duration) {
        self.worker += 1;
        self.reports.clear();
        self.report(world, delay, Progress::Slots(world.scenario.slots));
        self.report(world, delay, Progress::Spare(world.scenario.spare));
    }

    /// Brings the worker up to now.
    fn work(&mut self, world: &mut World) {
        let micros = world.now.saturating_sub(self.worked_until).as_micros() as u64;
        self.worked_until += Duration::from_micros(micros);
        for task in self.tasks.values_mut().filter(|_| micros > 0) {
            let from = task.next;
            task.advance(micros);
            world.executed.push(from..task.next);
        }
        for (ticket, task) in self.tasks.extract_if(.., |_, task| task.left() == 0).collect::<Vec<_>>() {
            self.report(world, WORKER_DELAY, Progress::Closed { ticket, result: task.to_bytes().into() });
        }
    }

    fn report(&mut self, world: &mut World, delay: Duration, progress: Progress) {
        self.reports.push_back(progress);
        world.after(delay, Event::Peer(self.key, Input::Worker(self.worker)));
    }
}
