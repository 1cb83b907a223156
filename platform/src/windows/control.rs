//! The socket is a named pipe with the folder's own access list. A file in the folder holds its name.

use std::{fs, io, path::Path, time::Duration};

use super::{
    pipe::{AsyncListener, Pipe},
    security::Descriptor,
    stream::{AsyncStream, Stream},
};

pub struct Listener(AsyncListener);

impl Listener {
    pub fn bind(folder: &Path, name: &str) -> io::Result<Self> {
        let pipe = format!(r"\\.\pipe\covey-{:x}", fastrand::u128(..));
        let listener = AsyncListener::bind(pipe.clone(), Descriptor::of(folder)?.without_owner()?)?;
        fs::write(folder.join(name), pipe).map(|()| Self(listener))
    }

    pub async fn accept(&mut self) -> io::Result<AsyncStream> {
        self.0.accept().await
    }
}

pub fn connect(folder: &Path, name: &str, timeout: Duration) -> io::Result<Option<Stream>> {
    match fs::read_to_string(folder.join(name)).and_then(|pipe| Pipe::open(&pipe, timeout)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        pipe => Ok(Some(pipe?.with_read_timeout(timeout))),
    }
}
