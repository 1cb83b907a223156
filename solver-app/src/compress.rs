//! Writing an output with the compression that its name asks for.

use std::io::{self, BufWriter, Write};

use liblzma::{
    stream::{LzmaOptions, Stream},
    write::XzEncoder,
};

/// Proofs are large and written once, so every format gets a quick level.
const XZ_LEVEL: u32 = 1;

/// `ending` is that of the file's name, such as `xz`. One that names no compression leaves the output plain.
pub fn compress(
    ending: &str,
    output: &mut dyn Write,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    fn fill<W: Write>(encoder: W, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<W> {
        let mut buffered = BufWriter::with_capacity(1 << 16, encoder);
        write(&mut buffered)?;
        buffered.into_inner().map_err(io::IntoInnerError::into_error)
    }
    match ending.to_ascii_lowercase().as_str() {
        "gz" => fill(flate2::write::GzEncoder::new(output, flate2::Compression::fast()), write)?.finish(),
        "bz2" => fill(bzip2::write::BzEncoder::new(output, bzip2::Compression::fast()), write)?.finish(),
        "xz" => fill(XzEncoder::new(output, XZ_LEVEL), write)?.finish(),
        "lzma" => {
            let stream = Stream::new_lzma_encoder(&LzmaOptions::new_preset(XZ_LEVEL)?)?;
            fill(XzEncoder::new_stream(output, stream), write)?.finish()
        }
        "zst" => fill(zstd::Encoder::new(output, zstd::DEFAULT_COMPRESSION_LEVEL)?, write)?.finish(),
        _ => return write(output),
    }
    .map(drop)
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    #[test]
    fn each_ending_gives_its_format_and_reads_back() {
        let starts: [(_, &[u8]); 6] = [
            ("GZ", b"\x1f"),
            ("bz2", b"BZh"),
            ("xz", b"\xfd7z"),
            ("lzma", b"\x5d"),
            ("zst", b"\x28"),
            ("drat", b"1 "),
        ];
        for (ending, start) in starts {
            let (mut file, mut text) = (Vec::new(), String::new());
            super::compress(ending, &mut file, |output| output.write_all(b"1 0\n")).unwrap();
            crate::unpack_proof(&file[..]).unwrap().read_to_string(&mut text).unwrap();
            assert!(file.starts_with(start) && text == "1 0\n", "{ending}");
        }
    }
}
