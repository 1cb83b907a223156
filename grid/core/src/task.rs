//! Tasks, and what peers tell the hub about them.

use bytes::Bytes;

use crate::{Input, Interval, SpectrumId};

/// A task is named by its share of a spectrum. Only one copy of a task ever runs under one id.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId {
    pub spectrum: SpectrumId,
    pub interval: Interval,
}

impl TaskId {
    pub fn whole(spectrum: SpectrumId) -> Self {
        Self { spectrum, interval: Interval::WHOLE }
    }

    pub fn half(&self, upper: bool) -> Self {
        Self { spectrum: self.spectrum, interval: self.interval.half(upper) }
    }

    pub fn contains(&self, other: &Self) -> bool {
        self.spectrum == other.spectrum && self.interval.contains(&other.interval)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Task {
    pub id: TaskId,
    /// Rises with every move and checkpoint, so that a late report from an earlier holder is ignored.
    pub counter: u64,
    /// What is left to do, and the partial result. Meaningful only to the application.
    pub input: Bytes,
}

/// One line of a peer's inventory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holding {
    pub id: TaskId,
    pub counter: u64,
}

/// A change to a task. Updates may arrive late, repeated or out of order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Update {
    /// Both halves travel as one update, so the hub never knows just one of them.
    Split { id: TaskId, lower: Input, upper: Input },
    /// The input now holds the progress so far.
    Checkpoint { id: TaskId, counter: u64, input: Input },
    /// The task's whole share is done. The result is empty if the job sums nothing.
    Closed { id: TaskId, result: Bytes },
    /// The task's worker died.
    Crashed(TaskId),
    /// The peer gave the task up, undone.
    Released(TaskId),
    /// What the worker of a flow's step says of its numbered tasks. It keeps its place among the other updates.
    Note(Bytes),
    /// Another peer's result, which this one holds as its dispatcher. Only the hub can read it.
    Copy(Bytes),
}
