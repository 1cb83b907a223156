//! A snapshot of a job: the verdict and the time of each of the user's cubes, and the cubes that are still open.
//!
//! After the magic and the version comes a [`Snapshot`] in protobuf, in zstd.

use std::{
    collections::BTreeSet,
    io::{self, Read, Write},
};

use covey_cores::Formula;
use covey_sdk::{Digest, Error, State};
use prost::Message;

use crate::{
    Answer,
    answer::FoundAt,
    formula::Packed,
    guide::Guide,
    refused,
    task::{CubeTask, Progress, TICK_MICROS},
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
pub struct Snapshot {
    /// How many cubes the user gave.
    #[prost(uint32, tag = "1")]
    pub listed: u32,
    #[prost(uint32, repeated, tag = "2")]
    sampled: Vec<u32>,
    /// These two have an entry for each region of a job with cubes.
    #[prost(enumeration = "Verdict", repeated, tag = "3")]
    verdicts: Vec<i32>,
    #[prost(uint64, repeated, tag = "4")]
    ticks: Vec<u64>,
    /// Each cube ends with a 0.
    #[prost(sint32, repeated, tag = "5")]
    open: Vec<i32>,
    /// With assumptions, a closed cube is refuted only under them.
    #[prost(bool, tag = "6")]
    pub has_assumptions: bool,
}

impl Snapshot {
    pub(crate) fn new(formula: &Packed, guide: &Guide, digest: Digest, state: State) -> Result<Self, Error> {
        let regions = guide.regions() as usize;
        let (verdicts, ticks) = (vec![Verdict::Unsat.into(); regions], vec![0; regions]);
        let (sampled, has_assumptions) = (guide.sampled.clone(), !guide.assumptions.is_empty());
        let mut snapshot =
            Self { listed: guide.listed, sampled, verdicts, ticks, open: Vec::new(), has_assumptions };
        let tasks =
            state.open.iter().map(|input| CubeTask::decode_for(input, guide, digest, formula.variables()));
        let mut tasks =
            tasks.collect::<Option<Vec<_>>>().ok_or_else(|| refused("an open cube is damaged"))?;
        let mut has_model_outside = false;
        let closed = state.closed.iter().filter_map(|result| Progress::decode(*result).ok());
        for progress in closed.chain(tasks.iter_mut().map(|task| std::mem::take(&mut task.progress))) {
            has_model_outside |= progress.has_model_outside;
            let totals = snapshot.ticks.iter_mut().skip(progress.first as usize);
            totals.zip(progress.ticks).for_each(|(total, ticks)| *total = total.saturating_add(ticks));
        }
        let claim = state.answer.map(|claim| Answer::from_claim(claim, digest)).transpose()?;
        if claim.as_ref().is_none_or(|(answer, _)| matches!(answer, Answer::Sat(_))) {
            snapshot.reopen(formula, guide, &tasks);
        }
        if let Some((answer, Some(FoundAt { region, ticks }))) =
            claim.filter(|it| it.1.is_some_and(|it| it.region < guide.regions()))
        {
            snapshot.ticks[region as usize] = ticks.max(snapshot.ticks[region as usize]);
            snapshot.verdicts[region as usize] =
                if let Answer::Sat(_) = answer { Verdict::Sat } else { Verdict::Unsat }.into();
        }
        if let Some(rest) = snapshot.verdicts.last_mut().filter(|_| has_model_outside) {
            *rest = Verdict::Sat.into();
        }
        // All regions after the user's cubes are merged into one row, in which Sat beats Open, and Open beats Unsat.
        if let Some(rest) = Some(guide.listed as usize).filter(|rest| regions > rest + 1) {
            let (verdict, ticks) = (
                snapshot.verdicts.drain(rest..).max(),
                snapshot.ticks.drain(rest..).fold(0, u64::saturating_add),
            );
            snapshot.verdicts.extend(verdict);
            snapshot.ticks.push(ticks);
        }
        if !guide.has_cubes() {
            (snapshot.verdicts, snapshot.ticks) = Default::default();
        }
        Ok(snapshot)
    }

    fn reopen(&mut self, formula: &Packed, guide: &Guide, tasks: &[CubeTask]) {
        let parts =
            tasks.iter().flat_map(|task| (task.start..task.end).map(|region| (region, &task.path[..])));
        let mut widest: Option<(u32, &[i32])> = None;
        // A task inside another is skipped. The hub may learn of a half before it learns that the whole was split.
        for (region, path) in BTreeSet::from_iter(parts) {
            if widest.is_some_and(|(other, stem)| other == region && path.starts_with(stem)) {
                continue;
            }
            (widest, self.verdicts[region as usize]) = (Some((region, path)), Verdict::Open.into());
            // The remainder of the user's cubes cannot be written as a cube, so it is not listed.
            if region < guide.cubes.len() || !guide.has_cubes() {
                let literals = guide.cubes.get(region).iter().chain(path);
                self.open.extend(literals.map(|literal| formula.name(*literal)).chain([0]));
            }
        }
    }

    pub(crate) fn write(&self, output: &mut dyn Write) -> io::Result<()> {
        output.write_all(MAGIC)?;
        zstd::stream::copy_encode(&self.encode_to_vec()[..], output, 1)
    }

    /// Empty input is accepted, since that is the snapshot of a finished job with no cubes.
    pub fn read(bytes: &[u8]) -> io::Result<Self> {
        let (mut plain, unknown) = (Vec::new(), || io::Error::other("not a snapshot of a known version"));
        if !bytes.is_empty() {
            zstd::Decoder::new(bytes.strip_prefix(MAGIC).ok_or_else(unknown)?)?.read_to_end(&mut plain)?;
        }
        Ok(Self::decode(&plain[..])?)
    }

    pub fn rows(&self) -> impl Iterator<Item = CubeRow> {
        (0..).zip(self.verdicts().zip(&self.ticks)).map(|(region, (verdict, ticks))| CubeRow {
            number: Some(self.sampled.get(region as usize).unwrap_or(&region) + 1)
                .filter(|it| *it <= self.listed),
            verdict,
            cpu_seconds: *ticks as f64 * TICK_MICROS as f64 / 1e6,
        })
    }

    /// The open parts of the user's cubes. If the user gave none, these are the cubes that splits have made.
    pub fn open_cubes(&self) -> impl Iterator<Item = &[i32]> {
        self.open.split_inclusive(|literal| *literal == 0).map(|cube| &cube[..cube.len() - 1])
    }

    pub fn is_sample(&self) -> bool {
        !self.sampled.is_empty()
    }
}
