//! The limits other than `--timeout` that end a search with UNKNOWN.

use std::{future::pending, io, time::Duration};

use covey_api::Statistics;
use covey_sdk::process_tree::ProcessTree;
use rustix::process::{self, Pid, Resource, Signal};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
};

const CPU_POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[group(id = "limits")]
pub struct Limits {
    /// For covey-sat: stop after about so many conflicts.
    #[arg(long, hide = true)]
    conflicts: Option<i64>,
    /// For the Python package: stop when this process, which started the command, has ended.
    #[arg(long, hide = true)]
    parent: Option<i32>,
}

impl Limits {
    /// Catches the signals that benchmark harnesses send at a limit, from the moment of the call.
    pub fn reached(
        &self,
        mut statistics: watch::Receiver<Statistics>,
    ) -> io::Result<impl Future<Output = ()>> {
        let (mut alarm, mut cpu) = (signal(SignalKind::alarm())?, signal(Signal::XCPU.as_raw().into())?);
        if let Some(parent) = self.parent.and_then(Pid::from_raw) {
            process::set_parent_process_death_signal(Some(Signal::TERM))?;
            // It may have ended before that took effect.
            if process::getppid().is_some()
                && process::test_kill_process(parent) == Err(rustix::io::Errno::SRCH)
            {
                process::kill_process(process::getpid(), Signal::TERM)?;
            }
        }
        let conflicts = self.conflicts.unwrap_or(i64::MAX);
        Ok(async move {
            tokio::select! {
                _ = alarm.recv() => {}
                _ = cpu.recv() => {}
                Ok(_) = statistics.wait_for(|it| it.conflicts > conflicts) => {}
                () = cpu_time_is_spent() => {}
            }
        })
    }
}

/// The kernel counts `ulimit -t` for each process, and would kill one worker after the other.
async fn cpu_time_is_spent() {
    let Some(limit) = process::getrlimit(Resource::Cpu).current else { return pending().await };
    let (limit, mut before) = (Duration::from_secs(limit), Duration::ZERO);
    loop {
        tokio::time::sleep(CPU_POLL).await;
        let spent = cpu_time_with_descendants();
        // It stops while two more polls at this pace would still fit.
        if spent + spent.saturating_sub(std::mem::replace(&mut before, spent)) * 2 >= limit {
            return;
        }
    }
}

fn cpu_time_with_descendants() -> Duration {
    let ours = ProcessTree::read().subtree(std::process::id() as i32);
    let ticks: u64 = ours.iter().map(|process| process.cpu_ticks).sum();
    Duration::from_secs_f64(ticks as f64 / procfs::ticks_per_second() as f64)
}
