//! A job's answer, as workers claim it and as the hub stores it.
//!
//! After the magic and the version, one byte is 20 for UNSAT or 10 for SAT. A model goes on with its
//! number of variables in four bytes, least significant first, and then its bits in zstd.

use std::io::{self, Read, Write};

use covey_cores::MAX_VARIABLES;
use covey_sdk::{Digest, Error};

use crate::{Model, refused};

const MAGIC: &[u8; 8] = b"CVYANS\0\x01";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Sat(Model),
    Unsat,
}

impl Answer {
    pub fn verdict(&self) -> &'static str {
        match self {
            Self::Sat(_) => "SAT",
            Self::Unsat => "UNSAT",
        }
    }

    pub fn read(mut input: impl Read) -> io::Result<Self> {
        let unknown = || io::Error::new(io::ErrorKind::InvalidData, "not an answer of a known version");
        let (mut head, mut count) = ([0; 9], [0; 4]);
        input.read_exact(&mut head)?;
        match head.strip_prefix(MAGIC) {
            Some([20]) => return Ok(Self::Unsat),
            Some([10]) => input.read_exact(&mut count)?,
            _ => return Err(unknown()),
        }
        let variables =
            Some(u32::from_le_bytes(count)).filter(|n| *n <= MAX_VARIABLES).ok_or_else(unknown)?;
        let mut bits = Vec::new();
        zstd::Decoder::new(input)?.take(u64::from(variables) / 8 + 1).read_to_end(&mut bits)?;
        Ok(Self::Sat(Model { variables, bits }))
    }

    pub(crate) fn write(&self, mut output: impl Write) -> io::Result<()> {
        output.write_all(MAGIC)?;
        let Self::Sat(model) = self else { return output.write_all(&[20]) };
        output.write_all(&[10])?;
        output.write_all(&model.variables.to_le_bytes())?;
        output.write_all(&zstd::bulk::compress(&model.bits, 1)?)
    }

    /// A claim is an answer after the digest of the formula that it is about.
    pub(crate) fn to_claim(&self, formula: Digest) -> Vec<u8> {
        let mut claim = formula.to_vec();
        self.write(&mut claim).expect("writing to memory cannot fail");
        claim
    }

    pub(crate) fn from_claim(claim: &[u8], formula: Digest) -> Result<Self, Error> {
        let answer =
            claim.strip_prefix(&formula).ok_or_else(|| refused("the answer is about another formula"))?;
        Self::read(answer).map_err(refused)
    }
}
