use std::{
    fs::File,
    io::{self, PipeReader},
    os::windows::io::{AsHandle, IntoRawHandle, OwnedHandle},
    process::Stdio,
    time::Duration,
};

use tokio::io::{AsyncRead, AsyncWrite};

use super::pipe::{self, Pipe};

pub type Stream = Pipe;
pub type AsyncStream = tokio::net::windows::named_pipe::NamedPipeServer;

/// If another process connects first, this fails.
pub fn pair() -> io::Result<(Stream, Stdio)> {
    let name = pipe::new_name();
    let ours = Pipe::create(&name, true)?;
    Ok((ours, Pipe::open(&name, Duration::ZERO)?.handle.into()))
}

pub fn async_pair() -> io::Result<(AsyncStream, Stdio)> {
    let (ours, theirs) = pair()?;
    // SAFETY: the handle is the overlapped server's end of a pipe, and nothing else owns it.
    Ok((unsafe { AsyncStream::from_raw_handle(ours.handle.into_raw_handle()) }?, theirs))
}

pub fn from_stdin() -> io::Result<Stream> {
    io::stdin().as_handle().try_clone_to_owned().map(Pipe::new)
}

pub fn split(stream: AsyncStream) -> (impl AsyncRead + Send + Unpin, impl AsyncWrite + Send + Unpin) {
    tokio::io::split(stream)
}

/// An anonymous pipe is not overlapped, so a thread reads it.
pub fn read_pipe(reader: PipeReader) -> io::Result<impl AsyncRead + Send + Unpin> {
    Ok(tokio::fs::File::from_std(File::from(OwnedHandle::from(reader))))
}
