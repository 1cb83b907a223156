//! What programs that run on Covey are made with.
//!
//! - [`split`] makes a search that the grid splits, steals and checkpoints, and that is deployed as a `Module`.
//! - [`task`] lets a `GridJob`'s command checkpoint, and use object spaces.
//! - [`Application`] is the layer below, on which the solver is built.
//!
//! An application's job has three stages, each in a worker process of its own. The hub has the submitted input
//! [prepared](Application::prepare) once. Every peer of the job [runs](Application::run) a worker on
//! the prepared input. When a worker gives an answer, or all tasks are closed, the hub has the outcome
//! [checked](Application::check). Inputs, tasks, items and answers are opaque to the grid.

#[cfg(feature = "host")]
#[doc(hidden)]
pub mod exit;
#[cfg(feature = "host")]
#[doc(hidden)]
pub mod host;
pub mod pacing;
mod proof_log;
mod serve;
pub mod split;
pub mod task;
#[cfg(feature = "host")]
#[doc(hidden)]
pub mod watchdog;
mod whole;
#[doc(hidden)]
pub mod wire;

use std::{
    io::{self, Read, Write},
    sync::Arc,
    time::Duration,
};

pub use proof_log::{Author, Trail};
pub use serve::serve;
#[doc(hidden)]
pub use serve::serve_stream;

/// Names a job's prepared input. It is its BLAKE3 digest, unless the job has a [`Trail`] or has started over.
pub type Digest = [u8; 32];

pub trait Application {
    /// Writes the input that peers get. `auxiliary` is the second file of a job that has one.
    fn prepare(
        &self,
        params: &[u8],
        auxiliary: Option<&[u8]>,
        input: &mut dyn Read,
        output: &mut dyn Write,
    ) -> Result<Prepared, Error>;

    /// Loads the prepared input. The worker stays idle until it is given slots.
    fn run(&self, job: Job, prepared: &mut dyn Read, reporter: Reporter) -> Result<Box<dyn Worker>, Error>;

    /// Checks the ending against the submitted input, writes the job's result, and returns it in a word.
    fn check(
        &self,
        job: Job,
        ending: Ending,
        input: &mut dyn Read,
        result: &mut dyn Write,
    ) -> Result<String, Error>;

    /// Takes the place of [`Self::check`] for a job with a proof log.
    fn audit(
        &self,
        job: Job,
        ending: Ending,
        input: &mut dyn Read,
        _proof_log: &mut Trail,
        result: &mut dyn Write,
    ) -> Result<String, Error> {
        self.check(job, ending, input, result)
    }

    /// Called after a job with a proof log has failed its check. The job starts over with the items that it returns.
    /// If there are any, the log is kept too, and goes on after a [mark](Trail::RESTART).
    fn salvage(&self, _job: Job, _input: &mut dyn Read, _proof_log: &mut Trail) -> Result<Vec<Item>, Error> {
        Ok(Vec::new())
    }

    /// Checks a result that [`Self::check`] wrote on a peer, as it does in a batch, against the submitted input.
    fn confirm(&self, _params: &[u8], _result: &[u8], _input: &mut dyn Read) -> Result<(), Error> {
        Ok(())
    }

    /// Writes how the job stands, for a user who asks.
    fn recap(
        &self,
        _job: Job,
        _state: State,
        _prepared: &mut dyn Read,
        _output: &mut dyn Write,
    ) -> Result<(), Error> {
        Ok(())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Prepared {
    first_task: Vec<u8>,
    footprint: covey_proto::v1::Footprint,
    keeps_snapshot: bool,
    keeps_proof_log: bool,
    remark: String,
}

impl Prepared {
    /// Takes the input of the job's first task.
    pub fn new(first_task: Vec<u8>) -> Self {
        Self { first_task, ..Self::default() }
    }

    /// Says about how many bytes a worker needs. A peer then gets only the slots that its memory holds.
    pub fn with_memory(self, base: u64, per_slot: u64) -> Self {
        Self { footprint: covey_proto::v1::Footprint { base, per_slot }, ..self }
    }

    /// Says whether a last [snapshot](Application::recap) is kept with the job's result.
    pub fn with_recap(self, keeps_snapshot: bool) -> Self {
        Self { keeps_snapshot, ..self }
    }

    /// Tells the user how the input was read, where that may surprise them.
    pub fn with_remark(self, remark: String) -> Self {
        Self { remark, ..self }
    }

    #[doc(hidden)]
    pub fn remark(&self) -> &str {
        &self.remark
    }

    /// Says whether the job has a [`Trail`].
    pub fn with_trail(self, keeps_proof_log: bool) -> Self {
        Self { keeps_proof_log, ..self }
    }
}

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Job<'a> {
    pub params: &'a [u8],
    pub prepared: Digest,
    /// For a check: the second file that [`Application::prepare`] had.
    pub annex: Option<&'a [u8]>,
    /// For a check: whether it runs on a peer, so that [`Application::confirm`] may follow.
    pub is_on_peer: bool,
}

impl<'a> Job<'a> {
    pub fn new(params: &'a [u8], prepared: Digest) -> Self {
        Self { params, prepared, annex: None, is_on_peer: false }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Ending<'a> {
    /// A worker gave this answer.
    Answer(&'a [u8]),
    /// Every task is closed. These are the results, less the empty ones, of tasks that cover the job once.
    AllClosed(&'a [&'a [u8]]),
}

/// What the hub knows of a job's tasks.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct State<'a> {
    /// The inputs of the open tasks. They hold all that is left to do, and may overlap.
    pub open: &'a [&'a [u8]],
    /// The results of the closed tasks, less the empty ones.
    pub closed: &'a [&'a [u8]],
    /// The answer with which the job is about to end.
    pub answer: Option<&'a [u8]>,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The input or the answer is no good, and trying again will not help. Users see the text.
    #[error("{0}")]
    Refused(String),
    /// A proof log does not bear the ending out, by the fault of this peer if that is known. The job starts over.
    #[error("{0}")]
    Blamed(String, Option<Author>),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// One peer's part in a job. It does its work on threads of its own, so that `handle` returns quickly.
