//! What commands print.

pub mod csv;
pub mod table;

use std::io::{self, BufWriter, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result};
pub use covey_client::describe;

/// Rises only if a field of `--json` is removed or changes its meaning.
pub const JSON_VERSION: u32 = 1;

/// Writes to standard error, and does not mind if that is closed.
pub fn note(text: &str) {
    writeln!(io::stderr(), "{text}").ok();
}

/// What follows the first of several names in a message.
pub fn and_more(count: usize) -> String {
    if count == 0 { String::new() } else { format!(" and {count} more") }
}

/// Writes to standard output. A reader that has seen enough, such as `head`, is no error.
pub fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let is_reserved = IS_STDOUT_RESERVED.load(Relaxed);
    print_to(if is_reserved { Box::new(io::stderr().lock()) } else { Box::new(io::stdout().lock()) }, write)
}

/// Leaves standard output to a file that the user has named `-`. Whatever is printed then goes to standard error.
pub fn reserve_stdout() {
    IS_STDOUT_RESERVED.store(true, Relaxed);
}

static IS_STDOUT_RESERVED: AtomicBool = AtomicBool::new(false);

pub fn print_to(stream: Box<dyn Write>, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut output = BufWriter::with_capacity(1 << 16, stream);
    match write(&mut output).and_then(|()| output.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

/// Prints the name of a job that the command leaves to the grid.
pub fn print_job(job: &str, as_json: bool) -> Result<()> {
    let line = if as_json {
        serde_json::json!({"version": JSON_VERSION, "job": job}).to_string()
    } else {
        job.into()
    };
    print(|output| writeln!(output, "{line}"))
}

/// Ends the command as clap does, for a rule that clap cannot express.
pub fn misuse(why: &str) -> ! {
    clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, format!("{why}\n")).exit()
}

/// Prints each object of a space as a line, with tabs between its fields. With `null`, a zero byte ends each field.
pub fn print_objects<'a, F: AsRef<[u8]> + 'a>(
    objects: impl IntoIterator<Item = &'a Vec<F>>,
    null: bool,
) -> Result<()> {
    let (between, after) = if null { (0, 0) } else { (b'\t', b'\n') };
    let line =
        |object: &Vec<F>| [Vec::from_iter(object.iter().map(F::as_ref)).join(&between), vec![after]].concat();
    print(|output| objects.into_iter().try_for_each(|object| output.write_all(&line(object))))
}
