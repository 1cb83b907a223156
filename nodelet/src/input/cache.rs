//! The cache of inputs: keeping it within its cap, and serving its chunks to the peers that the hub sends here.

use std::{
    collections::BTreeMap,
    io,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use covey_core::{Digest, JobId, PeerKey};
use covey_store::{BlobStream, Blobs};
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};
use tonic::Status;

/// How long the hub's permit lets a peer fetch from this one. The hub renews it every second.
const PERMIT_LIFETIME: Duration = Duration::from_secs(5);
/// How long a request waits for its permit, and then for its chunk.
const WAIT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct InputCache {
    pub blobs: Blobs,
    /// The limit from `--max-cache`.
    max_bytes: u64,
    /// The limit from the owner's and the cluster's terms.
    cap: watch::Sender<Option<u64>>,
    /// The bytes that have come in since the cache was last trimmed.
    untrimmed: Arc<AtomicU64>,
    /// The input that each peer may fetch for a job, and when the hub last said so.
    permits: watch::Sender<BTreeMap<(PeerKey, JobId), (Digest, Instant)>>,
    /// How many chunks each running download has so far.
    downloads: watch::Sender<BTreeMap<Digest, u64>>,
    /// The blob that holds each compiled WebAssembly program, by its worker's key. It is not stored, so that no file
    /// can ever be taken for code that Covey has compiled.
    compiled: watch::Sender<BTreeMap<Bytes, Digest>>,
    /// The part of the cache's room that unpacked images take.
    reserved: Arc<AtomicU64>,
    /// Gives some of that back, and returns whether it could.
    release: Arc<OnceLock<Release>>,
}

type Release = Box<dyn Fn() -> bool + Send + Sync>;

/// Room in the cache for something that is no blob. It is free again once this is dropped.
pub(crate) struct Reservation(InputCache, u64);

impl Reservation {
    pub fn grow(&mut self, bytes: u64) -> io::Result<()> {
        self.0.make_room(bytes, 0)?;
        self.0.reserved.fetch_add(bytes, Relaxed);
        self.1 += bytes;
        Ok(())
    }

    pub fn shrink(&mut self, bytes: u64) {
        self.0.reserved.fetch_sub(bytes, Relaxed);
        self.1 -= bytes;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shrink(self.1);
    }
}

/// The exclusive right to check or download one blob.
pub(super) struct Claim<'a>(&'a InputCache, Digest);

impl Claim<'_> {
    /// Lets other peers fetch the chunks that have arrived so far.
    pub fn offer(&self, chunks: u64) {
        self.0.downloads.send_modify(|downloads| _ = downloads.insert(self.1, chunks));
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.0.downloads.send_modify(|downloads| _ = downloads.remove(&self.1));
    }
}

impl InputCache {
    pub fn new(blobs: Blobs, max_bytes: u64) -> Self {
        Self {
            blobs,
            max_bytes,
            cap: Default::default(),
            untrimmed: Arc::new(u64::MAX.into()),
            permits: Default::default(),
            downloads: Default::default(),
            compiled: Default::default(),
            reserved: Default::default(),
            release: Default::default(),
        }
    }

    pub fn set_cap(&self, bytes: Option<u64>) {
        self.cap.send_replace(bytes);
        bytes.map(|bytes| self.blobs.trim(bytes.saturating_sub(self.reserved_within(bytes))));
    }

    pub fn reserve(&self) -> Reservation {
        Reservation(self.clone(), 0)
    }

    /// `release` is to drop a reservation that is not in use, and say whether there was one.
    pub fn on_shortage(&self, release: impl Fn() -> bool + Send + Sync + 'static) {
        self.release.set(Box::new(release)).ok();
    }

    /// Has reservations dropped until they take at most `bytes`, if that can be. Returns what they then take.
    pub fn reserved_within(&self, bytes: u64) -> u64 {
        while self.reserved.load(Relaxed) > bytes && self.release.get().is_some_and(|release| release()) {}
        self.reserved.load(Relaxed)
    }

