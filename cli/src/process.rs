//! This process: its runtime, its signals, its machine, and leaving no child behind.

use std::{
    io,
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use covey_sdk::host::Launcher;
use rustix::process::{
    Resource, Rlimit, Signal, WaitOptions, getpid, getrlimit, set_child_subreaper, setrlimit, wait,
};
use tempfile::TempDir;
use tokio::{
    runtime::Builder,
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;

use crate::logging;

/// The longest wait for killed children. There is a limit because a child inherited from a shell's `exec` may never end.
const REAPING: Duration = Duration::from_secs(3);

pub fn program() -> Result<PathBuf> {
    std::env::current_exe().context("cannot find the covey program")
}

pub fn launcher() -> Result<Launcher> {
    Ok(Launcher { program: program()? })
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().split('.').next().unwrap_or_default().into()
}

pub fn scratch_folder() -> Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    builder.prefix("covey-").permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    builder.tempdir().context("cannot make a scratch folder; TMPDIR chooses where it goes")
}

pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// Each session is an open file, and the usual soft limit is 1,024.
pub fn raise_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).ok();
}

/// Runs a command. Whatever it spawned is dropped afterwards, which kills its workers.
pub fn block_on<T>(command: impl Future<Output = Result<T>>) -> Result<T> {
    logging::start(false);
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(command);
    // A read from a pipe may never return, so blocked threads are not waited for.
    runtime.shutdown_background();
    outcome
}

/// Runs a daemon on `threads` threads. Its token is cancelled when it is told to stop.
pub fn run_daemon<T>(threads: usize, daemon: impl AsyncFnOnce(CancellationToken) -> Result<T>) -> Result<T> {
    logging::start(true);
    let mut builder = if threads > 1 { Builder::new_multi_thread() } else { Builder::new_current_thread() };
    let runtime = builder.worker_threads(threads).enable_all().build()?;
    let outcome = runtime.block_on(async {
        let (interrupted, stop) = (interrupted()?, CancellationToken::new());
        let cancel = stop.clone().drop_guard();
        tokio::spawn(async move {
            interrupted.await;
            drop(cancel);
        });
        daemon(stop).await
    });
    runtime.shutdown_timeout(Duration::from_secs(1));
    reap();
    outcome
}

/// Catches Ctrl-C, a request to terminate, and the loss of the terminal, from the moment of the call.
pub fn interrupted() -> io::Result<impl Future<Output = ()>> {
    let hangup = (!ignores_hangup()).then(SignalKind::hangup);
    let kinds = [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup);
    let mut signals = kinds.map(signal).collect::<io::Result<Vec<_>>>()?;
    Ok(
        async move { drop(futures::future::select_all(signals.iter_mut().map(|it| Box::pin(it.recv()))).await) },
    )
}

/// Whether SIGHUP is ignored, as under `nohup`. Installing a handler for it would undo that.
fn ignores_hangup() -> bool {
    let stat = procfs::process::Process::myself().and_then(|process| process.stat());
    stat.is_ok_and(|stat| stat.sigignore & (1 << (Signal::HUP.as_raw() - 1)) != 0)
}

/// Makes the signals of [`interrupted`] end the process again. That takes a thread, since tokio never removes a
/// signal handler, even after its runtime is gone.
pub fn exit_when_interrupted() {
    thread::spawn(|| -> io::Result<()> {
        let runtime = Builder::new_current_thread().enable_io().build()?;
        runtime.block_on(async {
            interrupted()?.await;
            io::Result::Ok(())
        })?;
        std::process::exit(1)
    });
}

/// Makes the children of killed children ours, so that [`reap`] waits for them too.
pub fn adopt_orphans() {
    set_child_subreaper(Some(getpid())).ok();
}

/// Waits until the children, which have been killed, are gone.
pub fn reap() {
    let start = Instant::now();
    while let Ok(ended) = wait(WaitOptions::NOHANG)
        && start.elapsed() < REAPING
    {
        if ended.is_none() {
            thread::sleep(Duration::from_micros(500));
        }
    }
}
