//! The answers of earlier batches, by the formulas' content.
//!
//! Each is a file: the magic and the version, a digest of the rest, the wall and the CPU time in
//! microseconds as eight bytes each, and the answer. One that is damaged or of another version is solved again.

use std::{
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::Result;
use covey_core::Digest;
use covey_solver::Answer;
use covey_store::folder;

use super::Row;
use crate::output;

const MAGIC: &[u8; 8] = b"CVYROW\0\x01";
/// Beyond this, the least recently used leave the cache.
const CACHE_BYTES: u64 = 1 << 30;
/// Weighing the cache takes longer than a small batch.
const TRIM_PERIOD: Duration = Duration::from_secs(3600);

pub struct Archive {
    /// `None` once it has failed.
    folder: Option<PathBuf>,
    /// What was accepted only so must not pass without.
    relaxed: bool,
}

impl Archive {
    /// In `state`, or else in the user's cache. A batch can do without the cache.
    pub fn open(state: Option<&Path>, relaxed: bool) -> Result<Self> {
        let make = |parent: PathBuf| {
            folder::create_private(&parent.join("answers")).map(|()| parent.join("answers"))
        };
        let folder = match state {
            Some(state) => Some(make(state.into())?),
            None => folder::cache_home().and_then(make).inspect(|it| trim(it)).inspect_err(warn).ok(),
        };
        Ok(Self { folder, relaxed })
    }

    pub fn recall(&self, formula: Digest) -> Option<Row> {
        let path = self.path(formula)?;
        let content = fs::read(&path).ok()?;
        let (digest, rest) = content.strip_prefix(MAGIC)?.split_first_chunk()?;
        let (wall, rest) = rest.split_first_chunk().filter(|_| Digest::of(rest).0 == *digest)?;
        let (cpu, answer) = rest.split_first_chunk()?;
        File::open(path).and_then(|file| file.set_modified(SystemTime::now())).ok();
        let [wall, cpu] = [wall, cpu].map(|micros| Duration::from_micros(u64::from_le_bytes(*micros)));
        Some(Row { wall, cpu, is_earlier: true, ..Row::decided(Answer::read(answer).ok()?) })
    }

    pub fn keep(&mut self, formula: Digest, row: &Row, answer: &[u8]) {
        let Some(path) = self.path(formula) else { return };
        let [wall, cpu] = [row.wall, row.cpu].map(|time| (time.as_micros() as u64).to_le_bytes());
        let rest = [&wall, &cpu, answer].concat();
        if let Err(error) = fs::write(&path, [&MAGIC[..], &Digest::of(&rest).0, &rest].concat()) {
            warn(&folder::at(&path, error));
            self.folder = None;
        }
    }

    fn path(&self, formula: Digest) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(formula.hex() + if self.relaxed { ".relaxed" } else { "" }))
    }
}

fn warn(error: &std::io::Error) {
    output::note(&format!(
        "warning: the answers are not kept for a later run ({error}); --state chooses a folder"
    ));
}

fn trim(folder: &Path) {
    let marker = folder.join("trimmed");
    let age = marker.metadata().and_then(|it| it.modified()).ok().and_then(|time| time.elapsed().ok());
    if age.is_some_and(|age| age < TRIM_PERIOD) || fs::write(marker, "\n").is_err() {
        return;
    }
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut files = Vec::from_iter(entries.filter_map(|entry| Some((entry.metadata().ok()?, entry.path()))));
    files.sort_by_key(|(metadata, _)| -metadata.mtime());
    let mut total = 0;
    for (metadata, path) in files {
        total += metadata.blocks() * 512;
        if total > CACHE_BYTES {
            fs::remove_file(path).ok();
        }
    }
}