    /// Makes room for a blob of `bytes`, of which the cache already holds `present`.
    pub fn make_room(&self, bytes: u64, present: u64) -> io::Result<()> {
        let (max_bytes, limit) = self.limit();
        let reserved = max_bytes.checked_sub(bytes).map_or(0, |room| self.reserved_within(room));
        let room = max_bytes.checked_sub(bytes.saturating_add(reserved)).ok_or_else(|| {
            let [needed, most] =
                [bytes.saturating_add(reserved), max_bytes].map(|bytes| bytes.div_ceil(1 << 20));
            let what = if reserved > 0 { "the images in use and a file need over" } else { "a file needs" };
            io::Error::new(
                io::ErrorKind::StorageFull,
                format!("{what} {needed} MiB, and {limit} is {most} MiB"),
            )
        })?;
        // A trim lists every blob, so it frees some slack, which the next small blobs fill without another trim.
        let (slack, untrimmed) = (max_bytes / 64, self.untrimmed.load(Relaxed).saturating_add(bytes));
        if untrimmed > slack {
            self.blobs.trim(room.saturating_sub(slack).saturating_add(present)).ok();
        }
        self.untrimmed.store(if untrimmed > slack { 0 } else { untrimmed }, Relaxed);
        Ok(())
    }

    pub fn read_compiled(&self, key: &[u8]) -> io::Result<BlobStream> {
        let digest = self.compiled.borrow().get(key).copied().filter(|digest| self.blobs.touch(*digest));
        self.blobs.read(digest.ok_or(io::ErrorKind::NotFound)?)
    }

    pub async fn put_compiled(&self, key: Bytes, bytes: u64, code: BlobStream) -> io::Result<Digest> {
        self.make_room(bytes, 0)?;
        let digest = self.blobs.put(code).await?;
        self.compiled.send_modify(|compiled| {
            compiled.retain(|_, digest| self.blobs.contains(*digest));
            compiled.insert(key, digest);
        });
        Ok(digest)
    }

    /// The most that the cache may hold, and the name of the setting that this comes from.
    fn limit(&self) -> (u64, &'static str) {
        let capped = self.cap.borrow().filter(|cap| *cap < self.max_bytes);
        capped.map_or((self.max_bytes, "this machine's --max-cache"), |cap| {
            (cap, "half of this machine's disk cap")
        })
    }

    pub fn permit(&self, peer: PeerKey, job: JobId, input: Digest) {
        self.permits.send_modify(|permits| {
            permits.retain(|_, (_, since)| since.elapsed() < PERMIT_LIFETIME);
            permits.insert((peer, job), (input, Instant::now()));
        });
    }

    /// Returns a chunk for another peer. It is empty if this peer is still downloading it.
    pub async fn serve(&self, peer: PeerKey, job: JobId, index: u64) -> Result<Bytes, Status> {
        let (name, mut permits, mut downloads) =
            ((peer, job), self.permits.subscribe(), self.downloads.subscribe());
        let permitted = permits.wait_for(|permits| {
            permits.get(&name).is_some_and(|(_, since)| since.elapsed() < PERMIT_LIFETIME)
        });
        let input = timeout(WAIT, permitted).await.ok().and_then(|permits| Some(permits.ok()?[&name].0));
        let input = input.ok_or_else(|| Status::permission_denied("the hub has not sent this key here"))?;
        let arrived = downloads.wait_for(|downloads| downloads.get(&input).is_none_or(|have| index < *have));
        if timeout(WAIT, arrived).await.is_err() {
            return Ok(Bytes::new());
        }
        let chunk = self.blobs.read_chunk(input, index).await.ok().filter(|chunk| !chunk.is_empty());
        chunk.ok_or_else(|| Status::not_found("this peer lacks the chunk"))
    }

    pub(super) async fn claim(&self, input: Digest) -> Claim<'_> {
        let mut downloads = self.downloads.subscribe();
        let try_claim =
            |all: &mut BTreeMap<_, _>| !all.contains_key(&input) && all.insert(input, 0).is_none();
        while !self.downloads.send_if_modified(try_claim) {
            downloads.changed().await.ok();
        }
        Claim(self, input)
    }
}
