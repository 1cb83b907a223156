//! Putting files into the folders of a step's tasks.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufWriter, Seek},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::SystemTime,
};

use covey_core::Digest;
use covey_platform::{
    PLATFORM,
    files::{self, Mode},
    names,
};
use covey_proto::v1;
use covey_tasks::programs::usable_builds;

use crate::{host::Host, lock, paths};

/// A copy for each attempt would fill the disk, so attempts share one copy of a file from this size on.
const LARGE_BYTES: u64 = 16 << 20;

/// Tells whether a task has changed a copy that it was given a link to.
type Stamp = (u64, fs::Permissions, Option<SystemTime>);
/// The copies of one file. The list is locked while a copy is fetched or linked.
type Copies = Arc<Mutex<Vec<Option<Stamp>>>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Placing {
    /// A copy that the task may change.
    Writable,
    /// A link to a copy that no other running attempt has.
    Exclusive,
    /// A link to a copy that others have too. It is read-only by its mode, and where there is a sandbox by its mount.
    Shared,
}

impl Placing {
    pub fn read_only(file: &v1::File) -> Self {
        let is_large = file.data.as_ref().is_some_and(|data| data.length() >= LARGE_BYTES);
        if is_large { Self::Shared } else { Self::Exclusive }
    }
}

pub(crate) struct Inputs {
    host: Arc<Host>,
    pub folder: PathBuf,
    /// Covey's own applications take a file under any name.
    may_rename: bool,
    /// By content, and whether it is executable.
    shared: Mutex<BTreeMap<(Digest, bool), Copies>>,
}

impl Inputs {
    pub fn new(host: Arc<Host>, folder: PathBuf, recipe: &v1::Recipe) -> io::Result<Self> {
        fs::create_dir(&folder)?;
        Ok(Self { host, folder, may_rename: !recipe.application.is_empty(), shared: Mutex::default() })
    }

    /// Puts a file into a folder.
    pub fn place(&self, file: &v1::File, folder: &Path, placing: Placing) -> io::Result<()> {
        let path = paths::clean(&file.path).map_err(io::Error::other)?;
        let target = if self.may_rename { paths::join(folder, &path) } else { place_of(folder, &path)? };
        fs::create_dir_all(target.parent().unwrap_or(folder))?;
        match &file.data {
            _ if target.symlink_metadata().is_ok() || !paths::is_sound(file) => Ok(()),
            None if file.link.is_empty() => fs::create_dir(target),
            None => files::symlink(&file.link, &target),
            Some(data) if placing == Placing::Writable || data.blob().is_none() => {
                self.write(data, &target, Mode { writable: true, executable: file.executable })
            }
            Some(data) => self.with_copy(data, file.executable, placing, |copy| fs::hard_link(copy, &target)),
        }
    }

    pub fn concatenate<'a>(&self, parts: impl IntoIterator<Item = &'a v1::Data>) -> io::Result<File> {
        let mut all = BufWriter::new(tempfile::tempfile_in(&self.folder)?);
        parts.into_iter().try_for_each(|data| self.host.fetch(data, &mut all))?;
        all.rewind()?;
        Ok(all.into_inner()?)
    }

    /// Where the step's code for this machine is.
    pub fn program(&self, code: &BTreeMap<String, v1::Data>) -> io::Result<PathBuf> {
        let missing = || io::Error::other(format!("the module has no code for {PLATFORM}"));
        let mut native = usable_builds(PLATFORM, true).filter(|build| *build != covey_proto::WASI);
        self.with_copy(
            native.find_map(|build| code.get(build)).ok_or_else(missing)?,
            true,
            Placing::Shared,
            Ok,
        )
    }

    /// Calls `take` on an unchanged copy. Unless that is shared, it is one that no attempt has a link to.
    fn with_copy<T>(
        &self,
        data: &v1::Data,
        executable: bool,
        placing: Placing,
        take: impl FnOnce(PathBuf) -> io::Result<T>,
    ) -> io::Result<T> {
        let key = (data.fingerprint(), executable);
        let copies = lock(&self.shared).entry(key).or_default().clone();
        let (mut copies, path) =
            (lock(&copies), |number| self.folder.join(format!("{}.{executable}.{number}", key.0.hex())));
        let is_free = |number: &usize| {
            placing == Placing::Shared || !files::link_count(&path(*number)).is_ok_and(|count| count > 1)
        };
        let number = (0..copies.len()).find(is_free).unwrap_or(copies.len());
        if number == copies.len() {
            copies.push(None);
        }
        let (path, known) = (path(number), &mut copies[number]);
        let stamp = || path.metadata().map(|it| (it.len(), it.permissions(), it.modified().ok()));
        if known.is_none() || *known != stamp().ok() {
            fs::remove_file(&path).ok();
            self.write(data, &path, Mode { writable: false, executable })?;
            *known = Some(stamp()?);
        }
        take(path)
    }

    fn write(&self, data: &v1::Data, path: &Path, mode: Mode) -> io::Result<()> {
        self.host.fetch(data, &mut files::create_new(path, mode)?)
    }
}

/// Fails, as the machine's fault, for a path that cannot exist here.
pub(crate) fn place_of(folder: &Path, path: &[u8]) -> io::Result<PathBuf> {
    names::obstacle(path).map_or_else(|| Ok(paths::join(folder, path)), |why| Err(cannot_exist(path, why)))
}

fn cannot_exist(path: &[u8], why: &str) -> io::Error {
    io::Error::new(
        io::ErrorKind::Unsupported,
        format!("the file {} cannot exist there: {why}", paths::show(path)),
    )
}

/// The paths of one task's files. On some systems, two that differ only by case would be one file.
#[derive(Default)]
pub(crate) struct Spellings(BTreeMap<Vec<u8>, Vec<u8>>);

impl Spellings {
    pub fn add(&mut self, path: &[u8]) -> io::Result<()> {
        paths::folders(path).chain([path]).try_for_each(|path| {
            match self.0.entry(names::key(path)).or_insert(path.into()) {
                first if first == path => Ok(()),
                first => {
                    Err(cannot_exist(path, &format!("it differs only by case from {}", paths::show(first))))
                }
            }
        })
    }
}
