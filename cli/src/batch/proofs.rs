//! The folder that a batch's proofs go to.

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::Result;
use covey_checker::Format;
use covey_solver::Evidence;

use super::report::{file_for, make_folder};
use crate::user_file::{self, Guard};

pub struct ProofFolder<'a> {
    folder: &'a Path,
    format: Format,
}

impl<'a> ProofFolder<'a> {
    pub fn open((folder, format): (&'a Path, Format)) -> Result<Self> {
        make_folder(folder).map(|()| Self { folder, format })
    }

    fn claim(&self, formula: &Path, guard: &mut Guard) -> Result<PathBuf> {
        let path = file_for(self.folder, formula, if self.format.has_hints { ".lrat" } else { ".drat" });
        guard.claim(&format!("the proof of {}", formula.display()), &path).map(|()| path)
    }

    /// An earlier run's proof belongs to an older version of the formula.
    pub fn remove(&self, formula: &Path, guard: &mut Guard) {
        self.claim(formula, guard).map(fs::remove_file).ok();
    }

    /// `evidence` is a result whose answer has been read.
    pub async fn save(
        &self,
        formula: &Path,
        evidence: impl Read + Send + 'static,
        guard: &mut Guard,
    ) -> Result<()> {
        let (path, format) = (self.claim(formula, guard)?, self.format);
        make_folder(path.parent().unwrap_or(self.folder))?;
        let write = move |output: &mut dyn io::Write| {
            let mut evidence = Evidence::open(evidence)?;
            evidence.copy_cover(&mut io::sink()).and_then(|()| evidence.copy_proof(format, output))
        };
        tokio::task::spawn_blocking(move || user_file::save(&path, write)).await?
    }
}
