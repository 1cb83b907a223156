//! Folders and files that only their owner can read.

use std::{
    env,
    fs::{File, TryLockError},
    io::{self, Write},
    path::{Path, PathBuf},
};

use covey_platform::files::{self, Home};

pub fn create_private(path: &Path) -> io::Result<()> {
    files::create_private_folder(path).map_err(|error| at(path, error))
}

/// Replaces a file in one step, so that a crash leaves either the old content or the new.
pub fn write_private(path: &Path, content: &[u8]) -> io::Result<()> {
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
        file.write_all(content)?;
        file.as_file().sync_all()?;
        files::replace(file, path)
    };
    write().map_err(|error| at(path, error))
}

/// Takes a lock that lasts until the file is closed. `None` if another process has it.
pub fn try_lock(path: &Path) -> io::Result<Option<File>> {
    let file =
        File::options().create(true).read(true).append(true).open(path).map_err(|error| at(path, error))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(at(path, error)),
    }
}

/// Where Covey keeps state when no folder is given.
pub fn state_home() -> io::Result<PathBuf> {
    home("XDG_STATE_HOME", Home::State)
}

/// Where Covey keeps what it can fetch again.
pub fn cache_home() -> io::Result<PathBuf> {
    home("XDG_CACHE_HOME", Home::Cache)
}

fn home(variable: &str, kind: Home) -> io::Result<PathBuf> {
    let chosen = env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    let missing = || io::Error::other(format!("this user has no home folder: set {variable}"));
    chosen.map(|base| base.join("covey")).or_else(|| files::default_home(kind)).ok_or_else(missing)
}

/// Adds the path to an error, which the standard library leaves out.
pub fn at(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
