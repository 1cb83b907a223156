//! Files and folders: who may use them, what they are, and replacing them.

use std::{fs, io, path::Path};

use crate::system::files::open_up;
pub use crate::system::files::{
    canonicalize, create_new, create_private_folder, default_home, disk_space, identity, is_executable,
    link_count, make_executable, open_touchable, private_temporary_folder, protect_new_files, read_exact_at,
    rename, stamp, stream_identities, symlink, sync_folder, temporary_in, write_all_at,
};

/// A file's device, and its number there. Two paths with the same name one file.
pub type Identity = (u64, u64);

/// It differs once a file has been changed or replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub(crate) identity: Identity,
    pub(crate) bytes: u64,
    pub(crate) changed: (i64, i64),
}

/// In bytes.
pub struct DiskSpace {
    pub total: u64,
    pub available: u64,
}

#[derive(Clone, Copy)]
pub struct Mode {
    pub writable: bool,
    pub executable: bool,
}

/// The two kinds of folder that a program has in its user's home.
#[derive(Clone, Copy)]
pub enum Home {
    State,
    Cache,
}

/// Puts a temporary file in the place of `path`, in one step.
pub fn replace<F>(temporary: tempfile::NamedTempFile<F>, path: &Path) -> io::Result<()> {
    let temporary = temporary.into_temp_path().keep()?;
    rename(&temporary, path).inspect_err(|_| _ = fs::remove_file(&temporary))
}

/// Calls `visit` on all below a folder, and opens folders that their program closed. Links are not followed.
pub fn walk(folder: &Path, mut visit: impl FnMut(&Path, &fs::Metadata)) {
    let mut waiting = vec![folder.to_owned()];
    while let Some(folder) = waiting.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let (Ok(metadata), path) = (entry.metadata(), entry.path()) else { continue };
            visit(&path, &metadata);
            if metadata.is_dir() {
                open_up(&path, &metadata);
                waiting.push(path);
            }
        }
    }
}

/// Also removes what its program made unwritable. A folder that is missing is no error.
pub fn remove_all(folder: &Path) -> io::Result<()> {
    if fs::remove_dir_all(folder).is_ok() || !folder.exists() {
        return Ok(());
    }
    walk(folder, open_up);
    fs::remove_dir_all(folder)
}
