//! Measuring and removing the folders that programs wrote in.

use std::{
    collections::BTreeMap,
    fs::{self, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::Path,
};

/// What an empty file is taken to cost, so that millions of them count too.
const ENTRY_BYTES: u64 = 512;

/// Calls `visit` on all below a folder, and opens folders that their program closed. Links are not followed.
fn walk(folder: &Path, mut visit: impl FnMut(&fs::Metadata)) {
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

/// The disk space below a folder, and in the deleted files that these processes hold open.
pub(super) fn usage(folder: &Path, pids: &[i32]) -> u64 {
    let mut sizes = BTreeMap::new();
    let mut count = |metadata: &fs::Metadata| {
        sizes.insert((metadata.dev(), metadata.ino()), ENTRY_BYTES.max(metadata.blocks() * 512))
    };
    walk(folder, |metadata| _ = count(metadata));
    let open = pids.iter().filter_map(|pid| fs::read_dir(format!("/proc/{pid}/fd")).ok()).flatten().flatten();
    open.filter_map(|entry| entry.path().metadata().ok())
        .filter(|it| it.is_file() && it.nlink() == 0)
        .for_each(|it| _ = count(&it));
    sizes.values().sum()
}

/// Also removes folders that their program made unwritable. One that is missing is no error.
pub(crate) fn remove_all(folder: &Path) -> io::Result<()> {
    if fs::remove_dir_all(folder).is_ok() || !folder.exists() {
        return Ok(());
    }
    walk(folder, |_| ());
    fs::remove_dir_all(folder)
}
