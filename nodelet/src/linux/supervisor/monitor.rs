//! The task that accompanies each running program: it measures the program's files, reports its exit, and cleans up.

use std::{os::unix::process::ExitStatusExt, path::PathBuf, process::ExitStatus, sync::Arc, time::Duration};

use covey_core::quantity::describe;
use covey_sdk::exit::{Exit, ExitCause};
use futures::{FutureExt, future::BoxFuture};
use tokio::{
    process::Child,
    sync::oneshot,
    task::{JoinHandle, spawn_blocking},
    time::{Instant, sleep, timeout},
};

use super::{REMOVAL_PAUSE, REMOVAL_TRIES, Supervisor, helper::Holder, programs::KillReason};
use crate::linux::{folders, remove_all};

const DISK_CHECK: Duration = Duration::from_millis(250);

/// Dropping it removes the program's folder.
pub(super) struct Monitor {
    supervisor: Supervisor,
    /// The program's key in the supervisor's table.
    id: u64,
    cgroup: String,
    folder: PathBuf,
    /// Keeps the program's sandbox alive.
    _holder: Option<Arc<Holder>>,
}

impl Monitor {
    pub fn new(
        supervisor: Supervisor,
        id: u64,
        cgroup: String,
        folder: PathBuf,
        holder: Option<Arc<Holder>>,
    ) -> Self {
        Self { supervisor, id, cgroup, folder, _holder: holder }
    }

    /// Returns a future of the program's exit. Dropping that future kills the program.
    pub fn spawn(self, child: Child, output_tail: JoinHandle<String>) -> BoxFuture<'static, Exit> {
        let (report, exit) = oneshot::channel();
        tokio::spawn(self.run(child, output_tail, report));
        exit.map(|exit| exit.unwrap_or_else(|_| ExitCause::Lost("the nodelet is stopping".into()).into()))
            .boxed()
    }

    async fn run(self, mut child: Child, output_tail: JoinHandle<String>, mut report: oneshot::Sender<Exit>) {
        let (supervisor, cgroups) = (&self.supervisor, &self.supervisor.0.cgroups);
        let earlier_oom_kills = cgroups.oom_kills(&self.cgroup);
        let status = tokio::select! {
            status = child.wait() => status.ok().map(decode_signal),
            () = report.closed() => None,
            () = self.measure_disk() => None,
        };
        if status.is_none() {
            supervisor.programs().kill(self.id, KillReason::HandleDropped);
            child.wait().await.ok();
        }
        let passed_cap = self.remove_from_table(status, earlier_oom_kills);
        // A descendant that has escaped could hold the pipe open.
        let output_tail =
            timeout(Duration::from_secs(1), output_tail).await.ok().and_then(Result::ok).unwrap_or_default();
        supervisor.0.busy.send_replace(!supervisor.programs().running.is_empty());
        let exit = match (passed_cap, status) {
            (Some(cap), _) => Exit { cause: ExitCause::OverCap(cap), output_tail },
            (None, Some(status)) => Exit::classify(status, output_tail),
            (None, None) => Exit { cause: ExitCause::Lost("it could not be waited for".into()), output_tail },
        };
        report.send(exit).ok();
        for _ in 0..REMOVAL_TRIES {
            let is_in_use =
                supervisor.programs().update_cgroup_limits(cgroups, &self.cgroup, None).unwrap_or(true);
            if is_in_use || cgroups.close(&self.cgroup) {
                break;
            }
            sleep(REMOVAL_PAUSE).await;
        }
    }

    /// If the supervisor or the kernel killed the program for passing a cap, this describes the cap.
    fn remove_from_table(&self, status: Option<ExitStatus>, earlier_oom_kills: u64) -> Option<String> {
        let mut programs = self.supervisor.programs();
        let program = programs.running.remove(&self.id)?;
        if let Some(KillReason::OverCap(cap)) = program.kill_reason {
            return Some(cap);
        }
        match status?.signal()? {
            libc::SIGKILL if self.supervisor.0.cgroups.oom_kills(&self.cgroup) > earlier_oom_kills => {
                Some("it ran out of the memory under its cap".into())
            }
            libc::SIGXFSZ => {
                let cap = programs.largest_file(program.needs.disk).unwrap_or(0);
                Some(format!("it passed its cap of {} of disk", describe(cap)))
            }
            _ => None,
        }
    }

    /// Keeps the table's figure for the program's files up to date. It never returns.
    async fn measure_disk(&self) {
        loop {
            sleep(DISK_CHECK).await;
            let (folder, pids) = (self.folder.clone(), self.supervisor.programs().pids(self.id));
            let start = Instant::now();
            let used = spawn_blocking(move || folders::usage(&folder, &pids)).await.unwrap_or(0);
            self.supervisor.programs().running.entry(self.id).and_modify(|it| it.written_bytes = used);
            // This pause keeps the cost of measuring a large tree to a tenth of a core.
            sleep(start.elapsed() * 9).await;
        }
    }
}

/// The helper reports a program's fatal signal as a shell does, with the exit code 128 plus the signal's number.
fn decode_signal(status: ExitStatus) -> ExitStatus {
    match status.code() {
        Some(code @ 129..160) => ExitStatus::from_raw(code - 128),
        _ => status,
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        let folder = self.folder.clone();
        spawn_blocking(move || remove_all(&folder));
    }
}
