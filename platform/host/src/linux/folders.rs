//! Measuring the folders that programs write in.

use std::{collections::BTreeMap, fs, os::unix::fs::MetadataExt, path::Path};

use covey_platform::files::walk;

use crate::supervisor::ENTRY_BYTES;

/// The disk space below a folder, and in the deleted files that these processes hold open.
pub(crate) fn disk_usage(folder: &Path, pids: &[i32]) -> u64 {
    let mut sizes = BTreeMap::new();
    let mut count = |metadata: &fs::Metadata| {
        sizes.insert((metadata.dev(), metadata.ino()), ENTRY_BYTES.max(metadata.blocks() * 512))
    };
    walk(folder, |_, metadata| _ = count(metadata));
    // The links are listed directly, since `procfs` skips a file whose name is not UTF-8.
    let open = pids.iter().filter_map(|pid| fs::read_dir(format!("/proc/{pid}/fd")).ok()).flatten().flatten();
    open.filter_map(|entry| entry.path().metadata().ok())
        .filter(|it| it.is_file() && it.nlink() == 0)
        .for_each(|it| _ = count(&it));
    sizes.values().sum()
}
