//! How each of the user's cubes stands, and which parts of the search are still open.
//!
//! After the magic and the version comes a [`Recap`] in protobuf, in zstd.

use std::{
    collections::BTreeSet,
    io::{self, Read, Write},
};

use covey_cores::Formula;
use covey_sdk::{Digest, Error, State};
use prost::Message;

use crate::{
    Answer,
    answer::Finder,
    formula::Packed,
    guide::Guide,
    piece::{Done, Piece, TICK_MICROS},
    refused,
};

const MAGIC: &[u8; 8] = b"CVYREC\0\x01";

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Verdict {
    Unsat = 0,
    Open = 1,
    Sat = 2,
}

#[derive(Clone, Copy, Debug)]
pub struct CubeRow {
    /// Its place in the user's list, from 1. `None` for what the cubes leave out.
    pub number: Option<u32>,
    pub verdict: Verdict,
    pub cpu_seconds: f64,
}

#[derive(Message)]
pub struct Recap {
    /// How many cubes the user gave.
    #[prost(uint32, tag = "1")]
    pub listed: u32,
    #[prost(uint32, repeated, tag = "2")]
    sampled: Vec<u32>,
    /// These two have an entry for each slot of a job with cubes.
    #[prost(enumeration = "Verdict", repeated, tag = "3")]
    verdicts: Vec<i32>,
    #[prost(uint64, repeated, tag = "4")]
    ticks: Vec<u64>,
    /// Each cube ends with a 0.
    #[prost(sint32, repeated, tag = "5")]
    open: Vec<i32>,
    /// What is closed is then refuted only under those.
    #[prost(bool, tag = "6")]
    pub has_assumptions: bool,
}

impl Recap {
    pub(crate) fn new(formula: &Packed, guide: &Guide, digest: Digest, state: State) -> Result<Self, Error> {
        let slots = guide.slots() as usize;
        let (verdicts, ticks) = (vec![Verdict::Unsat.into(); slots], vec![0; slots]);
        let (sampled, has_assumptions) = (guide.sampled.clone(), !guide.assumptions.is_empty());
        let mut recap =
            Self { listed: guide.listed, sampled, verdicts, ticks, open: Vec::new(), has_assumptions };
        let pieces =
            state.open.iter().map(|input| Piece::decode_for(input, guide, digest, formula.variables()));
        let mut pieces =
            pieces.collect::<Option<Vec<_>>>().ok_or_else(|| refused("an open cube is damaged"))?;
        let mut has_model_outside = false;
        let closed = state.closed.iter().filter_map(|result| Done::decode(*result).ok());
        for done in closed.chain(pieces.iter_mut().map(|piece| std::mem::take(&mut piece.done))) {
            has_model_outside |= done.has_model_outside;
            let totals = recap.ticks.iter_mut().skip(done.first as usize);
            totals.zip(done.ticks).for_each(|(total, ticks)| *total = total.saturating_add(ticks));
        }
        let claim = state.answer.map(|claim| Answer::from_claim(claim, digest)).transpose()?;
        if claim.as_ref().is_none_or(|(answer, _)| matches!(answer, Answer::Sat(_))) {
            recap.reopen(formula, guide, &pieces);
        }
        if let Some((answer, Some(Finder { slot, ticks }))) =
            claim.filter(|it| it.1.is_some_and(|it| it.slot < guide.slots()))
        {
            recap.ticks[slot as usize] = ticks.max(recap.ticks[slot as usize]);
            recap.verdicts[slot as usize] =
                if let Answer::Sat(_) = answer { Verdict::Sat } else { Verdict::Unsat }.into();
        }
        if let Some(rest) = recap.verdicts.last_mut().filter(|_| has_model_outside) {
            *rest = Verdict::Sat.into();
        }
        // All slots after the user's cubes are one row. Of two verdicts, the later in `Verdict` says more.
        if let Some(rest) = Some(guide.listed as usize).filter(|rest| slots > rest + 1) {
            let (verdict, ticks) =
                (recap.verdicts.drain(rest..).max(), recap.ticks.drain(rest..).fold(0, u64::saturating_add));
            recap.verdicts.extend(verdict);
            recap.ticks.push(ticks);
        }
        if !guide.has_cubes() {
            (recap.verdicts, recap.ticks) = Default::default();
        }
        Ok(recap)
    }

    fn reopen(&mut self, formula: &Packed, guide: &Guide, pieces: &[Piece]) {
        let parts =
            pieces.iter().flat_map(|piece| (piece.start..piece.end).map(|slot| (slot, &piece.path[..])));
        let mut widest: Option<(u32, &[i32])> = None;
        // The hub may hear of a half before it hears that the whole was split.
        for (slot, path) in BTreeSet::from_iter(parts) {
            if widest.is_some_and(|(other, stem)| other == slot && path.starts_with(stem)) {
                continue;
            }
            (widest, self.verdicts[slot as usize]) = (Some((slot, path)), Verdict::Open.into());
            // No cube says what the user's leave out.
            if slot < guide.cubes.len() || !guide.has_cubes() {
                let literals = guide.cubes.get(slot).iter().chain(path);
                self.open.extend(literals.map(|literal| formula.name(*literal)).chain([0]));
            }
        }
    }

    pub(crate) fn write(&self, output: &mut dyn Write) -> io::Result<()> {
        output.write_all(MAGIC)?;
        zstd::stream::copy_encode(&self.encode_to_vec()[..], output, 1)
    }

    /// No bytes at all are the recap of a decided job with no cubes.
    pub fn read(bytes: &[u8]) -> io::Result<Self> {
        let (mut plain, unknown) = (Vec::new(), || io::Error::other("not a recap of a known version"));
        if !bytes.is_empty() {
            zstd::Decoder::new(bytes.strip_prefix(MAGIC).ok_or_else(unknown)?)?.read_to_end(&mut plain)?;
        }
        Ok(Self::decode(&plain[..])?)
    }

    pub fn rows(&self) -> impl Iterator<Item = CubeRow> {
        (0..).zip(self.verdicts().zip(&self.ticks)).map(|(slot, (verdict, ticks))| CubeRow {
            number: Some(self.sampled.get(slot as usize).unwrap_or(&slot) + 1)
                .filter(|it| *it <= self.listed),
            verdict,
            cpu_seconds: *ticks as f64 * TICK_MICROS as f64 / 1e6,
        })
    }

    /// The user's cubes as far as they are open, or with none of those, the ones that splits have made.
    pub fn open_cubes(&self) -> impl Iterator<Item = &[i32]> {
        self.open.split_inclusive(|literal| *literal == 0).map(|cube| &cube[..cube.len() - 1])
    }

    pub fn is_sample(&self) -> bool {
        !self.sampled.is_empty()
    }
}
