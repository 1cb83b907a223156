//! A disk in memory. It can be slow, fill up, damage files, and lose what was not synced when the power goes.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt, io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use covey_core::{Digest, Moment};
use covey_store::{Blobs, Disk, DiskEntry, DiskFile, Durability};
use futures::{FutureExt, future::BoxFuture};
use tokio_util::sync::CancellationToken;

use crate::runtime::{now, up_to};

const ROOM: u64 = 1 << 40;

/// A run begins long after 1970, so that times before its start can be written.
fn wall_clock() -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(1 << 30) + now()
}

/// The blob that a file holds, going by its name.
fn blob_at(path: &Path) -> Option<Digest> {
    format!("blake3:{}", path.file_name()?.to_str()?).parse().ok()
}

#[derive(Clone, Default)]
pub(crate) struct MemoryDisk(Arc<Mutex<Contents>>);

#[derive(Default)]
struct Contents {
    /// The files of each folder.
    folders: BTreeMap<PathBuf, BTreeMap<PathBuf, Arc<Mutex<Inode>>>>,
    files_created: u64,
    /// The blobs that the collector has taken, and that were not stored again.
    collected: BTreeSet<Digest>,
    longest_wait: Duration,
    full_until: Moment,
    /// What the disk says is free, if it is nearly full.
    room: Option<u64>,
}

struct Inode {
    data: Vec<u8>,
    used: SystemTime,
    is_synced: bool,
}

impl Contents {
    fn folder(&mut self, folder: Option<&Path>) -> io::Result<&mut BTreeMap<PathBuf, Arc<Mutex<Inode>>>> {
        folder.and_then(|folder| self.folders.get_mut(folder)).ok_or(io::ErrorKind::NotFound.into())
    }

    fn file(&mut self, path: &Path) -> io::Result<Arc<Mutex<Inode>>> {
        self.folder(path.parent())?.get(path).cloned().ok_or(io::ErrorKind::NotFound.into())
    }

    fn blobs(&self) -> impl Iterator<Item = (Digest, &Arc<Mutex<Inode>>)> {
        self.folders.values().flatten().filter_map(|(path, inode)| Some((blob_at(path)?, inode)))
    }
}

impl MemoryDisk {
    /// Opens the blobs for one process, which can no longer reach them once `life` is cancelled.
    pub fn mount(&self, life: CancellationToken, durability: Durability) -> Blobs {
        let mount = Arc::new(Mount { disk: self.clone(), life });
        let blobs =
            Blobs::on_disk(mount, Path::new("/blobs"), durability).expect("folders can always be made");
        blobs.clear_partial().expect("files can always be removed");
        blobs
    }

    pub fn set_longest_wait(&self, wait: Duration) {
        self.contents().longest_wait = wait;
    }

    pub fn set_room(&self, room: Option<u64>) {
        self.contents().room = room;
    }

    pub fn fill(&self, until: Moment) {
        self.contents().full_until = until;
    }

    /// Flips, cuts or deletes bytes of one blob, if there is any.
    pub fn damage_a_blob(&self) -> Option<Digest> {
        let contents = self.contents();
        let mut targets = Vec::new();
        for (digest, inode) in contents.blobs() {
            // Large files are hit more often, as on a real disk.
            let weight = match inode.lock().unwrap().data.len() {
                0 => 0,
                1..100_000 => 1,
                _ => 8,
            };
            targets.extend(std::iter::repeat_n((digest, inode), weight));
        }
        let (digest, inode) = fastrand::choice(targets)?;
        let data = &mut inode.lock().unwrap().data;
        *data = covey_core::damage(data, fastrand::u64(..));
        Some(digest)
    }

    /// Cuts some of the blobs short that were never synced.
    pub fn lose_power(&self) {
        for (_, inode) in self.contents().blobs() {
            let Inode { data, is_synced, .. } = &mut *inode.lock().unwrap();
            if !*is_synced && fastrand::bool() {
                data.truncate(fastrand::usize(..=data.len()));
            }
        }
    }

    pub fn was_collected(&self, blob: Digest) -> bool {
        self.contents().collected.contains(&blob)
    }

    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().unwrap()
    }
}

/// One process's access to a disk.
#[derive(Clone)]
struct Mount {
    disk: MemoryDisk,
    life: CancellationToken,
}

impl fmt::Debug for Mount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a simulated disk")
    }
}

impl Mount {
    fn contents(&self) -> io::Result<MutexGuard<'_, Contents>> {
        if self.life.is_cancelled() {
            Err(io::Error::other("the process has died"))
        } else {
            Ok(self.disk.contents())
        }
    }

    fn require_room(&self) -> io::Result<()> {
        if now() < self.contents()?.full_until { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }
}

