//! Blobs piece by piece, as they travel between machines.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom},
    os::unix::fs::FileExt,
    path::PathBuf,
    sync::Arc,
};

use bytes::Bytes;
use covey_core::{Digest, swarm::CHUNK_BYTES};
use tokio::task::spawn_blocking;

use crate::{Blobs, blobs::remove_damaged, folder};

fn read_chunk(mut file: &File, index: u64) -> io::Result<Vec<u8>> {
    let mut data = Vec::with_capacity(CHUNK_BYTES as usize);
    file.seek(SeekFrom::Start(index.saturating_mul(CHUNK_BYTES)))?;
    file.take(CHUNK_BYTES).read_to_end(&mut data)?;
    Ok(data)
}

impl Blobs {
    /// The digest of each chunk. Fails if the blob is damaged.
    pub async fn chunk_digests(&self, digest: Digest) -> io::Result<Vec<Digest>> {
        self.fetch(digest).await?;
        let path = self.path(digest);
        let file = File::open(&path).map_err(|error| folder::at(&path, error))?;
        let hash = move || {
            let (mut whole, mut digests) = (blake3::Hasher::new(), Vec::new());
            for index in 0..file.metadata()?.len().div_ceil(CHUNK_BYTES) {
                let data = read_chunk(&file, index)?;
                whole.update(&data);
                digests.push(Digest::of(&data));
            }
            (digest == whole.finalize().into()).then_some(digests).ok_or_else(|| remove_damaged(&path))
        };
        spawn_blocking(hash).await?
    }

    /// A chunk of a blob, which must have the digest `expected`.
    pub async fn read_checked_chunk(
        &self,
        digest: Digest,
        index: u64,
        expected: Digest,
    ) -> io::Result<Bytes> {
        self.fetch(digest).await?;
        let path = self.path(digest);
        let read = move || {
            let data = read_chunk(&File::open(&path).map_err(|error| folder::at(&path, error))?, index)?;
            (Digest::of(&data) == expected).then(|| data.into()).ok_or_else(|| remove_damaged(&path))
        };
        spawn_blocking(read).await?
    }

    /// A chunk of a blob or of its download, unchecked.
    pub async fn read_chunk(&self, digest: Digest, index: u64) -> io::Result<Bytes> {
        self.fetch(digest).await?;
        // In this order, a download that ends meanwhile is not missed.
        let file = File::open(self.download_path(digest)).or_else(|_| File::open(self.path(digest)))?;
        Ok(spawn_blocking(move || read_chunk(&file, index)).await??.into())
    }

    /// Begins a download of chunks with these digests, or goes on from the sound chunks of an earlier one.
    pub async fn download(&self, digest: Digest, bytes: u64, chunks: Vec<Digest>) -> io::Result<Download> {
        let (path, target) = (self.download_path(digest), self.path(digest));
        let open = move || {
            let file = File::options().read(true).write(true).create(true).truncate(false).open(&path)?;
            let is_sound = |(index, digest): &(u64, &Digest)| {
                read_chunk(&file, *index).is_ok_and(|data| Digest::of(&data) == **digest)
            };
            let have = (0..).zip(&chunks).take_while(is_sound).count();
            // The whole length counts against the cache's cap from the start.
            file.set_len(bytes)?;
            Ok(Download { file: file.into(), path, target, chunks, have })
        };
        spawn_blocking(open).await?
    }

    /// How much of the cache an unfinished download of the blob takes.
    pub fn download_size(&self, digest: Digest) -> u64 {
        let file = File::open(self.download_path(digest));
        // It counts as used now, so that making room for the rest does not remove it.
        let touched =
            file.and_then(|file| file.set_modified(std::time::SystemTime::now()).and(file.metadata()));
        touched.map_or(0, |metadata| metadata.len())
    }

    fn download_path(&self, digest: Digest) -> PathBuf {
        self.path(digest).with_extension("part")
    }
}

/// A blob that is arriving. Dropping it keeps what has arrived.
pub struct Download {
    file: Arc<File>,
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
        let store = move || (Some(Digest::of(&data)) == expected).then(|| file.write_all_at(&data, offset));
        let stored = spawn_blocking(store).await?.transpose()?.is_some();
        self.have += usize::from(stored);
        Ok(stored)
    }

    /// Only for a download that is whole.
    pub fn finish(self) -> io::Result<()> {
        fs::rename(self.path, self.target)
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
        download.file.write_all_at(&[255], 2 * CHUNK_BYTES).unwrap();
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
