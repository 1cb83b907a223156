//! `covey space`: object spaces for scripts.

use std::{ffi::OsString, process::ExitCode, time::Duration};

use anyhow::Result;
use covey_sdk::task::{Object, Query, Space};

use crate::output;

const TIMED_OUT: u8 = 3;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Put an object in
    Out {
        #[command(flatten)]
        place: Place,
        #[arg(required = true, value_name = "FIELD", allow_negative_numbers = true)]
        fields: Vec<OsString>,
    },
    /// Take objects out, and print each as a line, with tabs between its fields
    In(Search),
    /// Print objects, and leave them in
    Rd(Search),
    /// Take objects out, and print their count
    Rm(Search),
    /// Replace objects by the one after --, and print their count
    #[command(alias = "rmOut")]
    RmOut {
        #[command(flatten)]
        search: Search,
        #[arg(required = true, last = true, value_name = "FIELD")]
        object: Vec<OsString>,
    },
    /// Start a task of a spawned step, with these arguments after its command
    Eval {
        #[command(flatten)]
        place: Place,
        step: String,
        #[arg(allow_negative_numbers = true)]
        args: Vec<OsString>,
    },
    /// Read an object whose last field names a space, and print that name
    Attach(Search),
}

#[derive(clap::Args)]
pub struct Place {
    /// Every name has a space of its own
    #[arg(long, value_name = "NAME", default_value = "", hide_default_value = true)]
    space: String,
    /// Use the task's private space
    #[arg(long, conflicts_with_all = ["space", "parent"])]
    own: bool,
    /// Use the private space of the task that started this one
    #[arg(long, conflicts_with = "space")]
    parent: bool,
    /// Commit at once, and not with the task's next checkpoint or its end
    #[arg(long)]
    now: bool,
}

#[derive(clap::Args)]
pub struct Search {
    #[command(flatten)]
    place: Place,
    /// Match only objects that meet this condition, such as "#2 < 10 or #3 startswith a"
    #[arg(long = "where", value_name = "CONDITION", allow_hyphen_values = true, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    condition: Option<String>,
    /// Wait for this many objects
    #[arg(long, value_name = "N", default_value_t = 1)]
    min: u64,
    /// Get up to this many [default: the same, and at least 1]
    #[arg(long, value_name = "N")]
    max: Option<u64>,
    /// Wait for --max objects, and settle for --min only at the timeout
    #[arg(long, requires_all = ["max", "timeout"])]
    wait_for_max: bool,
    /// Give up after this long, such as 0 or 30s [default: never]
    #[arg(long, value_name = "DURATION", value_parser = timeout)]
    timeout: Option<Duration>,
    /// End every field with a zero byte, for fields with tabs or line ends
    #[arg(long, short = '0')]
    null: bool,
    /// The fields to match. ? matches any, and \? a question mark
    #[arg(required = true, value_name = "FIELD", allow_negative_numbers = true)]
    template: Vec<OsString>,
}

fn timeout(text: &str) -> Result<Duration> {
    if matches!(text, "0" | "0s") { Ok(Duration::ZERO) } else { crate::flags::duration(text) }
}

impl Place {
    fn open(&self) -> Result<Space> {
        let space = match self {
            Self { own: true, .. } => Space::own()?,
            Self { parent: true, .. } => Space::parent(),
            Self { space, .. } => Space::named(space),
        };
        Ok(if self.now { space.now() } else { space })
    }
}

impl Search {
    fn query(&self) -> Query {
        let template = self.template.iter().map(|field| match field.as_encoded_bytes() {
            b"?" => None,
            b"\\?" => Some(&b"?"[..]),
            field => Some(field),
        });
        let query = Query::new(template).count(self.min..=self.max.unwrap_or(self.min.max(1)));
        let query = self.condition.iter().fold(query, Query::filter);
        let query = if self.wait_for_max { query.wait_for_max() } else { query };
        self.timeout.into_iter().fold(query, Query::timeout)
    }
}

fn raw(fields: &[OsString]) -> impl Iterator<Item = &[u8]> {
    fields.iter().map(|field| field.as_encoded_bytes())
}

pub fn run(command: Command) -> Result<ExitCode> {
    let word = |word: String| -> Vec<Object> { vec![vec![word.into()]] };
    let (found, null) = match &command {
        Command::Out { place, fields } => {
            (place.open()?.out([raw(fields)]).map(|()| Some(Vec::new()))?, false)
        }
        Command::Eval { place, step, args } => {
            (place.open()?.eval(step, raw(args)).map(|()| Some(Vec::new()))?, false)
        }
        Command::In(it) => (it.place.open()?.take(&it.query())?, it.null),
        Command::Rd(it) => (it.place.open()?.rd(&it.query())?, it.null),
        Command::Rm(it) => (it.place.open()?.rm(&it.query())?.map(|count| word(count.to_string())), it.null),
        Command::RmOut { search: it, object } => (
            it.place.open()?.rm_out(&it.query(), [raw(object)])?.map(|count| word(count.to_string())),
            it.null,
        ),
        Command::Attach(it) => {
            (it.place.open()?.attach(&it.query())?.map(|space| word(space.name().into())), it.null)
        }
    };
    let Some(objects) = found else { return Ok(TIMED_OUT.into()) };
    output::print_objects(&objects, null)?;
    Ok(ExitCode::SUCCESS)
}
