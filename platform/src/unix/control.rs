use std::{fs, io, path::Path, time::Duration};

use tokio::net::UnixListener;

use super::{
    stream::{AsyncStream, Stream},
    with_socket,
};

pub struct Listener(UnixListener);

impl Listener {
    /// It takes the place of an earlier listener's file.
    pub fn bind(folder: &Path, name: &str) -> io::Result<Self> {
        fs::remove_file(folder.join(name)).ok();
        with_socket(folder, name, UnixListener::bind).map(Self)
    }

    /// It loses no caller if it is cancelled.
    pub async fn accept(&mut self) -> io::Result<AsyncStream> {
        loop {
            let (caller, _) = self.0.accept().await?;
            // The folder may be open to others, so the caller must be its owner, or root.
            if caller.peer_cred().is_ok_and(|it| [0, rustix::process::getuid().as_raw()].contains(&it.uid()))
            {
                return Ok(caller);
            }
        }
    }
}

/// `None` if nobody listens. Each read of the stream fails after `timeout`.
pub fn connect(folder: &Path, name: &str, timeout: Duration) -> io::Result<Option<Stream>> {
    match with_socket(folder, name, Stream::connect) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) => {
            Ok(None)
        }
        socket => socket.and_then(|socket| socket.set_read_timeout(Some(timeout)).map(|()| Some(socket))),
    }
}
