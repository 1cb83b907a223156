//! The hub's account of one step's numbered tasks: which have their one accepted result, and which need a run.
//!
//! The task pool spreads the tasks that nobody has begun, as ranges. A task takes room here only from
//! its first attempt to its result. The hub assigns any further attempt to a peer
//! of its choice: a retry, a copy for a quorum, a race with a straggler, or a return after an eviction.

mod attribution;
mod holds;
mod promotion;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

pub use self::attribution::{Attribution, Decision, Failure};
use crate::{Digest, Moment, PeerKey, Ranges};

/// How long an attempt may be missing from its peer's reports at first, since they travel apart.
const UNSEEN: Duration = Duration::from_secs(10);
/// A straggler has run this long, and so many times as long as the mean task.
const STRAGGLER: (Duration, u32) = (Duration::from_secs(10), 3);
/// How many waiting tasks are looked at in one go.
const HORIZON: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AttemptId(pub u64);

#[derive(Clone, Copy, Debug)]
pub struct Rules {
    /// With more than one, each run is on a peer of its own.
    pub runs: usize,
    pub quorum: usize,
    pub retries: usize,
    pub races: bool,
}

/// An attempt that ran to its end.
#[derive(Clone, Copy, Debug)]
pub struct Vote {
    pub attempt: AttemptId,
    pub peer: PeerKey,
    /// What it put out, if it succeeded.
    pub success: Option<Digest>,
    pub duration: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Judgement {
    /// The task has its result already, the peer has voted on it before, or the attempt has lost a race.
    Ignored,
    /// The task needs more runs.
    Counted,
    /// This attempt is the task's result. A success that did not win a quorum is a failure.
    Accepted { succeeded: bool, attempts: u32 },
}

/// What the step could use of the grid.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SlotDemand {
    pub slots: usize,
    pub busy: BTreeMap<PeerKey, usize>,
    /// Peers on which no waiting task may run.
    pub shunned: BTreeSet<PeerKey>,
}

#[derive(Debug)]
struct Attempt {
    task: u64,
    since: Moment,
    seen: bool,
    /// It waits in its worker for a slot, and is given up if none is free soon.
    is_prefetched: bool,
    is_cancelled: bool,
}

#[derive(Debug, Default)]
struct Open {
    votes: Vec<Vote>,
    running: Vec<PeerKey>,
    evictions: u32,
    race: Race,
    /// Whether a splittable job does its work, in place of attempts.
    is_promoted: bool,
    /// The peers whose endings are held, and whether another peer is to run it all the same.
    held: Vec<PeerKey>,
    wants_second_run: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Race {
    #[default]
    None,
    On,
    /// One of the two runs has failed.
    Over,
}

impl Open {
    fn support(&self, vote: &Vote) -> usize {
        self.votes.iter().filter(|other| other.success.is_some() && other.success == vote.success).count()
    }

    /// The votes that a quorum still needs, and those that may still come.
    fn prospects(&self, rules: Rules) -> (usize, usize) {
        let best = self.votes.iter().map(|vote| self.support(vote)).max().unwrap_or(0);
        (rules.quorum.saturating_sub(best), (rules.runs + rules.retries).saturating_sub(self.votes.len()))
    }

    fn lacks(&self, rules: Rules) -> usize {
        let (short, allowed) = self.prospects(rules);
        let needed = rules.runs.saturating_sub(self.votes.len()).max(short);
        let is_held = !self.held.is_empty() && !self.wants_second_run;
        let taken = self.running.len() + usize::from(is_held) + usize::from(self.is_promoted);
        (needed.min(allowed) + usize::from(self.race == Race::On)).saturating_sub(taken)
    }

