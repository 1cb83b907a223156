//! A formula's answer, in the SAT Competition's format or as JSON.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use anyhow::Result;
use covey_api::{SatResult, Statistics};
use covey_solver::{Answer, Estimate, Model};
use serde_json::json;

use super::Origin;
use crate::output::{self, JSON_VERSION};

/// The widest `v` line, as in Kissat.
const LINE_CHARS: usize = 78;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Expected {
    Sat,
    Unsat,
}

impl Expected {
    pub fn result(self) -> SatResult {
        match self {
            Self::Sat => SatResult::Sat,
            Self::Unsat => SatResult::Unsat,
        }
    }
}

pub fn result_of(answer: &Answer) -> SatResult {
    match answer {
        Answer::Sat(_) => SatResult::Sat,
        Answer::Unsat | Answer::Proved { .. } | Answer::Core(_) => SatResult::Unsat,
        Answer::Sampled | Answer::OutsideCubes => SatResult::Unknown,
    }
}

#[derive(Default, clap::Args)]
#[group(id = "style")]
pub struct Style {
    /// Print the answer as JSON. A batch prints a line for each formula
    #[arg(long)]
    pub json: bool,
    /// Exit with 0 if every formula has this answer, and otherwise with 1
    #[arg(long, value_enum, ignore_case = true, value_name = "ANSWER")]
    pub expect: Option<Expected>,
    /// For covey-sat: print no progress and no comments.
    #[arg(long, hide = true)]
    pub quiet: bool,
    /// For covey-sat: print no model.
    #[arg(long, hide = true)]
    no_model: bool,
}

/// How a job ended. No answer means UNKNOWN.
#[derive(Default)]
pub struct Conclusion {
    pub answer: Option<Answer>,
    pub statistics: Statistics,
    pub estimate: Option<Estimate>,
    /// The number of the cube that the answer is about, where cubes are solved in order.
    pub cube: Option<u32>,
    pub origin: Option<Origin>,
}

impl Conclusion {
    /// Returns the SAT Competition's exit code, or with `--expect` whether the answer is the expected one.
    pub fn print(&self, style: &Style) -> Result<ExitCode> {
        // A large model, or a reader that has stalled, can make printing take long, so Ctrl-C must work.
        if self.model().is_some() {
            crate::process::exit_when_interrupted();
        }
        if self.answer == Some(Answer::OutsideCubes) {
            output::note(&format!("{}.", covey_controllers::MODEL_OUTSIDE_CUBES));
        }
        self.show(style).map(|()| self.exit_code(style))
    }

    pub fn show(&self, style: &Style) -> Result<()> {
        output::print(|output| match style.json {
            true => self.write_json(output),
            false => self.write_text(output, style),
        })
    }

    pub fn exit_code(&self, style: &Style) -> ExitCode {
        match (style.expect.map(Expected::result), self.verdict()) {
            (Some(expected), verdict) if expected != verdict => {
                output::note(&format!("error: expected {expected}, and the answer is {verdict}"));
                ExitCode::FAILURE
            }
            (None, SatResult::Sat) => 10.into(),
            (None, SatResult::Unsat) => 20.into(),
            _ => ExitCode::SUCCESS,
        }
    }

    pub fn write_text(&self, output: &mut dyn Write, style: &Style) -> io::Result<()> {
        let backing = self.answer.as_ref().and_then(Answer::backing).filter(|_| !style.quiet);
        backing.map_or(Ok(()), |backing| writeln!(output, "c {backing}"))?;
        self.origin
            .iter()
            .filter(|_| !style.quiet && self.answer.is_some())
            .try_for_each(|origin| writeln!(output, "c {origin}"))?;
        self.cube.map_or(Ok(()), |number| writeln!(output, "c cube {number}"))?;
        self.estimate.map_or(Ok(()), |estimate| write_estimate(estimate, output))?;
        let line = match self.verdict() {
            SatResult::Sat => "SATISFIABLE",
            SatResult::Unsat => "UNSATISFIABLE",
            SatResult::Unknown => "UNKNOWN",
        };
        writeln!(output, "s {line}")?;
        match &self.answer {
            Some(Answer::Sat(model)) if !style.no_model => write_literals("v", model.literals(), output),
            Some(answer) if let Some(core) = answer.core() => {
                write_literals("f", core.iter().copied(), output)
            }
            _ => Ok(()),
        }
    }

