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
    birth: String,
    args: Vec<String>,
}

impl Process {
    /// The last run's log is kept beside the new one.
    pub fn start(
        name: &str,
        program: &Path,
        args: &[OsString],
        folder: &Path,
        log: &Path,
    ) -> io::Result<Self> {
        fs::rename(log, log.with_extension("old")).ok();
        let log = File::create(log).map_err(|error| folder::at(log, error))?;
        let mut command = Command::new(program);
        command.args(args).current_dir(folder).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        // In a group of its own, it does not get the terminal's Ctrl-C or hang-up.
        let pid = command.process_group(0).spawn().map_err(|error| folder::at(program, error))?.id() as i32;
        Ok(Self { name: name.into(), pid, birth: birth(pid).unwrap_or_default(), args: texts(args) })
    }

    pub fn has_args(&self, args: &[OsString]) -> bool {
        self.args == texts(args)
    }

    pub fn has_arg(&self, arg: &OsString) -> bool {
        self.args.iter().any(|own| *own == arg.to_string_lossy())
    }

    pub fn is_alive(&self) -> bool {
        birth(self.pid).is_some_and(|birth| birth == self.birth)
    }

    pub fn stop(&self) -> io::Result<()> {
        // Workers are killed along with their nodelet, but at idle priority they can take a while to go.
        let offspring = if self.is_alive() { offspring(self.pid) } else { Vec::new() };
        let lingers = || offspring.iter().any(|(pid, born)| birth(*pid).as_ref() == Some(born));
        for signal in [Signal::TERM, Signal::KILL] {
            if let Some(pid) = Pid::from_raw(self.pid).filter(|_| self.is_alive()) {
                kill_process(pid, signal).ok();
            }
            let sent = Instant::now();
            while (self.is_alive() || lingers()) && sent.elapsed() < GRACE {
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

/// The children of a process, their children, and so on, each with its birth.
fn offspring(pid: i32) -> Vec<(i32, String)> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists: String =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    let children = lists.split_whitespace().filter_map(|child| child.parse().ok());
    children
        .flat_map(|child| birth(child).map(|born| (child, born)).into_iter().chain(offspring(child)))
        .collect()
}

/// The boot and the clock tick at which a process started. `None` once it has ended.
fn birth(pid: i32) -> Option<String> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // The fields after the command's name, which may itself hold spaces and brackets.
    let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
    let (state, threads, started) = (*fields.first()?, *fields.get(17)?, fields.get(19)?);
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    // A zombie whose other threads have not gone yet still holds its ports and locks.
    (state != "Z" || threads != "1").then(|| format!("{} {started}", boot.trim()))
}
