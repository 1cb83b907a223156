//! Measuring the folders that programs write in.

use std::{collections::BTreeMap, fs, os::unix::fs::MetadataExt, path::Path};

use covey_store::folder::walk;

/// The least that a file counts as, so that millions of empty files also pass a cap.
const ENTRY_BYTES: u64 = 512;

/// The disk space below a folder, and in the deleted files that these processes hold open.
pub(super) fn usage(folder: &Path, pids: &[i32]) -> u64 {
    let mut sizes = BTreeMap::new();
    let mut count = |metadata: &fs::Metadata| {
        sizes.insert((metadata.dev(), metadata.ino()), ENTRY_BYTES.max(metadata.blocks() * 512))
    };
    walk(folder, |metadata| _ = count(metadata));
    // The links are listed directly, since `procfs` skips a file whose name is not UTF-8.
    let open = pids.iter().filter_map(|pid| fs::read_dir(format!("/proc/{pid}/fd")).ok()).flatten().flatten();
    open.filter_map(|entry| entry.path().metadata().ok())
        .filter(|it| it.is_file() && it.nlink() == 0)
        .for_each(|it| _ = count(&it));
    sizes.values().sum()
}

/// The size of the file system that holds a folder.
pub(crate) fn disk_size(folder: &Path) -> Option<u64> {
    rustix::fs::statvfs(folder).ok().map(|disk| disk.f_blocks * disk.f_frsize)
}
