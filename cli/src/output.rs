//! What commands print.

use std::{
    fs::{File, Permissions},
    io::{self, BufWriter, Write},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use crate::verify::is_stdin;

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

/// Replaces a file in one step, so that no reader sees half of it. A link, a pipe or a device is just written to.
pub fn save(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let fill = |file: &File| {
        let mut output = BufWriter::with_capacity(1 << 16, file);
        write(&mut output).and_then(|()| output.flush())
    };
    let saved = draft(path).and_then(|draft| match draft {
        Some(draft) => Ok(fill(draft.as_file()).and_then(|()| Ok(draft.persist(path).map(drop)?))?),
        None => Ok(fill(&File::create(path)?)?),
    });
    saved.with_context(|| format!("cannot write {}", path.display()))
}

/// Fails before hours of work where [`save`] would fail after them.
pub fn check_writable(path: &Path) -> Result<()> {
    draft(path).map(drop).with_context(|| format!("cannot write {}", path.display()))
}

/// The same, and removes what is there.
pub fn make_way(path: &Path) -> Result<()> {
    check_writable(path)?;
    if path.symlink_metadata().is_ok_and(|it| it.is_file()) {
        std::fs::remove_file(path).with_context(|| format!("cannot replace {}", path.display()))?;
    }
    Ok(())
}

pub fn spare_inputs(output: &Path, inputs: &[&Path]) -> Result<()> {
    let identity =
        |path: &Path| path.metadata().ok().filter(|it| it.is_file()).map(|it| (it.dev(), it.ino()));
    let of_input = |input: &&Path| identity(if is_stdin(input) { "/dev/stdin".as_ref() } else { input });
    let is_input = identity(output).is_some_and(|it| inputs.iter().any(|input| of_input(input) == Some(it)));
    ensure!(!is_input, "{} is an input, and would be lost: choose another name", output.display());
    Ok(())
}

fn draft(path: &Path) -> Result<Option<NamedTempFile>> {
    ensure!(!path.is_dir(), "it is a folder");
    ensure!(!path.as_os_str().as_encoded_bytes().ends_with(b"/"), "name a file, without the last /");
    // A rename would replace it all the same.
    ensure!(!path.metadata().is_ok_and(|it| it.permissions().readonly()), "it is read-only");
    if path.symlink_metadata().is_ok_and(|it| !it.is_file()) {
        return Ok(None);
    }
    let folder = path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(".".as_ref());
    ensure!(folder.is_dir(), "there is no folder {}: make it first", folder.display());
    let draft = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder);
    Ok(Some(draft.map_err(|error| io::Error::from(error.kind()))?))
}
