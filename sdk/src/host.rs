//! The host's end of the worker protocol, for Covey's hub and nodelet. Not part of the public interface.

use std::{io, os::fd::OwnedFd, path::PathBuf, process::Stdio, time::Duration};

use bytes::Bytes;
use covey_proto::v1::{self, from_worker, to_worker};
use futures::{FutureExt, SinkExt, Stream, StreamExt, TryStreamExt, future::BoxFuture};
use prost::Message;
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    net::{
        UnixStream,
        unix::{OwnedReadHalf, OwnedWriteHalf},
    },
    process::Command,
};
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};

use crate::MAX_FRAME_BYTES;

/// How much of a program's output is kept to explain its death.
const LAST_WORDS_BYTES: usize = 512;

/// Starts workers as `program worker APPLICATION`.
#[derive(Clone, Debug)]
pub struct Launcher {
    pub program: PathBuf,
}

impl Launcher {
    pub fn args(application: &str) -> Vec<String> {
        ["worker", "--", application].map(Into::into).into()
    }

    /// Starts a worker as a plain child, with no sandbox.
    pub fn spawn(&self, application: &str) -> io::Result<(Orders, Process)> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        // The environment is cleared because it can hold secrets, and because solvers read options from it.
        let mut child = Command::new(&self.program)
            .args(Self::args(application))
            .env_clear()
            .envs(
                ["LD_LIBRARY_PATH", "TMPDIR"]
                    .into_iter()
                    .filter_map(|name| Some((name, std::env::var_os(name)?))),
            )
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        ours.set_nonblocking(true)?;
        let words = tokio::spawn(last_words(child.stderr.take().ok_or(io::ErrorKind::BrokenPipe)?));
        let end = async move {
            let status =
                child.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string());
            epitaph(&status, &words.await.unwrap_or_default())
        };
        Ok(attach(UnixStream::from_std(ours)?, end.boxed()))
    }
}

/// Talks to a worker that runs until `end`, which says how it ended, is dropped.
pub fn attach(socket: UnixStream, end: BoxFuture<'static, String>) -> (Orders, Process) {
    let (read, write) = socket.into_split();
    let codec = || LengthDelimitedCodec::builder().max_frame_length(MAX_FRAME_BYTES).new_codec();
    (Orders(FramedWrite::new(write, codec())), Process { reports: FramedRead::new(read, codec()), end })
}

pub struct Orders(FramedWrite<OwnedWriteHalf, LengthDelimitedCodec>);

impl Orders {
    /// A worker that has ended takes no orders. That is no error here, since [`Process`] tells why.
    pub async fn send(&mut self, body: to_worker::Body) -> bool {
        self.0.send(Bytes::from(v1::ToWorker { body: Some(body) }.encode_to_vec())).await.is_ok()
    }

    /// Opens an operation and sends its input. Fails only if the input cannot be read.
    pub async fn open(
        &mut self,
        open: v1::Open,
        mut input: impl Stream<Item = io::Result<Bytes>> + Unpin,
    ) -> io::Result<()> {
        let mut listening = self.send(to_worker::Body::Open(open)).await;
        while listening && let Some(chunk) = input.try_next().await? {
            listening = chunk.is_empty() || self.send(to_worker::Body::Chunk(chunk)).await;
        }
        self.send(to_worker::Body::Chunk(Bytes::new())).await;
        Ok(())
    }
}

/// A worker process, which is killed when this is dropped.
pub struct Process {
    reports: FramedRead<OwnedReadHalf, LengthDelimitedCodec>,
    end: BoxFuture<'static, String>,
}

impl Process {
    /// `None` once the worker has ended or broken the protocol.
    pub async fn next_report(&mut self) -> Option<from_worker::Body> {
        loop {
            let frame = self.reports.next().await?.ok()?;
            if let Some(body) = v1::FromWorker::decode(frame.freeze()).ok()?.body {
                return Some(body);
            }
        }
    }

    /// Says how the worker ended, once there are no more reports.
    pub async fn cause_of_death(self) -> String {
        let end = tokio::time::timeout(Duration::from_secs(5), self.end).await;
        format!("the worker {}", end.unwrap_or_else(|_| "broke the protocol".into()))
    }
}

/// Goes on a sentence that names the program.
pub fn epitaph(how: &str, words: &str) -> String {
    if words.is_empty() { format!("ended ({how})") } else { format!("ended ({how}): {words}") }
}

/// The end of a program's output, as one line.
pub async fn last_words(mut output: impl AsyncRead + Unpin) -> String {
    let (mut tail, mut buffer) = (Vec::new(), vec![0; 4096]);
    while let Ok(count @ 1..) = output.read(&mut buffer).await {
        tail.extend(&buffer[..count]);
        tail.drain(..tail.len().saturating_sub(LAST_WORDS_BYTES));
    }
    let text = String::from_utf8_lossy(&tail).replace(char::is_control, " ");
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}
