//! The hub's side of the task pool, for one job: who holds what, and when it is all done.
//!
//! Steals do not involve the hub. It learns of splits, checkpoints and ends from updates, and of
//! holders from the inventories that come with heartbeats. A task that no inventory has named for a
//! while is restored, which covers dead peers and steals lost in flight alike. Restoring too soon
//! only repeats work.

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use bytes::Bytes;

use crate::{
    Holding, Input, Interval, Moment, PeerKey, SavedSpectrum, SpectrumId, Task, TaskId, Update,
    spectra::Spectra,
};

/// How often a peer sends its inventory.
pub const HEARTBEAT: Duration = Duration::from_millis(500);
/// A peer that sends nothing for this long is taken for dead.
pub const SILENCE: Duration = Duration::from_secs(3);
/// The same two for a peer without jobs, since those are most of a large grid's load on the hub.
pub const IDLE_HEARTBEAT: Duration = Duration::from_secs(2);
pub const IDLE_SILENCE: Duration = Duration::from_millis(4500);
/// How long a new leader leaves peers to reconnect and name their tasks.
pub const RECONNECT: Duration = Duration::from_secs(3);
/// How often the hub polls for grants.
pub const TICK: Duration = Duration::from_millis(100);
/// The least time between two saves.
pub const SAVE: Duration = Duration::from_millis(250);
/// How long a task may go unnamed while its holder seems alive.
const AUDIT: Duration = Duration::from_secs(4);
/// How long the other peers have to name a departed peer's tasks, which they may have stolen.
const LOCATE: Duration = Duration::from_millis(250);
/// A task that kills workers on this many peers, with no progress between, fails its job.
const POISON: usize = 4;

#[derive(Debug)]
enum Custody {
    /// No peer has ever seen the task under this id, so it can be granted as it is.
    Fresh,
    /// It is restored at `until`, unless an inventory names it first.
    Held { peer: Option<PeerKey>, until: Moment },
}

#[derive(Debug)]
struct Record {
    input: Bytes,
    counter: u64,
    custody: Custody,
    /// The peers whose workers died of it since it last made progress.
    victims: BTreeSet<PeerKey>,
}

impl Record {
    fn new(input: Bytes, counter: u64, custody: Custody) -> Self {
        Self { input, counter, custody, victims: BTreeSet::new() }
    }
}

/// A consistent state of a job's tasks, for the ledger.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Saved {
    pub spectra: Vec<SavedSpectrum>,
    pub tasks: Vec<Task>,
    pub split: Vec<TaskId>,
}

/// An update is a difference from an input that the tracker lacks. Its peer must send it whole.
#[derive(Debug, PartialEq, Eq)]
pub struct Gap;

#[derive(Debug)]
pub struct Tracker {
    spectra: Spectra,
    records: BTreeMap<TaskId, Record>,
    /// Open tasks known to be split, so that a late update cannot bring them back.
    split: BTreeSet<TaskId>,
    /// Peers that want work and can steal none, each with whether another was asked to shed some for it.
    hungry: BTreeMap<PeerKey, bool>,
    revision: u64,
    poisoned: bool,
}

impl Tracker {
    pub fn new(epoch: u64, root_input: Bytes) -> Self {
        Self::rooted(SpectrumId { epoch, serial: 0 }, root_input)
    }

    /// For a job that has several trackers in turn. The serials from `root` on must be unused.
    pub fn rooted(root: SpectrumId, root_input: Bytes) -> Self {
        let spectra = Spectra::rooted(root);
        let records = [(spectra.root(), Record::new(root_input, 0, Custody::Fresh))].into();
        Self {
            spectra,
            records,
            split: BTreeSet::new(),
            hungry: BTreeMap::new(),
            revision: 0,
            poisoned: false,
        }
    }

    /// Forgets all progress. Late updates about the old tasks are of unknown spectra.
    pub fn start_over(&mut self, root_input: Bytes) {
        *self = Self::rooted(self.spectra.unused_id(), root_input);
    }

