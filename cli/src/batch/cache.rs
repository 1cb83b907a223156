//! The cache of earlier batches' answers, keyed by each formula's content.
//!
//! Each is a file that is named after its formula's digest and the way that it was read. It has the magic, the
//! version in one byte, a digest of its own name and of the rest, and a [`Stored`].

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::Result;
use bytes::Bytes;
use covey_api::Solving;
use covey_core::Digest;
use covey_solver::Answer;
use covey_store::folder;
use prost::Message;

use super::row::Row;
use crate::{answer::Origin, output, sat};

const MAGIC: &[u8; 7] = b"CVYROW\0";
const VERSION: u8 = 2;
/// Beyond this size, the least recently used answers are removed.
const CACHE_BYTES: u64 = 1 << 30;
/// What a small file takes of a usual disk.
const BLOCK_BYTES: u64 = 4096;
/// The cache's size is measured only this often, since that takes longer than a small batch.
const TRIM_PERIOD: Duration = Duration::from_secs(3600);

#[derive(Clone, PartialEq, Message)]
struct Stored {
    #[prost(uint64, tag = "1")]
    wall_micros: u64,
    #[prost(uint64, tag = "2")]
    cpu_micros: u64,
    #[prost(bytes = "vec", tag = "3")]
    answer: Vec<u8>,
    /// The flaws in the formula that `--relaxed` accepted.
    #[prost(string, tag = "4")]
    remark: String,
    /// For an answer that nobody could check: the keys of the peers that worked on it.
    #[prost(bytes = "bytes", repeated, tag = "5")]
    contributors: Vec<Bytes>,
    #[prost(message, optional, tag = "6")]
    origin: Option<Origin>,
}

fn checksum(path: &Path, body: &[u8]) -> [u8; 32] {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    blake3::Hasher::new().update(name).update(b"/").update(body).finalize().into()
}

/// Returns the entry with its version, or `None` if it is damaged.
fn decode(path: &Path, content: &[u8]) -> Option<(u8, Stored)> {
    let (version, rest) = content.strip_prefix(MAGIC)?.split_first()?;
    let (digest, body) = rest.split_first_chunk()?;
    let stored = match *version {
        VERSION if checksum(path, body) == *digest => Stored::decode(body).ok()?,
        // In version 1 the digest leaves out the file's name. The body has the two times in eight bytes each, and then the answer.
        1 if Digest::of(body).0 == *digest => {
            let (times, answer) = body.split_at_checked(16)?;
            let [wall_micros, cpu_micros] = [0, 1].map(|at| u64::from_le_bytes(times.as_chunks().0[at]));
            Stored { wall_micros, cpu_micros, answer: answer.into(), ..Stored::default() }
        }
        _ => return None,
    };
    Some((*version, stored))
}

pub struct AnswerCache {
    /// `None` if the folder cannot be written. Nothing is cached then.
    folder: Option<PathBuf>,
    solving: Solving,
}

impl AnswerCache {
    /// Opens the cache in `state`, or else in the user's cache folder. A failure of the latter is only a warning.
    pub fn open(state: Option<&Path>, solving: Solving) -> Result<Self> {
        let make = |parent: PathBuf| {
            folder::create_private(&parent.join("answers")).map(|()| parent.join("answers"))
        };
        let folder = match state {
            Some(state) => Some(make(state.into())?),
            None => folder::cache_home().and_then(make).inspect(|it| trim(it)).inspect_err(warn).ok(),
        };
        Ok(Self { folder, solving })
    }

    /// The cached row of the formula in `file`. A model is checked against the file again.
    pub fn recall(&mut self, formula: Digest, file: &Path) -> Option<Row> {
        let path = self.path(formula)?;
        let (version, stored) = read(&path)?;
        let answer = Answer::read(&stored.answer[..]).ok()?;
        // No proof is cached, so a batch that keeps its proofs must make them again.
        let is_enough = match answer {
            Answer::Sat(_) => true,
            Answer::Proved { .. } => !self.solving.proof,
            _ => !self.solving.spec().is_proved(),
        };
        is_enough.then_some(())?;
        // The first version may hold the answer to a file that --relaxed no longer accepts.
        if matches!(answer, Answer::Sat(_)) || (version < VERSION && self.solving.relaxed) {
            let params = sat::params(&self.solving.spec());
            if let Err(error) = covey_solver::confirm(&params, &answer, None, File::open(file).ok()?) {
                return discard(&path, &format!("does not hold for {} ({error})", file.display()));
            }
        }
        if version < VERSION {
            self.write(&path, &stored);
        }
        File::open(path).and_then(|file| file.set_modified(SystemTime::now())).ok();
        let [wall, cpu] = [stored.wall_micros, stored.cpu_micros].map(Duration::from_micros);
        let Stored { remark, contributors, origin, .. } = stored;
        Some(Row { wall, cpu, is_earlier: true, remark, contributors, origin, ..Row::decided(answer) })
    }

