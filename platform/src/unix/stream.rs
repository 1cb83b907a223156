use std::{
    io::{self, PipeReader},
    os::fd::{AsFd, OwnedFd},
    process::Stdio,
};

use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::unix::pipe,
};

/// One thread can read it while another writes to a clone.
pub type Stream = std::os::unix::net::UnixStream;
pub type AsyncStream = tokio::net::UnixStream;

/// The host's end, and the worker's standard input.
pub fn pair() -> io::Result<(Stream, Stdio)> {
    Stream::pair().map(|(ours, theirs)| (ours, OwnedFd::from(theirs).into()))
}

pub fn async_pair() -> io::Result<(AsyncStream, Stdio)> {
    let (ours, theirs) = pair()?;
    ours.set_nonblocking(true)?;
    Ok((AsyncStream::from_std(ours)?, theirs))
}

/// The worker's end.
pub fn from_stdin() -> io::Result<Stream> {
    Ok(io::stdin().as_fd().try_clone_to_owned()?.into())
}

pub fn split(stream: AsyncStream) -> (impl AsyncRead + Send + Unpin, impl AsyncWrite + Send + Unpin) {
    stream.into_split()
}

/// Reads a pipe from async code.
pub fn read_pipe(reader: PipeReader) -> io::Result<impl AsyncRead + Send + Unpin> {
    pipe::Receiver::from_owned_fd(reader.into())
}
