//! Background processes that outlive the command that started them.

use std::{
    ffi::OsString,
    fs::{self, File},
    io,
    path::Path,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use covey_platform::daemons::{self, start_time};
use covey_store::folder;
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
        let pid = daemons::spawn(&mut command).map_err(|error| folder::at(&program, error))?;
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
        let descendants = if self.is_alive() { daemons::descendants(self.pid) } else { Vec::new() };
        let descendants =
            Vec::from_iter(descendants.into_iter().filter_map(|pid| Some((pid, start_time(pid)?))));
        let any_descendant_lives =
            || descendants.iter().any(|(pid, started)| start_time(*pid).as_ref() == Some(started));
        for by_force in [false, true] {
            if self.is_alive() {
                daemons::stop(self.pid, by_force);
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