    /// Goes on from what an earlier leader saved. Tasks that no peer has named by `until` are restored.
    ///
    /// None is granted under its old id, since the old leader may have granted it after it saved.
    pub fn resume(epoch: u64, until: Moment, saved: Saved) -> Option<Self> {
        let record = |task: Task| {
            (task.id, Record::new(task.input, task.counter, Custody::Held { peer: None, until }))
        };
        Some(Self {
            spectra: Spectra::resume(epoch, saved.spectra)?,
            records: saved.tasks.into_iter().map(record).collect(),
            split: saved.split.into_iter().collect(),
            hungry: BTreeMap::new(),
            revision: 0,
            poisoned: false,
        })
    }

    pub fn save(&self) -> Saved {
        let open = self.records.iter().filter(|(id, _)| self.spectra.is_open(id));
        let task = |(id, record): (&TaskId, &Record)| Task {
            id: id.clone(),
            counter: record.counter,
            input: record.input.clone(),
        };
        Saved {
            spectra: self.spectra.save(),
            tasks: open.map(task).collect(),
            split: self.split.iter().filter(|id| self.spectra.is_open(id)).cloned().collect(),
        }
    }

    /// The task that stands for the whole job.
    pub fn root(&self) -> TaskId {
        self.spectra.root()
    }

    pub fn is_open(&self, task: &TaskId) -> bool {
        self.spectra.is_open(task)
    }

    /// Rises with every change that is worth saving.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// The results of closed tasks that cover the job once, when it is done. Empty ones are left out.
    pub fn results(&self) -> Option<&[Bytes]> {
        self.spectra.results()
    }

    /// The inputs of the open tasks, which hold all that is left to do, and the results of the closed ones.
    pub fn open_and_closed(&self) -> (Vec<Bytes>, Vec<Bytes>) {
        let open = self.records.iter().filter(|(id, _)| self.spectra.is_open(id));
        (open.map(|(_, it)| it.input.clone()).collect(), self.spectra.partial_results().cloned().collect())
    }

    pub fn closed_shares(&self, cells: usize) -> Vec<f64> {
        self.spectra.closed_shares(cells)
    }

    pub fn closed_share(&self) -> f64 {
        self.spectra.closed_share()
    }

    /// Whether some task kills every worker that takes it.
    pub fn is_poisoned(&self) -> bool {
        self.poisoned
    }

    pub fn handle_update(&mut self, now: Moment, from: PeerKey, update: Update) -> Result<(), Gap> {
        self.revision += 1;
        match update {
            Update::Split { id, lower, upper } => self.record_split(now, from, id, [lower, upper])?,
            Update::Checkpoint { id, counter, input } => {
                if let Some(record) = self.records.get_mut(&id).filter(|record| counter >= record.counter) {
                    let input = input.resolve(Some(&record.input)).ok_or(Gap)?;
                    *record =
                        Record::new(input, counter, Custody::Held { peer: Some(from), until: now + AUDIT });
                }
            }
            Update::Closed { id, result } => {
                self.records.remove(&id);
                self.spectra.credit(id, Bytes::copy_from_slice(&result));
            }
            Update::Crashed(id) => {
                if let Some(record) = self.abandon(now, &id) {
                    record.victims.insert(from);
                    self.poisoned |= record.victims.len() >= POISON;
                }
            }
            Update::Released(id) => drop(self.abandon(now, &id)),
            Update::Note(_) | Update::Copy(_) => {}
        }
        Ok(())
    }

    /// Confirms what a peer holds, and returns the tasks that it should drop.
    pub fn handle_inventory(&mut self, now: Moment, peer: PeerKey, held: Vec<Holding>) -> Vec<TaskId> {
        let mut unwanted = Vec::new();
        for Holding { id, counter } in held {
            if !self.spectra.is_open(&id) {
                unwanted.push(id);
            } else if let Some(record) = self.records.get_mut(&id)
                && counter >= record.counter
            {
                record.counter = counter;
                record.custody = Custody::Held { peer: Some(peer), until: now + AUDIT };
            }
        }
        unwanted
    }