impl Disk for Mount {
    fn now(&self) -> SystemTime {
        wall_clock()
    }

    fn run(&self, work: Box<dyn FnOnce() + Send>) -> BoxFuture<'static, ()> {
        work();
        match up_to(self.disk.contents().longest_wait) {
            Duration::ZERO => tokio::task::yield_now().boxed(),
            wait => tokio::time::sleep(wait).boxed(),
        }
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(OpenFile { mount: self.clone(), inode: self.contents()?.file(path)? }))
    }

    fn open_or_create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        let empty = || Arc::new(Mutex::new(Inode { data: Vec::new(), used: wall_clock(), is_synced: false }));
        self.contents()?.folder(path.parent())?.entry(path.into()).or_insert_with(empty);
        self.open(path)
    }

    fn create_unique(&self, folder: &Path) -> io::Result<(Arc<dyn DiskFile>, PathBuf)> {
        let path = {
            let mut contents = self.contents()?;
            contents.files_created += 1;
            folder.join(contents.files_created.to_string())
        };
        Ok((self.open_or_create(&path)?, path))
    }

    fn length(&self, path: &Path) -> io::Result<u64> {
        self.open(path)?.length()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut contents = self.contents()?;
        let inode = contents.file(from)?;
        contents.folder(to.parent())?.insert(to.into(), inode);
        contents.folder(from.parent())?.remove(from);
        // Only the collector moves a file that already has a blob's name.
        match (blob_at(from), blob_at(to)) {
            (Some(blob), _) => _ = contents.collected.insert(blob),
            (None, Some(blob)) => _ = contents.collected.remove(&blob),
            (None, None) => {}
        }
        Ok(())
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.contents()?.folder(path.parent())?.remove(path).map(drop).ok_or(io::ErrorKind::NotFound.into())
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        let mut contents = self.contents()?;
        path.ancestors().for_each(|folder| _ = contents.folders.entry(folder.into()).or_default());
        Ok(())
    }

    fn remove_folder(&self, path: &Path) -> io::Result<()> {
        self.contents()?.folders.retain(|folder, _| !folder.starts_with(path));
        Ok(())
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        self.contents()?.folder(Some(path)).map(drop)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<DiskEntry>> {
        let mut contents = self.contents()?;
        let mut entries = Vec::from_iter(contents.folder(Some(folder))?.iter().map(|(path, inode)| {
            let inode = inode.lock().unwrap();
            DiskEntry { used: inode.used, bytes: inode.data.len() as u64, path: path.clone() }
        }));
        let inner = contents.folders.keys().filter(|path| path.parent() == Some(folder));
        entries.extend(inner.map(|path| DiskEntry { used: wall_clock(), bytes: 0, path: path.clone() }));
        Ok(entries)
    }

    fn room(&self, _: &Path) -> io::Result<u64> {
        let contents = self.contents()?;
        Ok(if now() < contents.full_until { 0 } else { contents.room.unwrap_or(ROOM) })
    }
}

struct OpenFile {
    mount: Mount,
    inode: Arc<Mutex<Inode>>,
}

impl OpenFile {
    fn inode(&self) -> io::Result<MutexGuard<'_, Inode>> {
        drop(self.mount.contents()?);
        Ok(self.inode.lock().unwrap())
    }
}

impl DiskFile for OpenFile {
    fn length(&self) -> io::Result<u64> {
        Ok(self.inode()?.data.len() as u64)
    }

    fn set_length(&self, bytes: u64) -> io::Result<()> {
        let data = &mut self.inode()?.data;
        data.truncate(bytes as usize);
        data.append(&mut vec![0; bytes as usize - data.len()]);
        Ok(())
    }

    fn read(&self, offset: u64, most: u64) -> io::Result<Vec<u8>> {
        let data = &self.inode()?.data;
        let [start, end] = [offset, offset.saturating_add(most)].map(|at| data.len().min(at as usize));
        Ok(data[start..end].into())
    }

    fn write(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        self.mount.require_room()?;
        let end = offset + data.len() as u64;
        self.set_length(self.length()?.max(end))?;
        let mut inode = self.inode()?;
        inode.data[offset as usize..end as usize].copy_from_slice(data);
        (inode.used, inode.is_synced) = (wall_clock(), false);
        Ok(())
    }

    fn touch(&self) -> io::Result<()> {
        self.inode()?.used = wall_clock();
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.inode()?.is_synced = true;
        Ok(())
    }
}
