//! A peer's worker for a search. Its tasks are those of the `wait` example, with answers, gossip, derived
//! inputs and a proof log.

#[path = "../../../../sdk/examples/wait/task.rs"]
mod wait;

use std::{collections::BTreeMap, ops::Range, time::Duration};

use bytes::Bytes;
use covey_core::Moment;
use covey_proto::v1::{self, from_worker::Body as Out, to_worker::Body as In};
use tokio::time::timeout_at;

use self::wait::Wait;
use super::wire::{Reports, Wire};
use crate::{
    check,
    history::PeerId,
    runtime::{chance, instant, now},
    workload::{Search, pack, padded, unpack, unpadded},
    world::World,
};

/// How often a worker that gossips, or that lies, has something to say.
const ROUND: Duration = Duration::from_millis(500);
/// The chance that a worker that gossips makes a derived input in one round.
const DERIVES: f64 = 0.1;
/// The chances that a faulty peer, in one round, skips the rest of a task, and that it gives a wrong answer.
const SKIPS: f64 = 0.15;
const GUESSES: f64 = 0.08;

/// In place of a generation's mark, on an item that a check has found sound.
pub(super) const SALVAGED: u64 = 1;

/// The first bytes of a generation's digest, which all that a worker makes is marked with.
pub(super) fn mark(generation: &[u8]) -> u64 {
    unpack(generation).first().copied().unwrap_or_default()
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Task {
    wait: Wait,
    /// The mark of the generation in which it was begun.
    pub generation: Option<u64>,
    /// The peer that closed it without doing all of its work. Only the checkers look at this.
    pub liar: Option<PeerId>,
}

impl Task {
    pub fn root(search: &Search) -> Self {
        Self { wait: Wait { end: search.work.as_micros() as u64, ..Wait::default() }, ..Self::default() }
    }

    /// The marks come first, so that a checkpoint shares its start with the one before.
    pub fn to_bytes(self) -> Bytes {
        let marks = pack(&[self.generation.unwrap_or(0), self.liar.map_or(0, |peer| peer as u64 + 1)]);
        [marks.into(), self.wait.to_bytes()].concat().into()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (marks, wait) = bytes.split_at_checked(16)?;
        let [generation, liar] = unpack(marks)[..] else { return None };
        Some(Self {
            wait: Wait::from_bytes(wait)?,
            generation: Some(generation).filter(|mark| *mark != 0),
            liar: liar.checked_sub(1).map(|peer| peer as PeerId),
        })
    }

    /// The work that its partial result claims.
    pub fn claimed(&self) -> Range<u64> {
        self.wait.next.saturating_sub(self.wait.waited)..self.wait.next
    }
}

/// A piece of the proof log.
#[derive(Debug)]
pub(super) struct Fragment {
    pub id: u64,
    /// The earlier fragment that it builds on, which another worker's gossip has named.
    pub cites: Option<u64>,
    pub is_forged: bool,
    pub covers: Vec<Range<u64>>,
}

impl Fragment {
    fn to_bytes(&self) -> Bytes {
        let bounds = self.covers.iter().flat_map(|range| [range.start, range.end]);
        pack(&Vec::from_iter(
            [self.id, self.cites.unwrap_or(0), self.is_forged.into()].into_iter().chain(bounds),
        ))
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let [id, cites, is_forged, ref bounds @ ..] = unpack(bytes)[..] else { return None };
        let covers = bounds.as_chunks().0.iter().map(|[start, end]| *start..*end).collect();
        Some(Self { id, cites: Some(cites).filter(|id| *id != 0), is_forged: is_forged != 0, covers })
    }

    fn empty() -> Self {
        Self { id: fastrand::u64(1..), cites: None, is_forged: false, covers: Vec::new() }
    }
}

pub(super) struct Searcher<'a> {
    world: &'a World,
    job: usize,
    search: &'a Search,
    peer: PeerId,
    generation: Bytes,
    lies: bool,
    slots: usize,
    tasks: BTreeMap<u64, Task>,
    /// The work that the proof log does not have yet.
    fragment: Fragment,
    worked_until: Moment,
    next_round: Moment,
    /// How many of the job's increments it has been given.
    increments: u32,
}

