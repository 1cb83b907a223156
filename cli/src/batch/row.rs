//! What a batch knows of one formula.

use std::{fmt, path::PathBuf, time::Duration};

use bytes::Bytes;
use covey_api::SatResult;
use covey_core::Digest;
use covey_solver::Answer;
use serde_json::{Value, json};

use super::inputs::Stamp;
use crate::{
    answer::{Origin, result_of},
    output::JSON_VERSION,
};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Outcome {
    Sat,
    Unsat,
    #[default]
    Unknown,
    Error,
}

impl Outcome {
    pub const ALL: [Self; 4] = [Self::Sat, Self::Unsat, Self::Unknown, Self::Error];
}

impl From<SatResult> for Outcome {
    fn from(result: SatResult) -> Self {
        match result {
            SatResult::Sat => Self::Sat,
            SatResult::Unsat => Self::Unsat,
            SatResult::Unknown => Self::Unknown,
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Sat => "SAT",
            Self::Unsat => "UNSAT",
            Self::Unknown => "UNKNOWN",
            Self::Error => "ERROR",
        })
    }
}

#[derive(Default)]
pub struct Row {
    pub result: Outcome,
    pub backing: Option<&'static str>,
    /// It is dropped once the row is recorded and its model is saved, since models can be large.
    pub answer: Option<Answer>,
    pub wall: Duration,
    pub cpu: Duration,
    /// Whether an earlier batch decided the formula. The times are then those of that batch.
    pub is_earlier: bool,
    pub peer: String,
    pub message: String,
    /// The flaws in the formula that `--relaxed` accepted.
    pub remark: String,
    /// For an earlier batch's UNSAT: the keys of the peers that worked on it.
    pub contributors: Vec<Bytes>,
    pub origin: Option<Origin>,
}

impl Row {
    pub fn decided(answer: Answer) -> Self {
        Self {
            result: result_of(&answer).into(),
            backing: answer.backing(),
            answer: Some(answer),
            ..Self::default()
        }
    }

    pub fn unknown(why: &str) -> Self {
        Self { result: Outcome::Unknown, message: why.into(), ..Self::default() }
    }

    pub fn error(message: String) -> Self {
        Self { result: Outcome::Error, message, ..Self::default() }
    }
}

pub struct Entry {
    pub file: PathBuf,
    pub row: Row,
    pub has_ended: bool,
    pub digest: Option<Digest>,
    /// Set for a file on this machine. It is taken before the digest, so a change during hashing shows too.
    pub stamp: Option<Stamp>,
}

impl Entry {
    pub fn new(file: PathBuf) -> Self {
        Self { file, row: Row::unknown("it has not ended"), has_ended: false, digest: None, stamp: None }
    }

    pub fn is_unchanged_here(&self) -> bool {
        self.stamp.is_some() && self.stamp == Stamp::of(&self.file).ok()
    }

    /// A line for standard error, if `--relaxed` accepted a flaw.
    pub fn remark(&self) -> Option<String> {
        let line = || format!("{}: {}", self.file.display(), self.row.remark).replace(char::is_control, " ");
        (!self.row.remark.is_empty()).then(line)
    }

    pub fn to_json(&self) -> Value {
        let (row, text) = (&self.row, |text: &str| Some(text.to_owned()).filter(|it| !it.is_empty()));
        let mut fields = json!({
            "version": JSON_VERSION,
            "file": self.file.to_string_lossy(),
            "result": row.result.to_string(),
            "backing": row.backing,
            "wallSeconds": row.wall.as_micros() as f64 / 1e6,
            "cpuSeconds": row.cpu.as_micros() as f64 / 1e6,
            "earlier": row.is_earlier,
            "peer": text(&row.peer),
            "message": text(&row.message),
        });
        Origin::fields(row.origin.as_ref()).into_iter().for_each(|(name, value)| fields[name] = value);
        fields
    }

    /// The row as one line. Control characters are removed, so that no name or message can send escape sequences.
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
