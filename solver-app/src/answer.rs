//! A job's answer, as workers claim it and as the hub stores it.
//!
//! After the magic and the version, one byte gives the kind of answer:
//!
//! | Byte | Answer | What follows |
//! |---|---|---|
//! | 0 | A sample of cubes has ended | |
//! | 1 | There are models only outside the user's cubes | |
//! | 10 | SAT | The number of variables in four bytes, least significant first, and the model's bits in zstd |
//! | 20 | UNSAT | |
//! | 21 | UNSAT under assumptions | The core's literals, in four bytes each |
//! | 22, 23 | UNSAT with a whole proof, or with a proof by cubes | The [evidence](crate::Evidence), if it is kept |
//! | 24, 25 | The same under assumptions | The core's size and its literals, in four bytes each, and then the same |

use std::io::{self, Read, Write};

use covey_cores::MAX_VARIABLES;
use covey_sdk::{Digest, Error};
use prost::encoding::{decode_varint, encode_varint};

use crate::{Model, refused};

const MAGIC: &[u8; 8] = b"CVYANS\0\x01";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Sat(Model),
    Unsat,
    /// UNSAT, by a proof that the hub has checked.
    Proved {
        by_cubes: bool,
        /// For a job with assumptions, those that the proof uses.
        core: Option<Vec<i32>>,
    },
    /// No model makes all these assumptions true.
    Core(Vec<i32>),
    /// The cubes of a sample have no model, which says nothing of the others.
    Sampled,
    /// Every cube is refuted, but the formula has a model outside them, and the user has not said which they ask about.
    OutsideCubes,
}

/// The kind of an [`Answer`], which the hub keeps as a word in the job's outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobVerdict {
    Sat,
    Unsat,
    Sampled,
    OutsideCubes,
}

impl JobVerdict {
    /// The ledger stores these words, so they must not change.
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Sat => "SAT",
            Self::Unsat => "UNSAT",
            Self::Sampled => "UNKNOWN",
            Self::OutsideCubes => "OUTSIDE",
        }
    }

    /// A word that is not known claims nothing about the formula, as a sample does not.
    pub fn from_word(word: &str) -> Self {
        let known = [Self::Sat, Self::Unsat, Self::OutsideCubes].into_iter().find(|it| it.word() == word);
        known.unwrap_or(Self::Sampled)
    }
}

/// The region in which a thread found an answer, and the CPU time that it had spent there.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FoundAt {
    pub region: u32,
    pub ticks: u64,
}

