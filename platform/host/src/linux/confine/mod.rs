//! `covey confine`, the helper through which the nodelet starts every program.
//!
//! A sandbox's namespaces are kept alive by one helper process, the holder. Each program has a helper of its own,
//! which joins the program's cgroups and those namespaces, and builds the program's view of the files. It then
//! forks the program, waits for it as its subreaper, and kills whatever the program leaves behind.

mod attempts;
mod filters;
mod graft;
mod local_image;
mod view;

use std::{
    collections::BTreeMap,
    env,
    fs::{self, File},
    io::{self, Read},
    os::{fd::AsFd, unix::process::CommandExt},
    path::PathBuf,
    process::{Command, exit},
    thread,
    time::Duration,
};

use rustix::{
    io::Errno,
    process::{self, Resource, Rlimit, Signal, WaitOptions},
    thread::{CapabilitySet, CapabilitySets},
};
use serde::{Deserialize, Serialize};

pub(crate) use self::view::SYSTEM;
pub use self::{attempts::attempts_confinement, local_image::enter_image};
use crate::linux::syscalls;
use crate::unix::descendants::{Descendants, own_pid};

/// The environment variable that holds the helper's [`Order`]. Other users could read it on the command line.
pub(super) const ORDER: &str = "COVEY_CONFINE";
/// The user and the group inside a sandbox. Any user but root loses its capabilities when it runs a program.
const NOBODY: u32 = 65534;
/// The exit code for a failure of the helper itself. `env` uses the same.
const FAILED: i32 = 125;

