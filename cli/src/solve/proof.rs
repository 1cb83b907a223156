//! The file that a job's proof goes to.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use bytes::{Buf, Bytes};
use covey_checker::Format;
use covey_solver::{Answer, Evidence, unpack_proof};
use covey_store::BlobStream;
use futures::TryStreamExt;
use tokio::runtime::Handle;

use crate::{batch::is_named_as_formula, output, verify::is_stdin};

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
    /// Write the proof of UNSAT to this file, once it has been checked
    #[arg(long, value_name = "FILE")]
    proof: Option<PathBuf>,
    /// The proof's format [default: drat]
    #[arg(long, value_enum, ignore_case = true, value_name = "FORMAT", requires = "proof")]
    proof_format: Option<ProofFormat>,
}

/// Enough for the comments before a formula's header.
const HEAD_BYTES: u64 = 1 << 20;

/// Where a proof by cubes has the formula that it refutes.
pub fn cover_of(proof: &Path) -> PathBuf {
    proof.with_added_extension("cover")
}

/// Whether a file has a DIMACS header. A pipe is not read, since that would take from it.
pub fn holds_formula(path: &Path) -> bool {
    let mut head = Vec::new();
    if path.is_file()
        && let Ok(Ok(text)) = File::open(path).map(unpack_proof)
    {
        text.take(HEAD_BYTES).read_to_end(&mut head).ok();
    }
    let mut lines = head.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii_start);
    matches!(lines.find(|line| !matches!(line, [] | [b'c', ..])), Some([b'p', b' ' | b'\t', ..]))
}

/// Lets a thread that may block read a stream of the runtime's.
struct Bridge(BlobStream, Bytes, Handle);

impl Read for Bridge {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(stream, chunk, runtime) = self;
        while chunk.is_empty()
            && let Some(next) = runtime.block_on(stream.try_next())?
        {
            *chunk = next;
        }
        chunk.reader().read(buffer)
    }
}

impl ProofFile {
    pub fn is_wanted(&self) -> bool {
        self.proof.is_some()
    }

    /// Fails before the search if the proof could not be saved, or would replace a formula.
    pub fn check(&self, inputs: &[&Path]) -> Result<()> {
        let Some(path) = &self.proof else { return Ok(()) };
        ensure!(!is_stdin(path), "--proof takes a file, since standard output is for the answer");
        ensure!(
            !is_named_as_formula(path),
            "{} is named as a formula: choose another name for the proof",
            path.display()
        );
        output::spare_inputs(path, inputs)?;
        output::spare_inputs(&cover_of(path), inputs)?;
        ensure!(
            !holds_formula(path),
            "{} holds a formula, which would be lost: choose another name for the proof",
            path.display()
        );
        output::check_writable(path)
    }

    /// Reads a job's result, and saves its proof if that is wanted.
    pub async fn read_result(&self, result: BlobStream) -> Result<Answer> {
        let (Self { proof, proof_format }, mut result) = (
            self.clone(),
            Bridge(Box::pin(futures::StreamExt::fuse(result)), Bytes::new(), Handle::current()),
        );
        tokio::task::spawn_blocking(move || {
            let answer = Answer::read(&mut result).context("cannot read the job's result")?;
            let (Answer::Proved { by_cubes }, Some(path)) = (&answer, proof) else { return Ok(answer) };
            let mut evidence = Evidence::open(result)?;
            match by_cubes {
                true => output::save(&cover_of(&path), |output| evidence.copy_cover(output))?,
                false => evidence.copy_cover(&mut io::sink())?,
            }
            output::save(&path, |output| {
                evidence.copy_proof(proof_format.unwrap_or_default().into(), output)
            })?;
            Ok(answer)
        })
        .await?
    }
}
