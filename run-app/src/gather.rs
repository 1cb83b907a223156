//! Taking what a task wrote to the hub: its two streams, its outputs and its checkpoints.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, Write},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use covey_proto::{INLINE_BYTES, v1};

use crate::{host::Host, paths};

const MAX_FILES: usize = 10_000;
/// What one task's files may have in paths, and in content that is in place.
const MAX_PATH_BYTES: usize = 1 << 20;
const MAX_INLINE_BYTES: usize = 256 << 10;
const MAX_STREAM_BYTES: u64 = 4 << 30;
const STREAM_MEMORY: usize = 256 << 10;

pub(crate) struct Gatherer<'a> {
    host: &'a Host,
    pub files: Vec<v1::File>,
    path_bytes: usize,
    inline_bytes: usize,
}

impl<'a> Gatherer<'a> {
    pub fn new(host: &'a Host) -> Self {
        Self { host, files: Vec::new(), path_bytes: 0, inline_bytes: 0 }
    }

    /// Takes the file or the folder at the clean `path` in `root`, under another name. Both may be empty.
    pub fn take(&mut self, root: &Path, path: &[u8], name: Vec<u8>) -> io::Result<()> {
        let source = paths::join(root, path);
        let is_link = |part: &Path| part.starts_with(root) && part.is_symlink();
        match fs::symlink_metadata(&source) {
            _ if source.ancestors().any(is_link) => Err(refusal(path, "is reached by a symbolic link")),
            Err(_) => Err(refusal(path, "was not written")),
            Ok(_) => self.walk(source, name),
        }
    }

    fn walk(&mut self, source: PathBuf, name: Vec<u8>) -> io::Result<()> {
        let mut waiting = vec![(source, name)];
        while let Some((source, name)) = waiting.pop() {
            let (metadata, before) = (fs::symlink_metadata(&source)?, waiting.len());
            let data = if metadata.is_dir() {
                let mut entries = fs::read_dir(&source)?
                    .take(MAX_FILES + 1)
                    .map(|it| Ok(it?.file_name()))
                    .collect::<io::Result<Vec<_>>>()?;
                // Runs that agree must list their files in the same order.
                entries.sort();
                let inner = |entry: &[u8]| {
                    if name.is_empty() { entry.into() } else { [&name, &b"/"[..], entry].concat() }
                };
                waiting
                    .extend(entries.iter().rev().map(|entry| (source.join(entry), inner(entry.as_bytes()))));
                None
            } else if metadata.is_file() {
                Some(self.pack(File::open(&source)?, metadata.len())?)
            } else {
                return Err(refusal(&name, "is a link or a device, and only files and folders come back"));
            };
            if waiting.len() == before && !name.is_empty() {
                self.add(v1::File {
                    executable: data.is_some() && metadata.mode() & 0o100 != 0,
                    data,
                    path: name.into(),
                })?;
            }
        }
        Ok(())
    }

    pub fn add(&mut self, file: v1::File) -> io::Result<()> {
        paths::clean(&file.path).map_err(io::Error::other)?;
        self.path_bytes += file.path.len();
        self.files.push(file);
        if self.files.len() > MAX_FILES || self.path_bytes > MAX_PATH_BYTES {
            return Err(io::Error::other(format!(
                "the limit is {MAX_FILES} files, with 1 MiB of paths: pack them into an archive"
            )));
        }
        Ok(())
    }

    fn pack(&mut self, input: impl Read, bytes: u64) -> io::Result<v1::Data> {
        if bytes > 0 && (bytes > INLINE_BYTES as u64 || self.inline_bytes > MAX_INLINE_BYTES) {
            return self.host.store(input, bytes);
        }
        let mut content = Vec::new();
        self.inline_bytes += input.take(bytes).read_to_end(&mut content)?;
        Ok(v1::Data::in_place(content))
    }

    pub fn take_stream(&mut self, stream: Stream) -> io::Result<v1::Data> {
        match stream.file {
            Some(mut file) => file.rewind().and_then(|()| self.pack(file, stream.bytes)),
            None => self.pack(&stream.memory[..], stream.bytes),
        }
    }
}

fn refusal(path: &[u8], why: &str) -> io::Error {
    io::Error::other(format!("the output {} {why}", paths::show(path)))
}

/// Standard output or standard error: in memory while it is short.
#[derive(Default)]
pub(crate) struct Stream {
    memory: Vec<u8>,
    file: Option<File>,
    pub bytes: u64,
}

impl Stream {
    pub fn push(&mut self, data: &[u8], scratch: &Path) -> io::Result<()> {
        if self.bytes + data.len() as u64 > MAX_STREAM_BYTES {
            return Err(io::Error::other(format!(
                "it printed more than the limit of {} GiB",
                MAX_STREAM_BYTES >> 30
            )));
        }
        if self.file.is_none() && self.memory.len() > STREAM_MEMORY {
            self.file.insert(tempfile::tempfile_in(scratch)?).write_all(&std::mem::take(&mut self.memory))?;
        }
        match &mut self.file {
            Some(file) => file.write_all(data)?,
            None => self.memory.extend(data),
        }
        self.bytes += data.len() as u64;
        Ok(())
    }
}
