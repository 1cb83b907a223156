//! A folder of content-addressed blobs. A blob appears under its digest whole, or not at all.
//!
//! With a bucket, that holds the blobs, and the folder only caches them.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use covey_core::Digest;
use futures::{StreamExt, TryStreamExt, stream::BoxStream};

use crate::{
    Bucket, DAMAGE, Disk, DiskFile,
    bucket::missing,
    disk::{self, LocalDisk},
    folder,
};

/// Blobs are read and written in pieces of this size.
const PIECE_BYTES: usize = 256 << 10;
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
    pub(crate) disk: Arc<dyn Disk>,
    whole: PathBuf,
    partial: PathBuf,
    trash: PathBuf,
    durability: Durability,
    bucket: Option<Arc<Bucket>>,
}

impl Blobs {
    pub fn open(root: &Path, durability: Durability) -> io::Result<Self> {
        Self::on_disk(Arc::new(LocalDisk), root, durability)
    }

    pub fn on_disk(disk: Arc<dyn Disk>, root: &Path, durability: Durability) -> io::Result<Self> {
        // The folder's name is the version of the layout.
        let blobs = Self {
            disk,
            whole: root.join("v1"),
            partial: root.join("partial"),
            trash: root.join("trash"),
            durability,
            bucket: None,
        };
        blobs.disk.create_folder(&blobs.whole)?;
        blobs.disk.create_folder(&blobs.partial)?;
        Ok(blobs)
    }

    /// Call it once the ledger is won, so that the listing holds every blob that the ledger names.
    pub async fn in_bucket(root: &Path, bucket: Bucket) -> io::Result<Self> {
        bucket.list().await?;
        Ok(Self { bucket: Some(bucket.into()), ..Self::open(&root.join("cache"), Durability::Volatile)? })
    }

    /// Removes what writers left when their process died. No writer may be at work.
    pub fn clear_partial(&self) -> io::Result<()> {
        self.disk.list(&self.partial)?.iter().try_for_each(|entry| self.disk.remove_file(&entry.path))
    }

    /// The blobs that nothing has written or read for this long.
    pub fn unused_for(&self, time: Duration) -> io::Result<Vec<Digest>> {
        let Some(bucket) = &self.bucket else { return self.files_unused_for(time) };
        self.evict(CACHING)?;
        Ok(bucket.unused_since(self.disk.now() - time))
    }

    /// Removes the files unused for this long, but not unfinished downloads. Returns how many there were.
    pub fn evict(&self, unused_for: Duration) -> io::Result<usize> {
        let old = self.files_unused_for(unused_for)?;
        old.iter().try_for_each(|digest| self.disk.remove_file(&self.path(*digest))).map(|()| old.len())
    }

    fn files_unused_for(&self, time: Duration) -> io::Result<Vec<Digest>> {
        let since = self.disk.now() - time;
        let old = self.disk.list(&self.whole)?.into_iter().filter(|entry| entry.used < since);
        Ok(old
            .filter_map(|entry| format!("blake3:{}", entry.path.file_name()?.to_str()?).parse().ok())
            .collect())
    }

    /// Makes `epoch` the only one that can discard blobs.
    ///
    /// A blob is discarded by way of its epoch's own folder, and this removes the earlier ones. So the
    /// file system refuses a deposed leader, however long it was paused after it decided.
    pub fn fence(&self, epoch: u64) -> io::Result<()> {
        self.disk.create_folder(&self.trash.join(epoch.to_string()))?;
        for entry in self.disk.list(&self.trash)? {
            if entry.path.file_name().and_then(|name| name.to_str()?.parse().ok()) < Some(epoch) {
                self.disk.remove_folder(&entry.path)?;
            }
        }
        Ok(())
    }

