//! The main loop of a step's worker. It says what the shipped executor says, in the same order, and runs no commands.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use bytes::Bytes;
use covey_core::{Moment, Ranges};
use covey_proto::{
    AttemptTime, PREFETCH_PATIENCE, WorkerClock,
    v1::{self, from_worker::Body as Out, to_worker::Body as In},
};
use futures::{
    FutureExt, StreamExt,
    future::{AbortHandle, BoxFuture, abortable},
    stream::FuturesUnordered,
};
use tokio::time::sleep_until;
use tokio_util::sync::CancellationToken;

use super::{
    attempt::{Context, Outcome},
    wire::{Reports, Wire},
};
use crate::runtime::{instant, now};

/// How long a note waits for more changes while all slots are busy.
const BATCH: Duration = Duration::from_millis(50);
/// How often running attempts are named to the hub.
const ROUND: Duration = Duration::from_millis(250);
/// How long it waits for the hub to take its slots, after it has run out of room.
const REST: Duration = Duration::from_secs(5);

/// The pool's task: numbers that nobody has begun.
struct Held {
    ticket: u64,
    tasks: Ranges,
    /// Whether the pool has its latest state.
    is_reported: bool,
}

struct Running<'a> {
    task: u64,
    abort: AbortHandle,
    since: Moment,
    context: &'a Context<'a>,
}

impl Running<'_> {
    fn time(&self) -> AttemptTime {
        AttemptTime { ran: now() - self.since, saved: Duration::ZERO }
    }
}

/// An attempt also ends when its worker is killed.
impl Drop for Running<'_> {
    fn drop(&mut self) {
        *self.context.world.history().ran.entry(self.context.job).or_default() += self.time().ran;
    }
}

pub(super) struct Executor<'a> {
    context: &'a Context<'a>,
    generation: Bytes,
    reports: Reports,
    slots: usize,
    /// Since when it leaves its slots unused for want of room, and how many they are.
    resting: Option<(Moment, usize)>,
    held: Option<Held>,
    /// Whether the pool was last told that the worker takes a task.
    takes_task: bool,
    /// By the attempt's id.
    running: BTreeMap<u64, Running<'a>>,
    clock: WorkerClock,
    /// Cancelling one asks its attempt to hand its task over.
    handovers: BTreeMap<u64, CancellationToken>,
    attempts: FuturesUnordered<BoxFuture<'a, (u64, Outcome)>>,
    /// Assignments that take the next free slots, and when they came.
    queued: VecDeque<(v1::TaskAssignment, Moment)>,
    note: v1::Note,
    has_changes: bool,
    noted: Moment,
}

impl<'a> Executor<'a> {
    pub fn new(context: &'a Context<'a>, generation: Bytes, reports: Reports) -> Self {
        Self {
            context,
            generation,
            reports,
            slots: 0,
            resting: None,
            held: None,
            takes_task: false,
            running: BTreeMap::new(),
            clock: WorkerClock::new(fastrand::u64(..)),
            handovers: BTreeMap::new(),
            attempts: FuturesUnordered::new(),
            queued: VecDeque::new(),
            note: v1::Note::default(),
            has_changes: false,
            noted: now(),
        }
    }

    pub async fn run(mut self, mut wire: Wire) -> Option<()> {
        loop {
            let due = self.noted + if self.has_changes { BATCH } else { ROUND };
            tokio::select! {
                order = wire.receive() => self.handle(order?)?,
                Some((id, outcome)) = self.attempts.next() => self.end(id, outcome),
                () = sleep_until(instant(due)) => {}
            }
            self.fill();
            if now() >= due || (self.has_changes && self.running.len() < self.slots) {
                self.report();
            }
        }
    }

    fn handle(&mut self, order: In) -> Option<()> {
        match order {
            In::Response(response) => self.context.requests.handle_response(response),
            In::Slots(slots) => self.set_slots(slots.slots.len()),
            In::Start(start) if self.held.is_some() => self.reports.send(Out::Returned(start.ticket)),
            In::Start(v1::Start { ticket, input }) => {
                self.held =
                    Some(Held { ticket, tasks: v1::Unbegun::unpack(&input).ok()?, is_reported: true });
            }
            In::Split(ticket) if self.held.as_ref().is_some_and(|held| held.ticket == ticket) => {
                // The halves must not be heard of before the tasks that are missing from them.
                self.report();
                let tasks = &mut self.held.as_mut()?.tasks;
                let given = pack(&tasks.split_off(tasks.len().div_ceil(2)));
                self.reports.send(Out::Split(v1::Split { ticket, kept: pack(tasks), given }));
            }
            In::Cancel(ticket) => _ = self.held.take_if(|held| held.ticket == ticket),
            In::Directive(directive) => self.follow(directive),
            _ => {}
        }
        Some(())
    }

    fn set_slots(&mut self, slots: usize) {
        (self.slots, self.resting, self.has_changes) = (slots, None, true);
    }