    fn verdict(&self) -> SatResult {
        self.answer.as_ref().map_or(SatResult::Unknown, result_of)
    }

    fn model(&self) -> Option<&Model> {
        if let Some(Answer::Sat(model)) = &self.answer { Some(model) } else { None }
    }

    /// The model is streamed, since it can have millions of literals.
    fn write_json(&self, output: &mut dyn Write) -> io::Result<()> {
        let (result, backing) = (self.verdict(), json!(self.answer.as_ref().and_then(Answer::backing)));
        let core = json!(self.answer.as_ref().and_then(Answer::core));
        let estimate = json!(self.estimate.map(|it| json!({
            "cubes": it.cubes,
            "sampled": it.sampled,
            "unfinished": it.unfinished,
            "cpuSeconds": it.cpu_seconds(),
            "low": it.spent_seconds,
            "high": (it.sampled as u32 == it.cubes && it.unfinished == 0).then_some(it.spent_seconds),
            "slowestSeconds": it.slowest_seconds,
            "slowerCubes": it.slower,
        })));
        let statistics = serde_json::to_string(&self.statistics)?;
        write!(
            output,
            r#"{{"version":{JSON_VERSION},"result":"{result}","backing":{backing},"core":{core},"#
        )?;
        for (name, value) in Origin::fields(self.origin.as_ref()) {
            write!(output, r#""{name}":{value},"#)?;
        }
        write!(
            output,
            r#""cube":{},"estimate":{estimate},"statistics":{statistics},"model":"#,
            json!(self.cube)
        )?;
        match self.model() {
            Some(model) => serde::Serializer::collect_seq(
                &mut serde_json::Serializer::new(&mut *output),
                model.literals(),
            )?,
            None => output.write_all(b"null")?,
        }
        writeln!(output, "}}")
    }
}

fn write_estimate(estimate: Estimate, output: &mut dyn Write) -> io::Result<()> {
    let Estimate { cubes, sampled, unfinished, .. } = estimate;
    let [all, slowest] = [estimate.cpu_seconds(), estimate.slowest_seconds].map(roughly);
    write!(output, "c if they are like a sample of {sampled}, all {cubes} cubes take ")?;
    let Some(slower) = estimate.slower else {
        return writeln!(output, "more than {all} of CPU time: {unfinished} of the sample did not end");
    };
    writeln!(output, "{all} of CPU time")?;
    if sampled as u32 == cubes {
        return Ok(());
    }
    writeln!(
        output,
        "c with 95% confidence, at most {slower} of them take longer than the sample's slowest, {slowest}"
    )?;
    writeln!(
        output,
        "c this bounds no whole run: one such cube can outlast all others, and lemmas can make most trivial"
    )
}

fn roughly(seconds: f64) -> String {
    let units = [("days", 86_400, 3), ("hours", 3600, 2), ("minutes", 60, 2)];
    let fits = |(_, length, least): &(_, u64, u64)| seconds >= (length * least) as f64;
    units.into_iter().find(fits).map_or(format!("{seconds:.2} seconds"), |(unit, length, _)| {
        format!("{:.1} {unit}", seconds / length as f64)
    })
}

fn write_literals(mark: &str, literals: impl Iterator<Item = i32>, output: &mut dyn Write) -> io::Result<()> {
    let (mut line, mut digits) = (String::from(mark), itoa::Buffer::new());
    for literal in literals.chain([0]) {
        let literal = digits.format(literal);
        if line.len() + 1 + literal.len() > LINE_CHARS {
            writeln!(output, "{line}")?;
            line.truncate(mark.len());
        }
        line.extend([" ", literal]);
    }
    writeln!(output, "{line}")
}
