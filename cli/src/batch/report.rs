//! A batch's reports and models, as files.

use std::{
    fs,
    io::{self, Write},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use covey_solver::Answer;
use covey_tasks::paths;
use serde_json::json;

use super::sheet::{ERROR, Entry, UNKNOWN};
use crate::{
    conclusion::Conclusion,
    csv::cell,
    gridjob::bundle::inside,
    output::JSON_VERSION,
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

    /// Also removes the old reports, which a batch that fails early would leave to be taken for its own.
    pub(super) fn check(&self, guard: &mut Guard) -> Result<()> {
        for (path, _) in &self.report {
            guard.claim(&format!("--report {}", path.display()), path)?;
        }
        self.models.iter().try_for_each(|folder| make_folder(folder))?;
        self.report.iter().try_for_each(|(path, _)| user_file::make_way(path))
    }

    pub(super) fn save_model(&self, formula: &Path, answer: Option<Answer>, guard: &mut Guard) -> Result<()> {
        let Some(folder) = &self.models else { return Ok(()) };
        let path = paths::join(folder, &[&inside(formula.as_os_str().as_bytes())[..], b".model"].concat());
        let mut claim = || guard.claim(&format!("the model of {}", formula.display()), &path);
        if !matches!(answer, Some(Answer::Sat(_))) {
            // It would be of an earlier night's formula.
            return Ok(_ = (path.exists() && claim().is_ok()).then(|| fs::remove_file(&path)));
        }
        make_folder(path.parent().unwrap_or(folder)).and_then(|()| claim())?;
        user_file::save(&path, |output| {
            Conclusion { answer, ..Default::default() }.write_text(output, &Default::default())
        })
    }

    pub(super) fn save(&self, entries: &[Entry], expected: Option<&str>) -> Result<()> {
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

fn make_folder(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).with_context(|| format!("cannot make the folder {}", folder.display()))
}

pub fn write_csv(entries: &[Entry], output: &mut dyn Write) -> io::Result<()> {
    writeln!(output, "file,result,backing,wall_seconds,cpu_seconds,earlier,peer,message")?;
    entries.iter().try_for_each(|Entry { file, row, .. }| {
        let [file, peer, message] =
            [file.as_os_str().as_bytes(), row.peer.as_bytes(), row.message.as_bytes()].map(cell);
        let (backing, wall, cpu) =
            (row.backing.unwrap_or_default(), row.wall.as_secs_f64(), row.cpu.as_secs_f64());
        writeln!(
            output,
            "{file},{},{backing},{wall:.3},{cpu:.3},{},{peer},{message}",
            row.result, row.is_earlier
        )
    })
}

fn write_junit(entries: &[Entry], expected: Option<&str>, output: &mut dyn Write) -> io::Result<()> {
    let flaw = |Entry { row, has_ended, .. }: &Entry| match expected {
        _ if row.result == ERROR || !has_ended => Some(("error", row.message.clone())),
        Some(expected) if row.result != expected => {
            Some(("failure", format!("expected {expected}, and the answer is {}", row.result)))
        }
        _ => (row.result == UNKNOWN).then(|| ("skipped", row.message.clone())),
    };
    let [failures, errors, skipped] = ["failure", "error", "skipped"]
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
            write!(output, r#"<{kind} message="{}"/>"#, escape(&message))?;
        }
        let backing = row.backing.map(|backing| format!(", {backing}")).unwrap_or_default();
        writeln!(output, "<system-out>{}{backing}</system-out></testcase>", row.result)?;
    }
    writeln!(output, "</testsuite>\n</testsuites>")
}

/// XML has no way at all to write most control characters.
fn escape(text: &str) -> String {
    let text = text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
