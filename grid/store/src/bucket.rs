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
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    sync::Semaphore,
    time::{sleep, timeout},
};

use crate::BlobStream;

/// Callers try again themselves, and report the trouble meanwhile.
const RETRYING: Duration = Duration::from_secs(10);
const DELETES: usize = 8;
/// The pause between them doubles from a second, so together they outlast an outage of an hour.
const DELETE_TRIES: u32 = 13;
/// How long the server may be silent.
const SILENCE: Duration = Duration::from_secs(60);
const PART_BYTES: usize = 10 << 20;
const PARTS_AT_ONCE: usize = 4;
/// An upload that is slower than this counts as stalled. The server says nothing until it has a whole part.
const SLOWEST_BYTES_PER_SECOND: u64 = 16 << 10;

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
    /// The same bucket without a read timeout, which would cover the sending of a whole part.
    uploads: Arc<dyn ObjectStore>,
    silence: Duration,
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
        Self::with(AmazonS3Builder::from_env(), url, SILENCE)
    }

    fn with(builder: AmazonS3Builder, url: &str, silence: Duration) -> io::Result<Self> {
        let place = url.strip_prefix("s3://").ok_or_else(|| io::Error::other("write s3://BUCKET/PREFIX"))?;
        let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
        let builder = builder
            .with_bucket_name(bucket)
            // Google's storage lacks it, and blobs are deleted one by one anyway.
            .with_config(AmazonS3ConfigKey::DisableBulkDelete, "true")
            .with_retry(RetryConfig { retry_timeout: RETRYING, ..RetryConfig::default() })
            // The default limits a whole transfer to 30 s.
            .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), "6h");
        let read_timeout = AmazonS3ConfigKey::Client(ClientConfigKey::ReadTimeout);
        let store =
            builder.clone().with_config(read_timeout, format!("{}ms", silence.as_millis())).build()?;
        let folder = Path::parse(prefix).map_err(io::Error::other)?.join("v1");
        Ok(Self {
            store: Arc::new(store),
            uploads: Arc::new(builder.build()?),
            silence,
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
        let mut writer = BufWriter::with_capacity(self.uploads.clone(), name.clone(), PART_BYTES)
            .with_max_concurrency(PARTS_AT_ONCE);
        let mut file = tokio::fs::File::open(file).await?;
        let bytes = file.metadata().await?.len();
        // No step waits for more than the parts that are under way, and the one that is being filled.
        let under_way = bytes.min(((PARTS_AT_ONCE + 1) * PART_BYTES) as u64);
        let limit = self.silence + Duration::from_secs(under_way / SLOWEST_BYTES_PER_SECOND);
        let stalled = |_| io::Error::new(io::ErrorKind::TimedOut, "an upload to the bucket has stalled");
        let copied = async {
            let mut copy_part =
                async || tokio::io::copy(&mut (&mut file).take(PART_BYTES as u64), &mut writer).await;
            while timeout(limit, copy_part()).await.map_err(stalled)?? > 0 {}
            Ok(())
        };
        if let Err(error) = copied.await {
            timeout(self.silence, writer.abort()).await.ok();
            return Err(error);
        }
        timeout(limit, writer.shutdown()).await.map_err(stalled)??;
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
                for pause in (0..DELETE_TRIES).map(|tries| Duration::from_secs(1 << tries)) {
                    let delete = async {
                        let _permit = bucket.deleting.acquire().await;
                        bucket.store.delete(&copy).await
                    };
                    if matches!(delete.await, Ok(()) | Err(object_store::Error::NotFound { .. })) {
                        break;
                    }
                    sleep(pause).await;
                }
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

#[cfg(test)]
mod tests {
    use std::{
        io::{BufRead, BufReader, Read, Write},
        net::TcpListener,
        thread,
    };

    use super::*;

    const SHORT_SILENCE: Duration = Duration::from_secs(2);

    /// A server that lacks bulk deletes, as Google's does, and takes longer than [`SHORT_SILENCE`] over a large upload.
    fn slow_server() -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        thread::spawn(move || {
            for mut socket in listener.incoming().flatten() {
                let mut reader = BufReader::new(&socket);
                let head = Vec::from_iter(
                    (&mut reader).lines().map_while(Result::ok).take_while(|it| !it.is_empty()),
                );
                let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
                if io::copy(&mut reader.take(length.unwrap_or(0)), &mut io::sink()).unwrap() > 1000 {
                    thread::sleep(SHORT_SILENCE * 3 / 2);
                }
                let status = if head[0].starts_with("POST") { "400 Bad Request" } else { "200 OK" };
                let body = "<ListBucketResult></ListBucketResult>";
                let fields = format!("ETag: 1\r\nConnection: close\r\nContent-Length: {}", body.len());
                write!(socket, "HTTP/1.1 {status}\r\n{fields}\r\n\r\n{body}").ok();
            }
        });
        format!("http://{address}")
    }

    #[tokio::test]
    async fn a_slow_server_without_bulk_deletes_will_do() {
        #[expect(deprecated, reason = "the rest of Covey uses ring too")]
        rustls::crypto::ring::default_provider().install_default().ok();
        let builder = AmazonS3Builder::new()
            .with_endpoint(slow_server())
            .with_allow_http(true)
            .with_skip_signature(true);
        let bucket = Bucket::with(builder, "s3://grid/prefix", SHORT_SILENCE).unwrap();
        bucket.check().await.unwrap();
        let (mut file, digest) = (tempfile::NamedTempFile::new().unwrap(), Digest::of(b""));
        file.write_all(&[7; 1 << 20]).unwrap();
        bucket.put(digest, file.path()).await.unwrap();
        assert_eq!(bucket.size(digest), Some(1 << 20));
    }
}
