//! The files that go with a job, each known by its digest.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use covey_core::Digest;
use covey_jobs::MAX_FILES;
use covey_proto::{FILES_VERSION, INLINE_BYTES, v1};
use covey_store::BlobStream;
use covey_tasks::paths;
use futures::{StreamExt, stream};
use prost::Message;
use tokio_util::io::ReaderStream;

/// The content of small files is stored in the list of files itself, up to this total.
const MAX_INLINE_BYTES: usize = 8 << 20;

/// Where a file of the user's is in a task's folder: at the same path, without a leading `/`, and with `__` for `..`.
pub fn inside(path: &[u8]) -> Vec<u8> {
    // A drive of Windows, such as C:, is left out as the first / is.
    let has_drive =
        covey_platform::SYSTEM == covey_platform::System::Windows && matches!(path, [_, b':', ..]);
    let parts = path[if has_drive { 2 } else { 0 }..]
        .split(|byte| *byte == b'/')
        .filter(|part| !matches!(part, [] | [b'.']));
    Vec::from_iter(parts.map(|part| if part == b".." { b"__" } else { part })).join(&b'/')
}

pub enum Content {
    File(PathBuf),
    Memory(Bytes),
}

impl Content {
    pub fn open(&self) -> Result<BlobStream> {
        Ok(match self {
            Self::Memory(bytes) => {
                stream::iter(Vec::from_iter(bytes.chunks(1 << 20).map(|it| Ok(bytes.slice_ref(it))))).boxed()
            }
            Self::File(path) => {
                let file = File::open(path).with_context(|| path.display().to_string())?;
                ReaderStream::with_capacity(tokio::fs::File::from(file), 1 << 20).boxed()
            }
        })
    }
}

#[derive(Default)]
pub struct Bundle {
    pub files: BTreeMap<Bytes, v1::File>,
    pub blobs: BTreeMap<Digest, Content>,
    inline_bytes: usize,
    /// The large files that have been read, by their true paths. Links can lead to one file many times.
    hashed: BTreeMap<PathBuf, v1::Data>,
}

impl Bundle {
    pub fn add_bytes(&mut self, name: &[u8], content: Vec<u8>, executable: bool) -> Result<()> {
        let data = self.keep(content);
        self.add(name, Some(data), executable)
    }

    /// Lists a file that tasks read where it is, by the user's own path and without its content.
    pub fn add_in_place(&mut self, path: Bytes) {
        self.files.insert(path.clone(), v1::File { path, ..Default::default() });
    }

    /// Adds a file, or a folder with all in it. Links are followed.
    pub fn add_path(&mut self, name: &[u8], path: &Path, executable: bool) -> Result<()> {
        let metadata = path.metadata().with_context(|| path.display().to_string())?;
        if metadata.is_file() {
            let data = self.hash(path)?;
            return self.add(
                name,
                Some(data),
                executable || covey_platform::files::is_executable(path, &metadata),
            );
        }
        ensure!(metadata.is_dir(), "{} is neither a file nor a folder", path.display());
        let entries = fs::read_dir(path)
            .and_then(Iterator::collect::<Result<Vec<_>, _>>)
            .with_context(|| path.display().to_string())?;
        if entries.is_empty() {
            self.add(name, None, false)?;
        }
        let inner = |entry: &fs::DirEntry| [name, b"/", entry.file_name().as_encoded_bytes()].concat();
        entries.iter().try_for_each(|entry| self.add_path(&inner(entry), &entry.path(), executable))
    }

    /// Reads a file, and returns its digest or its content. The file is uploaded with the bundle, but not listed.
    pub fn hash(&mut self, path: &Path) -> Result<v1::Data> {
        let mut read = || {
            let (mut file, mut start) = (File::open(path)?, Vec::new());
            if file.by_ref().take(INLINE_BYTES as u64 + 1).read_to_end(&mut start)? <= INLINE_BYTES {
                return Ok(self.keep(start));
            }
            let real = path.canonicalize()?;
            if let Some(data) = self.hashed.get(&real) {
                return Ok(data.clone());
            }
            let mut hasher = blake3::Hasher::new();
            let digest = hasher.update(&start).update_reader(file)?.finalize().into();
            self.blobs.insert(digest, Content::File(path.into()));
            anyhow::Ok(self.hashed.entry(real).or_insert(v1::Data::in_blob(digest, hasher.count())).clone())
        };
        read().with_context(|| path.display().to_string())
    }

    /// The list of the files, which is a blob too.
    pub fn list(&self) -> (Digest, Content) {
        let list = v1::Files { version: FILES_VERSION, files: self.files.values().cloned().collect() }
            .encode_to_vec();
        (Digest::of(&list), Content::Memory(list.into()))
    }

    fn keep(&mut self, content: Vec<u8>) -> v1::Data {
        if content.len() <= INLINE_BYTES && self.inline_bytes < MAX_INLINE_BYTES {
            self.inline_bytes += content.len();
            return v1::Data::in_place(content);
        }
        let (digest, bytes) = (Digest::of(&content), content.len() as u64);
        self.blobs.insert(digest, Content::Memory(content.into()));
        v1::Data::in_blob(digest, bytes)
    }

    pub fn add(&mut self, name: &[u8], data: Option<v1::Data>, executable: bool) -> Result<()> {
        let path = Bytes::from(paths::clean(name).map_err(|why| anyhow!(why))?);
        let fingerprint = |file: &v1::File| file.data.as_ref().map(v1::Data::fingerprint);
        let file = v1::File { path: path.clone(), data, executable, ..Default::default() };
        if self
            .files
            .insert(path.clone(), file.clone())
            .is_some_and(|other| fingerprint(&other) != fingerprint(&file))
        {
            bail!("two different files would both be {} in a task's folder", paths::show(&path));
        }
        ensure!(self.files.len() <= MAX_FILES, "the limit is {MAX_FILES} files: pack them into an archive");
        Ok(())
    }
}
