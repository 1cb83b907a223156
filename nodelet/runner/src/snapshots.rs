//! Checkpoints that the task does not wait for. Each is a copy of its folder, and a newer one replaces one that is unsent.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::{Condvar, Mutex},
};

use covey_platform::{files, names::path_bytes};

use crate::lock;

/// A copy of the checkpoint folder, which is removed when this is dropped.
pub(crate) struct Snapshot(pub PathBuf);

impl Snapshot {
    /// Puts the copy beside the folder. A link is copied as a link, so nothing outside the folder is read.
    pub fn of(folder: &Path) -> io::Result<Self> {
        let copy = Self(folder.with_extension(format!("{:x}", fastrand::u64(..))));
        let real = files::canonicalize(folder)?;
        for entry in walkdir::WalkDir::new(folder).follow_root_links(false) {
            let entry = entry?;
            let target = copy.0.join(entry.path().strip_prefix(folder).map_err(io::Error::other)?);
            match entry.file_type() {
                kind if kind.is_dir() => fs::create_dir(target)?,
                kind if kind.is_file() => _ = fs::copy(entry.path(), target)?,
                _ => {
                    let link = crate::gather::inner_link(
                        &real,
                        &real.join(target.strip_prefix(&copy.0).unwrap_or(&target)),
                    );
                    files::symlink(
                        &link.ok_or_else(|| not_in_checkpoint(&path_bytes(entry.file_name())))?,
                        &target,
                    )?;
                }
            }
        }
        Ok(copy)
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        files::remove_all(&self.0).ok();
    }
}

pub(crate) fn not_in_checkpoint(path: &[u8]) -> io::Error {
    io::Error::other(format!("{} is no file, folder or link within the checkpoint", crate::paths::show(path)))
}

/// Holds the newest snapshot until the thread that sends them is free.
#[derive(Default)]
pub(crate) struct Unsent {
    /// The flag says that no more will come.
    state: Mutex<(Option<Snapshot>, bool)>,
    changed: Condvar,
}

impl Unsent {
    pub fn replace(&self, snapshot: Snapshot) {
        let older = lock(&self.state).0.replace(snapshot);
        self.changed.notify_one();
        drop(older);
    }

    pub fn take(&self) -> Option<Snapshot> {
        lock(&self.state).0.take()
    }

    pub fn close(&self) {
        lock(&self.state).1 = true;
        self.changed.notify_one();
    }

    /// Waits for a snapshot. Returns false if none will come.
    pub fn wait(&self) -> bool {
        let state = self
            .changed
            .wait_while(lock(&self.state), |(snapshot, is_closed)| snapshot.is_none() && !*is_closed);
        state.is_ok_and(|state| state.0.is_some())
    }
}
