//! The file that a job's proof goes to.

use std::{
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use bytes::{Buf, Bytes};
use covey_checker::Format;
use covey_solver::{Answer, Evidence};
use covey_store::BlobStream;
use futures::TryStreamExt;
use tokio::runtime::Handle;

use crate::{batch::is_named_as_formula, output};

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

    /// Removes an old proof, which could be taken for that of an answer that has none.
    pub fn make_way(&self, inputs: &[&Path]) -> Result<()> {
        let Some(path) = &self.proof else { return Ok(()) };
        ensure!(
            !is_named_as_formula(path),
            "{} is named as a formula: choose another name for the proof",
            path.display()
        );
        output::spare_inputs(path, inputs)?;
        output::make_way(path)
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
                true => {
                    output::save(&path.with_added_extension("cover"), |output| evidence.copy_cover(output))?
                }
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
