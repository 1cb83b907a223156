//! macOS. It is compiled and linted, but has not been run.

mod enforcer;
pub(crate) mod service;

use std::{
    fs, io,
    process::{Command, Stdio},
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use sysinfo::System;

pub(crate) use self::enforcer::{Enforcer, Sandbox};
use crate::{Probe, SandboxLevel, Verdict, macos_texts};
pub(crate) use crate::{
    macos_texts::SHOWN_FOLDERS,
    unix::{DescendantsMemory, NAME_LETTERS, passed_cap},
    unsupported::{connector, disk_usage, listen_for_calls, program_status},
};
pub use crate::{
    unix::{HAS_TERMINALS, host_name, minute_of_week, report_presence},
    unsupported::{
        Hypervisor, Machine, Unpacker, attempts_confinement, driver_files, enter_image, find_gpus, give_way,
        guest, installed_programs_files, release_code_pages, why_owner_is_unseen,
    },
};

pub(crate) const SANDBOX_LEVELS: &[SandboxLevel] = &[SandboxLevel::Seatbelt];

/// Empty if the program fails.
fn output_of(program: &str, args: &[&str]) -> String {
    let output = Command::new(program).args(args).stdin(Stdio::null()).output();
    output.map(|output| String::from_utf8_lossy(&output.stdout).into()).unwrap_or_default()
}

pub fn confine() -> ! {
    eprintln!("on macOS, sandbox-exec confines programs");
    std::process::exit(1)
}

/// `sysinfo` gives only the share since its last reading, so this adds those up.
pub fn busy_time() -> io::Result<Duration> {
    static SO_FAR: Mutex<Option<(System, Instant, Duration)>> = Mutex::new(None);
    let so_far = &mut *SO_FAR.lock().unwrap_or_else(PoisonError::into_inner);
    let (system, read, busy) = match so_far {
        Some(so_far) => so_far,
        None => so_far.insert((System::new().map_err(io::Error::other)?, Instant::now(), Duration::ZERO)),
    };
    system.refresh_cpu_usage();
    let cores = system.cpus().iter().map(|core| core.usage().max(0.0) / 100.0).sum();
    *busy += std::mem::replace(read, Instant::now()).elapsed().mul_f32(cores);
    Ok(*busy)
}

pub fn load_average() -> Option<f64> {
    Some((System::load_average().ok()?.one * 100.0).round() / 100.0)
}

pub fn is_on_battery() -> bool {
    macos_texts::is_on_battery(&output_of("/usr/bin/pmset", &["-g", "ps"]))
}

pub fn since_last_keystroke() -> io::Result<Option<Duration>> {
    let terminals =
        fs::read_dir("/dev")?.flatten().filter(|it| it.file_name().as_encoded_bytes().starts_with(b"ttys"));
    Ok(crate::unix::since_last_access(terminals.map(|entry| entry.path())))
}

#[derive(Default)]
pub struct Desktops {
    registry: Probe<[String; 2]>,
    /// It keeps the machine awake until it is dropped.
    caffeinate: Option<tokio::process::Child>,
}

impl Desktops {
    pub async fn judge(&mut self, idle_after: Duration) -> Result<Verdict, String> {
        let read = || {
            [["-rc", "IOHIDSystem", "-d1"], ["-n", "Root", "-d1"]]
                .map(|args| output_of("/usr/sbin/ioreg", &args))
        };
        let [input, root] = self.registry.read(read).await.ok_or("it does not answer")?;
        Ok(Verdict { is_in_use: macos_texts::is_desktop_in_use(&input, &root, idle_after)?, trouble: None })
    }

    pub async fn keep_awake(&mut self, wanted: bool) -> Option<String> {
        self.caffeinate.take_if(|_| !wanted);
        if wanted && self.caffeinate.is_none() {
            let mut command = tokio::process::Command::new("/usr/bin/caffeinate");
            match command.args(["-i", "-w", &std::process::id().to_string()]).kill_on_drop(true).spawn() {
                Ok(child) => self.caffeinate = Some(child),
                Err(error) => return Some(error.to_string()),
            }
        }
        None
    }
}
