//! `covey cc`: a sequential C program whose calls are marked with pragmas runs those calls as tasks, after mCluster.
//!
//! The C compiler preprocesses each file, and the result is parsed and edited. A marked call becomes a call of the
//! runtime in `runtime/`, and every other use of memory first asks the runtime whether a task has yet to write it.
//! The running program sends its calls to a `covey` process, whose [`CallGraph`] starts each when its inputs exist.

mod compiler;
mod edits;
mod graph;
mod instrument;
mod names;
mod pragma;
mod program;
mod purity;
mod site;
mod source;
mod types;
pub mod wire;

pub use self::{
    compiler::{Build, BuildError},
    graph::{CallGraph, CallId, WrongLength},
};

/// Makes a built program run one call, as a task.
pub const TASK_VARIABLE: &str = "COVEY_MARKED_CALL";

/// Why a program cannot be translated.
#[derive(Debug, thiserror::Error)]
#[error("{place}: {why}")]
pub struct Refusal {
    /// As `FILE:LINE`.
    place: String,
    why: String,
}
