use std::{io, mem, ptr};

use futures::future::select_all;
use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};

fn any_of(kinds: impl Iterator<Item = SignalKind>) -> io::Result<impl Future<Output = ()>> {
    let mut signals = kinds.map(signal).collect::<io::Result<Vec<_>>>()?;
    Ok(async move { drop(select_all(signals.iter_mut().map(|it| Box::pin(it.recv()))).await) })
}

/// Catches Ctrl-C, a request to terminate, and the loss of the terminal, from the moment of the call.
pub fn interrupted() -> io::Result<impl Future<Output = ()>> {
    let hangup = (!ignores_hangup()).then(SignalKind::hangup);
    any_of([SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup))
}

/// Whether SIGHUP is ignored, as under `nohup`. Installing a handler for it would undo that.
fn ignores_hangup() -> bool {
    // SAFETY: zeros are a valid `sigaction`, and without a new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(libc::SIGHUP, ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Catches the signals that benchmark harnesses send at a limit, from the moment of the call.
/// The end of the process `parent` resolves either this or [`interrupted`].
pub fn limit_reached(parent: Option<i32>) -> io::Result<impl Future<Output = ()>> {
    let reached = any_of([SignalKind::alarm(), libc::SIGXCPU.into()].into_iter())?;
    if let Some(parent) = parent.and_then(rustix::process::Pid::from_raw) {
        super::kernel::signal_when_parent_ends(Signal::TERM)?;
        // It may have ended before that took effect.
        if rustix::process::getppid().is_some()
            && rustix::process::test_kill_process(parent) == Err(rustix::io::Errno::SRCH)
        {
            rustix::process::kill_process(rustix::process::getpid(), Signal::TERM)?;
        }
    }
    Ok(reached)
}

/// For a library's own threads: the signals that are sent to the process then go to the host's threads.
pub fn block_in_this_thread() {
    // SAFETY: zeros are a valid `sigset_t`, and both calls only use it while they run.
    unsafe {
        let mut all: libc::sigset_t = mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, ptr::null_mut());
    }
}