/// What the helper is to do.
#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    /// Make new namespaces, print a line once they are ready, and keep them alive until standard input ends.
    Hold,
    Run(Box<Run>),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Run {
    pub program: PathBuf,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// The folder that holds `home` and `tmp`, where the program may write.
    pub folder: PathBuf,
    /// The `cgroup.procs` file of each cgroup to enter.
    pub cgroups: Vec<PathBuf>,
    pub idle_priority: bool,
    pub largest_file: Option<u64>,
    pub sandbox: Option<Sandbox>,
    /// Whether it is the worker that runs users' commands, and confines each of them further.
    pub runs_commands: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Sandbox {
    /// The process whose namespaces to enter. `None` for a sandbox of Landlock and seccomp alone.
    pub holder: Option<u32>,
    pub network: bool,
    pub unix_sockets: bool,
    /// The paths that the program may read, in addition to the system's folders.
    pub readable: Vec<PathBuf>,
    /// The folder that its commands have in place of the system's.
    pub image: Option<PathBuf>,
    /// What else its commands may read: where they see each, and where it is.
    pub mounts: BTreeMap<PathBuf, PathBuf>,
    pub gpu_devices: Vec<PathBuf>,
}

impl Sandbox {
    /// Whether its commands have a root of their own.
    fn has_command_root(&self) -> bool {
        self.image.is_some() || !self.mounts.is_empty()
    }
}

/// Adds the failed step to an error.
fn doing<T>(what: &str, outcome: Result<T, impl Into<io::Error>>) -> io::Result<T> {
    outcome.map_err(|error| io::Error::other(format!("cannot {what}: {}", error.into())))
}

/// Carries out the order in the environment, and ends the process.
pub fn confine() -> ! {
    let order = serde_json::from_str(&env::var(ORDER).unwrap_or_default()).map_err(io::Error::other);
    let Err(error) = order.and_then(|order| match order {
        Order::Hold => hold(),
        Order::Run(run) => start(*run),
    });
    eprintln!("{error}");
    exit(FAILED)
}

fn die_with_parent() -> io::Result<()> {
    Ok(process::set_parent_process_death_signal(Some(Signal::KILL))?)
}

/// Returns only in the child. The parent waits for it, and exits with its status as a shell would report it.
fn fork_and_wait(before_exit: impl FnOnce()) -> io::Result<()> {
    die_with_parent()?;
    let Some(child) = syscalls::fork()? else { return die_with_parent() };
    // The host must see the end of the socket as soon as the program closes it.
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    loop {
        match process::wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid.as_raw_pid() == child => {
                before_exit();
                exit(status.exit_status().unwrap_or(128 + status.terminating_signal().unwrap_or(0)))
            }
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

fn hold() -> io::Result<std::convert::Infallible> {
    let (user, group) = (process::getuid().as_raw(), process::getgid().as_raw());
    process::setsid().ok();
    let all = libc::CLONE_NEWUSER
        | libc::CLONE_NEWPID
        | libc::CLONE_NEWNET
        | libc::CLONE_NEWIPC
        | libc::CLONE_NEWUTS;
    // The kernel reports too many namespaces as ENOSPC, which would read as a full disk.
    let explain = |error: io::Error| match error.kind() {
        io::ErrorKind::StorageFull => io::Error::other("the sysctl user.max_user_namespaces allows no more"),
        _ => error,
    };
    doing("make namespaces", syscalls::unshare(all).map_err(explain))?;
    for (file, text) in [
        ("setgroups", "deny".into()),
        ("uid_map", format!("{NOBODY} {user} 1")),
        ("gid_map", format!("{NOBODY} {group} 1")),
    ] {
        doing("map the user", fs::write(format!("/proc/self/{file}"), text))?;
    }
    doing("bring up the loopback interface", syscalls::bring_up_loopback())?;
    doing("name the sandbox", rustix::system::sethostname(b"covey"))?;
    fork_and_wait(|| ())?;
    syscalls::auto_reap_children();
    println!();
    io::stdin().read_to_end(&mut Vec::new())?;
    exit(0)
}

fn start(mut run: Run) -> io::Result<std::convert::Infallible> {
    die_with_parent()?;
    // A new session detaches the program from the owner's terminal.
    process::setsid().ok();
    run.cgroups.iter().try_for_each(|procs_file| doing("enter the cgroup", fs::write(procs_file, "0")))?;
    // If memory runs out, the kernel kills this before any program of the owner's, or the nodelet.
    fs::write("/proc/self/oom_score_adj", "1000").ok();
    for (resource, most) in [(Resource::Core, Some(0)), (Resource::Fsize, run.largest_file)] {
        most.map(|_| process::setrlimit(resource, Rlimit { current: most, maximum: most }));
    }
    if run.idle_priority {
        doing("take idle priority", take_idle_priority())?;
    }
    let (mut home, mut tmp) = (run.folder.join("home"), run.folder.join("tmp"));
    if let Some(sandbox @ Sandbox { holder: Some(holder), .. }) = &run.sandbox {
        doing("enter the sandbox", enter(*holder, sandbox.network))?;
        fork_and_wait(|| ())?;
        run.program = doing("build the sandbox's files", view::build(&run, sandbox))?;
        (home, tmp) = (view::HOME.into(), view::TMP.into());
    }
    process::set_child_subreaper(Some(process::getpid()))?;
    fork_and_wait(|| Descendants::default().kill(own_pid()))?;
    // A signal that the program sends to its own process group must not reach the helper that waits for it.
    process::setsid().ok();
    let mut command = Command::new(&run.program);
    command.args(&run.args).current_dir(&home).env_clear();
    command.env("PATH", "/usr/local/bin:/usr/bin:/bin").env("HOME", &home).env("TMPDIR", &tmp);
    command.env("LANG", "C.UTF-8").envs(&run.env);
    if let Some(sandbox) = &run.sandbox {
        if run.runs_commands {
            // Each command gets a private /tmp, so the worker must keep the commands' folders elsewhere.
            command.env("TMPDIR", &home).env(covey_proto::SANDBOX_VARIABLE, serde_json::to_string(sandbox)?);
        }
        filters::require_guarded_sockets(sandbox)?;
        if run.runs_commands && sandbox.holder.is_some() {
            let kept = [CapabilitySet::SYS_ADMIN, CapabilitySet::SYS_CHROOT];
            keep_only(kept[0] | kept[1])?;
            kept.into_iter()
                .try_for_each(|it| rustix::thread::configure_capability_in_ambient_set(it, true))?;
        } else {
            keep_only(CapabilitySet::empty())?;
            let shown = [&view::SYSTEM.map(std::path::Path::new)[..], &[&run.program]].concat();
            doing("apply Landlock", filters::landlock(sandbox, &shown, &[&home, &tmp]))?;
            doing("apply seccomp", filters::deny_mounting())?;
        }
        doing("apply seccomp", filters::seccomp(sandbox))?;
    }
    let error = command.exec();
    let mut start = Vec::new();
    File::open(&run.program).and_then(|file| file.take(128).read_to_end(&mut start)).ok();
    let interpreter = start.strip_prefix(b"#!").and_then(|rest| rest.split(|byte| *byte == b'\n').next());
    Err(io::Error::other(match (error.kind(), interpreter) {
        (io::ErrorKind::NotFound, Some(line)) => {
            format!("the script's interpreter \"{}\" is missing", line.escape_ascii())
        }
        (io::ErrorKind::NotFound, None) => "the program's loader is missing".into(),
        _ => format!("cannot run the program: {error}"),
    }))
}

fn keep_only(kept: CapabilitySet) -> io::Result<()> {
    Ok(rustix::thread::set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable: kept },
    )?)
}

fn take_idle_priority() -> io::Result<()> {
    // Without a cgroup, the kernel first shares the processor between sessions, so the session needs a low
    // priority too. The kernel accepts only ten such writes a second, hence the retries.
    for _ in 0..50 {
        match fs::write("/proc/self/autogroup", "19") {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                thread::sleep(Duration::from_millis(110))
            }
            _ => break,
        }
    }
    process::setpriority_process(None, 19)?;
    syscalls::take_idle_priority()
}

fn enter(holder: u32, network: bool) -> io::Result<()> {
    let kinds = ["user", "pid_for_children", "ipc", "uts"].into_iter().chain((!network).then_some("net"));
    let namespaces =
        kinds.map(|kind| File::open(format!("/proc/{holder}/ns/{kind}"))).collect::<io::Result<Vec<_>>>()?;
    namespaces
        .iter()
        .try_for_each(|namespace| Ok(rustix::thread::move_into_link_name_space(namespace.as_fd(), None)?))
}