pub trait Worker {
    fn handle(&mut self, order: Order) -> Result<(), Error>;
}

/// Names a running task. After a split it stays with the half that the worker keeps.
pub type Ticket = u64;

#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Order {
    /// Use one thread for each of these slots from now on. Slots are numbered across the job. If slot 0
    /// goes, it comes back within seconds.
    /// Report how many tasks fit with [`Report::Slots`], then checkpoint and return those that no longer do.
    Lanes(Vec<u32>),
    /// The job now has this many other peers, to within an eighth.
    Peers(usize),
    /// Keep to this many bytes of memory from now on. A worker that does not may be killed.
    Memory(u64),
    Start(Ticket, Vec<u8>),
    /// Reply with [`Report::Split`] or [`Report::Unsplittable`], unless the task ends first.
    Split(Ticket),
    /// Reply with [`Report::Checkpoint`] if the task has progress to save.
    Checkpoint(Ticket),
    /// Stop the task. Its slot counts as free at once, and no reply is needed.
    Cancel(Ticket),
    /// What other peers gossiped.
    Items(Vec<Item>),
    /// What some worker of the job, perhaps this one, reported as [`Report::Groupcast`].
    Groupcast(Vec<u8>),
    /// The same for [`Report::Multicast`].
    Multicast(Vec<u8>),
    /// The job's latest derived input of this kind, which some worker, perhaps this one, reported.
    Derived(u8, Vec<u8>),
    /// The next addition to the input of a job whose caller extends it. A worker gets each once, in their order.
    Increment(Vec<u8>),
    /// How the job's tasks stand. It comes each second at first, and later after each eighth of the running time.
    Progress(Progress),
    /// Answers [`Report::ReadAggregation`]. There is no value if the job's group has no such aggregation, or no peer has its sensor.
    Aggregation(String, Option<f64>),
}

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// The share of the job that lies in closed tasks, from 0 to 1.
    pub closed: f64,
    /// By how much that has grown in a second, since the last such order.
    pub per_second: f64,
    /// For how long peers have worked on the job.
    pub running: Duration,
}

impl Progress {
    pub fn new(closed: f64, per_second: f64, running: Duration) -> Self {
        Self { closed, per_second, running }
    }
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Report {
    /// How many tasks the worker can run at once. It starts at 0.
    Slots(usize),
    /// How many tasks to split off before any thief asks. It starts at 0, which splits only on demand.
    Spare(usize),
    /// An input from which the task can go on, on any peer. It must hold the partial result too.
    Checkpoint {
        ticket: Ticket,
        input: Vec<u8>,
    },
    /// The two inputs together must cover what is left of the task. Only one may hold the partial result.
    Split {
        ticket: Ticket,
        kept: Vec<u8>,
        given: Vec<u8>,
    },
    Unsplittable(Ticket),
    /// The task is done in full. Never report this for a task that was cut short.
    Closed {
        ticket: Ticket,
        result: Vec<u8>,
    },
    /// The worker stopped the task, undone.
    Returned(Ticket),
    /// Ends this worker, and the job too if it passes [`Application::check`].
    Answer(Vec<u8>),
    /// To be gossiped to the job's other peers, as far as bandwidth allows.
    Items(Vec<Item>),
    /// Adds to one of the job's named totals.
    Count(&'static str, u64),
    /// Up to 64 KiB for every worker of the job. All get these reliably, and in one order.
    Groupcast(Vec<u8>),
    /// Up to 64 KiB for the job's present workers, who nearly all get it. It costs the hub far less.
    Multicast(Vec<u8>),
    /// Adds a fragment of up to 64 MiB to the job's [`Trail`]. No later report takes effect until it is durable.
    Trail(Vec<u8>),
    /// A *derived input*: something of up to 255 MiB that this worker has made from the input, and that saves
    /// others work. It replaces the job's earlier one of its kind, which is a number from 0 to 3. The hub stores it,
    /// and gives it to present and future workers. It can be lost, so no result may depend on its arrival.
    Derived(u8, Vec<u8>),
    /// Sets a sensor, which an `Aggregation` knows as `APPLICATION/NAME`.
    Sense(&'static str, f64),
    /// Asks for the present value of the `Aggregation` of this name. Each such report is a call to the hub.
    ReadAggregation(String),
}

#[derive(Clone, Debug)]
pub struct Item {
    /// Equal keys mean equal items.
    pub key: u64,
    /// Lower is better. The job's bank keeps the best items for new workers, and all of rank 0.
    pub rank: u32,
    pub body: Vec<u8>,
}

/// Sends reports from any thread, in the order of the calls.
#[derive(Clone)]
pub struct Reporter(Arc<dyn Fn(Report) + Send + Sync>);

impl Reporter {
    pub fn new(sink: impl Fn(Report) + Send + Sync + 'static) -> Self {
        Self(Arc::new(sink))
    }

    pub fn send(&self, report: Report) {
        (self.0)(report);
    }
}

/// The largest message of the worker protocol: an answer, and room for what goes with it.
const MAX_FRAME_BYTES: usize = covey_proto::MAX_ANSWER_BYTES + (1 << 20);
