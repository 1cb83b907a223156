//! Blobs piece by piece, as they travel between machines.

use std::{io, path::PathBuf, sync::Arc};

use bytes::Bytes;
use covey_core::{Digest, swarm::CHUNK_BYTES};

use crate::{Blobs, Disk, DiskFile, disk};

fn read_chunk(file: &dyn DiskFile, index: u64) -> io::Result<Vec<u8>> {
    file.read(index.saturating_mul(CHUNK_BYTES), CHUNK_BYTES)
}

impl Blobs {
    /// The digest of each chunk. Fails if the blob is damaged.
    pub async fn chunk_digests(&self, digest: Digest) -> io::Result<Vec<Digest>> {
        self.fetch(digest).await?;
        let (blobs, file) = (self.clone(), self.open_file(digest)?);
        let hash = move || {
            let (mut whole, mut digests) = (blake3::Hasher::new(), Vec::new());
            for index in 0..file.length()?.div_ceil(CHUNK_BYTES) {
                let data = read_chunk(&*file, index)?;
                whole.update(&data);
                digests.push(Digest::of(&data));
            }
            (digest == whole.finalize().into()).then_some(digests).ok_or_else(|| blobs.remove_damaged(digest))
        };
        disk::run(&*self.disk, hash).await
    }

    /// A chunk of a blob, which must have the digest `expected`.
    pub async fn read_checked_chunk(
        &self,
        digest: Digest,
        index: u64,
        expected: Digest,
    ) -> io::Result<Bytes> {
        self.fetch(digest).await?;
        let blobs = self.clone();
        let read = move || {
            let data = read_chunk(&*blobs.open_file(digest)?, index)?;
            (Digest::of(&data) == expected).then(|| data.into()).ok_or_else(|| blobs.remove_damaged(digest))
        };
        disk::run(&*self.disk, read).await
    }

    /// A chunk of a blob or of its download, unchecked.
    pub async fn read_chunk(&self, digest: Digest, index: u64) -> io::Result<Bytes> {
        self.fetch(digest).await?;
        // In this order, a download that ends meanwhile is not missed.
        let file = self.disk.open(&self.download_path(digest)).or_else(|_| self.open_file(digest))?;
        Ok(disk::run(&*self.disk, move || read_chunk(&*file, index)).await?.into())
    }

    /// Begins a download of chunks with these digests, or goes on from the sound chunks of an earlier one.
    pub async fn download(&self, digest: Digest, bytes: u64, chunks: Vec<Digest>) -> io::Result<Download> {
        let (disk, path, target) = (self.disk.clone(), self.download_path(digest), self.path(digest));
        let open = move || {
            let file = disk.open_or_create(&path)?;
            let is_sound = |(index, digest): &(u64, &Digest)| {
                read_chunk(&*file, *index).is_ok_and(|data| Digest::of(&data) == **digest)
            };
            let have = (0..).zip(&chunks).take_while(is_sound).count();
            // The whole length counts against the cache's cap from the start.
            file.set_length(bytes)?;
            Ok(Download { disk, file, path, target, chunks, have })
        };
        disk::run(&*self.disk, open).await
    }

    /// How much of the cache an unfinished download of the blob takes.
    pub fn download_size(&self, digest: Digest) -> u64 {
        let file = self.disk.open(&self.download_path(digest));
        // It counts as used now, so that making room for the rest does not remove it.
        file.and_then(|file| file.touch().and(file.length())).unwrap_or(0)
    }

    fn download_path(&self, digest: Digest) -> PathBuf {
        self.path(digest).with_extension("part")
    }
}

/// A blob that is arriving. Dropping it keeps what has arrived.
pub struct Download {
    disk: Arc<dyn Disk>,
    file: Arc<dyn DiskFile>,
    path: PathBuf,
    target: PathBuf,
    chunks: Vec<Digest>,
    have: usize,
}

impl Download {
    pub fn have(&self) -> u64 {
        self.have as u64
    }

    pub fn is_whole(&self) -> bool {
        self.have == self.chunks.len()
    }

    /// Stores the next chunk. Returns false if it is not the one expected.
    pub async fn push(&mut self, data: Bytes) -> io::Result<bool> {
        let (file, expected, offset) =
            (self.file.clone(), self.chunks.get(self.have).copied(), self.have() * CHUNK_BYTES);
        let store = move || (Some(Digest::of(&data)) == expected).then(|| file.write(offset, &data));
        let stored = disk::run(&*self.disk, move || store().transpose()).await?.is_some();
        self.have += usize::from(stored);
        Ok(stored)
    }

    /// Only for a download that is whole.
    pub fn finish(self) -> io::Result<()> {
        self.disk.rename(&self.path, &self.target)
    }
}

#[cfg(test)]
mod tests {
    use futures::{StreamExt, TryStreamExt};

    use super::*;
    use crate::Durability;

    #[tokio::test]
    async fn a_download_refuses_a_wrong_chunk_and_resumes_from_its_sound_ones() {
        let root = tempfile::tempdir().unwrap();
        let [origin, cache] =
            ["a", "b"].map(|name| Blobs::open(&root.path().join(name), Durability::Volatile).unwrap());
        let content: Bytes = (0..3 * CHUNK_BYTES + 5).map(|at| (at % 251) as u8).collect();
        let digest = origin.put(futures::stream::iter([Ok(content.clone())]).boxed()).await.unwrap();
        let begin = async || {
            cache
                .download(digest, content.len() as u64, origin.chunk_digests(digest).await.unwrap())
                .await
                .unwrap()
        };
        let mut download = begin().await;
        for (index, sound) in [(0, true), (2, false), (1, true), (2, true)] {
            assert_eq!(download.push(origin.read_chunk(digest, index).await.unwrap()).await.unwrap(), sound);
        }
        download.file.write(2 * CHUNK_BYTES, &[255]).unwrap();
        assert!(!cache.contains(digest));

        let mut download = begin().await;
        assert_eq!(download.have(), 2);
        for index in 2..4 {
            download.push(origin.read_chunk(digest, index).await.unwrap()).await.unwrap();
        }
        download.finish().unwrap();
        assert_eq!(cache.read(digest).unwrap().try_collect::<Vec<_>>().await.unwrap().concat(), content);
    }
}
