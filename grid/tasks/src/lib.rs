//! The parameters, file paths and programs of numbered tasks.
//!
//! The compiler of a job, the worker that runs its tasks and the client that saves their outputs must agree on these.

pub mod paths;
pub mod programs;
pub mod sweep;