impl<'a> Searcher<'a> {
    pub fn new(world: &'a World, job: usize, peer: PeerId, generation: Bytes, lies: bool) -> Self {
        Self {
            world,
            job,
            search: world.scenario.jobs[job].search().expect("only a job with a search has such workers"),
            peer,
            generation,
            increments: 0,
            lies,
            slots: 0,
            tasks: BTreeMap::new(),
            fragment: Fragment::empty(),
            worked_until: now(),
            next_round: now() + ROUND,
        }
    }

    pub async fn run(mut self, mut wire: Wire) -> Option<()> {
        let reports = wire.reports();
        reports.send(Out::Spare(self.search.spare));
        loop {
            let order = match self.deadline() {
                Some(deadline) => timeout_at(instant(deadline), wire.receive()).await.ok(),
                None => Some(wire.receive().await),
            };
            if let Some(point) = self.work(&reports).or_else(|| self.play_round(&reports)) {
                self.report(&reports, Out::Answer(pack(&[mark(&self.generation), point])));
                // The nodelet ends a worker that has answered.
                return std::future::pending().await;
            }
            if let Some(order) = order {
                self.handle(order?, &reports)?;
            }
        }
    }

    /// A task of another generation is held and not worked on, until the hub cancels it or stops this worker.
    fn is_own(&self, task: &Task) -> bool {
        task.generation == Some(mark(&self.generation))
    }

    /// The microseconds until the task ends, or comes to the answer.
    fn runway(&self, task: &Task) -> u64 {
        let answer = self.search.answer_at.filter(|at| (task.wait.next..task.wait.end).contains(at));
        answer.unwrap_or(task.wait.end) - task.wait.next
    }

    fn deadline(&self) -> Option<Moment> {
        let runway =
            self.tasks.values().filter(|task| self.is_own(task)).map(|task| self.runway(task)).min()?;
        let end = self.worked_until + Duration::from_micros(runway);
        Some(if self.search.gossips || self.lies { end.min(self.next_round) } else { end })
    }

    /// Does the work of the time that has passed. Returns the answer if a task has come to it.
    fn work(&mut self, reports: &Reports) -> Option<u64> {
        let since = std::mem::replace(&mut self.worked_until, now());
        for (ticket, mut task) in self.tasks.clone() {
            if !self.is_own(&task) {
                continue;
            }
            let (start, micros) =
                (task.wait.next, self.runway(&task).min((now() - since).as_micros() as u64));
            task.wait.advance(micros);
            self.tasks.insert(ticket, task);
            if micros > 0 {
                let mut history = self.world.history();
                history.searched.entry(self.job).or_default().insert(start..task.wait.next);
                history.record_work(self.job, since, Duration::from_micros(micros));
                self.fragment.covers.extend(self.search.has_proof.then_some(start..task.wait.next));
            }
            if task.wait.left() == 0 {
                self.close(ticket, task, reports);
            } else if self.runway(&task) == 0 {
                return Some(task.wait.next);
            }
        }
        None
    }

    /// Gossips, and lies. Returns a wrong answer if it gives one.
    fn play_round(&mut self, reports: &Reports) -> Option<u64> {
        let (&ticket, &task) =
            self.tasks.iter().find(|(_, task)| self.is_own(task) && now() >= self.next_round)?;
        self.next_round = now() + ROUND;
        if self.search.gossips {
            // An item names the fragment that derives it, which `report` sends first.
            self.fragment.covers.push(0..0);
            let body = pack(&[mark(&self.generation), self.fragment.id]);
            let items = vec![v1::Item { key: self.fragment.id, rank: fastrand::u32(..3), body }];
            self.report(reports, Out::Items(v1::Items { generation: self.generation.clone(), items }));
        }
        if self.search.gossips && chance(DERIVES) {
            let (kind, bytes) = (fastrand::u32(..2), if chance(0.03) { self.search.input_bytes } else { 0 });
            let body =
                padded(&[self.job as u64, mark(&self.generation), kind.into(), fastrand::u64(..)], bytes);
            reports.send(Out::Derived(v1::Derived { kind, body }));
        }
        if self.lies && chance(SKIPS) {
            let mut skipped = Task { liar: Some(self.peer), ..task };
            skipped.wait.advance(u64::MAX);
            self.fragment.covers.push(task.wait.next..task.wait.end);
            self.fragment.is_forged = true;
            self.close(ticket, skipped, reports);
        }
        (self.lies && chance(GUESSES)).then_some(u64::MAX)
    }