    /// Stands in for stealing among peers that see nobody. Returns whether this one should shed a task.
    pub fn handle_hunger(&mut self, peer: PeerKey, hungry: bool, holds_tasks: bool) -> bool {
        if hungry {
            self.hungry.insert(peer, false);
            return false;
        }
        self.hungry.remove(&peer);
        holds_tasks && self.hungry.values_mut().any(|asked| !std::mem::replace(asked, true))
    }

    /// Returns whether tasks are missing. If so, ask those who saw the peer for their inventories at once.
    pub fn handle_departure(&mut self, now: Moment, departed: PeerKey) -> bool {
        self.hungry.remove(&departed);
        let mut missing = false;
        for record in self.records.values_mut() {
            if let Custody::Held { peer, until } = &mut record.custody
                && peer.take_if(|peer| *peer == departed).is_some()
            {
                *until = (now + LOCATE).min(*until);
                missing = true;
            }
        }
        missing
    }

    /// Restores what nobody holds, and hands each waiting task to the least loaded of `peers`.
    pub fn poll_grants(&mut self, now: Moment, peers: &[PeerKey]) -> Vec<(PeerKey, Task)> {
        if peers.is_empty() || !self.restore_overdue(now) {
            return Vec::new();
        }
        let mut loads: BTreeMap<_, _> = peers.iter().map(|&peer| (peer, 0)).collect();
        for record in self.records.values() {
            if let Custody::Held { peer: Some(peer), .. } = &record.custody {
                loads.entry(*peer).and_modify(|load| *load += 1);
            }
        }
        let mut grants = Vec::new();
        for (id, record) in
            self.records.iter_mut().filter(|(_, record)| matches!(record.custody, Custody::Fresh))
        {
            let best = loads.iter_mut().min_by_key(|(peer, load)| {
                (record.victims.contains(peer), !self.hungry.contains_key(peer), **load)
            });
            if let Some((&peer, load)) = best {
                self.hungry.remove(&peer);
                *load += 1;
                record.custody = Custody::Held { peer: Some(peer), until: now + AUDIT };
                grants.push((peer, Task { id: id.clone(), counter: 0, input: record.input.clone() }));
            }
        }
        grants
    }

    /// Marks a task as held by nobody, for good.
    fn abandon(&mut self, now: Moment, id: &TaskId) -> Option<&mut Record> {
        let record = self.records.get_mut(id)?;
        (record.counter, record.custody) = (u64::MAX, Custody::Held { peer: None, until: now });
        Some(record)
    }

    fn record_split(
        &mut self,
        now: Moment,
        peer: PeerKey,
        id: TaskId,
        inputs: [Input; 2],
    ) -> Result<(), Gap> {
        if id.interval.depth() >= Interval::MAX_DEPTH
            || !self.spectra.is_open(&id)
            || self.split.contains(&id)
        {
            return Ok(());
        }
        let [lower, upper] =
            inputs.map(|input| input.resolve(self.records.get(&id).map(|record| &record.input)));
        let halves = [(id.half(false), lower.ok_or(Gap)?), (id.half(true), upper.ok_or(Gap)?)];
        self.records.remove(&id);
        self.split.insert(id);
        for (half, input) in halves {
            // A thief's updates can overtake the split that made its task.
            if self.spectra.is_open(&half) && !self.split.contains(&half) {
                self.records.insert(
                    half,
                    Record::new(input, 0, Custody::Held { peer: Some(peer), until: now + AUDIT }),
                );
            }
        }
        Ok(())
    }

    /// Returns whether any task waits to be granted.
    fn restore_overdue(&mut self, now: Moment) -> bool {
        let overdue = |_: &TaskId, record: &mut Record| matches!(record.custody, Custody::Held { until, .. } if until <= now);
        for (id, record) in self.records.extract_if(.., overdue).collect::<Vec<_>>() {
            if let Some(copy) = self.spectra.replace(&id) {
                self.records.insert(copy, Record { counter: 0, custody: Custody::Fresh, ..record });
                self.revision += 1;
            }
        }
        self.records.retain(|id, _| self.spectra.is_open(id));
        self.split.retain(|id| self.spectra.is_open(id));
        self.records.values().any(|record| matches!(record.custody, Custody::Fresh))
    }
}