    fn follow(&mut self, directive: v1::Directive) {
        self.queued.retain(|(assignment, _)| !directive.cancels.contains(&assignment.attempt));
        let (mut oldest_first, kept) =
            (Vec::from_iter(&self.running), directive.evict_down_to.map(|it| it as usize));
        oldest_first.sort_by_key(|(_, it)| it.since);
        for (place, (id, it)) in oldest_first.into_iter().enumerate() {
            if kept.is_some_and(|kept| place >= kept) || directive.cancels.contains(id) {
                it.abort.abort();
            }
        }
        directive
            .handovers
            .iter()
            .filter_map(|id| self.handovers.get(id))
            .for_each(CancellationToken::cancel);
        if let Some(kept) = kept {
            self.set_slots(self.slots.min(kept));
        }
        for assignment in directive.assignments {
            self.has_changes = true;
            if self.running.len() < self.slots {
                self.start(assignment);
            } else if assignment.queues {
                self.queued.push_back((assignment, now()));
            } else {
                self.note.declined.push(assignment.attempt);
            }
        }
    }

    fn start(&mut self, assignment: v1::TaskAssignment) {
        let (id, task) = (assignment.attempt, assignment.task);
        let (attempt, handle) =
            abortable(self.context.run(assignment, self.handovers.entry(id).or_default().clone()));
        self.running.insert(id, Running { task, abort: handle, since: now(), context: self.context });
        self.attempts.push(attempt.map(move |outcome| (id, outcome.unwrap_or(Outcome::Evicted))).boxed());
        self.has_changes = true;
    }

    fn end(&mut self, id: u64, outcome: Outcome) {
        // The hub must know of an attempt to see that it has gone.
        if !matches!(outcome, Outcome::Ended(_)) {
            self.report();
        }
        if let Some(ended) = self.running.remove(&id) {
            self.clock.handle_end(ended.time(), !matches!(outcome, Outcome::Ended(_)));
        }
        self.handovers.remove(&id);
        self.has_changes = true;
        match outcome {
            Outcome::Ended(ending) => self.note.endings.push(*ending),
            Outcome::Declined => self.note.declined.push(id),
            Outcome::Evicted => {}
            Outcome::Unfit(why) => {
                self.resting.get_or_insert((now(), std::mem::take(&mut self.slots)));
                self.reports.send(Out::Unfit(why));
            }
        }
    }

    fn fill(&mut self) {
        if let Some((_, slots)) = self.resting.filter(|(since, _)| now() >= *since + REST) {
            self.set_slots(slots);
        }
        while self.running.len() < self.slots
            && let Some((assignment, _)) = self.queued.pop_front()
        {
            self.start(assignment);
        }
        self.queued.retain(|(assignment, since)| {
            let is_stale =
                self.slots == 0 || (assignment.is_prefetched && now() >= *since + PREFETCH_PATIENCE);
            self.note.declined.extend(is_stale.then_some(assignment.attempt));
            self.has_changes |= is_stale;
            !is_stale
        });
        while self.running.len() < self.slots
            && let Some(held) = &mut self.held
            && let Some(task) = held.tasks.pop_first()
        {
            held.is_reported = false;
            self.start(v1::TaskAssignment { attempt: fastrand::u64(..), task, ..Default::default() });
        }
        let keeps = self.slots > 0 && self.held.as_ref().is_some_and(|held| !held.tasks.is_empty());
        let takes_task = keeps || self.running.len() < self.slots;
        if std::mem::replace(&mut self.takes_task, takes_task) != takes_task {
            self.reports.send(Out::Capacity(takes_task.into()));
        }
        if !keeps && self.held.is_some() {
            self.report();
            if let Some(Held { ticket, tasks, .. }) = self.held.take() {
                let closed = Out::Closed(v1::Closed { ticket, ..Default::default() });
                self.reports.send(if tasks.is_empty() { closed } else { Out::Returned(ticket) });
            }
        }
    }

    fn report(&mut self) {
        self.noted = now();
        if !std::mem::take(&mut self.has_changes) && self.running.is_empty() {
            return;
        }
        let attempt = |id, task| v1::Attempt { id, task, ..Default::default() };
        self.reports.send(Out::Note(v1::Note {
            slots: self.slots as u32,
            running: self.running.iter().map(|(id, it)| attempt(*id, it.task)).collect(),
            time: Some(self.clock.read(self.running.values().map(Running::time))),
            queued: self.queued.iter().map(|(it, _)| attempt(it.attempt, it.task)).collect(),
            generation: self.generation.clone(),
            ..std::mem::take(&mut self.note)
        }));
        if let Some(held) = self.held.as_mut().filter(|held| !held.is_reported) {
            held.is_reported = true;
            self.reports.send(Out::Checkpoint(v1::Start { ticket: held.ticket, input: pack(&held.tasks) }));
        }
    }
}

/// The last range first, so that a checkpoint shares its start with the one before.
fn pack(tasks: &Ranges) -> Bytes {
    v1::Unbegun::pack(tasks.iter().rev())
}
