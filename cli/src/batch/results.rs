//! All rows of a batch, and the summary and the exit code that follow from them.

use std::{collections::BTreeMap, io::Read, path::Path, process::ExitCode};

use anyhow::Result;
use bytes::Bytes;
use covey_checker::Format;
use serde_json::{Value, json};

use super::{
    cache::AnswerCache,
    proofs::ProofFolder,
    report::Reports,
    row::{Entry, Outcome, Row},
};
use crate::{
    answer::{Expected, Style},
    output,
    user_file::Guard,
};

/// The reports, and the folder and the format for proofs.
pub type Outputs<'a> = (&'a Reports, Option<(&'a Path, Format)>);

pub struct BatchResults<'a> {
    style: &'a Style,
    reports: &'a Reports,
    guard: Guard,
    proofs: Option<ProofFolder<'a>>,
    pub cache: AnswerCache,
    pub entries: Vec<Entry>,
    /// The entry of each of the job's files. Tasks are numbered in this order.
    pub tasks: BTreeMap<Bytes, usize>,
}

impl<'a> BatchResults<'a> {
    pub fn new(
        style: &'a Style,
        (reports, proofs): Outputs<'a>,
        mut guard: Guard,
        cache: AnswerCache,
    ) -> Result<Self> {
        reports.check(&mut guard)?;
        let proofs = proofs.map(ProofFolder::open).transpose()?;
        Ok(Self { style, reports, guard, proofs, cache, entries: Vec::new(), tasks: BTreeMap::new() })
    }

    pub fn add(&mut self, entry: Entry) -> usize {
        self.entries.push(entry);
        self.entries.len() - 1
    }

    /// Records a formula's row, saves its model if that is wanted, and returns the line to print.
    pub fn set_row(&mut self, index: usize, mut row: Row) -> String {
        let (entry, answer) = (&mut self.entries[index], row.answer.take());
        if let Err(error) =
            self.reports.save_model(&entry.file, (answer, row.origin.clone()), &mut self.guard)
        {
            (row.result, row.backing, row.is_earlier) = (Outcome::Error, None, false);
            row.message = format!("it is SAT, but its model is not saved: {}", output::describe(&error));
        }
        if let Some(proofs) = self.proofs.as_ref().filter(|_| row.result != Outcome::Unsat) {
            proofs.remove(&entry.file, &mut self.guard);
        }
        (entry.row, entry.has_ended) = (row, true);
        entry.line(self.style.json)
    }

    /// Saves a formula's proof if that is wanted. `evidence` is its result, whose answer has been read.
    pub async fn save_proof(&mut self, index: usize, evidence: impl Read + Send + 'static) -> Result<()> {
        let Some(proofs) = &self.proofs else { return Ok(()) };
        proofs.save(&self.entries[index].file, evidence, &mut self.guard).await
    }

    /// How many rows have each result so far, in JSON.
    pub fn count_ended(&self) -> String {
        let mut counts = BTreeMap::<_, u64>::new();
        self.entries
            .iter()
            .filter(|it| it.has_ended)
            .for_each(|it| *counts.entry(it.row.result.to_string()).or_default() += 1);
        json!(counts).to_string()
    }

    /// Adds a nameless row for each formula that was left out of the job. `counts` is from [`Self::count_ended`].
    pub fn add_left_out(&mut self, counts: &str) {
        let counts = serde_json::from_str::<Value>(counts).unwrap_or_default();
        let results = Outcome::ALL
            .into_iter()
            .flat_map(|result| (0..counts[result.to_string()].as_u64().unwrap_or(0)).map(move |_| result));
        for (number, result) in (1..=covey_jobs::MAX_FILES).zip(results) {
            let row = Row { result, is_earlier: result != Outcome::Error, ..Row::default() };
            self.add(Entry {
                row,
                has_ended: true,
                ..Entry::new(format!("(left out of the job: {number})").into())
            });
        }
    }

    /// Writes the reports, and sums up.
    pub fn finish(&self) -> Result<ExitCode> {
        let expected = self.style.expect.map(Expected::result).map(Outcome::from);
        let count = |test: &dyn Fn(&Entry) -> bool| self.entries.iter().filter(|entry| test(entry)).count();
        let counts = Outcome::ALL.map(|result| (count(&|it| it.row.result == result), result));
        let counts = Vec::from_iter(
            counts.iter().filter(|it| it.0 > 0).map(|(count, result)| format!("{count} {result}")),
        );
        let mut summary = format!("Of {}: {}.", self.entries.len(), counts.join(", "));
        if let earlier @ 1.. = count(&|it| it.row.is_earlier) {
            summary += &format!(" Earlier batches decided {earlier}, which --fresh solves again.");
        }
        let failed = count(&|it| {
            expected
                .map_or(it.row.result == Outcome::Error || !it.has_ended, |result| it.row.result != result)
        });
        if let Some(expected) = expected.filter(|_| failed > 0) {
            summary += &format!(" {expected} was expected of all, and {failed} did not have it.");
        }
        if !self.entries.is_empty() {
            output::note(&summary);
        }
        self.reports.save(&self.entries, expected)?;
        Ok(if failed == 0 && !self.entries.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}
