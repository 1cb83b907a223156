//! Writing a file that the user has named.

mod guard;

use std::{
    fs::{File, Permissions},
    io::{self, BufWriter, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

pub use self::guard::{Guard, holds_formula};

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
