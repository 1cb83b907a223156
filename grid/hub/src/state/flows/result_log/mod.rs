//! All that a flow has achieved: results, checkpoints and objects.
//!
//! Every change is one entry at the end of the result log, and reading the entries again gives the same state.
//! So any prefix that the ledger holds is a consistent earlier state.

mod calls;
mod dependencies;
mod exclusions;
mod streamed;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use covey_core::{
    Digest, PeerKey, Ranges,
    space::{ObjectId, Spaces},
    tally::{AttemptId, Judgement, Rules, Tally, Vote},
};
use covey_proto::{RELEASE, RESULT_LOG_VERSION, peer_key, v1};
use prost::Message;

use self::{calls::Holder, dependencies::Dependencies};
use crate::StepState;

/// A step's place in the flow, and a task's in the step.
pub(crate) type TaskKey = (usize, u64);

struct Blob {
    bytes: u64,
    /// By recipes, results, checkpoints and the inputs of streamed tasks.
    uses: u32,
    /// False for one that the job brought with it.
    is_made: bool,
}

#[derive(Default)]
pub(crate) struct ResultLog {
    pub steps: Vec<v1::Step>,
    pub tallies: Vec<Tally>,
    pub breakdowns: BTreeMap<usize, String>,
    pub exclusions: Vec<v1::Exclusion>,
    /// For each step and peer: the tasks whose results cannot be checked, and rest on its word.
    unchecked: BTreeMap<(usize, PeerKey), Ranges>,
    pub stopped: bool,
    pub retries: u32,
    /// What started each task of a spawned step, until it succeeds.
    spawns: BTreeMap<TaskKey, v1::Spawn>,
    pub dependencies: Dependencies,
    spaces: Spaces,
    checkpoints: BTreeMap<TaskKey, v1::Saving>,
    holders: BTreeMap<TaskKey, Holder>,
    blobs: BTreeMap<Digest, Blob>,
    /// The entries that no blob holds yet.
    pub unsaved: Vec<u8>,
    /// The blobs of replaced checkpoints and results. They can go once that is durable.
    pub retired: Vec<Digest>,
    /// Set when a query that waits may have become answerable.
    pub has_new_objects: bool,
}

impl ResultLog {
    pub fn new(outline: v1::Outline) -> Self {
        let mut log = Self::default();
        log.write(v1::Entry { version: RESULT_LOG_VERSION, outline: Some(outline), ..Default::default() });
        log
    }

    /// Reads an entry again. Returns `None` if it makes no sense here.
    pub fn replay(&mut self, entry: &v1::Entry) -> Option<()> {
        (entry.version <= RESULT_LOG_VERSION).then_some(())?;
        if let Some(record) = &entry.record {
            self.tallies.get(record.step as usize)?;
            if record.verdict() != v1::Verdict::Withdrawn {
                self.vote(peer_key(&record.peer).ok()?, record);
            }
        }
        self.apply(entry);
        Some(())
    }

    pub fn length_of(&self, blob: Digest) -> Option<u64> {
        self.blobs.get(&blob).map(|blob| blob.bytes)
    }

    /// Whether the blob is in a task's result or checkpoint, which running the tasks would make again.
    pub fn has_made(&self, blob: Digest) -> bool {
        self.blobs.get(&blob).is_some_and(|blob| blob.is_made && blob.uses > 0)
    }

    pub fn add_blob(&mut self, digest: Digest, bytes: u64) {
        self.write(v1::Entry { blob: Some(v1::Data::in_blob(digest, bytes)), ..Default::default() });
    }

    /// Lets go of those of the blobs that nothing uses.
    pub fn release(&mut self, blobs: Vec<Digest>) {
        for digest in blobs {
            if self.blobs.get(&digest).is_some_and(|blob| blob.uses == 0) {
                self.blobs.remove(&digest);
            }
        }
    }

    pub fn break_down(&mut self, step: usize, reason: String) {
        self.write(v1::Entry {
            breakdown: Some(v1::Breakdown { step: step as u32, reason }),
            ..Default::default()
        });
    }

    /// Does nothing unless the flow has been retried fewer times.
    pub fn retry(&mut self, retry: u32) {
        if retry > self.retries {
            self.write(v1::Entry { retry, ..Default::default() });
        }
    }

    pub fn handle_ending(&mut self, step: usize, sender: (PeerKey, &str), ending: v1::Ending) {
        if let Some(record) = self.admit(step, sender, ending) {
            self.enter(sender.0, record);
        }
    }

