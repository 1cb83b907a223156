//! The worker's main loop: it fills the lanes, and tells the pool and the hub how things stand.

use std::{
    collections::{BTreeMap, VecDeque},
    convert::Infallible,
    io,
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use covey_core::Ranges;
use covey_proto::v1::{self, from_worker::Body as Out, to_worker::Body as In};
use covey_sdk::watchdog::StopDetector;
use prost::Message;

use crate::{
    Event, Step,
    attempt::{self, Outcome},
    built_in::BuiltIn,
    leash::{Leash, Stop},
};

/// How long news waits for more while all lanes are busy, and so the most finished work that a crash undoes.
const BATCH: Duration = Duration::from_millis(50);
/// How often running attempts are weighed, and named to the hub.
const ROUND: Duration = Duration::from_millis(250);
/// How long it waits for the hub to take its lanes, after it has run out of room.
const REST: Duration = Duration::from_secs(5);
/// A note goes at once when it has this much, and carries no more output than this.
const NOTE_BYTES: usize = 512 << 10;

struct Running {
    task: u64,
    leash: Arc<Leash>,
    since: Instant,
    /// Set if it runs one of Covey's own applications.
    built_in: Option<Arc<BuiltIn>>,
    watch: StopDetector,
}

struct Foreman {
    step: Arc<Step>,
    events: mpsc::Sender<Event>,
    lanes: usize,
    /// Since when it leaves its lanes unused for want of room, and how many they are.
    resting: Option<(Instant, usize)>,
    memory: u64,
    /// The pool's task, and whether the pool has its latest state.
    held: Option<(u64, Ranges, bool)>,
    slots: u32,
    running: BTreeMap<u64, Running>,
    /// Errands that take the next free lanes.
    queued: VecDeque<v1::Errand>,
    note: v1::Note,
    note_bytes: usize,
    has_news: bool,
    noted: Instant,
    weighed: Instant,
}

pub(crate) fn run(
    step: Arc<Step>,
    events: mpsc::Sender<Event>,
    inbox: &mpsc::Receiver<Event>,
) -> io::Result<Infallible> {
    let (lanes, held, slots, running, note, note_bytes, has_news) = Default::default();
    let (noted, weighed) = (Instant::now(), Instant::now());
    let mut foreman = Foreman {
        step,
        events,
        lanes,
        resting: None,
        memory: u64::MAX,
        held,
        slots,
        running,
        queued: VecDeque::new(),
        note,
        note_bytes,
        has_news,
        noted,
        weighed,
    };
    loop {
        let period = if foreman.has_news { BATCH } else { ROUND };
        match inbox.recv_timeout(period.saturating_sub(foreman.noted.elapsed())) {
            Ok(Event::Order(order)) => foreman.handle(order)?,
            Ok(Event::Ended(id, outcome)) => foreman.end(id, outcome),
            Err(_) => {}
        }
        foreman.fill()?;
        let is_urgent = foreman.running.len() < foreman.lanes || foreman.note_bytes > NOTE_BYTES;
        if foreman.noted.elapsed() >= period || (foreman.has_news && is_urgent) {
            foreman.report();
        }
        if foreman.weighed.elapsed() >= ROUND {
            foreman.weigh();
        }
    }
}

impl Foreman {
    fn send(&self, report: Out) {
        self.step.host.send(report);
    }

    fn handle(&mut self, order: In) -> io::Result<()> {
        match order {
            In::Lanes(lanes) => {
                (self.lanes, self.resting, self.has_news) = (lanes.lanes.len(), None, true);
            }
            In::Memory(bytes) => {
                self.memory = bytes;
                self.running.values().flat_map(|it| &it.built_in).for_each(|it| it.set_memory(self.budget()));
            }
            In::Start(start) if self.held.is_some() => self.send(Out::Returned(start.ticket)),
            In::Start(start) => {
                self.held =
                    Some((start.ticket, v1::Unbegun::unpack(&start.input).map_err(io::Error::other)?, true));
            }
            In::Split(ticket) if self.held.as_ref().is_some_and(|held| held.0 == ticket) => {
                // The halves must not be heard of before the tasks that are missing from them.
                self.report();
                let Some((_, tasks, _)) = &mut self.held else { return Ok(()) };
                let given = pack(&tasks.split_off(tasks.len().div_ceil(2)));
                let split = v1::Split { ticket, kept: pack(tasks), given };
                self.send(Out::Split(split));
            }
            In::Cancel(ticket) => _ = self.held.take_if(|held| held.0 == ticket),
            In::Directive(v1::Directive { errands, cancels, evict, handovers }) => {
                cancels.into_iter().for_each(|id| self.cancel(id));
                let handed_over = handovers.iter().filter_map(|id| self.running.get(id));
                handed_over.filter(|it| it.built_in.is_some()).for_each(|it| it.leash.stop(Stop::HandedOver));
                if evict {
                    let stop = if self.step.recipe.stateful { Stop::Noticed } else { Stop::Dropped };
                    self.running.values().for_each(|it| it.leash.stop(stop.clone()));
                    (self.lanes, self.resting, self.has_news) = (0, None, true);
                }
                for errand in errands {
                    self.has_news = true;
                    if self.running.len() < self.lanes {
                        self.start(errand)?
                    } else if errand.queues {
                        self.queued.push_back(errand)
                    } else {
                        self.note.declined.push(errand.attempt)
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn start(&mut self, errand: v1::Errand) -> io::Result<()> {
        let (step, events, leash) = (self.step.clone(), self.events.clone(), Arc::<Leash>::default());
        let built_in = (!step.recipe.application.is_empty()).then(|| Arc::new(BuiltIn::new(self.budget())));
        self.running.insert(
            errand.attempt,
            Running {
                task: errand.task,
                leash: leash.clone(),
                since: Instant::now(),
                built_in: built_in.clone(),
                watch: StopDetector::default(),
            },
        );
        self.has_news = true;
        thread::Builder::new().spawn(move || {
            events
                .send(Event::Ended(errand.attempt, attempt::run(&step, &errand, &leash, built_in.as_ref())))
                .ok()
        })?;
        Ok(())
    }

    /// The most memory that one task may have.
    fn budget(&self) -> u64 {
        self.step.recipe.memory_limit.unwrap_or(u64::MAX).min(self.memory)
    }

    fn cancel(&mut self, id: u64) {
        self.queued.retain(|errand| errand.attempt != id);
        self.running.get(&id).inspect(|it| it.leash.stop(Stop::Dropped));
    }

    fn end(&mut self, id: u64, outcome: Outcome) {
        // The hub must know of an attempt to see that it has gone.
        if !matches!(outcome, Outcome::Ended(_)) {
            self.report();
        }
        self.running.remove(&id);
        self.has_news = true;
        match outcome {
            Outcome::Ended(ending) => {
                self.note_bytes += ending.encoded_len();
                self.note.endings.push(*ending);
            }
            Outcome::Declined => self.note.declined.push(id),
            Outcome::Evicted => {}
            Outcome::Unfit(why) => {
                // Or the whole pool would go the same way before the hub has taken the lanes.
                self.resting.get_or_insert((Instant::now(), std::mem::take(&mut self.lanes)));
                self.send(Out::Unfit(why));
            }
        }
    }

    fn fill(&mut self) -> io::Result<()> {
        if let Some((_, lanes)) = self.resting.take_if(|(since, _)| since.elapsed() >= REST) {
            (self.lanes, self.has_news) = (lanes, true);
        }
        while self.running.len() < self.lanes
            && let Some(errand) = self.queued.pop_front()
        {
            self.start(errand)?;
        }
        if self.lanes == 0 {
            self.note.declined.extend(self.queued.drain(..).map(|errand| errand.attempt));
        }
        while self.running.len() < self.lanes
            && let Some((_, tasks, is_told)) = &mut self.held
            && let Some(task) = tasks.pop_first()
        {
            *is_told = false;
            self.start(v1::Errand { attempt: fastrand::u64(..), task, ..Default::default() })?;
        }
        let keeps = self.lanes > 0 && self.held.as_ref().is_some_and(|(_, tasks, _)| !tasks.is_empty());
        let slots = u32::from(keeps || self.running.len() < self.lanes);
        if std::mem::replace(&mut self.slots, slots) != slots {
            self.send(Out::Slots(slots));
        }
        if !keeps && self.held.is_some() {
            self.report();
            match self.held.take() {
                Some((ticket, tasks, _)) if !tasks.is_empty() => self.send(Out::Returned(ticket)),
                held => {
                    _ = held.map(|(ticket, ..)| {
                        self.send(Out::Closed(v1::Closed { ticket, ..Default::default() }))
                    })
                }
            }
        }
        Ok(())
    }

    fn report(&mut self) {
        self.noted = Instant::now();
        if !std::mem::take(&mut self.has_news) && self.running.is_empty() {
            return;
        }
        let (mut note, mut room) = (std::mem::take(&mut self.note), NOTE_BYTES);
        for (id, Running { task, leash, since, .. }) in &self.running {
            let output =
                if since.elapsed() >= ROUND && room > 0 { leash.take_excerpts() } else { Vec::new() };
            room = room.saturating_sub(output.iter().map(|excerpt| excerpt.data.len()).sum());
            note.running.push(v1::Attempt { id: *id, task: *task, output });
        }
        note.queued.extend(self.queued.iter().map(|it| v1::Attempt {
            id: it.attempt,
            task: it.task,
            ..Default::default()
        }));
        (note.lanes, note.topic, self.note_bytes) =
            (self.lanes as u32, bytes::Bytes::from_owner(self.step.topic.0), 0);
        self.send(Out::Note(note));
        if let Some((ticket, tasks, is_told @ false)) = &mut self.held {
            *is_told = true;
            self.step.host.send(Out::Checkpoint(v1::Start { ticket: *ticket, input: pack(tasks) }));
        }
    }

    /// Kills the attempts that are too large alone. If the others are together, the youngest are evicted.
    fn weigh(&mut self) {
        self.weighed = Instant::now();
        if self.running.values().all(|it| it.since.elapsed() < BATCH) {
            return;
        }
        // A user's command may stop itself, but Covey's own application never does.
        for Running { leash, watch, .. } in self.running.values_mut().filter(|it| it.built_in.is_some()) {
            if leash.first_process().is_some_and(|pid| watch.has_stayed_stopped(pid, ROUND)) {
                leash.stop(Stop::Dropped);
            }
        }
        let (groups, _) = self.step.families.survey();
        let (mut oldest_first, mut total) = (Vec::from_iter(self.running.values()), 0);
        oldest_first.sort_by_key(|it| it.since);
        for Running { leash, .. } in oldest_first {
            let bytes = leash.weigh(|group| groups.get(&group).copied().unwrap_or(0));
            if bytes > self.budget() {
                leash.stop(Stop::OutOfMemory);
            } else if total + bytes > self.memory {
                leash.stop(Stop::Dropped);
            } else {
                total += bytes;
            }
        }
    }
}

/// The last range first, so that a checkpoint shares its start with the one before.
fn pack(tasks: &Ranges) -> bytes::Bytes {
    v1::Unbegun::pack(tasks.iter().rev())
}
