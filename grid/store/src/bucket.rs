//! Blobs on S3. Only the leader uses the bucket, so it lists it once and then keeps its own index.
//!
//! Every upload gets a name of its own, `v1/DIGEST.SUFFIX`. So a delete that arrives late, or from a
//! deposed leader, can only hit a copy that the collector chose, and never one that was stored since.

use std::{
    collections::BTreeMap,
    io,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, SystemTime},
};

use covey_core::Digest;
use futures::{StreamExt, TryStreamExt};
use object_store::{
    ClientConfigKey, ObjectStore, ObjectStoreExt, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey},
    buffered::BufWriter,
    path::Path,
};
use tokio::{io::AsyncWriteExt, sync::Semaphore};

use crate::BlobStream;

/// Callers try again themselves, and report the trouble meanwhile.
const RETRYING: Duration = Duration::from_secs(10);
const DELETES: usize = 8;

#[derive(Debug)]
struct Entry {
    copies: Vec<Path>,
    bytes: u64,
    used: SystemTime,
    /// An earlier leader's copy may be one that it is about to delete.
    is_ours: bool,
    fetching: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Debug)]
pub struct Bucket {
    store: Arc<dyn ObjectStore>,
    folder: Path,
    index: Mutex<BTreeMap<Digest, Entry>>,
    deleting: Semaphore,
}

pub(crate) fn missing(digest: Digest) -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, format!("the bucket has no sound copy of blob {digest}"))
}

impl Bucket {
    /// `url` is `s3://BUCKET/PREFIX`. The endpoint and the credentials come from the `AWS_*` variables.
    /// The process must have a default provider for rustls.
    pub fn new(url: &str) -> io::Result<Self> {
        let place = url.strip_prefix("s3://").ok_or_else(|| io::Error::other("write s3://BUCKET/PREFIX"))?;
        let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
        let store = AmazonS3Builder::from_env()
            .with_bucket_name(bucket)
            .with_retry(RetryConfig { retry_timeout: RETRYING, ..RetryConfig::default() })
            // The default limits a whole transfer to 30 s.
            .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), "6h")
            .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::ReadTimeout), "60s")
            .build()?;
        let folder = Path::parse(prefix).map_err(io::Error::other)?.join("v1");
        Ok(Self {
            store: Arc::new(store),
            folder,
            index: Mutex::default(),
            deleting: Semaphore::new(DELETES),
        })
    }

    /// Fails unless the bucket can be written, listed and deleted from.
    pub async fn check(&self) -> io::Result<()> {
        let probe = self.folder.clone().join(format!("probe.{:x}", fastrand::u64(..)));
        self.store.put(&probe, "".into()).await?;
        self.store.delete(&probe).await?;
        Ok(self.store.list(Some(&probe)).try_next().await.map(drop)?)
    }

    pub(crate) async fn list(&self) -> io::Result<()> {
        let mut objects = self.store.list(Some(&self.folder));
        while let Some(object) = objects.try_next().await? {
            let stem = object.location.filename().and_then(|name| name.split('.').next()).unwrap_or_default();
            if let Ok(digest) = format!("blake3:{stem}").parse() {
                self.add(digest, object.location, object.size, false);
            }
        }
        Ok(())
    }

    pub(crate) fn size(&self, digest: Digest) -> Option<u64> {
        self.index().get(&digest).map(|entry| entry.bytes)
    }

    pub(crate) fn touch(&self, digest: Digest) -> bool {
        self.index().get_mut(&digest).map(|entry| entry.used = SystemTime::now()).is_some()
    }

    pub(crate) fn unused_since(&self, time: SystemTime) -> Vec<Digest> {
        self.index().iter().filter(|(_, entry)| entry.used < time).map(|(digest, _)| *digest).collect()
    }

    /// Held by whoever fetches the blob.
    pub(crate) fn turn(&self, digest: Digest) -> io::Result<Arc<tokio::sync::Mutex<()>>> {
        self.index().get(&digest).map(|entry| entry.fetching.clone()).ok_or_else(|| missing(digest))
    }

    pub(crate) async fn put(&self, digest: Digest, file: &std::path::Path) -> io::Result<()> {
        if self.touch(digest) && self.index().get(&digest).is_some_and(|entry| entry.is_ours) {
            return Ok(());
        }
        let name = self.folder.clone().join(format!("{}.{:x}", digest.hex(), fastrand::u64(..)));
        let mut writer = BufWriter::new(self.store.clone(), name.clone()).with_max_concurrency(4);
        let bytes = match tokio::io::copy(&mut tokio::fs::File::open(file).await?, &mut writer).await {
            Ok(bytes) => bytes,
            Err(error) => {
                writer.abort().await.ok();
                return Err(error);
            }
        };
        writer.shutdown().await?;
        self.add(digest, name, bytes, true);
        Ok(())
    }

    /// One of the blob's copies, unchecked.
    pub(crate) async fn get(&self, digest: Digest) -> io::Result<(Path, BlobStream)> {
        loop {
            let copy = self.index().get(&digest).and_then(|entry| entry.copies.last().cloned());
            let copy = copy.ok_or_else(|| missing(digest))?;
            match self.store.get(&copy).await {
                Err(object_store::Error::NotFound { .. }) => self.forget(digest, &copy),
                found => return Ok((copy, found?.into_stream().map_err(Into::into).boxed())),
            }
        }
    }

    /// The objects go in the background. What that misses, the next leader finds.
    pub(crate) fn delete(self: &Arc<Self>, digest: Digest) {
        let entry = self.index().remove(&digest);
        for copy in entry.into_iter().flat_map(|entry| entry.copies) {
            let bucket = self.clone();
            tokio::spawn(async move {
                let _permit = bucket.deleting.acquire().await;
                bucket.store.delete(&copy).await
            });
        }
    }

    /// For a copy that is gone or damaged. The next writer of the blob uploads it again.
    pub(crate) fn forget(&self, digest: Digest, copy: &Path) {
        let mut index = self.index();
        let Some(entry) = index.get_mut(&digest) else { return };
        entry.copies.retain(|other| other != copy);
        entry.is_ours = false;
        if entry.copies.is_empty() {
            index.remove(&digest);
        }
    }

    fn add(&self, digest: Digest, name: Path, bytes: u64, is_ours: bool) {
        let (mut index, used) = (self.index(), SystemTime::now());
        let fresh = || Entry { copies: Vec::new(), bytes, used, is_ours, fetching: Arc::default() };
        let entry = index.entry(digest).or_insert_with(fresh);
        entry.copies.push(name);
        entry.is_ours |= is_ours;
    }

    fn index(&self) -> MutexGuard<'_, BTreeMap<Digest, Entry>> {
        self.index.lock().expect("a panic ends the process")
    }
}
