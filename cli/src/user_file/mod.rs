//! Writing a file that the user has named.

mod guard;

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use covey_platform::{files, names};
use tempfile::NamedTempFile;

pub use self::guard::{Guard, holds_formula};

/// Replaces a file in one step, so that no reader sees half of it. A link, a pipe or a device is just written to.
pub fn save(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let fill = |file: &File| {
        let mut output = BufWriter::with_capacity(1 << 16, file);
        write(&mut output).and_then(|()| output.flush())
    };
    let saved = temporary(path).and_then(|temporary| match temporary {
        Some(temporary) => Ok(fill(temporary.as_file()).and_then(|()| files::replace(temporary, path))?),
        None => Ok(fill(&File::create(path)?)?),
    });
    saved.with_context(|| format!("cannot write {}", path.display()))
}

/// As [`save`], with the compression that the name's ending asks for. `-` is standard output.
pub fn save_compressed(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    if crate::input::is_stdin(path) {
        return crate::output::print_to(Box::new(io::stdout().lock()), write);
    }
    save(path, |output| {
        covey_solver::compress(&path.extension().unwrap_or_default().to_string_lossy(), output, write)
    })
}

/// Checks that [`save`] will work, so that a bad path fails before hours of work and not after them.
pub fn check_writable(path: &Path) -> Result<()> {
    temporary(path).map(drop).with_context(|| format!("cannot write {}", path.display()))
}

/// As [`check_writable`], and also removes the old file.
pub fn remove_old(path: &Path) -> Result<()> {
    check_writable(path)?;
    if path.symlink_metadata().is_ok_and(|it| it.is_file()) {
        std::fs::remove_file(path).with_context(|| format!("cannot replace {}", path.display()))?;
    }
    Ok(())
}

fn temporary(path: &Path) -> Result<Option<NamedTempFile>> {
    ensure!(!path.is_dir(), "it is a folder");
    ensure!(!names::path_bytes(path).ends_with(b"/"), "name a file, without the last /");
    // A rename would replace a read-only file without complaint.
    ensure!(!path.metadata().is_ok_and(|it| it.permissions().readonly()), "it is read-only");
    if path.symlink_metadata().is_ok_and(|it| !it.is_file()) {
        return Ok(None);
    }
    let folder = path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(".".as_ref());
    ensure!(folder.is_dir(), "there is no folder {}: make it first", folder.display());
    let temporary = files::temporary_in(folder, false);
    Ok(Some(temporary.map_err(|error| io::Error::from(error.kind()))?))
}