    /// Whether a model is kept that is known to be this formula's.
    pub fn has_model(&self, formula: Digest) -> bool {
        self.path(formula).and_then(|path| read(&path)).is_some_and(|(version, stored)| {
            version == VERSION && matches!(Answer::read(&stored.answer[..]), Ok(Answer::Sat(_)))
        })
    }

    pub fn keep(&mut self, formula: Digest, row: &Row, answer: &Answer, contributors: Vec<Bytes>) {
        let Some(path) = self.path(formula) else { return };
        let [wall_micros, cpu_micros] = [row.wall, row.cpu].map(|time| time.as_micros() as u64);
        let (answer, remark) = (answer.to_bytes(), row.remark.clone());
        let origin = row.origin.clone();
        self.write(&path, &Stored { wall_micros, cpu_micros, answer, remark, contributors, origin });
    }

    /// Removes every unchecked answer that a faulty peer has worked on, in this batch or in an earlier one.
    pub fn distrust(&self, peer: &Bytes) {
        for path in self.folder.iter().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path()) {
            let entry = fs::read(&path).ok().and_then(|content| decode(&path, &content));
            if entry.is_some_and(|(_, stored)| stored.contributors.contains(peer)) {
                fs::remove_file(path).ok();
            }
        }
    }

    /// Replaces the file in one step, since other batches may be reading it.
    fn write(&mut self, path: &Path, stored: &Stored) {
        let Some(folder) = &self.folder else { return };
        let body = stored.encode_to_vec();
        let written = tempfile::NamedTempFile::new_in(folder).and_then(|mut file| {
            file.write_all(&[&MAGIC[..], &[VERSION], &checksum(path, &body), &body].concat())?;
            Ok(file.persist(path)?)
        });
        if let Err(error) = written {
            warn(&folder::at(path, error));
            self.folder = None;
        }
    }

    fn path(&self, formula: Digest) -> Option<PathBuf> {
        let Solving { relaxed, only_cubes, whole_formula, .. } = self.solving;
        let ways = [(relaxed, ".relaxed"), (only_cubes, ".only-cubes"), (whole_formula, ".whole-formula")];
        let ways = String::from_iter(ways.into_iter().filter_map(|(is_set, way)| is_set.then_some(way)));
        Some(self.folder.as_ref()?.join(formula.hex() + &ways))
    }
}

fn read(path: &Path) -> Option<(u8, Stored)> {
    decode(path, &fs::read(path).ok()?).or_else(|| discard(path, "is damaged, or is another formula's"))
}

fn discard<T>(path: &Path, flaw: &str) -> Option<T> {
    output::note(&format!("warning: {} {flaw}, so the formula is solved again", path.display()));
    fs::remove_file(path).ok();
    None
}

fn warn(error: &io::Error) {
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
    files.sort_by_key(|(metadata, _)| std::cmp::Reverse(metadata.modified().ok()));
    let mut total = 0;
    for (metadata, path) in files {
        total += metadata.len().next_multiple_of(BLOCK_BYTES);
        if total > CACHE_BYTES {
            fs::remove_file(path).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_that_is_damaged_or_has_another_name_is_never_believed() {
        let state = tempfile::tempdir().unwrap();
        let mut cache = AnswerCache::open(Some(state.path()), Solving::default()).unwrap();
        let (formula, other) = (Digest::of(b"one"), Digest::of(b"other"));
        cache.keep(formula, &Row::default(), &Answer::Unsat, vec![Bytes::from("key")]);
        let path = cache.path(formula).unwrap();
        let whole = fs::read(&path).unwrap();
        assert!(decode(&path, &whole).is_some() && decode(&cache.path(other).unwrap(), &whole).is_none());
        for seed in 0..3000 {
            let damaged = covey_core::damage(&whole, seed);
            assert!(damaged == whole || decode(&path, &damaged).is_none(), "seed {seed}");
        }
        cache.distrust(&"another key".into());
        assert!(path.exists());
        cache.distrust(&"key".into());
        assert!(!path.exists());
    }
}
