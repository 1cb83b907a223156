//! The owner's controls: `pause.json`, which outlasts the nodelet, and a socket in its folder.

use std::{
    fs,
    io::{self, Read, Write},
    path::Path,
    time::{Duration, SystemTime},
};

use covey_platform::{
    control::{Listener, connect},
    stream::AsyncStream,
};
use covey_store::record::{self, Record};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::timeout,
};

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
    let Some(mut socket) = connect(folder, SOCKET, REPLY_TIMEOUT)? else { return Ok(None) };
    let mut reply = String::new();
    socket.write_all(&[request as u8])?;
    socket
        .read_to_string(&mut reply)
        .map_err(|error| io::Error::other(format!("the nodelet does not answer: {error}")))?;
    Ok(Some(reply))
}

pub(super) fn listen(folder: &Path) -> io::Result<Listener> {
    Listener::bind(folder, SOCKET)
}

pub(super) async fn receive(caller: &mut AsyncStream) -> Option<Request> {
    let byte = timeout(Duration::from_secs(1), caller.read_u8()).await.ok()?.ok()?;
    [Request::Status, Request::Stop].into_iter().find(|request| *request as u8 == byte)
}

pub(super) fn reply(mut caller: AsyncStream, text: String) {
    tokio::spawn(timeout(REPLY_TIMEOUT, async move { caller.write_all(text.as_bytes()).await }));
}
