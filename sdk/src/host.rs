//! The host's end of the worker protocol, for Covey's hub and nodelet. Not part of the public interface.

use std::{io, os::fd::OwnedFd, path::PathBuf, process::Stdio, time::Duration};

use bytes::Bytes;
use covey_proto::v1::{self, from_worker, to_worker};
use futures::{SinkExt, Stream, StreamExt, TryStreamExt};
use prost::Message;
use rustix::process::Pid;
use tokio::{
    io::AsyncReadExt,
    net::{
        UnixStream,
        unix::{OwnedReadHalf, OwnedWriteHalf},
    },
    process::{Child, ChildStderr, Command},
    task::JoinHandle,
};
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};

use crate::MAX_FRAME_BYTES;

/// How much of a worker's standard error is kept to explain its death.
const LAST_WORDS_BYTES: usize = 512;
const LOWEST_PRIORITY: i32 = 19;

/// Starts workers as `program worker APPLICATION`.
#[derive(Clone, Debug)]
pub struct Launcher {
    pub program: PathBuf,
    /// Whether workers give way to every other program.
    pub yielding: bool,
}

impl Launcher {
    pub fn spawn(&self, application: &str) -> io::Result<(Orders, Process)> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        // The environment is cleared because it can hold secrets, and because solvers read options from it.
        let mut child = Command::new(&self.program)
            .args(["worker", "--", application])
            .env_clear()
            .envs(std::env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)))
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        if self.yielding
            && let Some(pid) = child.id().and_then(|id| Pid::from_raw(id as i32))
        {
            // The worker starts its threads only once it has orders, so they all inherit this.
            rustix::process::setpriority_process(Some(pid), LOWEST_PRIORITY)?;
        }
        ours.set_nonblocking(true)?;
        let (read, write) = UnixStream::from_std(ours)?.into_split();
        let codec = || LengthDelimitedCodec::builder().max_frame_length(MAX_FRAME_BYTES).new_codec();
        let last_words = tokio::spawn(last_words(child.stderr.take()));
        let process = Process { reports: FramedRead::new(read, codec()), child, last_words };
        Ok((Orders(FramedWrite::new(write, codec())), process))
    }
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
    child: Child,
    last_words: JoinHandle<String>,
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
    pub async fn cause_of_death(mut self) -> String {
        let Ok(Ok(status)) = tokio::time::timeout(Duration::from_secs(5), self.child.wait()).await else {
            return "the worker broke the protocol".into();
        };
        match self.last_words.await.unwrap_or_default().as_str() {
            "" => format!("the worker ended ({status})"),
            words => format!("the worker ended ({status}): {words}"),
        }
    }
}

async fn last_words(stderr: Option<ChildStderr>) -> String {
    let mut tail = Vec::new();
    if let Some(mut stderr) = stderr {
        while let Ok(1..) = stderr.read_buf(&mut tail).await {
            tail.drain(..tail.len().saturating_sub(LAST_WORDS_BYTES));
        }
    }
    String::from_utf8_lossy(&tail).split_whitespace().collect::<Vec<_>>().join(" ")
}
