//! A folder of content-addressed blobs. A blob appears under its digest whole, or not at all.
//!
//! With a bucket, that holds the blobs, and the folder only caches them.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use covey_core::Digest;
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use tempfile::{NamedTempFile, TempPath};
use tokio::io::AsyncWriteExt;
use tokio_util::io::ReaderStream;

use crate::{Bucket, DAMAGE, bucket::missing, folder};

const READ_BYTES: usize = 256 << 10;
/// How long the folder keeps an unused copy of what the bucket has.
const CACHING: Duration = Duration::from_secs(3600);

pub type BlobStream = BoxStream<'static, io::Result<Bytes>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// A blob is on the disk before its digest is returned.
    Synced,
    /// For caches and scratch folders, which nothing relies on after a power cut.
    Volatile,
}

#[derive(Clone, Debug)]
pub struct Blobs {
    whole: PathBuf,
    partial: PathBuf,
    trash: PathBuf,
    durability: Durability,
    bucket: Option<Arc<Bucket>>,
}

impl Blobs {
    pub fn open(root: &Path, durability: Durability) -> io::Result<Self> {
        // The folder's name is the version of the layout.
        let blobs = Self {
            whole: root.join("v1"),
            partial: root.join("partial"),
            trash: root.join("trash"),
            durability,
            bucket: None,
        };
        folder::create_private(&blobs.whole)?;
        folder::create_private(&blobs.partial)?;
        Ok(blobs)
    }

    /// Call it once the ledger is won, so that the listing holds every blob that the ledger names.
    pub async fn in_bucket(root: &Path, bucket: Bucket) -> io::Result<Self> {
        bucket.list().await?;
        Ok(Self { bucket: Some(bucket.into()), ..Self::open(&root.join("cache"), Durability::Volatile)? })
    }

    /// Removes what writers left when their process died. No writer may be at work.
    pub fn clear_partial(&self) -> io::Result<()> {
        fs::read_dir(&self.partial)?.try_for_each(|entry| fs::remove_file(entry?.path()))
    }

    /// The blobs that nothing has written or read since `time`.
    pub fn unused_since(&self, time: SystemTime) -> io::Result<Vec<Digest>> {
        let Some(bucket) = &self.bucket else { return self.files_unused_since(time) };
        self.evict(SystemTime::now() - CACHING)?;
        Ok(bucket.unused_since(time))
    }

    /// Removes the files unused since `time`, but not unfinished downloads. Returns how many there were.
    pub fn evict(&self, time: SystemTime) -> io::Result<usize> {
        let old = self.files_unused_since(time)?;
        old.iter().try_for_each(|digest| fs::remove_file(self.path(*digest))).map(|()| old.len())
    }

    fn files_unused_since(&self, time: SystemTime) -> io::Result<Vec<Digest>> {
        let old = self.list()?.into_iter().filter(|(used, ..)| *used < time);
        Ok(old
            .filter_map(|(_, _, path)| format!("blake3:{}", path.file_name()?.to_str()?).parse().ok())
            .collect())
    }

    /// Makes `epoch` the only one that can discard blobs.
    ///
    /// A blob is discarded by way of its epoch's own folder, and this removes the earlier ones. So the
    /// file system refuses a deposed leader, however long it was paused after it decided.
    pub fn fence(&self, epoch: u64) -> io::Result<()> {
        folder::create_private(&self.trash.join(epoch.to_string()))?;
        for entry in fs::read_dir(&self.trash)? {
            let entry = entry?;
            if entry.file_name().to_str().and_then(|name| name.parse().ok()) < Some(epoch) {
                fs::remove_dir_all(entry.path())?;
            }
        }
        Ok(())
    }

    pub fn discard(&self, epoch: u64, digest: Digest) -> io::Result<()> {
        if let Some(bucket) = &self.bucket {
            fs::remove_file(self.path(digest)).ok();
            bucket.delete(digest);
            return Ok(());
        }
        let doomed = self.trash.join(epoch.to_string()).join(digest.hex());
        fs::rename(self.path(digest), &doomed)?;
        fs::remove_file(doomed)
    }

    pub fn contains(&self, digest: Digest) -> bool {
        self.size(digest).is_ok()
    }

    /// Counts as a use of the blob. Returns whether it is there.
    pub fn touch(&self, digest: Digest) -> bool {
        self.bucket.as_ref().map_or_else(|| self.touch_file(digest), |bucket| bucket.touch(digest))
    }

    fn touch_file(&self, digest: Digest) -> bool {
        fs::File::open(self.path(digest)).map(|file| file.set_modified(SystemTime::now())).is_ok()
    }

