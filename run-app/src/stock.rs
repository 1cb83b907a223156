//! The files that a step can read, and putting them into its tasks' folders.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufWriter, Seek},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use bytes::Bytes;
use covey_core::Digest;
use covey_proto::v1;
use prost::Message;

use crate::{host::Host, lock, paths};

const PLATFORM: &str = if cfg!(target_arch = "aarch64") { "linux/arm64" } else { "linux/amd64" };

/// Tells whether a task has changed a file that tasks share.
type Stamp = (u64, u32, i64, i64);
/// Locked while its file is fetched.
type Slot = Arc<Mutex<Option<Stamp>>>;

pub(crate) struct Stock {
    host: Arc<Host>,
    folder: PathBuf,
    files: BTreeMap<Bytes, v1::File>,
    /// By content, and whether it is executable.
    shared: Mutex<BTreeMap<(Digest, bool), Slot>>,
}

impl Stock {
    /// The job's own files, and over them what the earlier steps put out, in their order.
    pub fn new(
        host: Arc<Host>,
        folder: PathBuf,
        recipe: &v1::Recipe,
        mut sources: Vec<v1::Record>,
    ) -> io::Result<Self> {
        fs::create_dir(&folder)?;
        let own = v1::Files::decode(host.load(&recipe.files.clone().unwrap_or_default())?)?;
        let mut stock = Self { host, folder, files: BTreeMap::new(), shared: Mutex::default() };
        stock.add(own.files);
        sources.sort_by_key(|record| record.task);
        for origin in &recipe.origins {
            stock
                .files
                .retain(|path, _| !origin.replaces.iter().any(|it| paths::is_within(path, it.as_bytes())));
            let records = sources.iter_mut().filter(|record| record.step == origin.step);
            records.for_each(|record| stock.add(std::mem::take(&mut record.files)));
        }
        Ok(stock)
    }

    /// A faulty peer could have named any path.
    fn add(&mut self, files: Vec<v1::File>) {
        let sound =
            files.into_iter().filter(|file| paths::clean(&file.path).is_ok_and(|path| path == file.path));
        self.files.extend(sound.map(|file| (file.path.clone(), file)));
    }

    pub fn under<'a>(&'a self, path: &'a [u8]) -> impl Iterator<Item = &'a v1::File> {
        let near =
            self.files.range(Bytes::copy_from_slice(path)..).take_while(|(other, _)| other.starts_with(path));
        near.map(|(_, file)| file).filter(|file| paths::is_within(&file.path, path))
    }

    /// Puts a file into a folder: a copy that the task may change, or else a link to one that it may not.
    pub fn place(&self, file: &v1::File, folder: &Path, as_copy: bool) -> io::Result<()> {
        let target = paths::join(folder, &paths::clean(&file.path).map_err(io::Error::other)?);
        let Some(data) = &file.data else { return fs::create_dir_all(target) };
        fs::create_dir_all(target.parent().unwrap_or(folder))?;
        match () {
            () if target.exists() => Ok(()),
            () if as_copy || data.blob().is_none() => {
                self.write(data, &target, if file.executable { 0o755 } else { 0o644 })
            }
            () => fs::hard_link(self.share(data, file.executable)?, target),
        }
    }

    /// The files at a path, end to end.
    pub fn concatenate(&self, path: &[u8]) -> io::Result<File> {
        let (mut files, mut all) =
            (Vec::from_iter(self.under(path)), BufWriter::new(tempfile::tempfile_in(&self.folder)?));
        files.sort_by_cached_key(|file| paths::natural_order(&file.path));
        files.into_iter().flat_map(|file| &file.data).try_for_each(|data| self.host.fetch(data, &mut all))?;
        all.rewind()?;
        Ok(all.into_inner()?)
    }

    /// Where the module's code for this machine is.
    pub fn program(&self, code: &BTreeMap<String, v1::Data>) -> io::Result<PathBuf> {
        let missing = || io::Error::other(format!("the module has no code for {PLATFORM}"));
        self.share(code.get(PLATFORM).or(code.get("any")).ok_or_else(missing)?, true)
    }

    fn share(&self, data: &v1::Data, executable: bool) -> io::Result<PathBuf> {
        let key = (data.fingerprint(), executable);
        let (path, slot) = (
            self.folder.join(format!("{}.{executable}", key.0.hex())),
            lock(&self.shared).entry(key).or_default().clone(),
        );
        let (mut known, stamp) =
            (lock(&slot), || path.metadata().map(|it| (it.len(), it.mode(), it.mtime(), it.mtime_nsec())));
        if known.is_none() || *known != stamp().ok() {
            fs::remove_file(&path).ok();
            self.write(data, &path, if executable { 0o555 } else { 0o444 })?;
            *known = Some(stamp()?);
        }
        Ok(path)
    }

    fn write(&self, data: &v1::Data, path: &Path, mode: u32) -> io::Result<()> {
        self.host.fetch(data, &mut File::options().write(true).create_new(true).mode(mode).open(path)?)
    }
}
