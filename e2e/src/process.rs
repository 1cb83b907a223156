//! Running commands, and looking at the processes that they start.

use std::{
    collections::BTreeSet,
    fs,
    io::{Read, Seek, Write},
    os::fd::AsRawFd,
    process::{Child, Command, Stdio},
    thread,
    time::Duration,
};

use procfs::process::{FDTarget, Process, Stat, Status, Task, all_processes};
use rustix::process::{Pid, Signal, kill_process};

use crate::eventually;

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Ran {
    #[track_caller]
    pub fn expect(&self, code: i32) -> &Self {
        assert_eq!(self.code, Some(code), "{self:#?}");
        self
    }

    /// The command must have failed with exit code 1, saying `cause`.
    #[track_caller]
    pub fn expect_error(&self, cause: &str) {
        assert!(self.expect(1).err.contains(cause), "{self:#?}");
    }

    /// The output without the line of the seed, the threads and the release, which an earlier release's answer lacks.
    #[track_caller]
    pub fn answer(&self) -> String {
        let mut lines = Vec::from_iter(self.out.split_inclusive('\n'));
        assert!(!self.out.contains(", threads 0,"), "{self:#?}");
        lines.retain(|line| !line.starts_with("c seed "));
        lines.concat()
    }

    #[track_caller]
    pub fn expect_unsat(&self) {
        assert_eq!(self.expect(20).answer(), "c unchecked\ns UNSATISFIABLE\n");
    }

    #[track_caller]
    pub fn expect_proved(&self) {
        assert_eq!(self.expect(20).answer(), "c proof checked\ns UNSATISFIABLE\n");
    }
}

/// A child that is killed if the test ends first.
pub struct Running {
    child: Child,
    outputs: [fs::File; 2],
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let outputs = [(); 2].map(|()| tempfile::tempfile().unwrap());
        let [out, err] = outputs.each_ref().map(|file| file.try_clone().unwrap());
        Self { child: command.stdout(out).stderr(err).spawn().unwrap(), outputs }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// What it has written to standard output and standard error so far.
    pub fn said(&self) -> [String; 2] {
        let read = |file: &fs::File| fs::read(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap();
        self.outputs.each_ref().map(|file| String::from_utf8_lossy(&read(file)).into())
    }

    pub fn kill(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }

    pub fn wait(mut self) -> Ran {
        let code = eventually("a command to end", || self.child.try_wait().unwrap()).code();
        let [out, err] = self.outputs.each_mut().map(|file| {
            let mut bytes = Vec::new();
            file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
            String::from_utf8_lossy(&bytes).into_owned()
        });
        Ran { code, out, err }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.kill();
    }
}

pub fn run(command: &mut Command) -> Ran {
    Running::start(command).wait()
}

/// Runs a command with `input` on a pipe.
pub fn feed(command: &mut Command, input: impl AsRef<[u8]>) -> Ran {
    let mut running = Running::start(command.stdin(Stdio::piped()));
    let (mut pipe, input) = (running.child.stdin.take().unwrap(), input.as_ref().to_vec());
    thread::spawn(move || pipe.write_all(&input));
    running.wait()
}

/// Does nothing to a process that has already ended.
pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).ok();
}

/// `None` for a process that has ended.
fn find(pid: u32) -> Option<Process> {
    Process::new(pid as i32).ok()
}

fn threads(pid: u32) -> impl Iterator<Item = Task> {
    find(pid).and_then(|process| process.tasks().ok()).into_iter().flatten().flatten()
}

pub fn stat(pid: u32) -> Option<Stat> {
    find(pid)?.stat().ok()
}

/// In bytes, and 0 for a process that has ended.
fn memory(pid: u32, kibibytes: fn(Status) -> Option<u64>) -> u64 {
    find(pid).and_then(|process| kibibytes(process.status().ok()?)).unwrap_or(0) << 10
}

/// The most that it has had resident.
pub fn peak_memory(pid: u32) -> u64 {
    memory(pid, |status| status.vmhwm)
}

pub fn resident_memory(pid: u32) -> u64 {
    memory(pid, |status| status.vmrss)
}

/// What it has resident, less what can be read from files again.
pub fn own_memory(pid: u32) -> u64 {
    memory(pid, |status| status.rssanon)
}

/// By a signal, or by its cgroup.
pub fn is_frozen(pid: u32) -> bool {
    let cgroups = find(pid).and_then(|process| process.cgroups().ok()).into_iter().flatten();
    let cgroup = cgroups.filter(|it| it.hierarchy == 0).map(|it| it.pathname).next().unwrap_or_default();
    let events = ["", "/unified"]
        .map(|mount| fs::read_to_string(format!("/sys/fs/cgroup{mount}{cgroup}/cgroup.events")));
    events.iter().flatten().any(|events| events.contains("frozen 1"))
        || stat(pid).is_some_and(|stat| stat.state == 'T')
}

pub fn is_alive(pid: u32) -> bool {
    stat(pid).is_some_and(|stat| !matches!(stat.state, 'Z' | 'X'))
}

/// The living children of a process, their children, and so on.
pub fn descendants(ancestor: u32) -> Vec<u32> {
    let all = all_processes().unwrap().flatten().flat_map(|process| process.stat());
    let parents = Vec::from_iter(all.map(|stat| (stat.pid as u32, stat.ppid as u32)));
    let (mut found, mut pending) = (Vec::new(), vec![ancestor]);
    while let Some(next) = pending.pop() {
        pending.extend(parents.iter().filter(|(pid, of)| *of == next && is_alive(*pid)).map(|(pid, _)| *pid));
        found.extend((next != ancestor).then_some(next));
    }
    found
}

/// The numbers of a process's solver threads, in order.
pub fn slots(pid: u32) -> Vec<String> {
    let numbers =
        threads(pid).filter_map(|thread| Some(thread.stat().ok()?.comm.strip_prefix("slot-")?.into()));
    BTreeSet::from_iter(numbers).into_iter().collect()
}

/// The descendants that have solver threads.
pub fn solving_workers(ancestor: u32) -> Vec<u32> {
    descendants(ancestor).into_iter().filter(|pid| !slots(*pid).is_empty()).collect()
}

/// The processor time that a process has used, in hundredths of a second.
pub fn cpu_ticks(pid: u32) -> u64 {
    stat(pid).map_or(0, |stat| stat.utime)
}

/// The same for its living threads, exactly.
pub fn cpu_time(pid: u32) -> Duration {
    Duration::from_nanos(
        threads(pid).flat_map(|thread| thread.schedstat()).map(|it| it.sum_exec_runtime).sum(),
    )
}

/// Whether a TCP connection has one end in each of the two processes.
pub fn are_connected(first: u32, second: u32) -> bool {
    let ends = |pid: u32| -> BTreeSet<_> {
        let process = find(pid).unwrap();
        let targets = Vec::from_iter(process.fd().unwrap().flatten().map(|descriptor| descriptor.target));
        let is_own =
            |inode| targets.iter().any(|target| matches!(target, FDTarget::Socket(own) if *own == inode));
        let connections = process.tcp().unwrap().into_iter().filter(|it| is_own(it.inode));
        connections.map(|it| (it.local_address, it.remote_address)).collect()
    };
    let far = ends(second);
    ends(first).into_iter().any(|(local, remote)| far.contains(&(remote, local)))
}
