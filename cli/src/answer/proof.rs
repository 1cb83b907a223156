//! The file that a job's proof goes to.

use std::{
    io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use covey_checker::Format;
use covey_solver::{Answer, Evidence};
use covey_store::BlobStream;

use super::sync_read::SyncRead;
use crate::{
    input::{is_named_as_formula, is_stdin},
    output,
    user_file::{self, Guard},
};

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum ProofFormat {
    #[default]
    Drat,
    Lrat,
    BinaryDrat,
    BinaryLrat,
}

impl From<ProofFormat> for Format {
    fn from(format: ProofFormat) -> Self {
        use ProofFormat::{BinaryDrat, BinaryLrat, Lrat};
        Self {
            has_hints: matches!(format, Lrat | BinaryLrat),
            is_binary: matches!(format, BinaryDrat | BinaryLrat),
        }
    }
}

#[derive(Clone, clap::Args)]
#[group(id = "proof_file")]
pub struct ProofFile {
    /// Write the proof of UNSAT to this file, once it has been checked. An ending such as .xz compresses it, and - is standard output
    #[arg(long, value_name = "FILE", group = "kept_proof")]
    proof: Option<PathBuf>,
    /// For a batch: write each proof into this folder, as FORMULA.drat or FORMULA.lrat
    #[arg(long, value_name = "DIR", group = "kept_proof")]
    proofs: Option<PathBuf>,
    /// The proof's format [default: drat]
    #[arg(long, value_enum, ignore_case = true, value_name = "FORMAT", requires = "kept_proof")]
    proof_format: Option<ProofFormat>,
}

pub const NO_PIPE: &str = "a proof by cubes is two files, so give --proof a name, and not -";

/// The file beside a proof by cubes that holds the formula which it refutes: the cubes' negations.
pub fn cover_of(proof: &Path) -> PathBuf {
    proof.with_added_extension("cover")
}

impl ProofFile {
    pub fn is_wanted(&self) -> bool {
        self.proof.is_some()
    }

    /// The folder for a batch's proofs, and their format.
    pub fn folder(&self) -> Option<(&Path, Format)> {
        Some((self.proofs.as_deref()?, self.proof_format.unwrap_or_default().into()))
    }

    pub fn is_piped(&self) -> bool {
        self.proof.as_deref().is_some_and(is_stdin)
    }

    /// Fails before the search if the proof could not be saved, or would replace a formula.
    pub fn check(&self, guard: &mut Guard) -> Result<()> {
        let Some(path) = &self.proof else { return Ok(()) };
        if is_stdin(path) {
            output::reserve_stdout();
            return Ok(());
        }
        ensure!(
            !is_named_as_formula(path),
            "{} is named as a formula: choose another name for the proof",
            path.display()
        );
        if self.proof_format.is_none()
            && path.file_name().is_some_and(|it| it.to_string_lossy().contains(".lrat"))
        {
            output::note(
                "warning: the proof is written as DRAT, whatever its name; --proof-format lrat chooses LRAT",
            );
        }
        guard.claim("--proof", path)?;
        guard.claim_for_formula("the proof's cover", &cover_of(path))?;
        user_file::check_writable(path)
    }

    /// Reads a job's result, and saves its proof if that is wanted.
    pub async fn read_result(&self, result: BlobStream) -> Result<Answer> {
        let (Self { proof, proof_format, .. }, mut result) = (self.clone(), SyncRead::new(result));
        tokio::task::spawn_blocking(move || {
            let answer = Answer::read(&mut result).context("cannot read the job's result")?;
            let (Answer::Proved { by_cubes, .. }, Some(path)) = (&answer, proof) else { return Ok(answer) };
            ensure!(!(*by_cubes && is_stdin(&path)), "{NO_PIPE}");
            let mut evidence = Evidence::open(result)?;
            match by_cubes {
                true => user_file::save(&cover_of(&path), |output| evidence.copy_cover(output))?,
                false => evidence.copy_cover(&mut io::sink())?,
            }
            user_file::save_compressed(&path, |output| {
                evidence.copy_proof(proof_format.unwrap_or_default().into(), output)
            })?;
            Ok(answer)
        })
        .await?
    }
}
