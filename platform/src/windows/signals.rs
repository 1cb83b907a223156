use std::{future::pending, io, thread};

use tokio::{signal::windows, sync::oneshot};

use super::job::Process;

/// A user's logging off is not among these, since a service is told of that too.
pub fn interrupted() -> io::Result<impl Future<Output = ()>> {
    let (mut control_c, mut control_break) = (windows::ctrl_c()?, windows::ctrl_break()?);
    let (mut close, mut shutdown) = (windows::ctrl_close()?, windows::ctrl_shutdown()?);
    Ok(async move {
        tokio::select! {
            _ = control_c.recv() => {}
            _ = control_break.recv() => {}
            _ = close.recv() => {}
            _ = shutdown.recv() => {}
        }
    })
}

/// Windows has no signals for limits.
pub fn limit_reached(parent: Option<i32>) -> io::Result<impl Future<Output = ()>> {
    let (alive, ended) = oneshot::channel::<()>();
    if let Some(parent) = parent.map(|pid| Process::open(pid as u32)) {
        thread::Builder::new().spawn(move || {
            parent.iter().for_each(Process::wait);
            drop(alive);
        })?;
    }
    Ok(async move { if parent.is_some() { _ = ended.await } else { pending().await } })
}

/// Windows starts a thread of its own for each such event.
pub fn block_in_this_thread() {}
