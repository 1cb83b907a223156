//! The images that are unpacked on this machine. They share the cache's room with its blobs.
//!
//! They last only as long as the nodelet runs. After a restart they are unpacked again from the checked blobs, so no
//! task ever runs on files that a crash has damaged.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom},
    path::{Component, Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard},
    thread,
};

use covey_core::Digest;
use covey_host::Unpacker;
use covey_platform::files;
use covey_proto::v1;
use prost::Message;
use tokio::{
    sync::{OnceCell, oneshot},
    time::Instant,
};

use crate::input::{Fetcher, Input, Reservation};

/// Room is taken from the cache in steps of this size.
const STEP_BYTES: u64 = 8 << 20;
/// No Python environment may be mounted there.
const RESERVED: [&str; 4] = ["/covey", "/dev", "/proc", "/sys"];
const MAX_PATHS: usize = 8;

/// A worker that runs in an image holds this. The folder goes with the last holder.
pub(crate) struct Unpacked {
    pub root: PathBuf,
    room: Reservation,
}

impl Drop for Unpacked {
    fn drop(&mut self) {
        // An image of many files takes seconds to delete, in which the nodelet must go on answering.
        let root = std::mem::take(&mut self.root);
        let remove = move || {
            covey_host::give_way();
            files::remove_all(&root).ok();
        };
        thread::Builder::new().spawn(remove).ok();
    }
}

/// Each image, with when it was last asked for.
type Known = BTreeMap<Digest, (Instant, Arc<OnceCell<Arc<Unpacked>>>)>;

#[derive(Clone)]
pub(crate) struct Images {
    folder: PathBuf,
    fetcher: Fetcher,
    known: Arc<Mutex<Known>>,
}

impl Images {
    /// The images go into `folder`, whose path must have no symbolic link.
    pub fn new(folder: PathBuf, fetcher: Fetcher) -> Self {
        let known = Arc::<Mutex<Known>>::default();
        let weak = Arc::downgrade(&known);
        fetcher.cache.on_shortage(move || weak.upgrade().is_some_and(|known| remove_oldest(&known)));
        Self { folder, fetcher, known }
    }

    /// An error of the kind `InvalidData` is the image's own.
    pub async fn get(&self, image: &v1::Image) -> io::Result<Arc<Unpacked>> {
        let id =
            Digest::of(&v1::Image { layers: image.layers.clone(), ..Default::default() }.encode_to_vec());
        let cell = {
            let mut known = lock(&self.known);
            let (asked, cell) = known.entry(id).or_insert_with(|| (Instant::now(), Arc::default()));
            *asked = Instant::now();
            cell.clone()
        };
        cell.get_or_try_init(|| self.unpack(&image.layers)).await.cloned()
    }

    async fn unpack(&self, layers: &[v1::Layer]) -> io::Result<Arc<Unpacked>> {
        let root = self.folder.join(format!("{:x}", fastrand::u64(..)));
        fs::create_dir_all(&root)?;
        let mut unpacked = Unpacked { root, room: self.fetcher.cache.reserve() };
        for layer in layers {
            // A layer that cannot be had is no fault of the image.
            let content = self.open(layer, &unpacked.root).await.map_err(io::Error::other)?;
            let (done, outcome) = oneshot::channel();
            // A thread of its own can give way to the owner's programs.
            thread::Builder::new().spawn(move || {
                covey_host::give_way();
                let (unpacker, mut spare) = (Unpacker::open(&unpacked.root), 0);
                let mut charge = |bytes: u64| {
                    if bytes > spare {
                        unpacked.room.grow(bytes.max(STEP_BYTES))?;
                        spare += bytes.max(STEP_BYTES);
                    }
                    spare -= bytes;
                    if done.is_closed() { Err(io::ErrorKind::ConnectionAborted.into()) } else { Ok(()) }
                };
                let added = unpacker.and_then(|mut it| it.add(content, &mut charge));
                unpacked.room.shrink(spare);
                done.send(added.map(|()| unpacked)).ok();
            })?;
            unpacked = outcome.await.map_err(io::Error::other)??;
        }
        Ok(unpacked.into())
    }

    /// The file stays readable if the cache drops the blob meanwhile.
    async fn open(&self, layer: &v1::Layer, root: &Path) -> io::Result<Box<dyn Read + Send>> {
        let data = layer.blob.clone().unwrap_or_default();
        let Some(digest) = data.blob() else {
            let rest = data.inline.get(layer.offset as usize..).unwrap_or_default();
            return Ok(Box::new(io::Cursor::new(rest.to_vec()).take(layer.bytes)));
        };
        let (input, link) = (Input::of_blob(digest, data.bytes), root.with_extension("layer"));
        self.fetcher.ensure_cached(&input).await?;
        self.fetcher.cache.blobs.link(digest, &link)?;
        let opened = File::open(&link);
        fs::remove_file(&link)?;
        self.fetcher.seed(&input).await;
        opened.and_then(|mut file| {
            file.seek(SeekFrom::Start(layer.offset)).map(|_| Box::new(file.take(layer.bytes)) as _)
        })
    }
}

fn lock(known: &Mutex<Known>) -> MutexGuard<'_, Known> {
    known.lock().expect("a panic ends the process")
}

/// Removes the image that has gone unused for longest. Returns false if all are in use.
fn remove_oldest(known: &Mutex<Known>) -> bool {
    let mut known = lock(known);
    let is_unused = |cell: &Arc<OnceCell<Arc<Unpacked>>>| {
        Arc::strong_count(cell) == 1 && cell.get().is_none_or(|it| Arc::strong_count(it) == 1)
    };
    let oldest = known
        .iter()
        .filter(|(_, (_, cell))| is_unused(cell))
        .min_by_key(|(_, (asked, _))| *asked)
        .map(|(id, _)| *id);
    oldest.and_then(|id| known.remove(&id)).is_some()
}

impl Unpacked {
    /// Where each of a Python environment's folders is. A symbolic link on the way could lead to the owner's files.
    pub fn sources(&self, paths: &[String]) -> io::Result<BTreeMap<String, String>> {
        let source = |name: &String| {
            let path = Path::new(name);
            let source = self.root.join(path.strip_prefix("/").ok()?);
            let is_plain = path.components().skip(1).all(|part| matches!(part, Component::Normal(_)))
                && path.parent().is_some();
            let is_free = !RESERVED.iter().any(|it| path.starts_with(it))
                && !["/tmp", "/work"].map(Path::new).contains(&path);
            let is_sound = is_plain && is_free && source.is_dir() && source.canonicalize().ok()? == source;
            (is_sound && paths.len() <= MAX_PATHS).then_some((name.clone(), source.to_str()?.into()))
        };
        let refusal =
            |name| io::Error::new(io::ErrorKind::InvalidData, format!("it cannot have the folder {name:?}"));
        paths.iter().map(|name| source(name).ok_or_else(|| refusal(name))).collect()
    }
}