    /// Returns the record for [`Self::enter`]. An attempt that is not the current one, or that names a blob of
    /// no right of its own, counts as evicted.
    pub fn admit(
        &mut self,
        step: usize,
        (peer, name): (PeerKey, &str),
        ending: v1::Ending,
    ) -> Option<v1::Record> {
        let mut record = ending.record?;
        let token = v1::FencingToken {
            attempt: record.attempt,
            task: record.task,
            ..ending.token.unwrap_or_default()
        };
        let is_current = !self.steps[step].stateful || self.is_current(step, peer, &token, false);
        let is_sound = record.blobs().all(|blob| self.blobs.contains_key(&blob))
            && record.verdict() != v1::Verdict::Withdrawn;
        if !is_current || !is_sound || self.stopped {
            self.tallies[step].handle_loss(peer, AttemptId(record.attempt), true);
            return None;
        }
        (record.step, record.contributors) = (step as u32, Vec::new());
        let promotes = self.steps[step].promotes;
        (record.is_confirmed, record.uncut, record.threads) = (false, None, promotes.into());
        record.release = if promotes { RELEASE.into() } else { String::new() };
        (record.peer, record.peer_name) = (Bytes::from_owner(peer.0.0), name.into());
        Some(record)
    }

    /// Counts an attempt's ending.
    pub fn enter(&mut self, peer: PeerKey, mut record: v1::Record) {
        if self.stopped {
            return;
        }
        let key = (record.step as usize, record.task);
        record.evictions = self.tallies[key.0].evictions(record.task);
        (record.accepted, record.attempts) = match self.vote(peer, &record) {
            Judgement::Ignored => return,
            Judgement::Counted => (false, 0),
            Judgement::Accepted { succeeded, attempts } => {
                if !succeeded && record.verdict().is_success() {
                    record.set_verdict(v1::Verdict::Disagreed);
                }
                (true, attempts)
            }
        };
        let commits = record.accepted && record.verdict().is_success();
        let changes = self.holders.get_mut(&key).filter(|_| commits).map(Holder::commit).unwrap_or_default();
        self.write(v1::Entry { record: Some(record), ..changes });
    }

    /// What a worker must be told beside the task's number.
    pub fn assignment(&self, (step, task): TaskKey) -> v1::TaskAssignment {
        let v1::Spawn { args, parent_space, stdin, .. } =
            self.spawns.get(&(step, task)).cloned().unwrap_or_default();
        let sources = self.dependencies.results_for((step, task));
        v1::TaskAssignment { task, args, parent_space, stdin, sources, ..Default::default() }
    }

    /// The first `ready` of the tasks that are ready may begin, since their sources' results are durable.
    /// If the overflow of those results is durable too, no task waits to be released any more.
    pub fn release_tasks(&mut self, ready: usize, has_overflowed: bool) {
        for (step, task) in self.dependencies.ready.drain(..ready) {
            self.tallies[step].release_task(task);
        }
        if has_overflowed {
            self.dependencies.clear();
            self.tallies.iter_mut().for_each(|tally| tally.is_gated = false);
        }
    }

    /// How each step stands.
    pub fn states(&self) -> Vec<StepState> {
        // Whether an earlier step may still start tasks with `eval`, now or after a retry.
        let (mut states, mut fed, mut starved) = (Vec::<StepState>::new(), false, false);
        for (index, (step, tally)) in self.steps.iter().zip(&self.tallies).enumerate() {
            let ready = self.dependencies.count_ready(index);
            // A step that has all its results has no further need of the steps that it reads in part.
            let is_read_in_part = |earlier: &&u32| {
                (ready.is_some() || tally.is_complete())
                    && step.task_sources.iter().any(|it| it.step == **earlier)
            };
            let state_of =
                |earlier: &u32| states.get(*earlier as usize).copied().unwrap_or(StepState::Failed);
            let before = || step.after.iter().filter(|earlier| !is_read_in_part(earlier)).map(state_of);
            let may_get_more =
                step.after.iter().map(state_of).any(|it| !it.is_final() || it == StepState::Stopped);
            let is_cut_short =
                !tally.is_complete() && !may_get_more && ready == Some(tally.succeeded() + tally.failed());
            let state = match () {
                () if before().any(|state| matches!(state, StepState::Failed | StepState::Skipped)) => {
                    StepState::Skipped
                }
                () if step.spawned && starved => StepState::Skipped,
                () if before().any(|state| state != StepState::Succeeded) => StepState::Waiting,
                () if self.breakdowns.contains_key(&index) => StepState::Failed,
                () if is_cut_short && tally.failed() == 0 => StepState::Skipped,
                () if is_cut_short => StepState::Failed,
                () if ready == Some(0) => StepState::Waiting,
                () if !tally.is_complete() || (step.spawned && fed) || step.is_streamed => StepState::Open,
                () if tally.failed() > 0 => StepState::Failed,
                () => StepState::Succeeded,
            };
            fed |= step.uses_spaces && !state.is_final();
            starved |= step.uses_spaces && matches!(state, StepState::Failed | StepState::Skipped);
            states.push(if self.stopped && !state.is_final() { StepState::Stopped } else { state });
        }
        states
    }

