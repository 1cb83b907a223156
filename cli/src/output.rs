//! What commands print.

use std::{
    io::{self, BufWriter, Write},
    process::ExitCode,
};

use anyhow::{Context, Result};
use covey_api::Statistics;
use covey_solver::{Answer, Model};

/// The widest `v` line, as in Kissat.
const LINE_CHARS: usize = 78;
/// Rises only if a field of `--json` is removed or changes its meaning.
pub const JSON_VERSION: u32 = 1;

/// Writes to standard error, and does not mind if that is closed.
pub fn note(text: &str) {
    writeln!(io::stderr(), "{text}").ok();
}

/// An error and its causes, less those that an outer message already quotes.
pub fn describe(error: &anyhow::Error) -> String {
    error.chain().map(ToString::to_string).fold(String::new(), |text, cause| match text.as_str() {
        "" => cause,
        _ if text.contains(&cause) => text,
        _ => format!("{text}: {cause}"),
    })
}

/// Writes to standard output. A reader that has seen enough, such as `head`, is no error.
pub fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut output = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    match write(&mut output).and_then(|()| output.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

/// How a job ended. No answer means UNKNOWN.
#[derive(Default)]
pub struct Conclusion {
    pub answer: Option<Answer>,
    pub statistics: Statistics,
}

impl Conclusion {
    /// Prints in the SAT Competition's format or as JSON, and returns the Competition's exit code.
    pub fn print(&self, json: bool) -> Result<ExitCode> {
        // A large model, or a reader that has stalled, can make this take long.
        if self.model().is_some() {
            crate::process::exit_when_interrupted();
        }
        let (line, code) = match self.answer {
            Some(Answer::Sat(_)) => ("SATISFIABLE", 10),
            Some(Answer::Unsat) => ("UNSATISFIABLE", 20),
            None => ("UNKNOWN", 0),
        };
        print(|output| {
            if json {
                return self.write_json(output);
            }
            writeln!(output, "s {line}")?;
            self.model().map_or(Ok(()), |model| write_values(model, output))
        })?;
        Ok(code.into())
    }

    fn model(&self) -> Option<&Model> {
        if let Some(Answer::Sat(model)) = &self.answer { Some(model) } else { None }
    }

    /// The model is streamed, since it can have millions of literals.
    fn write_json(&self, output: &mut dyn Write) -> io::Result<()> {
        let result = self.answer.as_ref().map_or("UNKNOWN", Answer::verdict);
        let statistics = serde_json::to_string(&self.statistics)?;
        write!(
            output,
            r#"{{"version":{JSON_VERSION},"result":"{result}","statistics":{statistics},"model":"#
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

fn write_values(model: &Model, output: &mut dyn Write) -> io::Result<()> {
    let (mut line, mut digits) = (String::from("v"), itoa::Buffer::new());
    for literal in model.literals().chain([0]) {
        let literal = digits.format(literal);
        if line.len() + 1 + literal.len() > LINE_CHARS {
            writeln!(output, "{line}")?;
            line.truncate(1);
        }
        line.extend([" ", literal]);
    }
    writeln!(output, "{line}")
}
