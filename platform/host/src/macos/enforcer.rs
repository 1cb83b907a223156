//! macOS has no groups with caps, so the supervisor's own checks enforce them all.

use std::{io, path::Path, time::Duration};

use covey_proto::v1::Launch;
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process_group, setrlimit, setsid};
use tokio::process::{Child, Command};

use crate::{
    Enforcement, Mechanism, SandboxLevel, macos_texts,
    supervisor::{Size, Start},
    unix::Programs,
    unsupported,
};

pub(crate) struct Enforcer {
    idle_priority: bool,
    programs: Programs,
}

pub(crate) struct Sandbox {
    has_profile: bool,
}

impl Enforcer {
    pub fn open(idle_priority: bool) -> io::Result<Self> {
        Ok(Self { idle_priority, programs: Programs::default() })
    }

    pub fn enforcement(&self) -> Enforcement {
        let (memory, processes) = (Mechanism::Polling, Mechanism::Polling);
        Enforcement { cpu: Mechanism::FewerThreads, memory, processes, freezing: Mechanism::Signals }
    }

    pub fn set_total_caps(&self, _: Option<f64>, _: Option<u64>) -> io::Result<()> {
        Ok(())
    }

    pub fn limit_group(&self, _: &str, _: Option<u64>, _: Option<u64>) -> io::Result<()> {
        Ok(())
    }

    pub fn close_group(&self, _: &str) -> bool {
        true
    }

    pub fn oom_kills(&self, _: &str) -> u64 {
        0
    }

    pub async fn sandbox(&self, _: &Path, launch: &Launch, level: SandboxLevel) -> io::Result<Sandbox> {
        Ok(Sandbox { has_profile: level == SandboxLevel::Seatbelt && !unsupported::is_coveys_own(launch) })
    }

    pub fn spawn(&self, start: Start) -> io::Result<Child> {
        let mut command = Command::new(&start.program);
        if start.sandbox.has_profile {
            let paths = [&*start.program, start.executable]
                .into_iter()
                .chain(start.needs.folders.iter().map(Path::new));
            // A profile matches only paths without links.
            let paths = paths.map(Path::canonicalize).collect::<io::Result<Vec<_>>>()?;
            let readable = Vec::from_iter(paths.iter().flat_map(|path| path.to_str()));
            command = Command::new("/usr/bin/sandbox-exec");
            command.args(macos_texts::sandbox_args(
                &start.folder.to_string_lossy(),
                &readable,
                start.needs.network,
            ));
            command.arg(&start.program);
        }
        let (idle_priority, largest) = (self.idle_priority, start.largest_file);
        let restrict = move || {
            setsid()?;
            largest
                .map(|_| setrlimit(Resource::Fsize, Rlimit { current: largest, maximum: largest }))
                .transpose()?;
            // SAFETY: the call takes only numbers. It lowers the priority for the processor, the disks and the network.
            if idle_priority
                && unsafe { libc::setpriority(libc::PRIO_DARWIN_PROCESS, 0, libc::PRIO_DARWIN_BG) } < 0
            {
                return Err(io::Error::last_os_error());
            }
            Ok(())
        };
        // SAFETY: the closure makes only system calls, and allocates nothing.
        unsafe { command.pre_exec(restrict) }.args(&start.needs.args);
        unsupported::prepare(&mut command, start)?;
        command.spawn()
    }

    pub fn measure(&self, roots: &[i32]) -> (Duration, Vec<Size>) {
        self.programs.measure(roots)
    }

    pub fn pids(&self, root: i32) -> Vec<i32> {
        self.programs.pids(root)
    }

    pub fn set_frozen(&self, frozen: bool, roots: &[i32]) {
        self.programs.set_frozen(frozen, roots);
    }

    pub fn kill(&self, root: i32) {
        self.programs.kill(root);
    }

    pub fn release(&self, root: i32) {
        Pid::from_raw(root).map(|group| kill_process_group(group, Signal::KILL));
    }

    pub fn kill_all(&self) {
        self.programs.kill_all();
    }

    pub fn close(&self) -> bool {
        true
    }
}
