//! This process: its runtime, its signals, its machine, and leaving no child behind.

use std::{io, path::PathBuf, thread, time::Duration};

use anyhow::{Context, Result, ensure};
use covey_platform::{SYSTEM, System, files, process::reap_children};
pub use covey_platform::{
    process::{adopt_orphans, raise_file_limit},
    signals::interrupted,
};
use covey_sdk::host::Launcher;
use tempfile::TempDir;
use tokio::runtime::Builder;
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

pub fn scratch_folder() -> Result<TempDir> {
    files::private_temporary_folder().context("cannot make a scratch folder; TMPDIR chooses where it goes")
}

pub fn require_linux(command: &str) -> Result<()> {
    ensure!(
        SYSTEM == System::Linux,
        "`covey {command}` runs only on Linux. Start the grid on a Linux machine; this one can then join it, and \
         submit jobs to it"
    );
    Ok(())
}

pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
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

/// Waits until the children, which have been killed, are gone.
pub fn reap() {
    reap_children(REAPING);
}
