//! What the user has asked for.

use std::{path::Path, time::Duration};

use covey_api::SatJobSpec;
use covey_client::Access;

use super::limits::Limits;
use crate::answer::{CubeFiles, ProofFile, Style};

pub struct Request<'a> {
    pub formula: &'a Path,
    pub cubes: Option<&'a Path>,
    /// The job's spec, without its formula and its cubes.
    pub spec: SatJobSpec,
    pub timeout: Option<Duration>,
    pub limits: &'a Limits,
    pub style: &'a Style,
    pub cube_files: &'a CubeFiles,
    pub proof_file: &'a ProofFile,
    pub place: Place<'a>,
    pub method: Method<'a>,
}

#[derive(Clone, Copy)]
pub enum Method<'a> {
    /// A job of a hub's, inside the command or on the grid.
    Job,
    /// An incremental call for each cube, up to the first with a model unless `all` are wanted.
    CubesInOrder {
        all: bool,
    },
    Deterministic,
    /// One thread, whose simplified formula goes to this file.
    Simplify(&'a Path),
}

pub enum Place<'a> {
    Here(Here<'a>),
    Grid(OnGrid<'a>),
}

/// The embedded mode.
pub struct Here<'a> {
    pub peers: Option<usize>,
    pub threads: Option<usize>,
    /// The folder that keeps the search, so that a later run can continue it.
    pub state: Option<&'a Path>,
    /// Search as for a proof but record none, for benchmarks.
    pub rehearse_proof: bool,
}

pub struct OnGrid<'a> {
    pub access: &'a Access,
    pub name: Option<String>,
    /// Return once the job is submitted.
    pub detach: bool,
    /// Have the job deleted if this command ends without its answer.
    pub attached: bool,
}

impl Request<'_> {
    /// Whether the output needs the state of the job's cubes.
    pub(super) fn wants_snapshot(&self) -> bool {
        self.cube_files.are_wanted() || self.spec.sample.is_some()
    }
}