    /// Brings a blob from the bucket into the folder, unless it is there.
    pub async fn fetch(&self, digest: Digest) -> io::Result<()> {
        let Some(bucket) = &self.bucket else { return Ok(()) };
        let _turn = bucket.turn(digest)?.lock_owned().await;
        if bucket.touch(digest) && self.touch_file(digest) {
            return Ok(());
        }
        loop {
            let (mut writer, (copy, mut chunks)) = (self.writer()?, bucket.get(digest).await?);
            while let Some(chunk) = chunks.try_next().await? {
                writer.write(&chunk).await?;
            }
            if writer.digest() == digest {
                writer.file.flush().await?;
                return Ok(writer.path.persist(self.path(digest))?);
            }
            tracing::warn!(target: DAMAGE, "the bucket's object {copy} is damaged");
            bucket.forget(digest, &copy);
        }
    }

    pub fn size(&self, digest: Digest) -> io::Result<u64> {
        match &self.bucket {
            Some(bucket) => bucket.size(digest).ok_or_else(|| missing(digest)),
            None => Ok(self.path(digest).metadata()?.len()),
        }
    }

    pub fn writer(&self) -> io::Result<BlobWriter> {
        let (file, path) = NamedTempFile::new_in(&self.partial)?.into_parts();
        Ok(BlobWriter { blobs: self.clone(), file: file.into(), path, hasher: blake3::Hasher::new() })
    }

    pub async fn put(&self, mut chunks: BoxStream<'_, io::Result<Bytes>>) -> io::Result<Digest> {
        let mut writer = self.writer()?;
        while let Some(chunk) = chunks.try_next().await? {
            writer.write(&chunk).await?;
        }
        writer.finish().await
    }

    /// Reads a whole blob, for a reader that would act on a part of it before its end.
    pub async fn verify(&self, digest: Digest) -> io::Result<()> {
        self.read(digest)?.try_for_each(async |_| Ok(())).await
    }

    /// Streams a blob. If the disk has damaged it, it is removed, and an error takes the last piece's place.
    pub fn read(&self, digest: Digest) -> io::Result<BlobStream> {
        if self.bucket.is_none() {
            return self.read_file(digest);
        }
        let (blobs, _) = (self.clone(), self.size(digest)?);
        let fetched = async move {
            blobs.fetch(digest).await?;
            // A damaged copy in the folder costs only another download.
            if blobs.read_file(digest)?.try_for_each(async |_| Ok(())).await.is_err() {
                blobs.fetch(digest).await?;
            }
            blobs.read_file(digest)
        };
        Ok(futures::stream::once(fetched).try_flatten().boxed())
    }

    fn read_file(&self, digest: Digest) -> io::Result<BlobStream> {
        let path = self.path(digest);
        let file = fs::File::open(&path).map_err(|error| folder::at(&path, error))?;
        // The time of last use decides what `trim` keeps.
        file.set_modified(SystemTime::now()).ok();
        let chunks = ReaderStream::with_capacity(tokio::fs::File::from(file), READ_BYTES);
        let start = (chunks.fuse(), blake3::Hasher::new(), None::<Bytes>, path);
        let checked =
            futures::stream::try_unfold(start, move |(mut chunks, mut hasher, mut held, path)| async move {
                while let Some(chunk) = chunks.try_next().await? {
                    hasher.update(&chunk);
                    if let Some(earlier) = held.replace(chunk) {
                        return Ok(Some((earlier, (chunks, hasher, held, path))));
                    }
                }
                if Digest::from(hasher.finalize()) != digest {
                    return Err(remove_damaged(&path));
                }
                Ok(held.map(|last| (last, (chunks, hasher, None, path))))
            });
        Ok(checked.boxed())
    }

