//! The host's end of the worker protocol, for Covey's hub and nodelet. Not part of the public interface.

use std::{
    io,
    os::fd::OwnedFd,
    path::PathBuf,
    process::Stdio,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use bytes::Bytes;
use covey_proto::v1::{self, from_worker, to_worker};
use futures::{FutureExt, SinkExt, Stream, StreamExt, TryStreamExt, future::BoxFuture};
use prost::Message;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite},
    net::UnixStream,
    process::Command,
};
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};

use crate::{
    MAX_FRAME_BYTES,
    watchdog::{self, Feeding, Watchdog},
};

/// How much of a program's output is kept to explain its death.
const LAST_WORDS_BYTES: usize = 512;

/// Starts workers. Programs use a [`Launcher`], and the simulator runs its workers as async tasks.
pub trait Spawner: Send + Sync {
    fn spawn(&self, application: &str) -> io::Result<(Orders, Process)>;
}

/// Starts workers as `program worker APPLICATION`.
#[derive(Clone, Debug)]
pub struct Launcher {
    pub program: PathBuf,
}

impl Launcher {
    pub fn args(application: &str) -> Vec<String> {
        ["worker", "--", application].map(Into::into).into()
    }
}

impl Spawner for Launcher {
    /// Starts a worker as a plain child, with no sandbox.
    fn spawn(&self, application: &str) -> io::Result<(Orders, Process)> {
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
        let watchdog = Watchdog::new(child.id(), || false);
        let end = async move {
            let status =
                child.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string());
            epitaph(&status, &words.await.unwrap_or_default())
        };
        Ok(attach(UnixStream::from_std(ours)?.into_split(), end.boxed(), watchdog))
    }
}

/// Talks to a worker that runs until `end`, which says how it ended, is dropped.
pub fn attach(
    (read, write): (impl AsyncRead + Send + Unpin + 'static, impl AsyncWrite + Send + Unpin + 'static),
    end: BoxFuture<'static, String>,
    watchdog: Watchdog,
) -> (Orders, Process) {
    let (read, write): (ReadHalf, WriteHalf) = (Box::new(read), Box::new(write));
    let feeding = Arc::<Feeding>::default();
    let codec = || LengthDelimitedCodec::builder().max_frame_length(MAX_FRAME_BYTES).new_codec();
    let orders =
        Orders { frames: FramedWrite::new(write, codec()), feeding: feeding.clone(), awaits_trail: false };
    (orders, Process { reports: FramedRead::new(read, codec()), end, watchdog, feeding, stuck: None })
}

type ReadHalf = Box<dyn AsyncRead + Send + Unpin>;
type WriteHalf = Box<dyn AsyncWrite + Send + Unpin>;

pub struct Orders {
    frames: FramedWrite<WriteHalf, LengthDelimitedCodec>,
    feeding: Arc<Feeding>,
    awaits_trail: bool,
}

impl Orders {
    /// A worker that has ended takes no orders. That is no error here, since [`Process`] tells why.
    pub async fn send(&mut self, body: to_worker::Body) -> bool {
        let more_input = match &body {
            to_worker::Body::Open(open) => {
                self.awaits_trail =
                    matches!(&open.operation, Some(v1::open::Operation::Check(it)) if it.has_trail);
                Some(true)
            }
            to_worker::Body::Chunk(chunk) => Some(!chunk.is_empty() || self.awaits_trail),
            to_worker::Body::Fragment(fragment) => Some(!fragment.peer.is_empty()),
            _ => None,
        };
        self.feeding.is_workers_turn.store(true, Relaxed);
        let sent =
            self.frames.send(Bytes::from(v1::ToWorker { body: Some(body) }.encode_to_vec())).await.is_ok();
        if let Some(more_input) = more_input {
            self.feeding.has_taken_input.store(true, Relaxed);
            self.feeding.is_workers_turn.store(!more_input, Relaxed);
        }
        sent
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
    reports: FramedRead<ReadHalf, LengthDelimitedCodec>,
    end: BoxFuture<'static, String>,
    watchdog: Watchdog,
    feeding: Arc<Feeding>,
    stuck: Option<String>,
}

impl Process {
    /// For an operation that computes for long, with nothing to say.
    pub fn allow_silence(&mut self, longest: Duration) {
        self.watchdog.longest_silence = longest;
    }

    /// `None` once the worker has ended, broken the protocol, or stopped making progress.
    pub async fn next_report(&mut self) -> Option<from_worker::Body> {
        while self.stuck.is_none() {
            let Ok(frame) = tokio::time::timeout(watchdog::PERIOD, self.reports.next()).await else {
                self.stuck = self.watchdog.look(&self.feeding);
                continue;
            };
            self.watchdog.reset();
            match v1::FromWorker::decode(frame?.ok()?.freeze()).ok()?.body {
                None | Some(from_worker::Body::Pong(_)) => {}
                body => return body,
            }
        }
        None
    }

    /// Says how the worker ended, once there are no more reports. One that is stuck is killed.
    pub async fn cause_of_death(self) -> String {
        if let Some(why) = self.stuck {
            return format!("the worker {why}");
        }
        let end = tokio::time::timeout(Duration::from_secs(5), self.end).await;
        format!("the worker {}", end.unwrap_or_else(|_| "broke the protocol".into()))
    }
}

/// Whether a cause of death has the words with which C, C++ or Rust give up for want of memory.
pub fn is_out_of_memory(cause: &str) -> bool {
    [
        "out-of-memory",
        "bad_alloc",
        "memory allocation of",
        "Cannot allocate memory",
        "Resource temporarily unavailable",
    ]
    .iter()
    .any(|words| cause.contains(words))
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
