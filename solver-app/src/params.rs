//! What a user chooses for a job. It is stored and sent as a protobuf message, so it can gain fields.

use covey_sdk::Error;
use prost::Message;

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Strategy {
    /// Threads move between cubes and the whole formula.
    Auto = 0,
    /// Every thread attacks the whole formula.
    Portfolio = 1,
    /// Every thread works on cubes.
    Split = 2,
}

/// The kind of proof that an UNSAT answer must have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Proof {
    None = 0,
    /// One proof of the whole formula.
    Whole = 1,
    /// Each cube's proof is checked where it is made, and a last one shows that the cubes cover everything.
    Cubes = 2,
    /// No proof, but the search uses the same solvers as for a whole one. Benchmarks use it to measure recording.
    Rehearsal = 3,
}

impl Proof {
    pub(crate) fn has_proof_log(self) -> bool {
        matches!(self, Self::Whole | Self::Cubes)
    }
}

/// Whether a proof that has been checked follows the answer in the job's result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Keeping {
    Always = 0,
    Never = 1,
    /// Only if a peer has checked it, since the hub does not take a peer's word.
    ForTheHub = 2,
}

/// Whether the job asks about the whole formula, or only about the user's cubes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Scope {
    /// The cubes only divide the search, and what they leave out is searched too.
    WholeFormula = 0,
    /// Either may be meant, so an answer must hold for both: a model inside a cube, or no model at all.
    Either = 1,
    /// Only the cubes are searched, and what they leave out is not.
    OnlyCubes = 2,
}

#[derive(Clone, PartialEq, Message)]
pub struct Params {
    #[prost(enumeration = "Strategy", tag = "1")]
    strategy: i32,
    #[prost(uint32, tag = "2")]
    pub(crate) seed: u32,
    #[prost(bool, tag = "3")]
    pub(crate) relaxed: bool,
    #[prost(sint32, repeated, tag = "4")]
    pub assumptions: Vec<i32>,
    /// How many cubes to solve, chosen at random, to estimate the time for all. 0 solves all.
    #[prost(uint32, tag = "5")]
    pub sample: u32,
    #[prost(enumeration = "Proof", tag = "6")]
    proof: i32,
    #[prost(enumeration = "Scope", tag = "7")]
    scope: i32,
    /// Threads and peers then pass on neither lemmas nor simplified formulas.
    #[prost(bool, tag = "8")]
    pub no_sharing: bool,
    /// The job only helps with the calls of an [incremental solver](crate::incremental).
    #[prost(bool, tag = "9")]
    pub incremental: bool,
    #[prost(enumeration = "Keeping", tag = "10")]
    keeping: i32,
}

impl Params {
    pub fn new(strategy: Strategy, seed: u32, relaxed: bool) -> Self {
        Self { strategy: strategy.into(), seed, relaxed, ..Self::default() }
    }

    /// With a proof the assumptions are unit clauses of the formula, so that the proof can end with the empty clause.
    /// Returns those, and the assumptions that the cores get as such.
    pub(crate) fn units_and_assumptions(&self) -> (&[i32], &[i32]) {
        self.assumptions.split_at(if self.proof().has_proof_log() { self.assumptions.len() } else { 0 })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.encode_to_vec()
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        Self::decode(bytes).map_err(crate::refused)
    }
}
