//! What a job's spec refers to, and the compiler needs beside it.

use std::collections::BTreeMap;

use bytes::Bytes;
use covey_api::SatJobSpec;
use covey_core::Digest;
use covey_images::Environment;
use covey_proto::v1;

use crate::{EarlierResults, ImageName};

/// The most files that a job can bring.
pub const MAX_FILES: usize = 100_000;
/// The folder that is reserved for Covey's own files among a job's inputs and outputs.
pub const PRIVATE: &str = ".covey";

#[derive(Clone, Default)]
pub struct Materials {
    /// The job's files, by path.
    pub files: BTreeMap<Bytes, v1::File>,
    /// The content of the files that steps name in `eachLine` and `eachRow`.
    pub lines: BTreeMap<Bytes, Bytes>,
    /// Each module's code, by platform.
    pub modules: BTreeMap<String, BTreeMap<String, v1::Data>>,
    /// The platform of each program that has one, by its content. [`crate::submit`] finds them. Without them, a job
    /// is compiled only to check the rest.
    pub platforms: Option<BTreeMap<Digest, &'static str>>,
    /// The functions that the operator lets no WebAssembly program import.
    pub forbidden_imports: Vec<String>,
    /// Set in the embedded mode.
    pub local: Option<Local>,
    pub solver: Option<Solver>,
    /// Those of the job that `spec.reuse` names.
    pub earlier: EarlierResults,
    /// [`crate::submit`] adds those that are among the job's files.
    pub images: BTreeMap<ImageName, Environment>,
}

/// How to run the solver. It is passed in, since the solver is an application like any other.
#[derive(Clone, Copy)]
pub struct Solver {
    pub name: &'static str,
    pub params: fn(&SatJobSpec) -> Vec<u8>,
    /// For a formula of a batch on a grid: the solver's parameters, and which results the hub checks and keeps.
    pub result_check: fn(&SatJobSpec) -> v1::ResultCheck,
}

/// The user's own machine, on which the embedded mode runs the tasks.
#[derive(Clone, Default)]
pub struct Local {
    pub platform: &'static str,
    pub peers: usize,
    pub threads: usize,
    /// The variables that tasks inherit, as NAME=VALUE.
    pub environment: Vec<Bytes>,
    /// The folder in which all tasks run, on the user's files in place. Empty if each task gets a folder of its own.
    pub folder: Bytes,
    /// The folder that each image is unpacked in.
    pub unpacked: BTreeMap<ImageName, Bytes>,
}
