//! The owner's controls: `pause.json`, which outlasts the nodelet, and a socket in its folder.

use std::{
    fs,
    io::{self, Read, Write},
    path::Path,
    time::{Duration, SystemTime},
};

use covey_store::record::{self, Record};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
    time::timeout,
};

use crate::linux::with_socket;

pub(crate) const PAUSE: &str = "pause.json";
pub(crate) const SOCKET: &str = "control.sock";
const REPLY_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Serialize, Deserialize)]
struct Pause {
    /// In seconds since 1970. Without it, the pause lasts until it is lifted.
    until: Option<u64>,
}

impl Record for Pause {
    const VERSION: u32 = 2;
    const REMEDY: &str = "`covey resume` removes it";
}

fn unix_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

pub fn pause(folder: &Path, length: Option<Duration>) -> io::Result<()> {
    record::save(
        &folder.join(PAUSE),
        &Pause { until: length.map(|length| (unix_time() + length).as_secs() + 1) },
    )
}

pub fn resume(folder: &Path) -> io::Result<()> {
    fs::remove_file(folder.join(PAUSE))
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Describes the owner's pause, if one holds now. A damaged file counts as a pause, since the owner meant one.
pub fn current_pause(folder: &Path) -> Option<String> {
    let pause: Pause = match record::load(&folder.join(PAUSE)) {
        Ok(pause) => pause?,
        Err(error) => return Some(format!("The owner has paused it. {error}.")),
    };
    match pause.until {
        Some(until) if until <= unix_time().as_secs() => None,
        // The formatter stops at the year 9999.
        Some(until) if until < 1 << 37 => {
            let end = humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_secs(until));
            Some(format!("The owner has paused it until {end}."))
        }
        _ => Some("The owner has paused it until `covey resume`.".into()),
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Request {
    /// The nodelet acts on the folder's files at once, and then describes itself.
    Status = b's',
    /// The nodelet returns its tasks to the hub, and exits.
    Stop = b'q',
}

/// Sends a request to the folder's nodelet, and returns its reply. `None` if no nodelet runs there.
pub fn ask(folder: &Path, request: Request) -> io::Result<Option<String>> {
    let mut socket = match with_socket(folder, SOCKET, std::os::unix::net::UnixStream::connect) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) => {
            return Ok(None);
        }
        socket => socket?,
    };
    let mut reply = String::new();
    socket.set_read_timeout(Some(REPLY_TIMEOUT))?;
    socket.write_all(&[request as u8])?;
    socket
        .read_to_string(&mut reply)
        .map_err(|error| io::Error::other(format!("the nodelet does not answer: {error}")))?;
    Ok(Some(reply))
}

pub(super) fn listen(folder: &Path) -> io::Result<UnixListener> {
    fs::remove_file(folder.join(SOCKET)).ok();
    with_socket(folder, SOCKET, UnixListener::bind)
}

/// The folder may be open to others, so the caller must be its owner, or root.
pub(super) async fn receive(caller: &mut UnixStream) -> Option<Request> {
    caller.peer_cred().ok().filter(|it| [0, rustix::process::getuid().as_raw()].contains(&it.uid()))?;
    let byte = timeout(Duration::from_secs(1), caller.read_u8()).await.ok()?.ok()?;
    [Request::Status, Request::Stop].into_iter().find(|request| *request as u8 == byte)
}

pub(super) fn reply(mut caller: UnixStream, text: String) {
    tokio::spawn(timeout(REPLY_TIMEOUT, async move { caller.write_all(text.as_bytes()).await }));
}
