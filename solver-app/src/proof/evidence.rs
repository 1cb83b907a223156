//! The proof that follows an UNSAT answer in a job's result.
//!
//! It is one zstd stream: for a proof by cubes their negations in DIMACS, then an empty line, and then binary LRAT.

use std::io::{self, BufRead, BufReader, Read, Write};

use covey_checker::{Checker, Flaw, Format, Reader, Writer, convert};

use super::trim::Conclusion;

pub struct Evidence<'a>(BufReader<Box<dyn Read + 'a>>);

impl<'a> Evidence<'a> {
    /// Takes a result from which the answer has been read.
    pub fn open(rest: impl Read + 'a) -> io::Result<Self> {
        Ok(Self(BufReader::with_capacity(1 << 16, Box::new(zstd::Decoder::new(rest)?))))
    }

    /// Copies the cover, which is the negated cubes of a proof by cubes, and is empty for a whole proof.
    /// Call it exactly once, before [`Self::copy_proof`].
    pub fn copy_cover(&mut self, output: &mut dyn Write) -> io::Result<()> {
        let mut line = Vec::new();
        while self.0.read_until(b'\n', &mut line)? > 1 {
            output.write_all(&line)?;
            line.clear();
        }
        Ok(())
    }

    pub(super) fn check(mut self, checker: &mut Checker) -> io::Result<Result<(), Flaw>> {
        self.copy_cover(&mut io::sink())?;
        checker.check(&mut Reader::new(self.0, Format::BINARY_LRAT))
    }

    pub fn copy_proof(self, format: Format, output: &mut dyn Write) -> io::Result<()> {
        convert(&mut Reader::new(self.0, Format::BINARY_LRAT), &mut Writer::new(output, format))
    }
}

pub(super) fn write_cover(conclusions: &[Conclusion], output: &mut impl Write) -> io::Result<()> {
    let variables =
        conclusions.iter().flat_map(|it| &it.literals).map(|literal| literal.abs()).max().unwrap_or(0);
    writeln!(output, "c Each clause negates a refuted cube, and follows the BLAKE3 digest of its proof.")?;
    writeln!(output, "p cnf {variables} {}", conclusions.len())?;
    conclusions.iter().try_for_each(|Conclusion { literals, digest, .. }| {
        writeln!(output, "c {}", blake3::Hash::from(digest.unwrap_or_default()))?;
        literals.iter().try_for_each(|literal| write!(output, "{literal} "))?;
        writeln!(output, "0")
    })
}
