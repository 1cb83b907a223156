//! The jobs of a run, and the content that their blobs must have.

use std::time::Duration;

use bytes::Bytes;
use covey_core::Moment;

#[derive(Clone, Debug)]
pub(crate) struct Job {
    pub namespace: usize,
    pub priority: i32,
    pub arrives: Moment,
    pub work: Work,
}

#[derive(Clone, Debug)]
pub(crate) enum Work {
    /// A splittable job, such as a `SatJob`.
    Search(Search),
    /// Steps of numbered tasks, such as a `GridJob`.
    Flow(Vec<Step>),
}

/// Work that only waits: a range of microseconds that can be split anywhere.
#[derive(Clone, Debug, Default)]
pub(crate) struct Search {
    pub work: Duration,
    /// The microsecond at which a worker finds an answer, which ends the job.
    pub answer_at: Option<u64>,
    pub input_bytes: usize,
    /// How many tasks each peer splits off eagerly.
    pub spare: u32,
    pub gossips: bool,
    pub has_proof: bool,
    pub keeps_snapshot: bool,
    pub check_time: Duration,
}

#[derive(Clone, Debug)]
pub(crate) struct Step {
    pub kind: StepKind,
    pub tasks: u64,
    /// The earlier steps that it waits for.
    pub after: Vec<usize>,
    /// Whether each task waits only for the one task that it reads of the first of those steps.
    pub is_by_task: bool,
    /// How long a task takes, or each round of one that checkpoints.
    pub task_time: Duration,
    pub retries: u32,
    /// The length of each task's output, and of its checkpoints.
    pub output_bytes: usize,
    /// Set for a batch whose first task is hard: the search that the hub can promote it to.
    pub hard: Option<Search>,
}

#[derive(Clone, Debug)]
pub(crate) enum StepKind {
    /// Each task reads the job's file and the outputs of earlier steps. The bad task fails wherever it runs.
    Sweep { bad_task: Option<u64> },
    /// Two peers must agree on each output.
    Quorum,
    /// The hub checks each result, except for one that says only "no answer".
    Batch,
    /// In each round, a task puts an object into a space, or starts a task of the next step with it, and checkpoints.
    Produce { rounds: u64, spawns: bool },
    /// Tasks take objects until none is left, and put out those that they took.
    Consume,
    /// Each task is started by a producer, and puts out the object that it was given.
    Spawned,
    /// The controller adds the tasks while the job runs. Each puts out its standard input.
    Streamed,
    /// One splittable task, as a module runs it.
    Search(Search),
}

impl Job {
    /// The search of the job, or of its one step that has one.
    pub fn search(&self) -> Option<&Search> {
        match &self.work {
            Work::Search(search) => Some(search),
            Work::Flow(steps) => steps.iter().find_map(|step| match &step.kind {
                StepKind::Search(search) => Some(search),
                _ => step.hard.as_ref(),
            }),
        }
    }

    pub fn steps(&self) -> &[Step] {
        match &self.work {
            Work::Search(_) => &[],
            Work::Flow(steps) => steps,
        }
    }

    /// How long one thread would take.
    pub fn serial_time(&self) -> Duration {
        let step_time = |step: &Step| {
            let repeats = match step.kind {
                StepKind::Produce { rounds, .. } => rounds as u32,
                _ => 2 + step.retries,
            };
            step.task_time * step.tasks as u32 * repeats
        };
        let search_time = self.search().map(|search| search.work + search.check_time);
        search_time.into_iter().chain(self.steps().iter().map(step_time)).sum()
    }
}

/// Names a numbered task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TaskName {
    pub job: usize,
    pub step: usize,
    pub task: u64,
}

/// The result of a batch's task that has no answer. It cannot be checked.
pub(crate) const NO_ANSWER: Bytes = Bytes::from_static(b"no answer");

impl TaskName {
    pub(crate) fn to_bytes(self) -> Bytes {
        pack(&[self.job as u64, self.step as u64, self.task])
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let [job, step, task] = unpack(bytes)[..] else { return None };
        Some(Self { job: job as usize, step: step as usize, task })
    }

    /// The search that the task can be promoted to.
    pub(crate) fn as_search(self, step: &Step) -> Option<&Search> {
        step.hard.as_ref().filter(|_| self.task == 0)
    }

    /// What the task of a sweep, a quorum or a batch puts out on a sound peer.
    pub(crate) fn right_output(self, step: &Step) -> Bytes {
        match step.kind {
            StepKind::Batch if self.task % 2 == 1 => NO_ANSWER,
            StepKind::Batch if self.as_search(step).is_some_and(|it| it.answer_at.is_none()) => NO_ANSWER,
            _ => padded(&[self.job as u64, self.step as u64, self.task], step.output_bytes),
        }
    }
}

/// The job's input as it is submitted. For a flow, it is the file that all its sweeps read.
pub(crate) fn input(job: usize, bytes: usize) -> Bytes {
    padded(&[job as u64, u64::MAX], bytes)
}

pub(crate) fn prepared_input(job: usize, bytes: usize) -> Bytes {
    padded(&[job as u64, u64::MAX - 1], bytes)
}

/// The length of the file that a flow brings.
pub(crate) const FLOW_FILE_BYTES: usize = 5000;

/// All that simulated programs write is a list of numbers.
pub(crate) fn pack(numbers: &[u64]) -> Bytes {
    numbers.iter().flat_map(|number| number.to_be_bytes()).collect()
}

pub(crate) fn unpack(bytes: &[u8]) -> Vec<u64> {
    bytes.as_chunks().0.iter().copied().map(u64::from_be_bytes).collect()
}

/// The numbers after their count, with zeros to make up at least this many bytes.
pub(crate) fn padded(numbers: &[u64], bytes: usize) -> Bytes {
    let content = [pack(&[numbers.len() as u64]), pack(numbers)].concat();
    let padding = vec![0; bytes.saturating_sub(content.len())];
    [content, padding].concat().into()
}

pub(crate) fn unpadded(bytes: &[u8]) -> Vec<u64> {
    let Some((count, rest)) = bytes.split_first_chunk() else { return Vec::new() };
    unpack(&rest[..rest.len().min((u64::from_be_bytes(*count) as usize).saturating_mul(8))])
}

/// What a caller adds to the input of a job that gossips.
pub(crate) fn increment(job: usize, index: u32) -> Bytes {
    pack(&[job as u64, index.into()])
}
