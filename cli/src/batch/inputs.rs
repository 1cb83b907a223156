//! Finding a batch's formulas.

use std::{
    collections::HashSet,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use covey_jobs::MAX_FILES;

use crate::output;

const FORMULAS: [&str; 3] = ["cnf", "dimacs", "icnf"];
const ARCHIVES: [&str; 5] = ["gz", "xz", "lzma", "bz2", "zst"];

/// Differs once a file has changed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamp(u64, u64, u64, i64, i64);

impl Stamp {
    pub fn of(path: &Path) -> Result<Self> {
        let it = path.metadata()?;
        if it.is_dir() {
            fs::read_dir(path)?;
        }
        ensure!(it.is_file(), "a batch takes only regular files");
        Ok(Self(it.dev(), it.ino(), it.len(), it.ctime(), it.ctime_nsec()))
    }
}

#[derive(Default)]
struct Search {
    files: Vec<PathBuf>,
    /// Links can lead in a circle.
    folders: HashSet<(u64, u64)>,
    passed_over: Vec<PathBuf>,
}

/// Each file once, and for each folder the formulas anywhere in it. A path that is missing counts as a file.
pub fn find(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut search = Search::default();
    for path in paths {
        if !path.is_dir() {
            search.files.push(path.clone());
            continue;
        }
        let before = search.files.len();
        search.folders.clear();
        search.enter(path)?;
        ensure!(
            search.files.len() > before,
            "{} has no file named *.cnf, *.dimacs or *.icnf, compressed or not; give other names one by one",
            path.display()
        );
    }
    if let [first, more @ ..] = &search.passed_over[..] {
        let more = output::and_more(more.len());
        output::note(&format!("Left out, since not named as a formula: {first:?}{more}."));
    }
    let mut seen = HashSet::new();
    search.files.retain(|path| seen.insert(path.strip_prefix(".").unwrap_or(path).to_owned()));
    ensure!(search.files.len() <= MAX_FILES, "the limit is {MAX_FILES} formulas: make several batches");
    Ok(search.files)
}

impl Search {
    fn enter(&mut self, folder: &Path) -> Result<()> {
        let list = || {
            std::io::Result::Ok((folder.metadata()?, fs::read_dir(folder)?.collect::<Result<Vec<_>, _>>()?))
        };
        let (metadata, mut entries) = list().with_context(|| folder.display().to_string())?;
        if !self.folders.insert((metadata.dev(), metadata.ino())) {
            return Ok(());
        }
        entries.sort_by_key(fs::DirEntry::file_name);
        // What is hidden is an editor's, Git's or macOS's.
        for entry in entries.iter().filter(|it| !it.file_name().as_encoded_bytes().starts_with(b".")) {
            match entry.path() {
                // One that cannot be read gets a row, since it may hold formulas.
                path if path.is_dir() => self.enter(&path).unwrap_or_else(|_| self.files.push(path)),
                path if is_named_as_formula(&path) => self.files.push(path),
                path => self.passed_over.push(path),
            }
        }
        Ok(())
    }
}

pub fn is_named_as_formula(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let mut endings = name.rsplit('.').take(name.matches('.').count());
    endings.find(|ending| !ARCHIVES.contains(ending)).is_some_and(|ending| FORMULAS.contains(&ending))
}