    /// The bytes that are free on the folder's disk. `None` for a bucket, which has no end.
    pub fn room(&self) -> Option<u64> {
        let disk = rustix::fs::statvfs(&self.whole).ok().filter(|_| self.bucket.is_none())?;
        Some(disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    /// All of a blob that is known to be small.
    pub async fn load(&self, digest: Digest) -> io::Result<Bytes> {
        Ok(self.read(digest)?.try_collect::<Vec<_>>().await?.concat().into())
    }

    /// Removes the least recently used blobs beyond `bytes`. Open streams are not disturbed.
    pub fn trim(&self, bytes: u64) -> io::Result<()> {
        let mut blobs = self.list()?;
        blobs.sort();
        let mut total = 0;
        for (_, size, path) in blobs.into_iter().rev() {
            total += size;
            if total > bytes {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    /// Each blob's time of last use, size and path.
    fn list(&self) -> io::Result<Vec<(SystemTime, u64, PathBuf)>> {
        let describe = |entry: fs::DirEntry| {
            let metadata = entry.metadata()?;
            Ok((metadata.modified()?, metadata.len(), entry.path()))
        };
        fs::read_dir(&self.whole)?.map(|entry| describe(entry?)).collect()
    }

    /// Gives a blob another name, which outlasts it.
    pub fn link(&self, digest: Digest, path: &Path) -> io::Result<()> {
        fs::hard_link(self.path(digest), path).or_else(|_| fs::copy(self.path(digest), path).map(drop))
    }

    pub(crate) fn path(&self, digest: Digest) -> PathBuf {
        self.whole.join(digest.hex())
    }
}

/// Removes a damaged blob, so that whoever has its content can store it again.
pub(crate) fn remove_damaged(path: &Path) -> io::Error {
    fs::remove_file(path).ok();
    let error =
        io::Error::new(io::ErrorKind::InvalidData, format!("{} was damaged on the disk", path.display()));
    tracing::warn!(target: DAMAGE, "{error}");
    error
}

/// A blob being written. Dropping it leaves nothing behind.
pub struct BlobWriter {
    blobs: Blobs,
    file: tokio::fs::File,
    path: TempPath,
    hasher: blake3::Hasher,
}

impl BlobWriter {
    pub async fn write(&mut self, chunk: &[u8]) -> io::Result<()> {
        self.hasher.update(chunk);
        self.file.write_all(chunk).await
    }

    /// The digest of what has been written so far.
    pub fn digest(&self) -> Digest {
        self.hasher.finalize().into()
    }

    /// Does the slow part of finishing, which the collector may still undo.
    pub async fn send_ahead(&mut self) -> io::Result<()> {
        self.file.flush().await?;
        let Some(bucket) = &self.blobs.bucket else { return Ok(()) };
        bucket.put(self.digest(), &self.path).await
    }

    pub async fn finish(mut self) -> io::Result<Digest> {
        let (digest, synced) = (self.digest(), self.blobs.durability == Durability::Synced);
        self.send_ahead().await?;
        if synced {
            self.file.sync_all().await?;
        }
        self.path.persist(self.blobs.path(digest))?;
        if synced {
            tokio::fs::File::open(&self.blobs.whole).await?.sync_all().await?;
        }
        Ok(digest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn put(blobs: &Blobs, text: &'static str) -> Digest {
        blobs.put(futures::stream::iter([Ok(text.into())]).boxed()).await.unwrap()
    }

    #[tokio::test]
    async fn a_damaged_blob_is_an_error_and_is_removed() {
        let root = tempfile::tempdir().unwrap();
        let blobs = Blobs::open(root.path(), Durability::Synced).unwrap();
        let digest = put(&blobs, "formula").await;
        assert_eq!(blobs.read(digest).unwrap().try_collect::<Vec<_>>().await.unwrap(), ["formula"]);
        fs::write(blobs.path(digest), "formulA").unwrap();
        let error = blobs.read(digest).unwrap().try_collect::<Vec<_>>().await.unwrap_err();
        assert!(error.to_string().contains("damaged"));
        assert!(!blobs.contains(digest));
    }

    #[tokio::test]
    async fn no_reader_gets_the_end_of_a_damaged_blob() {
        let root = tempfile::tempdir().unwrap();
        let blobs = Blobs::open(root.path(), Durability::Volatile).unwrap();
        for seed in 0..1000 {
            let whole = vec![7; if seed % 20 == 0 { 2 * READ_BYTES + 9 } else { 300 }];
            let (digest, damaged) = (Digest::of(&whole), covey_core::damage(&whole, seed));
            fs::write(blobs.path(digest), &damaged).unwrap();
            let pieces: Vec<_> = blobs.read(digest).unwrap().collect().await;
            let (last, given) = pieces.split_last().unwrap();
            assert!(
                given.iter().flatten().map(Bytes::len).sum::<usize>() < damaged.len().max(1),
                "seed {seed}"
            );
            assert!(
                last.as_ref().unwrap_err().to_string().contains(&digest.hex()) && !blobs.contains(digest)
            );
        }
    }

    #[tokio::test]
    async fn a_deposed_epoch_cannot_discard() {
        let root = tempfile::tempdir().unwrap();
        let blobs = Blobs::open(root.path(), Durability::Volatile).unwrap();
        let digest = put(&blobs, "formula").await;
        [1, 2].into_iter().try_for_each(|epoch| blobs.fence(epoch)).unwrap();
        assert!(blobs.discard(1, digest).is_err() && blobs.contains(digest));
        assert!(blobs.discard(2, digest).is_ok() && !blobs.contains(digest));
    }

    #[tokio::test]
    async fn trimming_keeps_what_was_used_last() {
        let root = tempfile::tempdir().unwrap();
        let blobs = Blobs::open(root.path(), Durability::Volatile).unwrap();
        let (old, new) = (put(&blobs, "old").await, put(&blobs, "new").await);
        fs::File::open(blobs.path(old)).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        blobs.trim(5).unwrap();
        assert_eq!((blobs.contains(old), blobs.contains(new)), (false, true));
    }
}