    fn excluded(&self, rules: Rules) -> impl Iterator<Item = PeerKey> {
        let voters = self.votes.iter().map(|vote| vote.peer).filter(move |_| rules.runs > 1);
        voters.chain(self.running.iter().chain(&self.held).copied())
    }
}

#[derive(Debug)]
pub struct Tally {
    rules: Rules,
    total: u64,
    /// Whether tasks begin only through [`Self::release_task`], and none belongs in the pool.
    pub is_gated: bool,
    accepted: Ranges,
    failed: Ranges,
    open: BTreeMap<u64, Open>,
    /// The open tasks that lack a run.
    waiting: BTreeSet<u64>,
    attempts: BTreeMap<PeerKey, BTreeMap<AttemptId, Attempt>>,
    /// What the successes took together.
    spent: Duration,
}

fn count_running(attempts: &BTreeMap<AttemptId, Attempt>) -> usize {
    attempts.values().filter(|attempt| !attempt.is_prefetched).count()
}

impl Tally {
    pub fn new(rules: Rules, total: u64) -> Self {
        let (accepted, failed, open, waiting, attempts, spent) = Default::default();
        Self { rules, total, is_gated: false, accepted, failed, open, waiting, attempts, spent }
    }

    /// Adds a task, which the hub assigns to a peer since it is in no pool.
    pub fn spawn(&mut self) -> u64 {
        self.total += 1;
        self.release_task(self.total - 1);
        self.total - 1
    }

