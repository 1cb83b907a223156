//! The worker's main loop. It starts an attempt in each free slot, and reports to the task pool and to the hub.

use std::{
    collections::{BTreeMap, VecDeque},
    convert::Infallible,
    io,
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use covey_core::Ranges;
use covey_proto::{
    PREFETCH_PATIENCE, WorkerClock,
    v1::{self, from_worker::Body as Out, to_worker::Body as In},
};
use covey_sdk::watchdog::StopDetector;
use prost::Message;

use crate::{
    Event, Step,
    attempt::{self, Outcome},
    built_in::BuiltIn,
    handle::{AttemptHandle, Stop},
};

/// While all slots are busy, a note waits this long for further endings. A crash undoes at most so much finished work.
const BATCH: Duration = Duration::from_millis(50);
/// How often the memory of running attempts is measured, and the hub is told which they are.
const ROUND: Duration = Duration::from_millis(250);
/// After the disk has filled, the worker starts nothing for this long, in which the hub takes its slots away.
const REST: Duration = Duration::from_secs(5);
/// A note goes at once when it has this much, and carries no more output than this.
const NOTE_BYTES: usize = 512 << 10;

struct Running {
    task: u64,
    handle: Arc<AttemptHandle>,
    since: Instant,
    /// Set if it runs one of Covey's own applications.
    built_in: Option<Arc<BuiltIn>>,
    watch: StopDetector,
}

/// The pool's task that this worker holds: numbers of tasks that nobody has begun.
struct Held {
    ticket: u64,
    tasks: Ranges,
    /// Whether the pool knows which of them are left.
    is_reported: bool,
}

struct Executor {
    step: Arc<Step>,
    events: mpsc::Sender<Event>,
    slots: usize,
    /// Since when the slots are left unused because the disk is full, and how many they are.
    resting: Option<(Instant, usize)>,
    memory: u64,
    held: Option<Held>,
    /// Whether the pool was last told that the worker can take a task.
    takes_task: bool,
    running: BTreeMap<u64, Running>,
    /// Assignments that take the next free slots, and when they came.
    queued: VecDeque<(v1::TaskAssignment, Instant)>,
    clock: WorkerClock,
    note: v1::Note,
    note_bytes: usize,
    has_changes: bool,
    noted: Instant,
    measured: Instant,
}

pub(crate) fn run(
    step: Arc<Step>,
    events: mpsc::Sender<Event>,
    inbox: &mpsc::Receiver<Event>,
) -> io::Result<Infallible> {
    let mut executor = Executor {
        step,
        events,
        slots: 0,
        resting: None,
        memory: u64::MAX,
        held: None,
        takes_task: false,
        running: BTreeMap::new(),
        queued: VecDeque::new(),
        clock: WorkerClock::new(fastrand::u64(..)),
        note: v1::Note::default(),
        note_bytes: 0,
        has_changes: false,
        noted: Instant::now(),
        measured: Instant::now(),
    };
    loop {
        let period = if executor.has_changes { BATCH } else { ROUND };
        match inbox.recv_timeout(period.saturating_sub(executor.noted.elapsed())) {
            Ok(Event::Order(order)) => executor.handle(order)?,
            Ok(Event::Ended(id, outcome)) => executor.end(id, outcome),
            Err(_) => {}
        }
        executor.fill()?;
        let is_urgent = executor.running.len() < executor.slots || executor.note_bytes > NOTE_BYTES;
        if executor.noted.elapsed() >= period || (executor.has_changes && is_urgent) {
            executor.report();
        }
        if executor.measured.elapsed() >= ROUND {
            executor.check_memory();
        }
    }
}

impl Executor {
    fn send(&self, report: Out) {
        self.step.host.send(report);
    }

    fn handle(&mut self, order: In) -> io::Result<()> {
        match order {
            In::Slots(slots) => {
                (self.slots, self.resting, self.has_changes) = (slots.slots.len(), None, true);
            }
            In::Memory(bytes) => {
                self.memory = bytes;
                self.running.values().flat_map(|it| &it.built_in).for_each(|it| it.set_memory(self.budget()));
            }
            In::Start(start) if self.held.is_some() => self.send(Out::Returned(start.ticket)),
            In::Start(start) => {
                let tasks = v1::Unbegun::unpack(&start.input).map_err(io::Error::other)?;
                self.held = Some(Held { ticket: start.ticket, tasks, is_reported: true });
            }
            In::Split(ticket) if self.held.as_ref().is_some_and(|held| held.ticket == ticket) => {
                // The hub must hear which tasks have begun before it sees that neither half has them.
                self.report();
                let Some(Held { tasks, .. }) = &mut self.held else { return Ok(()) };
                let given = pack(&tasks.split_off(tasks.len().div_ceil(2)));
                let split = v1::Split { ticket, kept: pack(tasks), given };
                self.send(Out::Split(split));
            }
            In::Cancel(ticket) => _ = self.held.take_if(|held| held.ticket == ticket),
            In::Directive(v1::Directive { assignments, cancels, evict_down_to, handovers }) => {
                cancels.into_iter().for_each(|id| self.cancel(id));
                let handed_over = handovers.iter().filter_map(|id| self.running.get(id));
                handed_over
                    .filter(|it| it.built_in.is_some())
                    .for_each(|it| it.handle.stop(Stop::HandedOver));
                evict_down_to.inspect(|kept| self.evict(*kept as usize));
                for assignment in assignments {
                    self.has_changes = true;
                    if self.running.len() < self.slots {
                        self.start(assignment)?
                    } else if assignment.queues {
                        self.queued.push_back((assignment, Instant::now()))
                    } else {
                        self.note.declined.push(assignment.attempt)
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn start(&mut self, assignment: v1::TaskAssignment) -> io::Result<()> {
        let (step, events, handle) =
            (self.step.clone(), self.events.clone(), Arc::<AttemptHandle>::default());
        let built_in = (!step.recipe.application.is_empty()).then(|| Arc::new(BuiltIn::new(self.budget())));
        self.running.insert(
            assignment.attempt,
            Running {
                task: assignment.task,
                handle: handle.clone(),
                since: Instant::now(),
                built_in: built_in.clone(),
                watch: StopDetector::default(),
            },
        );
        self.has_changes = true;
        thread::Builder::new().spawn(move || {
            events
                .send(Event::Ended(
                    assignment.attempt,
                    attempt::run(&step, &assignment, &handle, built_in.as_ref()),
                ))
                .ok()
        })?;
        Ok(())
    }

    /// The most memory that one task may have.
    fn budget(&self) -> u64 {
        self.step.recipe.memory_limit.unwrap_or(u64::MAX).min(self.memory)
    }

    /// The youngest attempts go, since they have least to lose.
    fn evict(&mut self, kept: usize) {
        let stop = if self.step.recipe.stateful { Stop::Warned } else { Stop::Dropped };
        self.oldest_first().skip(kept).for_each(|it| it.handle.stop(stop.clone()));
        (self.slots, self.resting, self.has_changes) = (self.slots.min(kept), None, true);
    }

    fn oldest_first(&self) -> impl Iterator<Item = &Running> {
        let mut all = Vec::from_iter(self.running.values());
        all.sort_by_key(|it| it.since);
        all.into_iter()
    }

    fn cancel(&mut self, id: u64) {
        self.queued.retain(|(assignment, _)| assignment.attempt != id);
        self.running.get(&id).inspect(|it| it.handle.stop(Stop::Dropped));
    }

    fn end(&mut self, id: u64, outcome: Outcome) {
        // The hub must know of an attempt to see that it has gone.
        if !matches!(outcome, Outcome::Ended(_)) {
            self.report();
        }
        if let Some(ended) = self.running.remove(&id) {
            self.clock.handle_end(ended.handle.time(), !matches!(outcome, Outcome::Ended(_)));
        }
        self.has_changes = true;
        match outcome {
            Outcome::Ended(ending) => {
                self.note_bytes += ending.encoded_len();
                self.note.endings.push(*ending);
            }
            Outcome::Declined => self.note.declined.push(id),
            Outcome::Evicted => {}
            Outcome::Unfit(why) => {
                // Otherwise every task of the pool would fail alike before the hub has taken the slots away.
                self.resting.get_or_insert((Instant::now(), std::mem::take(&mut self.slots)));
                self.send(Out::Unfit(why));
            }
        }
    }

    fn fill(&mut self) -> io::Result<()> {
        if let Some((_, slots)) = self.resting.take_if(|(since, _)| since.elapsed() >= REST) {
            (self.slots, self.has_changes) = (slots, true);
        }
        while self.running.len() < self.slots
            && let Some((assignment, _)) = self.queued.pop_front()
        {
            self.start(assignment)?;
        }
        self.queued.retain(|(assignment, since)| {
            let is_stale =
                self.slots == 0 || (assignment.is_prefetched && since.elapsed() >= PREFETCH_PATIENCE);
            self.note.declined.extend(is_stale.then_some(assignment.attempt));
            self.has_changes |= is_stale;
            !is_stale
        });
        while self.running.len() < self.slots
            && let Some(Held { tasks, is_reported, .. }) = &mut self.held
            && let Some(task) = tasks.pop_first()
        {
            *is_reported = false;
            self.start(v1::TaskAssignment { attempt: fastrand::u64(..), task, ..Default::default() })?;
        }
        let keeps = self.slots > 0 && self.held.as_ref().is_some_and(|held| !held.tasks.is_empty());
        let takes_task = keeps || self.running.len() < self.slots;
        if std::mem::replace(&mut self.takes_task, takes_task) != takes_task {
            self.send(Out::Capacity(takes_task.into()));
        }
        if !keeps && self.held.is_some() {
            self.report();
            if let Some(Held { ticket, tasks, .. }) = self.held.take() {
                let closed = Out::Closed(v1::Closed { ticket, ..Default::default() });
                self.send(if tasks.is_empty() { closed } else { Out::Returned(ticket) });
            }
        }
        Ok(())
    }

    fn report(&mut self) {
        self.noted = Instant::now();
        if !std::mem::take(&mut self.has_changes) && self.running.is_empty() {
            return;
        }
        let (mut note, mut room) = (std::mem::take(&mut self.note), NOTE_BYTES);
        for (id, Running { task, handle, since, .. }) in &self.running {
            let output =
                if since.elapsed() >= ROUND && room > 0 { handle.take_excerpts() } else { Vec::new() };
            room = room.saturating_sub(output.iter().map(|excerpt| excerpt.data.len()).sum());
            note.running.push(v1::Attempt { id: *id, task: *task, output });
        }
        note.queued.extend(self.queued.iter().map(|(it, _)| v1::Attempt {
            id: it.attempt,
            task: it.task,
            ..Default::default()
        }));
        (note.slots, note.generation, self.note_bytes) =
            (self.slots as u32, bytes::Bytes::from_owner(self.step.generation.0), 0);
        note.time = Some(self.clock.read(self.running.values().map(|it| it.handle.time())));
        self.send(Out::Note(note));
        if let Some(Held { ticket, tasks, is_reported: is_reported @ false }) = &mut self.held {
            *is_reported = true;
            self.step.host.send(Out::Checkpoint(v1::Start { ticket: *ticket, input: pack(tasks) }));
        }
    }

    /// Kills each attempt that uses more memory than one may. If the rest together use too much, the youngest are evicted.
    fn check_memory(&mut self) {
        self.measured = Instant::now();
        if self.running.values().all(|it| it.since.elapsed() < BATCH) {
            return;
        }
        // A user's command may stop itself, but Covey's own application never does.
        for Running { handle, watch, .. } in self.running.values_mut().filter(|it| it.built_in.is_some()) {
            if handle.first_process().is_some_and(|pid| watch.has_stayed_stopped(pid, ROUND)) {
                handle.stop(Stop::Dropped);
            }
        }
        let (groups, mut total) = (self.step.trees.memory(), 0);
        for Running { handle, .. } in self.oldest_first() {
            let bytes = handle.measure(|group| groups.get(&group).copied().unwrap_or(0));
            if bytes > self.budget() {
                handle.stop(Stop::OutOfMemory);
            } else if total + bytes > self.memory {
                handle.stop(Stop::Dropped);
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
