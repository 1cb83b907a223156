//! Finding a batch's formulas.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use covey_jobs::MAX_FILES;
use covey_platform::files;

use crate::{input::is_named_as_formula, output};

/// It differs once a formula's file has changed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamp(files::Stamp);

impl Stamp {
    pub fn of(path: &Path) -> Result<Self> {
        let it = path.metadata()?;
        if it.is_dir() {
            fs::read_dir(path)?;
        }
        ensure!(it.is_file(), "a batch takes only regular files");
        Ok(Self(files::stamp(path)?))
    }
}

#[derive(Default)]
struct Search {
    files: Vec<PathBuf>,
    /// The device and inode of each folder entered so far, since links can lead in a circle.
    folders: HashSet<(u64, u64)>,
    passed_over: Vec<PathBuf>,
}

/// Returns each named file once, and all formulas anywhere inside each named folder. A missing path is returned
/// too, so that it gets a row with an error.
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
            std::io::Result::Ok((
                files::identity(folder)?,
                fs::read_dir(folder)?.collect::<Result<Vec<_>, _>>()?,
            ))
        };
        let (identity, mut entries) = list().with_context(|| folder.display().to_string())?;
        if !self.folders.insert(identity) {
            return Ok(());
        }
        entries.sort_by_key(fs::DirEntry::file_name);
        // Hidden files are skipped. They come from editors, Git or macOS.
        for entry in entries.iter().filter(|it| !it.file_name().as_encoded_bytes().starts_with(b".")) {
            match entry.path() {
                // A folder that cannot be read gets a row with an error, since it may hold formulas.
                path if path.is_dir() => self.enter(&path).unwrap_or_else(|_| self.files.push(path)),
                path if is_named_as_formula(&path) => self.files.push(path),
                path => self.passed_over.push(path),
            }
        }
        Ok(())
    }
}