    /// Lets a task wait for the hub to assign it, unless it has its result.
    pub fn release_task(&mut self, task: u64) {
        self.revise(task, |_| {});
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn succeeded(&self) -> u64 {
        self.accepted.len() - self.failed.len()
    }

    pub fn failed(&self) -> u64 {
        self.failed.len()
    }

    pub fn running(&self) -> usize {
        self.attempts.values().map(count_running).sum()
    }

    pub fn is_complete(&self) -> bool {
        self.accepted.len() == self.total
    }

    pub fn wants(&self, task: u64) -> bool {
        task < self.total && !self.accepted.contains(task)
    }

    pub fn is_running(&self, peer: PeerKey, id: AttemptId) -> bool {
        self.attempts.get(&peer).is_some_and(|attempts| attempts.contains_key(&id))
    }

    fn count_unbegun(&self) -> u64 {
        if self.is_gated { 0 } else { self.total - self.accepted.len() - self.open.len() as u64 }
    }

    /// The tasks that belong in the pool.
    pub fn unbegun(&self) -> Ranges {
        let mut unbegun = Ranges::from_iter((self.count_unbegun() > 0).then_some(0..self.total));
        if !unbegun.is_empty() {
            let open = self.open.keys().map(|task| *task..task + 1);
            self.accepted.iter().chain(open).for_each(|range| unbegun.remove(range));
        }
        unbegun
    }

    /// Gives the failed tasks a fresh start. With `as_assignments`, they do not go back to the pool.
    pub fn retry(&mut self, as_assignments: bool) {
        for range in std::mem::take(&mut self.failed).iter() {
            self.accepted.remove(range.clone());
            if as_assignments || self.is_gated {
                range.for_each(|task| self.release_task(task));
            }
        }
    }

    /// Takes a success back. The task belongs in the pool again.
    pub fn withdraw(&mut self, task: u64) {
        self.accepted.remove(task..task + 1);
    }

    /// Learns of an attempt. Returns false if the task needs none.
    pub fn handle_start(&mut self, since: Moment, peer: PeerKey, id: AttemptId, task: u64) -> bool {
        if self.wants(task) && !self.is_running(peer, id) {
            self.attempts
                .entry(peer)
                .or_default()
                .insert(id, Attempt { task, since, seen: false, is_prefetched: false, is_cancelled: false });
            self.revise(task, |open| open.running.push(peer));
        }
        self.wants(task)
    }

    /// Takes all that a peer runs, and returns what it should stop. What it no longer names was evicted.
    pub fn handle_report(
        &mut self,
        now: Moment,
        peer: PeerKey,
        running: &[(AttemptId, u64)],
    ) -> Vec<AttemptId> {
        let needless = running.iter().filter(|(id, task)| !self.handle_start(now, peer, *id, *task));
        let (needless, named): (_, BTreeSet<_>) =
            (needless.map(|(id, _)| *id).collect(), running.iter().map(|(id, _)| *id).collect());
        let mut gone = Vec::new();
        for (id, attempt) in self.attempts.get_mut(&peer).into_iter().flatten() {
            attempt.seen |= named.contains(id);
            gone.extend((attempt.seen && !named.contains(id)).then_some(*id));
        }
        gone.into_iter().for_each(|id| self.handle_loss(peer, id, true));
        needless
    }

    /// An attempt is gone without a vote, which spends no retry. Unless `evicted`, it never ran.
    pub fn handle_loss(&mut self, peer: PeerKey, id: AttemptId, evicted: bool) {
        let Some(attempts) = self.attempts.get_mut(&peer) else { return };
        let Some(Attempt { task, is_prefetched, .. }) = attempts.remove(&id) else { return };
        if attempts.is_empty() {
            self.attempts.remove(&peer);
        }
        self.revise(task, |open| {
            open.running.iter().position(|runner| *runner == peer).map(|at| open.running.swap_remove(at));
            open.evictions += u32::from(evicted && !is_prefetched);
        });
    }

    /// Evicts the attempts of the peers that have left the step.
    pub fn retain_peers(&mut self, stays: impl Fn(PeerKey) -> bool) {
        let left = self.attempts.iter().filter(|(peer, _)| !stays(**peer));
        let gone: Vec<_> = left.flat_map(|(peer, all)| all.keys().map(|id| (*peer, *id))).collect();
        gone.into_iter().for_each(|(peer, id)| self.handle_loss(peer, id, true));
    }

    pub fn evictions(&self, task: u64) -> u32 {
        self.open.get(&task).map_or(0, |open| open.evictions)
    }

    pub fn handle_vote(&mut self, task: u64, vote: Vote) -> Judgement {
        self.handle_loss(vote.peer, vote.attempt, false);
        let rules = self.rules;
        let repeats =
            |earlier: &Vote| earlier.peer == vote.peer && (rules.runs > 1 || earlier.attempt == vote.attempt);
        let open = self.open.get(&task);
        if !self.wants(task) || open.is_some_and(|open| open.votes.iter().any(repeats)) {
            return Judgement::Ignored;
        }
        // A copy that fails on a worse peer must not end the run that it raced.
        if vote.success.is_none()
            && open.is_some_and(|open| open.race != Race::None && !open.running.is_empty())
        {
            self.revise(task, |open| open.race = Race::Over);
            return Judgement::Ignored;
        }
        self.revise(task, |open| open.votes.push(vote));
        let open = &self.open[&task];
        let succeeded = open.support(&vote) >= rules.quorum;
        let (short, allowed) = open.prospects(rules);
        if !succeeded && short <= allowed {
            return Judgement::Counted;
        }
        let attempts = (open.votes.len() + open.running.len()) as u32 + open.evictions;
        self.open.remove(&task);
        self.waiting.remove(&task);
        self.accepted.insert(task..task + 1);
        if succeeded {
            self.spent = self.spent.saturating_add(vote.duration);
        } else {
            self.failed.insert(task..task + 1);
        }
        Judgement::Accepted { succeeded, attempts }
    }

    /// Gives up on the attempts that their peers never named, and races stragglers.
    pub fn review(&mut self, now: Moment) {
        let attempts = self.attempts.iter().flat_map(|(peer, all)| all.iter().map(move |it| (*peer, it)));
        let lost = attempts.filter(|(_, (_, it))| !it.seen && now >= it.since + UNSEEN);
        for (peer, id) in Vec::from_iter(lost.map(|(peer, (id, _))| (peer, *id))) {
            self.handle_loss(peer, id, false);
        }
        self.race(now);
    }

    /// The attempts whose tasks have their results from others. Each comes once.
    pub fn poll_needless(&mut self) -> Vec<(PeerKey, AttemptId)> {
        let attempts = self
            .attempts
            .iter_mut()
            .flat_map(|(peer, all)| all.iter_mut().map(move |(id, it)| (*peer, *id, it)));
        let needless = attempts.filter(|(.., it)| self.accepted.contains(it.task));
        needless
            .filter_map(|(peer, id, it)| {
                (!std::mem::replace(&mut it.is_cancelled, true)).then_some((peer, id))
            })
            .collect()
    }

    /// Once nothing else waits, asks for a second run of each task that takes far longer than the others did.
    fn race(&mut self, now: Moment) {
        let is_tail = self.count_unbegun() == 0 && self.succeeded() * 2 >= self.total.max(1);
        if !self.rules.races || !is_tail || self.waiting.iter().any(|task| self.open[task].race != Race::On) {
            return;
        }
        let patience =
            (self.spent.div_f64(self.succeeded() as f64).saturating_mul(STRAGGLER.1)).max(STRAGGLER.0);
        let attempts = self.attempts.values().flat_map(BTreeMap::values);
        let late = attempts.filter(|it| now.saturating_sub(it.since) > patience).map(|it| it.task);
        let unraced = |task: &u64| self.open.get(task).is_some_and(|open| open.race == Race::None);
        for task in Vec::from_iter(late.filter(unraced)) {
            self.revise(task, |open| open.race = Race::On);
        }
    }

    /// Fills the idle slots with waiting tasks. `slots` has those of each peer, and `name` makes ids.
    pub fn poll_assignments(
        &mut self,
        now: Moment,
        slots: impl Iterator<Item = (PeerKey, usize)>,
        mut name: impl FnMut() -> AttemptId,
    ) -> Vec<(PeerKey, AttemptId, u64)> {
        let mut assignments = Vec::new();
        if self.waiting.is_empty() {
            return assignments;
        }
        let room = slots.map(|(peer, slots)| {
            (peer, slots.saturating_sub(self.attempts.get(&peer).map_or(0, BTreeMap::len)))
        });
        let (mut idle, mut next): (BTreeMap<_, _>, _) = (room.filter(|(_, room)| *room > 0).collect(), 0);
        while let Some(&task) = self.waiting.range(next..).next().filter(|_| !idle.is_empty()) {
            let open = &self.open[&task];
            let allowed = idle.iter().filter(|(peer, _)| !open.excluded(self.rules).any(|it| it == **peer));
            // A task that failed on one peer may well pass on another.
            let best =
                allowed.max_by_key(|(peer, room)| (open.votes.iter().all(|it| it.peer != **peer), **room));
            let Some((&peer, &room)) = best else {
                next = task + 1;
                continue;
            };
            _ = if room == 1 { idle.remove(&peer) } else { idle.insert(peer, room - 1) };
            let id = name();
            self.handle_start(now, peer, id, task);
            assignments.push((peer, id, task));
        }
        assignments
    }

    /// Queues waiting tasks at a peer, until it has `most` attempts.
    pub fn poll_prefetches(
        &mut self,
        now: Moment,
        peer: PeerKey,
        most: usize,
        name: impl FnMut() -> AttemptId,
    ) -> Vec<(PeerKey, AttemptId, u64)> {
        let assignments = self.poll_assignments(now, [(peer, most)].into_iter(), name);
        assignments.iter().for_each(|(_, id, _)| self.set_prefetched(peer, *id, true));
        assignments
    }

    pub fn set_prefetched(&mut self, peer: PeerKey, id: AttemptId, is_prefetched: bool) {
        if let Some(attempt) = self.attempts.get_mut(&peer).and_then(|attempts| attempts.get_mut(&id)) {
            attempt.is_prefetched = is_prefetched;
        }
    }

    pub fn wanted(&self) -> SlotDemand {
        let waiting = || self.waiting.iter().take(HORIZON).map(|task| &self.open[task]);
        let unbegun = usize::try_from(self.count_unbegun()).unwrap_or(usize::MAX);
        let lacking = waiting().map(|open| open.lacks(self.rules)).sum::<usize>();
        let excluded =
            waiting().filter(|_| unbegun == 0).map(|open| BTreeSet::from_iter(open.excluded(self.rules)));
        SlotDemand {
            slots: unbegun.saturating_add(self.attempts.values().map(BTreeMap::len).sum::<usize>() + lacking),
            busy: self.attempts.iter().map(|(peer, attempts)| (*peer, count_running(attempts))).collect(),
            shunned: excluded.reduce(|all, next| &all & &next).unwrap_or_default(),
        }
    }

    fn revise(&mut self, task: u64, edit: impl FnOnce(&mut Open)) {
        if self.wants(task) {
            let open = self.open.entry(task).or_default();
            edit(open);
            _ = if open.lacks(self.rules) > 0 {
                self.waiting.insert(task)
            } else {
                self.waiting.remove(&task)
            };
        }
    }
}
