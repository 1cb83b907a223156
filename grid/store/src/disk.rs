//! The file operations under [`Blobs`](crate::Blobs). Programs use the local disk, and the simulator supplies a
//! disk in memory, which can fill up and damage files.

use std::{
    fmt::Debug,
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use covey_platform::files;
use futures::{FutureExt, future::BoxFuture};
use tempfile::NamedTempFile;
use tokio::sync::oneshot;

use crate::folder;

/// Each method does what the function of `std::fs` with its name does, unless it says otherwise.
pub trait Disk: Debug + Send + Sync {
    /// The clock that files' times of last use are taken from.
    fn now(&self) -> SystemTime;

    /// Runs work that may wait for the disk, without holding up the async runtime.
    fn run(&self, work: Box<dyn FnOnce() + Send>) -> BoxFuture<'static, ()>;

    /// Opens a file for reading.
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>>;

    /// Opens a file for reading and writing, and keeps what it holds.
    fn open_or_create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>>;

    /// Creates a file under a name that the folder does not have yet.
    fn create_unique(&self, folder: &Path) -> io::Result<(Arc<dyn DiskFile>, PathBuf)>;

    fn length(&self, path: &Path) -> io::Result<u64>;

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    fn remove_file(&self, path: &Path) -> io::Result<()>;

    /// Creates a folder, and those above it, for this user alone.
    fn create_folder(&self, path: &Path) -> io::Result<()>;

    /// Removes a folder with all that it holds.
    fn remove_folder(&self, path: &Path) -> io::Result<()>;

    /// Makes the names in a folder durable.
    fn sync_folder(&self, path: &Path) -> io::Result<()>;

    fn list(&self, folder: &Path) -> io::Result<Vec<DiskEntry>>;

    /// The bytes that are free on the folder's disk.
    fn room(&self, folder: &Path) -> io::Result<u64>;
}

/// An open file. It stays readable after its name is removed.
pub trait DiskFile: Send + Sync {
    fn length(&self) -> io::Result<u64>;

    fn set_length(&self, bytes: u64) -> io::Result<()>;

    /// Returns fewer than `most` bytes only at the end of the file.
    fn read(&self, offset: u64, most: u64) -> io::Result<Vec<u8>>;

    fn write(&self, offset: u64, data: &[u8]) -> io::Result<()>;

    /// Sets the time of last use to now.
    fn touch(&self) -> io::Result<()>;

    fn sync(&self) -> io::Result<()>;
}

/// A file or a folder. Entries sort by their time of last use.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct DiskEntry {
    pub used: SystemTime,
    pub bytes: u64,
    pub path: PathBuf,
}

/// [`Disk::run`] for work that has a result.
pub(crate) async fn run<T: Send + 'static>(
    disk: &dyn Disk,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let (sender, result) = oneshot::channel();
    disk.run(Box::new(move || drop(sender.send(work())))).await;
    result.await.map_err(io::Error::other)?
}

#[derive(Debug)]
pub(crate) struct LocalDisk;

impl Disk for LocalDisk {
    fn now(&self) -> SystemTime {
        SystemTime::now()
    }

    fn run(&self, work: Box<dyn FnOnce() + Send>) -> BoxFuture<'static, ()> {
        tokio::task::spawn_blocking(work).map(drop).boxed()
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(files::open_touchable(path)?))
    }

    fn open_or_create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(fs::File::options().read(true).write(true).create(true).truncate(false).open(path)?))
    }

    fn create_unique(&self, folder: &Path) -> io::Result<(Arc<dyn DiskFile>, PathBuf)> {
        let (file, path) = NamedTempFile::new_in(folder)?.keep()?;
        Ok((Arc::new(file), path))
    }

    fn length(&self, path: &Path) -> io::Result<u64> {
        Ok(path.metadata()?.len())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        files::rename(from, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        folder::create_private(path)
    }

    fn remove_folder(&self, path: &Path) -> io::Result<()> {
        fs::remove_dir_all(path)
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        files::sync_folder(path)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<DiskEntry>> {
        let describe = |entry: fs::DirEntry| {
            let metadata = entry.metadata()?;
            Ok(DiskEntry { used: metadata.modified()?, bytes: metadata.len(), path: entry.path() })
        };
        fs::read_dir(folder)?.map(|entry| describe(entry?)).collect()
    }

    fn room(&self, folder: &Path) -> io::Result<u64> {
        Ok(files::disk_space(folder)?.available)
    }
}

impl DiskFile for fs::File {
    fn length(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn set_length(&self, bytes: u64) -> io::Result<()> {
        self.set_len(bytes)
    }

    fn read(&self, offset: u64, most: u64) -> io::Result<Vec<u8>> {
        let mut data = vec![0; self.length()?.saturating_sub(offset).min(most) as usize];
        files::read_exact_at(self, &mut data, offset)?;
        Ok(data)
    }

    fn write(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        files::write_all_at(self, data, offset)
    }

    fn touch(&self) -> io::Result<()> {
        self.set_modified(SystemTime::now())
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_all()
    }
}
