//! From a file's bytes to its text. Compression and encoding are told by content, never by name.

use std::io::{self, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::{InputError, foreign};

/// Browsers sometimes compress a compressed download again.
const MAX_LAYERS: usize = 3;
/// Enough to see a tar header's magic.
const HEAD_BYTES: u64 = 512;

pub(super) struct Text<'a> {
    reader: Box<dyn Read + 'a>,
    /// The innermost compression, which error messages name.
    archive: Option<&'static str>,
}

impl<'a> Text<'a> {
    pub fn open(input: impl Read + 'a) -> Result<Self, InputError> {
        Self::unpack(input, |_| false)
    }

    /// Content for whose first bytes `is_binary` holds is not decoded as text.
    fn unpack(input: impl Read + 'a, is_binary: fn(&[u8]) -> bool) -> Result<Self, InputError> {
        let mut text = Self { reader: Box::new(input), archive: None };
        for _ in 0..=MAX_LAYERS {
            let mut head = Vec::new();
            (&mut text.reader).take(HEAD_BYTES).read_to_end(&mut head).map_err(|e| blame(text.archive, e))?;
            if let Some((name, fix)) = foreign::container(&head).filter(|_| !is_binary(&head)) {
                return Err(InputError::Foreign(name, fix));
            }
            let whole = Cursor::new(head.clone()).chain(text.reader);
            let (archive, reader): (_, Box<dyn Read>) = match head[..] {
                [0x1f, 0x8b, ..] => ("gzip", Box::new(flate2::read::MultiGzDecoder::new(whole))),
                [0xfd, b'7', b'z', ..] => {
                    ("xz", Box::new(liblzma::read::XzDecoder::new_multi_decoder(whole)))
                }
                [0x5d, 0, 0, ..] => {
                    let stream = liblzma::stream::Stream::new_lzma_decoder(u64::MAX);
                    let stream = stream.map_err(|error| InputError::Read(error.into()))?;
                    ("lzma", Box::new(liblzma::read::XzDecoder::new_stream(whole, stream)))
                }
                [b'B', b'Z', b'h', ..] => ("bzip2", Box::new(bzip2::read::MultiBzDecoder::new(whole))),
                // The second magic opens a skippable frame, which parallel compressors write first.
                [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                    ("zstd", zstd_decoder(whole).map_err(InputError::Read)?)
                }
                _ if is_binary(&head) => return Ok(Self { reader: Box::new(whole), archive: text.archive }),
                _ => return Ok(Self { reader: decode(&head, whole), archive: text.archive }),
            };
            text = Self { reader, archive: Some(archive) };
        }
        Err(InputError::Foreign("an archive nested too deeply", "unpack it first"))
    }

    pub fn read(&mut self, buffer: &mut [u8]) -> Result<usize, InputError> {
        loop {
            match self.reader.read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                other => return other.map_err(|error| blame(self.archive, error)),
            }
        }
    }
}

/// A proof's bytes, however it is compressed.
pub fn unpack_proof<'a>(input: impl Read + 'a) -> Result<Box<dyn Read + 'a>, InputError> {
    struct Proof<'a>(Text<'a>);
    impl Read for Proof<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.read(buffer).map_err(|error| io::Error::other(error.to_string()))
        }
    }
    Ok(Box::new(Proof(Text::unpack(input, |head| matches!(head, [b'a' | b'd' | b'o', ..]))?)))
}

fn blame(archive: Option<&'static str>, error: io::Error) -> InputError {
    match archive {
        Some(name) if error.raw_os_error().is_none() => InputError::Archive(name, error),
        _ => InputError::Read(error),
    }
}

fn zstd_decoder<'a>(input: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut decoder = zstd::Decoder::new(input)?;
    decoder.window_log_max(31)?; // What `zstd --long` may use.
    Ok(Box::new(decoder))
}

/// Drops a byte-order mark, and turns UTF-16, which PowerShell and Notepad write, into UTF-8.
fn decode<'a>(head: &[u8], whole: impl Read + 'a) -> Box<dyn Read + 'a> {
    let mark: &[u8] = match head {
        [0xef, 0xbb, 0xbf, ..] | [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => &[],
        [1..=0x7f, 0, 1..=0x7f, 0, ..] => &[0xff, 0xfe],
        [0, 1..=0x7f, 0, 1..=0x7f, ..] => &[0xfe, 0xff],
        _ => return Box::new(whole),
    };
    Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(mark.chain(whole)))
}