    pub fn discard(&self, epoch: u64, digest: Digest) -> io::Result<()> {
        if let Some(bucket) = &self.bucket {
            self.disk.remove_file(&self.path(digest)).ok();
            bucket.delete(digest);
            return Ok(());
        }
        let in_trash = self.trash.join(epoch.to_string()).join(digest.hex());
        self.disk.rename(&self.path(digest), &in_trash)?;
        self.disk.remove_file(&in_trash)
    }

    pub fn contains(&self, digest: Digest) -> bool {
        self.size(digest).is_ok()
    }

    /// Counts as a use of the blob. Returns whether it is there.
    pub fn touch(&self, digest: Digest) -> bool {
        self.bucket.as_ref().map_or_else(|| self.touch_file(digest), |bucket| bucket.touch(digest))
    }

    fn touch_file(&self, digest: Digest) -> bool {
        self.disk.open(&self.path(digest)).map(|file| file.touch()).is_ok()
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
                writer.flush().await?;
                return writer.persist();
            }
            tracing::warn!(target: DAMAGE, "the bucket's object {copy} is damaged");
            bucket.forget(digest, &copy);
        }
    }

    pub fn size(&self, digest: Digest) -> io::Result<u64> {
        match &self.bucket {
            Some(bucket) => bucket.size(digest).ok_or_else(|| missing(digest)),
            None => self.disk.length(&self.path(digest)),
        }
    }

    pub fn writer(&self) -> io::Result<BlobWriter> {
        let (file, path) = self.disk.create_unique(&self.partial)?;
        Ok(BlobWriter {
            blobs: self.clone(),
            file,
            path,
            hasher: blake3::Hasher::new(),
            written: 0,
            buffer: Vec::new(),
            is_persisted: false,
        })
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
        let file = self.open_file(digest)?;
        // The time of last use decides what `trim` keeps.
        file.touch().ok();
        let reader = BlobReader {
            blobs: self.clone(),
            digest,
            bytes: file.length()?,
            file,
            hasher: Default::default(),
        };
        Ok(futures::stream::try_unfold(reader, BlobReader::next_piece).boxed())
    }

    pub(crate) fn open_file(&self, digest: Digest) -> io::Result<Arc<dyn DiskFile>> {
        let path = self.path(digest);
        self.disk.open(&path).map_err(|error| folder::at(&path, error))
    }

    /// The bytes that are free on the folder's disk. `None` for a bucket, which has no end.
    pub fn room(&self) -> Option<u64> {
        self.disk.room(&self.whole).ok().filter(|_| self.bucket.is_none())
    }

    /// All of a blob that is known to be small.
    pub async fn load(&self, digest: Digest) -> io::Result<Bytes> {
        Ok(self.read(digest)?.try_collect::<Vec<_>>().await?.concat().into())
    }

    /// Removes the least recently used blobs beyond `bytes`. Open streams are not disturbed.
    pub fn trim(&self, bytes: u64) -> io::Result<()> {
        let mut blobs = self.disk.list(&self.whole)?;
        blobs.sort();
        let mut total = 0;
        for blob in blobs.into_iter().rev() {
            total += blob.bytes;
            if total > bytes {
                self.disk.remove_file(&blob.path)?;
            }
        }
        Ok(())
    }

    /// Gives a blob on the local disk another name, which outlasts it.
    pub fn link(&self, digest: Digest, path: &Path) -> io::Result<()> {
        fs::hard_link(self.path(digest), path).or_else(|_| fs::copy(self.path(digest), path).map(drop))
    }

    pub(crate) fn path(&self, digest: Digest) -> PathBuf {
        self.whole.join(digest.hex())
    }

    /// Removes a damaged blob, so that whoever has its content can store it again.
    pub(crate) fn remove_damaged(&self, digest: Digest) -> io::Error {
        let path = self.path(digest);
        self.disk.remove_file(&path).ok();
        let error =
            io::Error::new(io::ErrorKind::InvalidData, format!("{} was damaged on the disk", path.display()));
        tracing::warn!(target: DAMAGE, "{error}");
        error
    }
}

