//! Jobs' inputs: the cache of them, and handing their chunks to other peers.

mod fetch;

use std::{
    collections::BTreeMap,
    io,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use covey_core::{Digest, JobId, PeerKey};
use covey_store::Blobs;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};
use tonic::Status;

/// How long the hub's word lets a peer fetch. The hub renews it every second.
const PASS: Duration = Duration::from_secs(5);
/// How long a request waits for its pass, and then for its chunk.
const WAIT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Shelf {
    pub cache: Blobs,
    /// From `--max-cache`, and from the terms.
    max_bytes: u64,
    cap: watch::Sender<Option<u64>>,
    /// The bytes that have come in since the cache was last trimmed.
    untrimmed: Arc<AtomicU64>,
    passes: watch::Sender<BTreeMap<(PeerKey, JobId), (Digest, Instant)>>,
    /// How many chunks each download has.
    downloads: watch::Sender<BTreeMap<Digest, u64>>,
}

/// The right to download a blob, which one job has at a time.
struct Claim<'a>(&'a Shelf, Digest);

impl Claim<'_> {
    fn offer(&self, chunks: u64) {
        self.0.downloads.send_modify(|downloads| _ = downloads.insert(self.1, chunks));
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.0.downloads.send_modify(|downloads| _ = downloads.remove(&self.1));
    }
}

impl Shelf {
    pub fn new(cache: Blobs, max_bytes: u64) -> Self {
        Self {
            cache,
            max_bytes,
            cap: Default::default(),
            untrimmed: Arc::new(u64::MAX.into()),
            passes: Default::default(),
            downloads: Default::default(),
        }
    }

    pub fn link(&self, blob: Digest, path: &Path) -> io::Result<()> {
        self.cache.link(blob, path)
    }

    pub fn cap(&self, bytes: Option<u64>) {
        self.cap.send_replace(bytes);
        bytes.map(|bytes| self.cache.trim(bytes));
    }

    /// Makes room for a blob, less the `present` bytes that the cache has of it.
    pub fn make_room(&self, bytes: u64, present: u64) -> io::Result<()> {
        let (max_bytes, limit) = self.limit();
        let room = max_bytes.checked_sub(bytes).ok_or_else(|| {
            let [needed, most] = [bytes, max_bytes].map(|bytes| bytes.div_ceil(1 << 20));
            io::Error::new(
                io::ErrorKind::StorageFull,
                format!("a file needs {needed} MiB, and {limit} is {most} MiB"),
            )
        })?;
        // Trimming looks at every blob, so small ones share a trim, which leaves room for them all.
        let (slack, untrimmed) = (max_bytes / 64, self.untrimmed.load(Relaxed).saturating_add(bytes));
        if untrimmed > slack {
            self.cache.trim(room.saturating_sub(slack).saturating_add(present)).ok();
        }
        self.untrimmed.store(if untrimmed > slack { 0 } else { untrimmed }, Relaxed);
        Ok(())
    }

    /// The most that the cache may hold, and what says so.
    fn limit(&self) -> (u64, &'static str) {
        let capped = self.cap.borrow().filter(|cap| *cap < self.max_bytes);
        capped.map_or((self.max_bytes, "this machine's --max-cache"), |cap| {
            (cap, "half of this machine's disk cap")
        })
    }

    pub fn grant_pass(&self, peer: PeerKey, job: JobId, input: Digest) {
        self.passes.send_modify(|passes| {
            passes.retain(|_, (_, since)| since.elapsed() < PASS);
            passes.insert((peer, job), (input, Instant::now()));
        });
    }

    /// The chunk is empty if it has not arrived here yet.
    pub async fn serve(&self, peer: PeerKey, job: JobId, index: u64) -> Result<Bytes, Status> {
        let (name, mut passes, mut downloads) =
            ((peer, job), self.passes.subscribe(), self.downloads.subscribe());
        let passed =
            passes.wait_for(|passes| passes.get(&name).is_some_and(|(_, since)| since.elapsed() < PASS));
        let input = timeout(WAIT, passed).await.ok().and_then(|passes| Some(passes.ok()?[&name].0));
        let input = input.ok_or_else(|| Status::permission_denied("the hub has not sent this key here"))?;
        let arrived = downloads.wait_for(|downloads| downloads.get(&input).is_none_or(|have| index < *have));
        if timeout(WAIT, arrived).await.is_err() {
            return Ok(Bytes::new());
        }
        let chunk = self.cache.read_chunk(input, index).await.ok().filter(|chunk| !chunk.is_empty());
        chunk.ok_or_else(|| Status::not_found("this peer lacks the chunk"))
    }

    async fn claim(&self, input: Digest) -> Claim<'_> {
        let mut downloads = self.downloads.subscribe();
        let try_claim =
            |all: &mut BTreeMap<_, _>| !all.contains_key(&input) && all.insert(input, 0).is_none();
        while !self.downloads.send_if_modified(try_claim) {
            downloads.changed().await.ok();
        }
        Claim(self, input)
    }
}
