//! Keeping an earlier job's outputs apart from those of a job that declares the same ones.
//!
//! Covey lists the files that it has put into each folder, so that it never moves any other. The lists are in the
//! user's cache, since programs would take one in the folder itself for an output.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use covey_core::Digest;
use covey_proto::v1;
use covey_store::{
    folder,
    record::{self, Record},
};
use covey_tasks::paths;
use serde::{Deserialize, Serialize};

use super::layout::{FAILED, Layout};

/// The folder that earlier jobs' outputs are moved to.
pub const EARLIER: &str = "covey-earlier";

/// The list of a folder that gets no outputs for so long is removed.
const LIST_LIFE: Duration = Duration::from_secs(365 * 24 * 3600);

/// A file's length, and the seconds and nanoseconds of its last change. If these differ from the list, the user has
/// changed the file, and Covey never moves it.
type Stamp = (u64, i64, i64);

#[derive(Default, Serialize, Deserialize)]
pub struct SavedOutputs {
    /// The files of each declared output, by their paths.
    outputs: BTreeMap<String, BTreeMap<String, Stamp>>,
}

impl Record for SavedOutputs {
    const VERSION: u32 = 1;
    const REMEDY: &str = "files of earlier jobs may be among the outputs";
}

/// The paths of earlier jobs' files that this job does not write again.
#[derive(Default)]
pub struct Leftovers {
    pub moved: Vec<String>,
    /// They are named after other values of a parameter, so the user may be collecting them.
    pub kept: Vec<String>,
}

fn lists() -> io::Result<PathBuf> {
    Ok(folder::cache_home()?.join("outputs"))
}

fn list_of(folder: &Path) -> io::Result<PathBuf> {
    Ok(lists()?.join(Digest::of(folder.canonicalize()?.as_os_str().as_encoded_bytes()).hex() + ".json"))
}

fn stamp(path: &Path) -> Option<Stamp> {
    let metadata = path.symlink_metadata().ok().filter(|it| !it.is_dir())?;
    let changed = metadata.modified().ok()?.duration_since(std::time::UNIX_EPOCH).ok()?;
    Some((metadata.len(), changed.as_secs() as i64, changed.subsec_nanos().into()))
}

fn holds(path: &Path, file: &v1::File) -> bool {
    let digest =
        || Some(blake3::Hasher::new().update_reader(fs::File::open(path).ok()?).ok()?.finalize().into());
    file.data.as_ref().is_none_or(|data| Some(data.fingerprint()) == digest())
}

impl SavedOutputs {
    pub fn load(folder: &Path) -> io::Result<Self> {
        Ok(list_of(folder).map_or(Ok(None), |list| record::load(&list))?.unwrap_or_default())
    }

    /// Moves those files of earlier jobs that could be mistaken for this job's results.
    pub fn move_earlier_outputs(&mut self, layout: &Layout, folder: &Path) -> io::Result<Leftovers> {
        let mut leftovers = Leftovers::default();
        for (output, saved) in &mut self.outputs {
            for (path, known) in std::mem::take(saved) {
                let bytes = path.as_bytes();
                let is_ours = paths::clean(bytes).is_ok() && stamp(&folder.join(&path)) == Some(known);
                // All jobs share the folder of failed tasks' files, so a file there is overwritten only by an identical one.
                let is_of_failure = paths::is_within(bytes, FAILED.as_bytes());
                let is_replaced = layout
                    .files
                    .get(bytes)
                    .is_some_and(|new| !is_of_failure || holds(&folder.join(&path), &new.file));
                if !is_ours || is_replaced || layout.inputs.contains(bytes) {
                    continue;
                }
                let is_claimed = || paths::folders(bytes).chain([bytes]).any(|it| layout.roots.contains(it));
                let by_value = layout.outputs.get(output);
                if is_of_failure
                    || layout.holds_files(bytes)
                    || by_value.is_some_and(|by_value| !by_value || is_claimed())
                {
                    set_aside(folder, &path)?;
                    leftovers.moved.push(path);
                } else {
                    leftovers.kept.extend(by_value.map(|_| path.clone()));
                    saved.insert(path, known);
                }
            }
        }
        Ok(leftovers)
    }

    /// Adds this job's files, which have been written, and saves the list.
    pub fn save_with(mut self, layout: &Layout, folder: &Path) -> io::Result<()> {
        if self.outputs.is_empty() && layout.files.is_empty() {
            return Ok(());
        }
        for (path, placed) in &layout.files {
            let entry = String::from_utf8(path.clone()).ok().zip(stamp(&paths::join(folder, path)));
            self.outputs.entry(placed.output.clone()).or_default().extend(entry);
        }
        self.outputs.retain(|_, saved| !saved.is_empty());
        let (lists, list) = (lists()?, list_of(folder)?);
        folder::create_private(&lists)?;
        let age = |path: &Path| path.metadata().ok()?.modified().ok()?.elapsed().ok();
        if !list.exists() {
            let old =
                lists.read_dir()?.flatten().map(|it| it.path()).filter(|path| age(path) > Some(LIST_LIFE));
            old.for_each(|path| _ = fs::remove_file(path));
        }
        record::save(&list, &self)
    }
}

fn set_aside(folder: &Path, path: &str) -> io::Result<()> {
    let first = folder.join(EARLIER).join(path);
    let mut names = (2..).map(|number| first.with_added_extension(number.to_string()));
    let mut target = first.clone();
    while target.symlink_metadata().is_ok()
        && let Some(next) = names.next()
    {
        target = next;
    }
    let moved = fs::create_dir_all(target.parent().unwrap_or(folder))
        .and_then(|()| fs::rename(folder.join(path), &target));
    // Folders that are now empty are removed, or an old task's folder would stand among those of the new tasks.
    for inner in Vec::from_iter(paths::folders(path.as_bytes())).into_iter().rev() {
        fs::remove_dir(paths::join(folder, inner)).ok();
    }
    moved.map_err(|error| folder::at(&target, error))
}