impl Answer {
    /// The answer as users read it.
    pub fn verdict(&self) -> &'static str {
        match self {
            Self::Sat(_) => "SAT",
            Self::Unsat | Self::Proved { .. } | Self::Core(_) => "UNSAT",
            Self::Sampled | Self::OutsideCubes => "UNKNOWN",
        }
    }

    pub(crate) fn job_verdict(&self) -> JobVerdict {
        match self {
            Self::Sat(_) => JobVerdict::Sat,
            Self::Unsat | Self::Proved { .. } | Self::Core(_) => JobVerdict::Unsat,
            Self::Sampled => JobVerdict::Sampled,
            Self::OutsideCubes => JobVerdict::OutsideCubes,
        }
    }

    /// For UNSAT under assumptions: some of them that already have no model.
    pub fn core(&self) -> Option<&[i32]> {
        if let Self::Core(core) | Self::Proved { core: Some(core), .. } = self { Some(core) } else { None }
    }

    /// How the answer was verified, in words for the user.
    pub fn backing(&self) -> Option<&'static str> {
        Some(match self {
            Self::Sat(_) => "model checked",
            Self::Proved { by_cubes: false, .. } => "proof checked",
            Self::Proved { by_cubes: true, .. } => "cubes checked",
            Self::Unsat | Self::Core(_) => "unchecked",
            Self::Sampled | Self::OutsideCubes => return None,
        })
    }

    pub fn read(mut input: impl Read) -> io::Result<Self> {
        let unknown = || io::Error::new(io::ErrorKind::InvalidData, "not an answer of a known version");
        let (mut head, mut count) = ([0; 9], [0; 4]);
        input.read_exact(&mut head)?;
        match head.strip_prefix(MAGIC) {
            Some([20]) => return Ok(Self::Unsat),
            Some([mark @ (22 | 23)]) => return Ok(Self::Proved { by_cubes: *mark == 23, core: None }),
            Some([mark @ (24 | 25)]) => {
                let mut word = || input.read_exact(&mut count).map(|()| i32::from_le_bytes(count));
                let core = (0..word()?).map(|_| word()).collect::<io::Result<_>>()?;
                return Ok(Self::Proved { by_cubes: *mark == 25, core: Some(core) });
            }
            Some([0]) => return Ok(Self::Sampled),
            Some([1]) => return Ok(Self::OutsideCubes),
            Some([21]) => {
                let mut bytes = Vec::new();
                input.read_to_end(&mut bytes)?;
                let (literals, []) = bytes.as_chunks() else { return Err(unknown()) };
                return Ok(Self::Core(literals.iter().copied().map(i32::from_le_bytes).collect()));
            }
            Some([10]) => input.read_exact(&mut count)?,
            _ => return Err(unknown()),
        }
        let variables =
            Some(u32::from_le_bytes(count)).filter(|n| *n <= MAX_VARIABLES).ok_or_else(unknown)?;
        let mut bits = Vec::new();
        zstd::Decoder::new(input)?.take(u64::from(variables) / 8 + 1).read_to_end(&mut bits)?;
        Ok(Self::Sat(Model { variables, bits }))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.write(&mut bytes).expect("writing to memory cannot fail");
        bytes
    }

    pub(crate) fn write(&self, mut output: impl Write) -> io::Result<()> {
        output.write_all(MAGIC)?;
        let model = match self {
            Self::Sat(model) => model,
            Self::Unsat => return output.write_all(&[20]),
            Self::Proved { by_cubes, core: None } => return output.write_all(&[22 + u8::from(*by_cubes)]),
            Self::Proved { by_cubes, core: Some(core) } => {
                let words =
                    [core.len() as i32].into_iter().chain(core.iter().copied()).flat_map(i32::to_le_bytes);
                return output
                    .write_all(&Vec::from_iter([24 + u8::from(*by_cubes)].into_iter().chain(words)));
            }
            Self::Sampled => return output.write_all(&[0]),
            Self::OutsideCubes => return output.write_all(&[1]),
            Self::Core(core) => {
                return output.write_all(&Vec::from_iter(
                    [21].into_iter().chain(core.iter().flat_map(|it| it.to_le_bytes())),
                ));
            }
        };
        output.write_all(&[10])?;
        output.write_all(&model.variables.to_le_bytes())?;
        output.write_all(&zstd::bulk::compress(&model.bits, 1)?)
    }

    /// Encodes a worker's claim: the formula's digest, optionally the byte 1 and a [`FoundAt`], and then the answer.
    pub(crate) fn to_claim(&self, formula: Digest, found_at: Option<FoundAt>) -> Vec<u8> {
        let mut claim = formula.to_vec();
        if let Some(FoundAt { region, ticks }) = found_at {
            claim.push(1);
            [region.into(), ticks].into_iter().for_each(|number| encode_varint(number, &mut claim));
        }
        claim.extend(self.to_bytes());
        claim
    }

    pub(crate) fn from_claim(claim: &[u8], formula: Digest) -> Result<(Self, Option<FoundAt>), Error> {
        let mut answer =
            claim.strip_prefix(&formula).ok_or_else(|| refused("the answer is about another formula"))?;
        let mut found_at = None;
        if let [1, rest @ ..] = answer {
            answer = rest;
            let mut number = || decode_varint(&mut answer).map_err(refused);
            found_at = Some(FoundAt { region: number()? as u32, ticks: number()? });
        }
        Ok((Self::read(answer).map_err(refused)?, found_at))
    }
}