    fn close(&mut self, ticket: u64, task: Task, reports: &Reports) {
        self.tasks.remove(&ticket);
        self.report(reports, Out::Closed(v1::Closed { ticket, result: task.to_bytes() }));
    }

    /// Sends a report that rests on the work so far, after the proof of that work.
    fn report(&mut self, reports: &Reports, report: Out) {
        if !self.fragment.covers.is_empty() {
            let fragment = std::mem::replace(&mut self.fragment, Fragment::empty()).to_bytes();
            if self.search.has_proof {
                let log = (self.job, mark(&self.generation));
                *self.world.history().proof_bytes.entry(log).or_default() += fragment.len() as u64;
                reports.send(Out::ProofLog(fragment));
            }
        }
        reports.send(report);
    }

    fn checkpoint(&mut self, ticket: u64, task: Task, reports: &Reports) {
        self.report(reports, Out::Checkpoint(v1::Start { ticket, input: task.to_bytes() }));
    }

    fn handle(&mut self, order: In, reports: &Reports) -> Option<()> {
        match order {
            In::Slots(slots) => {
                self.slots = slots.slots.len();
                reports.send(Out::Capacity(self.slots as u32));
                while self.tasks.len() > self.slots {
                    let (ticket, task) = self.tasks.pop_last()?;
                    self.checkpoint(ticket, task, reports);
                    reports.send(Out::Returned(ticket));
                }
            }
            In::Start(start) if self.tasks.len() >= self.slots => reports.send(Out::Returned(start.ticket)),
            In::Start(v1::Start { ticket, input }) => {
                // The first task of a module's search is empty.
                let mut task =
                    if input.is_empty() { Task::root(self.search) } else { Task::from_bytes(&input)? };
                task.generation.get_or_insert(mark(&self.generation));
                self.tasks.insert(ticket, task);
            }
            In::Split(ticket) if let Some(task) = self.tasks.get_mut(&ticket) => {
                let split = task.wait.split(&mut fastrand::Rng::new()).map(|wait| {
                    Out::Split(v1::Split {
                        ticket,
                        kept: task.to_bytes(),
                        given: Task { wait, ..*task }.to_bytes(),
                    })
                });
                self.report(reports, split.unwrap_or(Out::Unsplittable(ticket)));
            }
            In::Checkpoint(ticket) if let Some(&task) = self.tasks.get(&ticket) => {
                self.checkpoint(ticket, task, reports)
            }
            In::Cancel(ticket) => _ = self.tasks.remove(&ticket),
            In::Items(batch) if batch.generation == self.generation => {
                for item in batch.items {
                    let [generation, fragment] = unpack(&item.body)[..] else { return None };
                    if generation != SALVAGED {
                        self.world.require(check::generation::is_current(
                            self.job,
                            generation,
                            mark(&self.generation),
                        ));
                    }
                    self.fragment.cites = Some(fragment);
                }
            }
            In::Derived(v1::Derived { kind, body }) if kind >= covey_proto::DERIVED_KINDS => {
                let is_next = kind - covey_proto::DERIVED_KINDS == self.increments
                    && body == crate::workload::increment(self.job, self.increments);
                self.world.require(check::blobs::worker_input(self.job, is_next));
                self.increments += 1;
            }
            In::Derived(v1::Derived { kind, body }) => {
                let numbers = unpadded(&body);
                let is_sound = matches!(numbers[..], [job, _, made_as, _] if (job, made_as) == (self.job as u64, kind.into()));
                self.world.require(check::blobs::worker_input(self.job, is_sound));
                self.world.require(check::generation::is_current(
                    self.job,
                    *numbers.get(1)?,
                    mark(&self.generation),
                ));
            }
            _ => {}
        }
        Some(())
    }
}
