//! Taking what a task wrote to the hub: its two streams, its outputs and its checkpoints.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, Write},
    path::{Path, PathBuf},
};

use covey_platform::{
    files::{self, canonicalize},
    names::path_bytes,
};
use covey_proto::{INLINE_BYTES, v1};

use crate::{Step, host::Host, paths};

const MAX_FILES: usize = 10_000;
/// What one task's files may have in paths, and in content that is in place.
const MAX_PATH_BYTES: usize = 1 << 20;
const MAX_INLINE_BYTES: usize = 256 << 10;
/// What comes back of a failed task's files that are no outputs. They may be scratch files of any size.
const MAX_OTHER_FILES: usize = 1000;
const MAX_OTHER_BYTES: u64 = 64 << 20;
const MAX_STREAM_BYTES: u64 = 4 << 30;
const STREAM_MEMORY: usize = 256 << 10;

pub(crate) struct Gatherer<'a> {
    host: &'a Host,
    /// WebAssembly cannot make a file executable, and its runs must agree on every system.
    keeps_modes: bool,
    pub files: Vec<v1::File>,
    /// What could not be taken, such as links that lead out of the task's folder.
    pub left_out: Vec<Vec<u8>>,
    path_bytes: usize,
    inline_bytes: usize,
}

impl<'a> Gatherer<'a> {
    pub fn new(step: &'a Step) -> Self {
        Self {
            host: &step.host,
            keeps_modes: step.wasi.is_none(),
            files: Vec::new(),
            left_out: Vec::new(),
            path_bytes: 0,
            inline_bytes: 0,
        }
    }

    /// Takes the file or the folder at the clean `path` in `root`, under another name. Both may be empty.
    pub fn take(&mut self, root: &Path, path: &[u8], name: Vec<u8>) -> io::Result<()> {
        let root = canonicalize(root)?;
        match canonicalize(&paths::join(&root, path)) {
            Err(_) => Err(refusal(path, "was not written")),
            Ok(source) if !source.starts_with(&root) => {
                Err(refusal(path, "is a link that leaves the task's folder"))
            }
            Ok(source) if !source.is_file() && !source.is_dir() => {
                Err(refusal(path, "is neither a file nor a folder"))
            }
            Ok(source) => self.walk(&root, &source, name),
        }
    }

    /// Takes the smallest of the regular files in `root` that are not `known`, nor in a folder that is.
    pub fn take_others(&mut self, root: &Path, known: impl Fn(&[u8]) -> bool) -> io::Result<()> {
        let (mut folders, mut found) = (vec![PathBuf::new()], Vec::new());
        while let Some(folder) = folders.pop().filter(|_| found.len() < MAX_FILES) {
            for entry in fs::read_dir(root.join(&folder)).into_iter().flatten().flatten() {
                let path = folder.join(entry.file_name());
                match entry.metadata().ok().filter(|_| !known(&path_bytes(&path))) {
                    Some(it) if it.is_dir() => folders.push(path),
                    Some(it) if it.is_file() => found.push((it.len(), path)),
                    _ => {}
                }
            }
        }
        found.sort();
        let mut room = MAX_OTHER_BYTES;
        for (bytes, path) in found.into_iter().take(MAX_OTHER_FILES) {
            let Some(left) = room.checked_sub(bytes) else { break };
            let name = path_bytes(path);
            self.take(root, &name, name.clone())?;
            room = left;
        }
        Ok(())
    }

    /// `output` is the real path of what is taken, inside `root`.
    fn walk(&mut self, root: &Path, output: &Path, name: Vec<u8>) -> io::Result<()> {
        let mut waiting = vec![(output.to_owned(), name)];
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
                waiting.extend(
                    entries.iter().rev().map(|entry| (source.join(entry), inner(entry.as_encoded_bytes()))),
                );
                None
            } else if metadata.is_file() {
                Some(self.pack(File::open(&source)?, metadata.len())?)
            } else {
                let real = canonicalize(&source).ok().filter(|real| real.starts_with(root) && real.is_file());
                match (inner_link(output, &source), real) {
                    (Some(link), _) => {
                        self.add(v1::File { path: name.into(), link: link.into(), ..Default::default() })?
                    }
                    // The file that it leads to may not come back, so it takes the link's place.
                    (None, Some(real)) => waiting.push((real, name)),
                    (None, None) => self.left_out.push(name),
                }
                continue;
            };
            if waiting.len() == before && !name.is_empty() {
                self.add(v1::File {
                    executable: self.keeps_modes
                        && data.is_some()
                        && files::is_executable(&source, &metadata),
                    data,
                    path: name.into(),
                    ..Default::default()
                })?;
            }
        }
        Ok(())
    }

    pub fn add(&mut self, file: v1::File) -> io::Result<()> {
        paths::clean(&file.path).map_err(io::Error::other)?;
        self.path_bytes += file.path.len() + file.link.len();
        if self.files.len() >= MAX_FILES || self.path_bytes > MAX_PATH_BYTES {
            return Err(io::Error::other(format!(
                "the limit is {MAX_FILES} files, with 1 MiB of paths: pack them into an archive"
            )));
        }
        self.files.push(file);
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

/// A relative target for a link that stays inside the output, as it was written where that is sound.
pub(crate) fn inner_link(output: &Path, link: &Path) -> Option<Vec<u8>> {
    let (written, place) = (fs::read_link(link).ok()?, link.strip_prefix(output).ok()?);
    let real = canonicalize(link);
    if real.as_ref().is_ok_and(|real| !real.starts_with(output)) {
        return None;
    } else if paths::link_stays_inside(&path_bytes(place), &path_bytes(&written)) && written.is_relative() {
        return Some(path_bytes(written));
    }
    let up = PathBuf::from_iter(place.components().skip(1).map(|_| ".."));
    Some(path_bytes(Path::new(".").join(up).join(real.ok()?.strip_prefix(output).ok()?)))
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
