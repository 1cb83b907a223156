//! A batch's rows, and the exit code that they come to.

use std::{collections::BTreeMap, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::Result;
use bytes::Bytes;
use covey_core::Digest;
use covey_solver::Answer;
use serde_json::{Value, json};

use super::{Archive, Reports, Stamp};
use crate::{
    conclusion::{Expected, Style},
    output::{self, JSON_VERSION},
    user_file::Guard,
};

pub const RESULTS: [&str; 4] = ["SAT", "UNSAT", UNKNOWN, ERROR];
pub const UNKNOWN: &str = "UNKNOWN";
pub const ERROR: &str = "ERROR";

#[derive(Default)]
pub struct Row {
    pub result: &'static str,
    pub backing: Option<&'static str>,
    /// Until the row is settled.
    pub answer: Option<Answer>,
    pub wall: Duration,
    pub cpu: Duration,
    /// Whether an earlier batch decided it. The times are then that one's.
    pub is_earlier: bool,
    pub peer: String,
    pub message: String,
    /// What `--relaxed` mended.
    pub remark: String,
    /// For an earlier batch's UNSAT: the keys of the peers that worked on it.
    pub contributors: Vec<Bytes>,
}

impl Row {
    pub fn decided(answer: Answer) -> Self {
        Self { result: answer.verdict(), backing: answer.backing(), answer: Some(answer), ..Self::default() }
    }

    pub fn unknown(why: &str) -> Self {
        Self { result: UNKNOWN, message: why.into(), ..Self::default() }
    }

    pub fn error(message: String) -> Self {
        Self { result: ERROR, message, ..Self::default() }
    }
}

pub struct Entry {
    pub file: PathBuf,
    pub row: Row,
    pub has_ended: bool,
    pub digest: Option<Digest>,
    /// Set for a file of this machine's, from before its digest was taken.
    pub stamp: Option<Stamp>,
}

impl Entry {
    pub fn new(file: PathBuf) -> Self {
        Self { file, row: Row::unknown("it has not ended"), has_ended: false, digest: None, stamp: None }
    }

    pub fn is_unchanged_here(&self) -> bool {
        self.stamp.is_some() && self.stamp == Stamp::of(&self.file).ok()
    }

    /// A line for standard error, if the formula was mended.
    pub fn remark(&self) -> Option<String> {
        let line = || format!("{}: {}", self.file.display(), self.row.remark).replace(char::is_control, " ");
        (!self.row.remark.is_empty()).then(line)
    }

    pub fn to_json(&self) -> Value {
        let (row, text) = (&self.row, |text: &str| Some(text.to_owned()).filter(|it| !it.is_empty()));
        json!({
            "version": JSON_VERSION,
            "file": self.file.to_string_lossy(),
            "result": row.result,
            "backing": row.backing,
            "wallSeconds": row.wall.as_micros() as f64 / 1e6,
            "cpuSeconds": row.cpu.as_micros() as f64 / 1e6,
            "earlier": row.is_earlier,
            "peer": text(&row.peer),
            "message": text(&row.message),
        })
    }

    /// Names and messages cannot steer the terminal.
    pub fn line(&self, as_json: bool) -> String {
        if as_json {
            return self.to_json().to_string();
        }
        let Row { result, backing, wall, cpu, is_earlier, message, .. } = &self.row;
        let (backing, wall, cpu) = (backing.unwrap_or("-"), wall.as_secs_f64(), cpu.as_secs_f64());
        let remark = match message.as_str() {
            _ if *is_earlier => " (decided earlier)".into(),
            "" => String::new(),
            message => format!(": {message}"),
        };
        format!(
            "{result:<7}  {backing:<13} {wall:>9.3} s wall {cpu:>9.3} s CPU  {}{remark}",
            self.file.display()
        )
        .replace(char::is_control, " ")
    }
}

pub struct Sheet<'a> {
    style: &'a Style,
    reports: &'a Reports,
    guard: Guard,
    pub archive: Archive,
    pub entries: Vec<Entry>,
    /// The entry of each of the job's files. Tasks are numbered in this order.
    pub tasks: BTreeMap<Bytes, usize>,
}

impl<'a> Sheet<'a> {
    pub fn new(
        (style, reports): (&'a Style, &'a Reports),
        mut guard: Guard,
        archive: Archive,
    ) -> Result<Self> {
        reports.check(&mut guard)?;
        Ok(Self { style, reports, guard, archive, entries: Vec::new(), tasks: BTreeMap::new() })
    }

    pub fn add(&mut self, entry: Entry) -> usize {
        self.entries.push(entry);
        self.entries.len() - 1
    }

    /// Returns the row's line.
    pub fn settle(&mut self, index: usize, mut row: Row) -> String {
        let (entry, answer) = (&mut self.entries[index], row.answer.take());
        if let Err(error) = self.reports.save_model(&entry.file, answer, &mut self.guard) {
            (row.result, row.backing, row.is_earlier) = (ERROR, None, false);
            row.message = format!("it is SAT, but its model is not saved: {}", output::describe(&error));
        }
        (entry.row, entry.has_ended) = (row, true);
        entry.line(self.style.json)
    }

    /// How many rows have each result so far, in JSON.
    pub fn count_ended(&self) -> String {
        let mut counts = BTreeMap::<_, u64>::new();
        self.entries
            .iter()
            .filter(|it| it.has_ended)
            .for_each(|it| *counts.entry(it.row.result).or_default() += 1);
        json!(counts).to_string()
    }

    /// Adds a nameless row for each formula of [`Self::count_ended`].
    pub fn add_left_out(&mut self, counts: &str) {
        let counts = serde_json::from_str::<Value>(counts).unwrap_or_default();
        let results = RESULTS
            .into_iter()
            .flat_map(|result| (0..counts[result].as_u64().unwrap_or(0)).map(move |_| result));
        for (number, result) in (1..=covey_jobs::MAX_FILES).zip(results) {
            let row = Row { result, is_earlier: result != ERROR, ..Row::default() };
            self.add(Entry {
                row,
                has_ended: true,
                ..Entry::new(format!("(left out of the job: {number})").into())
            });
        }
    }

    /// Writes the reports, and sums up.
    pub fn finish(&self) -> Result<ExitCode> {
        let expected = self.style.expect.map(Expected::verdict);
        let count = |test: &dyn Fn(&Entry) -> bool| self.entries.iter().filter(|entry| test(entry)).count();
        let counts = RESULTS.map(|result| (count(&|it| it.row.result == result), result));
        let counts = Vec::from_iter(
            counts.iter().filter(|it| it.0 > 0).map(|(count, result)| format!("{count} {result}")),
        );
        let mut summary = format!("Of {}: {}.", self.entries.len(), counts.join(", "));
        if let earlier @ 1.. = count(&|it| it.row.is_earlier) {
            summary += &format!(" Earlier batches decided {earlier}, which --fresh solves again.");
        }
        let failed = count(&|it| {
            expected.map_or(it.row.result == ERROR || !it.has_ended, |result| it.row.result != result)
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