    fn vote(&mut self, peer: PeerKey, record: &v1::Record) -> Judgement {
        let step = record.step as usize;
        let output = || if self.steps[step].runs > 1 { record.fingerprint() } else { Digest([0; 32]) };
        let success = record.verdict().is_success().then(output);
        let (attempt, duration) = (AttemptId(record.attempt), Duration::from_micros(record.wall_micros));
        self.tallies[step].handle_vote(record.task, Vote { attempt, peer, success, duration })
    }

    fn write(&mut self, entry: v1::Entry) {
        self.apply(&entry);
        entry.encode_length_delimited(&mut self.unsaved).expect("a vector has room");
    }

    /// All that an entry does, except for its record's vote.
    fn apply(&mut self, entry: &v1::Entry) {
        let outline = entry.outline.iter();
        for (data, uses) in outline
            .flat_map(|it| &it.blobs)
            .map(|data| (data, 1))
            .chain(entry.blob.iter().map(|data| (data, 0)))
        {
            data.blob().map(|digest| {
                self.blobs.entry(digest).or_insert(Blob { bytes: data.bytes, uses, is_made: uses == 0 })
            });
        }
        for step in entry.outline.iter().flat_map(|outline| &outline.steps) {
            let [runs, quorum, retries] =
                [step.runs.max(1), step.quorum.max(1), step.retries].map(|it| it as usize);
            let mut tally = Tally::new(Rules { runs, quorum, retries, races: step.races }, step.tasks);
            tally.is_gated = !step.task_sources.is_empty();
            self.tallies.push(tally);
            let task_sources =
                step.task_sources.iter().map(|it| v1::TaskSources { step: it.step, ..Default::default() });
            self.steps.push(v1::Step { task_sources: task_sources.collect(), ..step.clone() });
        }
        if let Some(outline) = &entry.outline {
            self.dependencies = Dependencies::new(&outline.steps);
        }
        let used = entry
            .record
            .iter()
            .flat_map(v1::Record::blobs)
            .chain(entry.saving.iter().flat_map(v1::Saving::blobs))
            .chain(entry.spawns.iter().flat_map(|spawn| &spawn.stdin).filter_map(v1::Data::blob));
        used.for_each(|digest| _ = self.blobs.entry(digest).and_modify(|blob| blob.uses += 1));
        self.retired.extend(entry.record.as_ref().and_then(|record| record.uncut.as_ref()?.blob()));
        if let Some(saving) = &entry.saving {
            let replaced = self.checkpoints.insert((saving.step as usize, saving.task), saving.clone());
            self.retire(replaced.iter().flat_map(v1::Saving::blobs));
        }
        // A task that failed keeps its checkpoint, since what it committed stays too.
        if let Some(record) = entry.record.as_ref().filter(|it| it.accepted && it.verdict().is_success()) {
            let key = (record.step as usize, record.task);
            self.stopped |= record.verdict() == v1::Verdict::Stopped;
            let stdin = self.spawns.remove(&key).into_iter().flat_map(|spawn| spawn.stdin);
            self.retire(stdin.filter_map(|data| data.blob()));
            self.dependencies.handle_success(record);
            let last = self.checkpoints.remove(&key);
            self.retire(last.iter().flat_map(v1::Saving::blobs));
        }
        entry.takes.iter().for_each(|id| self.spaces.remove(ObjectId(*id)));
        entry.puts.iter().for_each(|object| self.spaces.put(&object.space, &object.fields));
        self.has_new_objects |= !entry.puts.is_empty();
        for spawn in &entry.spawns {
            if let Some(step) = self.steps.iter().position(|step| step.name == spawn.step) {
                // A copy, since a slice would keep the whole buffer that it came in.
                let spawn = v1::Spawn::decode(&spawn.encode_to_vec()[..]).unwrap_or_default();
                self.spawns.insert((step, self.tallies[step].spawn()), spawn);
            }
        }
        self.apply_exclusions(entry);
        self.breakdowns.extend(entry.breakdown.iter().map(|it| (it.step as usize, it.reason.clone())));
        if entry.retry > 0 {
            self.retries = entry.retry;
            self.breakdowns.clear();
            self.tallies.iter_mut().zip(&self.steps).for_each(|(tally, step)| tally.retry(step.spawned));
        }
    }

    fn retire(&mut self, blobs: impl Iterator<Item = Digest>) {
        for digest in blobs {
            self.blobs.entry(digest).and_modify(|blob| blob.uses = blob.uses.saturating_sub(1));
            self.retired.push(digest);
        }
    }
}
