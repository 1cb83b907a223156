//! What a user chooses for a job. It is stored and sent as a protobuf message, so it can gain fields.

use covey_sdk::Error;
use prost::Message;

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Strategy {
    /// Three threads in four attack the whole formula, and the fourth works on cubes.
    Auto = 0,
    /// Every thread attacks the whole formula.
    Portfolio = 1,
    /// Every thread works on cubes.
    Split = 2,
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
    /// How many random cubes stand for all. 0 solves all.
    #[prost(uint32, tag = "5")]
    pub sample: u32,
}

impl Params {
    pub fn new(strategy: Strategy, seed: u32, relaxed: bool) -> Self {
        Self { strategy: strategy.into(), seed, relaxed, ..Self::default() }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.encode_to_vec()
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        Self::decode(bytes).map_err(crate::refused)
    }
}
