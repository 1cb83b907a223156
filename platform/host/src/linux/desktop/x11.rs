//! Asking an X server for the time since the last input, through its screen saver extension.

use std::{
    collections::BTreeMap,
    error::Error,
    ffi::OsStr,
    fs::File,
    io::Read,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use bytes::Buf;
use x11rb::{
    connection::Connection,
    protocol::screensaver::ConnectionExt,
    rust_connection::{DefaultStream, RustConnection},
};

use super::display::{Display, Protocol, numbered_sockets};

const POLL: Duration = Duration::from_millis(250);
const COOKIE: &[u8] = b"MIT-MAGIC-COOKIE-1";
const MAX_AUTHORITY_BYTES: u64 = 64 << 10;

/// A display's user and its authority file are known only from
/// the variables of the programs that use it.
pub(super) fn find_all(has_compositor: impl Fn(u32) -> bool) -> Vec<Display> {
    let sockets = numbered_sockets("/tmp/.X11-unix".as_ref(), "X");
    if sockets.is_empty() {
        return Vec::new();
    }
    let (mut authorities, mut inside_wayland) = (BTreeMap::new(), Vec::new());
    for process in procfs::process::all_processes().into_iter().flatten().flatten() {
        let (Ok(user), Ok(variables)) = (process.uid(), process.environ()) else { continue };
        let variable = |name| variables.get(OsStr::new(name));
        let number = variable("DISPLAY")
            .and_then(|it| it.to_str()?.strip_prefix(':')?.split('.').next()?.parse().ok());
        let usual = || Some(Path::new(variable("HOME")?).join(".Xauthority"));
        if let Some((socket, number, owner)) = sockets.iter().find(|it| Some(it.1) == number) {
            inside_wayland
                .extend(variable("WAYLAND_DISPLAY").filter(|_| has_compositor(*owner)).map(|_| *number));
            let authority = || variable("XAUTHORITY").map(PathBuf::from).or_else(usual).unwrap_or_default();
            authorities.entry((user, socket, *number)).or_insert_with(authority);
        }
    }
    // The X server of a Wayland session sees only some of the input, and would be started by a connection.
    authorities.retain(|(.., number), _| !inside_wayland.contains(number));
    // What a user runs through sudo is on that user's display.
    let of_users = Vec::from_iter(authorities.keys().filter(|it| it.0 != 0).map(|it| it.2));
    authorities.retain(|(user, _, number), _| *user != 0 || !of_users.contains(number));
    let display = |((user, socket, number), authority): ((u32, &PathBuf, u32), PathBuf)| {
        let cookies = cookies(&read_as(user, &authority).unwrap_or_default(), number);
        Display { user, socket: socket.clone(), protocol: Protocol::X11, cookies }
    };
    authorities.into_iter().map(display).collect()
}

/// A nodelet that is root must not read another's file because a user's variable names it.
fn read_as(user: u32, path: &Path) -> Option<Vec<u8>> {
    let is_theirs = |metadata: std::fs::Metadata| metadata.is_file() && metadata.uid() == user;
    path.metadata().ok().filter(|it| is_theirs(it.clone()))?;
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path).ok()?;
    let mut bytes = Vec::new();
    file.metadata().ok().filter(|it| is_theirs(it.clone()))?;
    file.take(MAX_AUTHORITY_BYTES).read_to_end(&mut bytes).ok().map(|_| bytes)
}

/// An authority file's cookies for a display. x11rb reads only the file that this process's own variables name.
///
/// An entry is a family of two bytes, and then an address, a display, a method and a secret, each after its length.
fn cookies(mut file: &[u8], number: u32) -> Vec<Vec<u8>> {
    let mut entry = || {
        file.try_get_u16().ok()?;
        let mut field = || {
            let length = file.try_get_u16().ok()?;
            file.split_off(..usize::from(length))
        };
        Some([field()?, field()?, field()?, field()?])
    };
    let is_ours = |display: &[u8]| display.is_empty() || display == number.to_string().as_bytes();
    std::iter::from_fn(&mut entry)
        .filter(|[_, display, method, _]| is_ours(display) && *method == COOKIE)
        .map(|[.., secret]| secret.into())
        .collect()
}

/// Tells `report` whether there has been input within `idle_after`, until that returns false.
pub(super) fn watch(
    display: &Display,
    idle_after: Duration,
    report: impl Fn(bool) -> bool,
) -> Result<(), Box<dyn Error>> {
    let open = |method: &[u8], secret: &[u8]| -> Result<_, Box<dyn Error>> {
        let (stream, _) = DefaultStream::from_unix_stream(display.connect()?)?;
        Ok(RustConnection::connect_to_stream_with_auth_info(stream, 0, method.into(), secret.into())?)
    };
    // A home folder that several machines share has a cookie for the same display on each of them.
    let server = display
        .cookies
        .iter()
        .find_map(|secret| open(COOKIE, secret).ok())
        .map_or_else(|| open(b"", b""), Ok)?;
    let root = server.setup().roots.first().ok_or("it has no screen")?.root;
    loop {
        let since = server.screensaver_query_info(root)?.reply()?.ms_since_user_input;
        // The server sends every client some events, which would otherwise pile up.
        while server.poll_for_event()?.is_some() {}
        if !report(Duration::from_millis(since.into()) < idle_after) {
            return Ok(());
        }
        thread::sleep(POLL);
    }
}
