//! A batch's reports and models, as files.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use covey_client::gridjob::bundle::inside;
use covey_solver::Answer;
use covey_tasks::paths;
use serde_json::json;

use super::row::{Entry, Outcome};
use crate::{
    answer::{Conclusion, Origin},
    output::{JSON_VERSION, csv::cell},
    user_file::{self, Guard},
};

#[derive(Clone, Copy)]
enum Format {
    Csv,
    Json,
    Junit,
}

#[derive(Default, clap::Args)]
#[group(id = "reports")]
pub struct Reports {
    /// Write a report at the end: FILE.csv, FILE.json, or FILE.xml for JUnit. May be repeated
    #[arg(long, value_name = "FILE", value_parser = report)]
    report: Vec<(PathBuf, Format)>,
    /// Write each model into this folder, as FORMULA.model
    #[arg(long, value_name = "DIR")]
    models: Option<PathBuf>,
}

fn report(path: &str) -> Result<(PathBuf, Format)> {
    let format = match path.rsplit('.').next().unwrap_or_default().to_ascii_lowercase().as_str() {
        "csv" => Format::Csv,
        "json" => Format::Json,
        "xml" => Format::Junit,
        _ => bail!("its name must end in .csv, .json or .xml"),
    };
    Ok((path.into(), format))
}

impl Reports {
    pub fn are_wanted(&self) -> bool {
        !self.report.is_empty() || self.models.is_some()
    }

    /// Checks that the files can be written. It also removes the old reports, so that they are not mistaken for this
    /// batch's if it fails early.
    pub(super) fn check(&self, guard: &mut Guard) -> Result<()> {
        for (path, _) in &self.report {
            guard.claim(&format!("--report {}", path.display()), path)?;
        }
        self.models.iter().try_for_each(|folder| make_folder(folder))?;
        self.report.iter().try_for_each(|(path, _)| user_file::remove_old(path))
    }

    pub(super) fn save_model(
        &self,
        formula: &Path,
        (answer, origin): (Option<Answer>, Option<Origin>),
        guard: &mut Guard,
    ) -> Result<()> {
        let Some(folder) = &self.models else { return Ok(()) };
        let path = file_for(folder, formula, ".model");
        let mut claim = || guard.claim(&format!("the model of {}", formula.display()), &path);
        if !matches!(answer, Some(Answer::Sat(_))) {
            // A model from an earlier run is removed, since it belongs to an older version of the formula.
            return Ok(_ = (path.exists() && claim().is_ok()).then(|| fs::remove_file(&path)));
        }
        make_folder(path.parent().unwrap_or(folder)).and_then(|()| claim())?;
        user_file::save(&path, |output| {
            Conclusion { answer, origin, ..Default::default() }.write_text(output, &Default::default())
        })
    }

    pub(super) fn save(&self, entries: &[Entry], expected: Option<Outcome>) -> Result<()> {
        self.report.iter().try_for_each(|(path, format)| {
            user_file::save(path, |output| match format {
                Format::Csv => write_csv(entries, output),
                Format::Junit => write_junit(entries, expected, output),
                Format::Json => {
                    let formulas = Vec::from_iter(entries.iter().map(Entry::to_json));
                    writeln!(output, "{:#}", json!({"version": JSON_VERSION, "formulas": formulas}))
                }
            })
        })
    }
}

/// The file in `folder` that has a formula's path, and this ending after it.
pub(super) fn file_for(folder: &Path, formula: &Path, ending: &str) -> PathBuf {
    paths::join(
        folder,
        &[&inside(&covey_platform::names::path_bytes(formula))[..], ending.as_bytes()].concat(),
    )
}

pub(super) fn make_folder(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).with_context(|| format!("cannot make the folder {}", folder.display()))
}

pub fn write_csv(entries: &[Entry], output: &mut dyn Write) -> io::Result<()> {
    writeln!(
        output,
        "file,result,backing,wall_seconds,cpu_seconds,earlier,peer,message,seed,threads,release"
    )?;
    entries.iter().try_for_each(|Entry { file, row, .. }| {
        let [file, peer, message] =
            [file.as_os_str().as_encoded_bytes(), row.peer.as_bytes(), row.message.as_bytes()].map(cell);
        let (backing, wall, cpu) =
            (row.backing.unwrap_or_default(), row.wall.as_secs_f64(), row.cpu.as_secs_f64());
        let cells = |it: &Origin| format!("{},{},{}", it.seed, it.threads, cell(it.release.as_bytes()));
        let origin = row.origin.as_ref().map_or(",,".into(), cells);
        writeln!(
            output,
            "{file},{},{backing},{wall:.3},{cpu:.3},{},{peer},{message},{origin}",
            row.result, row.is_earlier
        )
    })
}

/// Why a formula does not count as a passed test.
#[derive(Clone, Copy, PartialEq, Eq)]
enum JunitProblem {
    Failure,
    Error,
    Skipped,
}

impl JunitProblem {
    fn element(self) -> &'static str {
        match self {
            Self::Failure => "failure",
            Self::Error => "error",
            Self::Skipped => "skipped",
        }
    }
}

fn write_junit(entries: &[Entry], expected: Option<Outcome>, output: &mut dyn Write) -> io::Result<()> {
    let flaw = |Entry { row, has_ended, .. }: &Entry| match expected {
        _ if row.result == Outcome::Error || !has_ended => Some((JunitProblem::Error, row.message.clone())),
        Some(expected) if row.result != expected => {
            Some((JunitProblem::Failure, format!("expected {expected}, and the answer is {}", row.result)))
        }
        _ => (row.result == Outcome::Unknown).then(|| (JunitProblem::Skipped, row.message.clone())),
    };
    let [failures, errors, skipped] = [JunitProblem::Failure, JunitProblem::Error, JunitProblem::Skipped]
        .map(|kind| entries.iter().filter_map(flaw).filter(|it| it.0 == kind).count());
    let (tests, time) = (entries.len(), entries.iter().map(|it| it.row.wall.as_secs_f64()).sum::<f64>());
    writeln!(output, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
    writeln!(output, "<testsuites>")?;
    writeln!(
        output,
        r#"<testsuite name="covey" tests="{tests}" failures="{failures}" errors="{errors}" skipped="{skipped}" time="{time:.3}">"#
    )?;
    for entry @ Entry { file, row, .. } in entries {
        let (name, time) = (escape(&file.to_string_lossy()), row.wall.as_secs_f64());
        write!(output, r#"<testcase classname="covey" name="{name}" time="{time:.3}">"#)?;
        if let Some((kind, message)) = flaw(entry) {
            write!(output, r#"<{} message="{}"/>"#, kind.element(), escape(&message))?;
        }
        let backing = row.backing.map(|backing| format!(", {backing}")).unwrap_or_default();
        let origin = row.origin.as_ref().map(|origin| escape(&format!(", {origin}"))).unwrap_or_default();
        writeln!(output, "<system-out>{}{backing}{origin}</system-out></testcase>", row.result)?;
    }
    writeln!(output, "</testsuite>\n</testsuites>")
}

/// XML has no way at all to write most control characters.
fn escape(text: &str) -> String {
    let text = text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