/// A blob being read.
struct BlobReader {
    blobs: Blobs,
    digest: Digest,
    bytes: u64,
    file: Arc<dyn DiskFile>,
    /// It has seen all the pieces so far, so its count is the offset of the next.
    hasher: blake3::Hasher,
}

impl BlobReader {
    /// The last piece is returned only if the whole blob has its digest.
    async fn next_piece(mut self) -> io::Result<Option<(Bytes, Self)>> {
        let (file, offset) = (self.file.clone(), self.hasher.count());
        let piece = if offset < self.bytes {
            disk::run(&*self.blobs.disk, move || file.read(offset, PIECE_BYTES as u64)).await?
        } else {
            Vec::new()
        };
        self.hasher.update(&piece);
        let is_last = piece.len() < PIECE_BYTES || self.hasher.count() >= self.bytes;
        if is_last && Digest::from(self.hasher.finalize()) != self.digest {
            return Err(self.blobs.remove_damaged(self.digest));
        }
        Ok((!piece.is_empty()).then(|| (piece.into(), self)))
    }
}

/// A blob being written. Dropping it leaves nothing behind.
pub struct BlobWriter {
    blobs: Blobs,
    file: Arc<dyn DiskFile>,
    path: PathBuf,
    hasher: blake3::Hasher,
    /// How many bytes the file has. The buffer holds those that follow.
    written: u64,
    buffer: Vec<u8>,
    is_persisted: bool,
}

impl BlobWriter {
    pub async fn write(&mut self, chunk: &[u8]) -> io::Result<()> {
        self.hasher.update(chunk);
        self.buffer.extend_from_slice(chunk);
        if self.buffer.len() >= PIECE_BYTES { self.flush().await } else { Ok(()) }
    }

    /// The digest of what has been written so far.
    pub fn digest(&self) -> Digest {
        self.hasher.finalize().into()
    }

    /// Does the slow part of finishing, which the collector may still undo.
    pub async fn send_ahead(&mut self) -> io::Result<()> {
        self.flush().await?;
        let Some(bucket) = &self.blobs.bucket else { return Ok(()) };
        bucket.put(self.digest(), &self.path).await
    }

    pub async fn finish(mut self) -> io::Result<Digest> {
        let (disk, synced) = (self.blobs.disk.clone(), self.blobs.durability == Durability::Synced);
        self.send_ahead().await?;
        if synced {
            let file = self.file.clone();
            disk::run(&*disk, move || file.sync()).await?;
        }
        self.persist()?;
        if synced {
            let blobs = self.blobs.clone();
            disk::run(&*disk, move || blobs.disk.sync_folder(&blobs.whole)).await?;
        }
        Ok(self.digest())
    }

    async fn flush(&mut self) -> io::Result<()> {
        if !self.buffer.is_empty() {
            let (file, offset, data) = (self.file.clone(), self.written, std::mem::take(&mut self.buffer));
            let bytes = data.len() as u64;
            disk::run(&*self.blobs.disk, move || file.write(offset, &data)).await?;
            self.written += bytes;
        }
        // A caller that went on after a failed write must not get a blob with a gap.
        if self.written == self.hasher.count() {
            Ok(())
        } else {
            Err(io::Error::other("an earlier write failed"))
        }
    }

    /// Gives the file its digest as its name.
    fn persist(&mut self) -> io::Result<()> {
        self.blobs.disk.rename(&self.path, &self.blobs.path(self.digest()))?;
        self.is_persisted = true;
        Ok(())
    }
}

impl Drop for BlobWriter {
    fn drop(&mut self) {
        if !self.is_persisted {
            self.blobs.disk.remove_file(&self.path).ok();
        }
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
            let whole = vec![7; if seed % 20 == 0 { 2 * PIECE_BYTES + 9 } else { 300 }];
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
        fs::File::open(blobs.path(old)).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        blobs.trim(5).unwrap();
        assert_eq!((blobs.contains(old), blobs.contains(new)), (false, true));
    }
}
