//! Background processes that outlive the command that started them.

use std::{
    ffi::OsString,
    fs::{self, File},
    io,
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use covey_store::folder;
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

/// How long a process gets to end by itself, and then to die.
const GRACE: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
pub(crate) struct Process {
    pub name: String,
    pid: i32,
    /// Tells the process from a later one that got its id, even after a reboot.
    #[serde(rename = "birth")]
    start_time: String,
    args: Vec<String>,
}

impl Process {
    /// The last run's log is kept beside the new one.
    pub fn start(
        name: &str,
        mut command: Command,
        args: &[OsString],
        folder: &Path,
        log: &Path,
    ) -> io::Result<Self> {
        fs::rename(log, log.with_extension("old")).ok();
        let log = File::create(log).map_err(|error| folder::at(log, error))?;
        let program = Path::new(command.get_program()).to_owned();
        command.args(args).current_dir(folder).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        // In a group of its own, it does not get the terminal's Ctrl-C or hang-up.
        let pid = command.process_group(0).spawn().map_err(|error| folder::at(&program, error))?.id() as i32;
        Ok(Self {
            name: name.into(),
            pid,
            start_time: start_time(pid).unwrap_or_default(),
            args: texts(args),
        })
    }

    pub fn has_args(&self, args: &[OsString]) -> bool {
        self.args == texts(args)
    }

    pub fn has_arg(&self, arg: &OsString) -> bool {
        self.args.iter().any(|own| *own == arg.to_string_lossy())
    }

    pub fn is_alive(&self) -> bool {
        start_time(self.pid).is_some_and(|start_time| start_time == self.start_time)
    }

    pub fn stop(&self) -> io::Result<()> {
        // Workers are killed along with their nodelet, but at idle priority they can take a while to go.
        let descendants = if self.is_alive() { descendants(self.pid) } else { Vec::new() };
        let any_descendant_lives =
            || descendants.iter().any(|(pid, started)| start_time(*pid).as_ref() == Some(started));
        for signal in [Signal::TERM, Signal::KILL] {
            if let Some(pid) = Pid::from_raw(self.pid).filter(|_| self.is_alive()) {
                kill_process(pid, signal).ok();
            }
            let sent = Instant::now();
            while (self.is_alive() || any_descendant_lives()) && sent.elapsed() < GRACE {
                thread::sleep(Duration::from_millis(10));
            }
        }
        if self.is_alive() {
            return Err(io::Error::other(format!("cannot stop {} (process {})", self.name, self.pid)));
        }
        Ok(())
    }
}

fn texts(args: &[OsString]) -> Vec<String> {
    args.iter().map(|arg| arg.to_string_lossy().into()).collect()
}

/// The children of a process, their children, and so on, each with its start time.
fn descendants(pid: i32) -> Vec<(i32, String)> {
    let threads = procfs::process::Process::new(pid).and_then(|process| process.tasks());
    let children = threads.into_iter().flatten().flatten().flat_map(|thread| thread.children()).flatten();
    let mut all = Vec::new();
    for child in children.map(|child| child as i32) {
        all.extend(start_time(child).map(|started| (child, started)));
        all.extend(descendants(child));
    }
    all
}

/// The id of the boot, and the clock tick at which a process started. `None` once it has ended.
fn start_time(pid: i32) -> Option<String> {
    let stat = procfs::process::Process::new(pid).and_then(|process| process.stat()).ok()?;
    let boot = procfs::sys::kernel::random::boot_id().unwrap_or_default();
    // A zombie whose other threads have not gone yet still holds its ports and locks.
    let has_ended = stat.state == 'Z' && stat.num_threads == 1;
    (!has_ended).then(|| format!("{} {}", boot.trim(), stat.starttime))
}
