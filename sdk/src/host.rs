//! The host's end of the worker protocol, for Covey's hub and nodelet. Not part of the public interface.

use std::{
    io,
    path::PathBuf,
    process::Stdio,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use bytes::Bytes;
use covey_platform::{programs, stream};
use covey_proto::v1::{self, from_worker, to_worker};
use futures::{FutureExt, SinkExt, Stream, StreamExt, TryStreamExt, future::BoxFuture};
use prost::Message;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    process::Command,
};
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};

use crate::{
    MAX_FRAME_BYTES,
    exit::{Exit, ExitCause, read_output_tail},
    watchdog::{self, InputProgress, Watchdog},
};

/// How long a worker may take to exit after its last report.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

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
        let (ours, theirs) = stream::async_pair()?;
        let temp = programs::TEMP_VARIABLES.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
        // The environment is cleared because it can hold secrets, and because solvers read options from it.
        let mut child = Command::new(&self.program)
            .args(Self::args(application))
            .env_clear()
            .envs(programs::essential_variables())
            .envs(temp)
            .stdin(theirs)
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let output_tail =
            tokio::spawn(read_output_tail(child.stderr.take().ok_or(io::ErrorKind::BrokenPipe)?));
        let watchdog = Watchdog::new(child.id(), || false);
        let exit = async move {
            match child.wait().await {
                Ok(status) => Exit::classify(status, output_tail.await.unwrap_or_default()),
                Err(error) => ExitCause::Lost(format!("it could not be waited for: {error}")).into(),
            }
        };
        Ok(attach(stream::split(ours), exit.boxed(), watchdog))
    }
}

/// Speaks the worker protocol over a byte stream. `exit` resolves when the worker ends, and dropping it kills the worker.
pub fn attach(
    (read, write): (impl AsyncRead + Send + Unpin + 'static, impl AsyncWrite + Send + Unpin + 'static),
    exit: BoxFuture<'static, Exit>,
    watchdog: Watchdog,
) -> (Orders, Process) {
    let (read, orders): (ReadHalf, _) = (Box::new(read), Orders::new(write));
    let input_progress = orders.input_progress.clone();
    (
        orders,
        Process { reports: FramedRead::new(read, codec()), exit, watchdog, input_progress, stuck_for: None },
    )
}

fn codec() -> LengthDelimitedCodec {
    LengthDelimitedCodec::builder().max_frame_length(MAX_FRAME_BYTES).new_codec()
}

type ReadHalf = Box<dyn AsyncRead + Send + Unpin>;
type WriteHalf = Box<dyn AsyncWrite + Send + Unpin>;

/// Whether a proof log follows the operation's input.
pub fn reads_proof_log(operation: &v1::open::Operation) -> bool {
    use v1::open::Operation::{Check, Salvage};
    matches!(operation, Salvage(_) | Check(v1::Check { has_proof_log: true, .. }))
}

/// The sending half of the connection to a worker.
pub struct Orders {
    frames: FramedWrite<WriteHalf, LengthDelimitedCodec>,
    input_progress: Arc<InputProgress>,
    /// Whether a proof log follows the input.
    awaits_proof_log: bool,
}

impl Orders {
    /// For a worker that sends no reports.
    pub fn new(write: impl AsyncWrite + Send + Unpin + 'static) -> Self {
        let frames = FramedWrite::new(Box::new(write) as WriteHalf, codec());
        Self { frames, input_progress: Arc::default(), awaits_proof_log: false }
    }

    /// Returns false if the worker has ended. That is no error here, since [`Process::exit`] tells why.
    pub async fn send(&mut self, body: to_worker::Body) -> bool {
        let more_input = match &body {
            to_worker::Body::Open(open) => {
                self.awaits_proof_log = open.operation.as_ref().is_some_and(reads_proof_log);
                Some(true)
            }
            to_worker::Body::Chunk(chunk) => Some(!chunk.is_empty() || self.awaits_proof_log),
            to_worker::Body::Fragment(fragment) => Some(!fragment.peer.is_empty()),
            _ => None,
        };
        self.input_progress.is_workers_turn.store(true, Relaxed);
        let sent =
            self.frames.send(Bytes::from(v1::ToWorker { body: Some(body) }.encode_to_vec())).await.is_ok();
        if let Some(more_input) = more_input {
            self.input_progress.has_taken_input.store(true, Relaxed);
            self.input_progress.is_workers_turn.store(!more_input, Relaxed);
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
    exit: BoxFuture<'static, Exit>,
    watchdog: Watchdog,
    input_progress: Arc<InputProgress>,
    /// The seconds of silence after which the watchdog gave the worker up.
    stuck_for: Option<u64>,
}

impl Process {
    /// Gives more time to an operation that computes for long without a report.
    pub fn allow_silence(&mut self, longest: Duration) {
        self.watchdog.longest_silence = longest;
    }

    /// `None` once the worker has ended, broken the protocol, or stopped making progress.
    pub async fn next_report(&mut self) -> Option<from_worker::Body> {
        while self.stuck_for.is_none() {
            let Ok(frame) = tokio::time::timeout(watchdog::PERIOD, self.reports.next()).await else {
                self.stuck_for = self.watchdog.check(&self.input_progress);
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

    /// How the worker ended. Call it once there are no more reports. A worker that still runs is killed.
    pub async fn exit(self) -> Exit {
        if let Some(seconds) = self.stuck_for {
            return ExitCause::Stuck { seconds }.into();
        }
        tokio::time::timeout(EXIT_TIMEOUT, self.exit)
            .await
            .unwrap_or_else(|_| ExitCause::BrokeProtocol.into())
    }
}
