//! Finding the machine's X servers and Wayland compositors, and watching one for input.

use std::{
    collections::BTreeSet,
    env, fs, io,
    net::Shutdown,
    os::unix::{
        fs::{FileTypeExt, MetadataExt},
        net::UnixStream,
    },
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use tokio::sync::watch;

use super::{Reading, wayland, x11};

/// A display that has just been found counts as in use for this long, so that work does not start before it answers.
const FIRST_ANSWER: Duration = Duration::from_secs(5);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Display {
    pub(super) user: u32,
    pub(super) socket: PathBuf,
    pub(super) protocol: Protocol,
    /// The secrets that may open an X server.
    pub(super) cookies: Vec<Vec<u8>>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Protocol {
    Wayland,
    X11,
}

/// The sockets in a folder whose names are `prefix` and a number: each with that number and its owner.
pub(super) fn numbered_sockets(folder: &Path, prefix: &str) -> Vec<(PathBuf, u32, u32)> {
    let numbered = |entry: fs::DirEntry| {
        let number = entry.file_name().to_str()?.strip_prefix(prefix)?.parse().ok()?;
        let metadata = entry.metadata().ok().filter(|it| it.file_type().is_socket())?;
        Some((entry.path(), number, metadata.uid()))
    };
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(numbered).collect()
}

impl Display {
    /// Those that this process may see. It can block.
    pub fn find_all() -> BTreeSet<Self> {
        let runtime_folders = fs::read_dir("/run/user").into_iter().flatten().flatten().map(|it| it.path());
        let sockets = runtime_folders
            .chain(env::var_os("XDG_RUNTIME_DIR").map(Into::into))
            .flat_map(|folder| numbered_sockets(&folder, "wayland-"));
        let mut all = BTreeSet::from_iter(sockets.map(|(socket, _, user)| Self {
            user,
            socket,
            protocol: Protocol::Wayland,
            cookies: Vec::new(),
        }));
        all.extend(x11::find_all(|owner| all.iter().any(|wayland| wayland.user == owner)));
        all
    }

    /// It fails at once for a server that takes no more connections, where an ordinary `connect` would wait.
    pub(super) fn connect(&self) -> io::Result<UnixStream> {
        let socket = net::socket_with(
            AddressFamily::UNIX,
            SocketType::STREAM,
            SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
            None,
        )?;
        net::connect(&socket, &SocketAddrUnix::new(&self.socket)?)?;
        let stream = UnixStream::from(socket);
        stream.set_nonblocking(false).map(|()| stream)
    }
}

/// Watches one display on a thread of its own, since a display can hang.
pub(crate) struct Watcher {
    user: u32,
    started: Instant,
    has_input: watch::Receiver<Option<Result<bool, String>>>,
    /// The connection to a compositor.
    stream: Option<UnixStream>,
}

impl Watcher {
    /// `None` if nothing serves the display's socket. Input counts for `idle_after`. `last` holds until it answers.
    pub fn start(
        display: &Display,
        idle_after: Duration,
        last: Option<Result<bool, String>>,
    ) -> Option<Self> {
        let (stream, display) = (display.connect().ok()?, display.clone());
        let stream = Some(stream).filter(|_| display.protocol == Protocol::Wayland);
        let theirs = stream.as_ref().map(UnixStream::try_clone).transpose().ok()?;
        let (user, (sender, has_input)) = (display.user, watch::channel(last));
        let watch = move || {
            let report = |has_input| sender.send(Some(Ok(has_input))).is_ok();
            let ended = match theirs {
                Some(compositor) => wayland::watch(compositor, idle_after, report),
                None => x11::watch(&display, idle_after, report),
            };
            sender.send_replace(ended.err().map(|error| Err(error.to_string())));
        };
        thread::Builder::new().name("display".into()).spawn(watch).ok()?;
        Some(Self { user, started: Instant::now(), has_input, stream })
    }

    pub fn read(&self) -> Reading {
        let unanswered = || {
            if self.started.elapsed() < FIRST_ANSWER { Ok(true) } else { Err("it does not answer".into()) }
        };
        Reading { user: self.user, has_input: self.has_input.borrow().clone().unwrap_or_else(unanswered) }
    }

    pub fn has_ended(&self) -> bool {
        self.has_input.has_changed().is_err()
    }
}

/// Ends the thread, which may be waiting for the compositor.
impl Drop for Watcher {
    fn drop(&mut self) {
        self.stream.iter().for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
    }
}
