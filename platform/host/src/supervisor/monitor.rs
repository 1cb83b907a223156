//! The task that accompanies each running program: it measures the program's files, reports its exit, and cleans up.

use std::{path::PathBuf, process::ExitStatus, time::Duration};

use covey_core::quantity::describe;
use covey_platform::files;
use covey_sdk::exit::{Exit, ExitCause};
use futures::{FutureExt, future::BoxFuture};
use tokio::{
    process::Child,
    sync::oneshot,
    task::{JoinHandle, spawn_blocking},
    time::{Instant, sleep, timeout},
};

use super::{Cap, REMOVAL_PAUSE, REMOVAL_TRIES, Supervisor, programs::KillReason};
use crate::system::{self, Sandbox};

const DISK_CHECK: Duration = Duration::from_millis(250);

/// Dropping it removes the program's folder.
pub(super) struct Monitor {
    supervisor: Supervisor,
    /// The program's key in the supervisor's table.
    id: u64,
    group: String,
    folder: PathBuf,
    pub sandbox: Sandbox,
}

impl Monitor {
    pub fn new(supervisor: Supervisor, id: u64, group: String, folder: PathBuf, sandbox: Sandbox) -> Self {
        Self { supervisor, id, group, folder, sandbox }
    }

    /// Returns a future of the program's exit. Dropping that future kills the program.
    pub fn spawn(self, child: Child, output_tail: JoinHandle<String>) -> BoxFuture<'static, Exit> {
        let (report, exit) = oneshot::channel();
        tokio::spawn(self.run(child, output_tail, report));
        exit.map(|exit| exit.unwrap_or_else(|_| ExitCause::Lost("the nodelet is stopping".into()).into()))
            .boxed()
    }

    async fn run(self, mut child: Child, output_tail: JoinHandle<String>, mut report: oneshot::Sender<Exit>) {
        let (supervisor, enforcer) = (&self.supervisor, &self.supervisor.0.enforcer);
        let root = child.id().unwrap_or_default() as i32;
        let earlier_oom_kills = enforcer.oom_kills(&self.group);
        let status = tokio::select! {
            status = child.wait() => status.ok().map(system::program_status),
            () = report.closed() => None,
            () = self.measure_disk(root) => None,
        };
        if status.is_none() {
            supervisor.programs().kill(enforcer, self.id, KillReason::HandleDropped);
            child.wait().await.ok();
        }
        enforcer.release(root);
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
                supervisor.programs().update_group_limits(enforcer, &self.group, None).unwrap_or(true);
            if is_in_use || enforcer.close_group(&self.group) {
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
        match system::passed_cap(status?)? {
            Cap::Memory if self.supervisor.0.enforcer.oom_kills(&self.group) > earlier_oom_kills => {
                Some("it ran out of the memory under its cap".into())
            }
            Cap::Disk => {
                let cap = programs.largest_file(program.needs.disk).unwrap_or(0);
                Some(format!("it passed its cap of {} of disk", describe(cap)))
            }
            Cap::Memory => None,
        }
    }

    /// Keeps the table's figure for the program's files up to date. It never returns.
    async fn measure_disk(&self, root: i32) {
        loop {
            sleep(DISK_CHECK).await;
            let (folder, pids) = (self.folder.clone(), self.supervisor.0.enforcer.pids(root));
            let start = Instant::now();
            let used = spawn_blocking(move || system::disk_usage(&folder, &pids)).await.unwrap_or(0);
            self.supervisor.programs().running.entry(self.id).and_modify(|it| it.written_bytes = used);
            // This pause keeps the cost of measuring a large tree to a tenth of a core.
            sleep(start.elapsed() * 9).await;
        }
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        let folder = self.folder.clone();
        spawn_blocking(move || files::remove_all(&folder));
    }
}
