//! Timing one solver on one file.

use std::{
    path::Path,
    process::{Command, Stdio},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use covey_e2e::process::signal;
use rustix::process::Signal;

#[derive(Clone, Copy, Debug)]
pub struct Timed {
    /// A run that was cut off has the limit.
    pub seconds: f64,
    /// `None` if it was cut off.
    pub satisfiable: Option<bool>,
}

/// A refusal is an error, and is never counted as a time.
pub fn run(mut command: Command, file: &Path, limit: f64) -> Result<Timed> {
    let start = Instant::now();
    let mut child = command.arg(file).stdout(Stdio::null()).spawn()?;
    let (pid, (ended, end)) = (child.id(), mpsc::channel::<()>());
    let watchdog = thread::spawn(move || {
        let late = end.recv_timeout(Duration::from_secs_f64(limit)) == Err(mpsc::RecvTimeoutError::Timeout);
        late.then(|| signal(pid, Signal::TERM)).is_some()
    });
    let (status, seconds) = (child.wait()?, start.elapsed().as_secs_f64());
    drop(ended);
    let late = watchdog.join().is_ok_and(|late| late);
    match status.code() {
        Some(code @ (10 | 20)) => Ok(Timed { seconds: seconds.min(limit), satisfiable: Some(code == 10) }),
        // Gimsatul exits with 1 when it is told to stop.
        None | Some(0 | 1) if late => Ok(Timed { seconds: limit, satisfiable: None }),
        _ => bail!("{command:?} gave no answer: {status}"),
    }
}

/// The same for a file whose answer is known. A wrong one is an error.
pub fn time(command: Command, file: &Path, satisfiable: bool, limit: f64) -> Result<f64> {
    let name = format!("{command:?}");
    match run(command, file, limit)? {
        Timed { satisfiable: Some(answer), .. } if answer != satisfiable => {
            bail!("{name} gave a wrong answer on {file:?}")
        }
        Timed { seconds, .. } => Ok(seconds),
    }
}
