//! Folders and files that only their owner can read.

use std::{
    env,
    fs::{self, File, Permissions, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

pub fn create_private(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(|error| at(path, error))
}

/// Replaces a file in one step, so that a crash leaves either the old content or the new.
pub fn write_private(path: &Path, content: &[u8]) -> io::Result<()> {
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
        file.write_all(content)?;
        file.as_file().sync_all()?;
        Ok(file.persist(path).map(drop)?)
    };
    write().map_err(|error| at(path, error))
}

/// Takes a lock that lasts until the file is closed. `None` if another process has it.
pub fn try_lock(path: &Path) -> io::Result<Option<File>> {
    let file = File::options().create(true).append(true).open(path).map_err(|error| at(path, error))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(at(path, error)),
    }
}

/// Where Covey keeps state when no folder is given.
pub fn state_home() -> io::Result<PathBuf> {
    home("XDG_STATE_HOME", ".local/state")
}

/// Where Covey keeps what it can fetch again.
pub fn cache_home() -> io::Result<PathBuf> {
    home("XDG_CACHE_HOME", ".cache")
}

fn home(variable: &str, fallback: &str) -> io::Result<PathBuf> {
    let chosen = env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    let base = chosen.or_else(|| env::home_dir().map(|home| home.join(fallback)));
    let missing = || io::Error::other(format!("this user has no home folder: set {variable}"));
    Ok(base.ok_or_else(missing)?.join("covey"))
}

/// Adds the path to an error, which the standard library leaves out.
pub fn at(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// Calls `visit` on all below a folder, and opens folders that their program closed. Links are not followed.
pub fn walk(folder: &Path, mut visit: impl FnMut(&fs::Metadata)) {
    let mut waiting = vec![folder.to_owned()];
    while let Some(folder) = waiting.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let Ok(metadata) = entry.metadata() else { continue };
            if metadata.is_dir() && metadata.mode() & 0o700 != 0o700 {
                fs::set_permissions(entry.path(), Permissions::from_mode(metadata.mode() | 0o700)).ok();
            }
            visit(&metadata);
            waiting.extend(metadata.is_dir().then(|| entry.path()));
        }
    }
}

/// Also removes folders that their program made unwritable. One that is missing is no error.
pub fn remove_all(folder: &Path) -> io::Result<()> {
    if fs::remove_dir_all(folder).is_ok() || !folder.exists() {
        return Ok(());
    }
    walk(folder, |_| ());
    fs::remove_dir_all(folder)
}
