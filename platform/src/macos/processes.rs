//! What `sysinfo` says about processes.

use std::{
    ffi::OsString,
    time::{Duration, SystemTime},
};

use rustix::process::{Pid, getpgid, getsid};
use sysinfo::{ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

use crate::{
    names,
    unix::tree::{Process, ProcessTree},
};

fn usage() -> ProcessRefreshKind {
    ProcessRefreshKind::nothing().with_cpu().with_memory()
}

fn with_process<T>(
    pid: i32,
    kind: ProcessRefreshKind,
    act: impl FnOnce(&sysinfo::Process) -> T,
) -> Option<T> {
    let (mut system, pid) = (System::new().ok()?, sysinfo::Pid::from_u32(pid as u32));
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, kind);
    system.process(pid).map(act)
}

fn convert(process: &sysinfo::Process) -> Process {
    let pid = process.pid().as_u32() as i32;
    Process {
        pid,
        parent: process.parent().map_or(0, |parent| parent.as_u32() as i32),
        group: getpgid(Pid::from_raw(pid)).map_or(0, Pid::as_raw_pid),
        session: getsid(Pid::from_raw(pid)).map_or(0, Pid::as_raw_pid),
        threads: 1,
        start: process.start_time(),
        cpu: Duration::from_millis(process.accumulated_cpu_time()),
        resident: process.memory(),
        is_zombie: process.status() == ProcessStatus::Zombie,
    }
}

pub(crate) fn read_process(pid: i32) -> Option<Process> {
    with_process(pid, usage(), convert)
}

pub(crate) fn read_processes(mut is_wanted: impl FnMut(i32) -> bool) -> ProcessTree {
    let Ok(mut system) = System::new() else { return ProcessTree::from_iter([]) };
    system.refresh_processes_specifics(ProcessesToUpdate::All, false, usage());
    system.processes().values().map(convert).filter(|it| it.pid != 0 && is_wanted(it.pid)).collect()
}

pub(crate) fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

pub(crate) fn variable(process: &Process, name: &str) -> Option<OsString> {
    let value = |entry: &OsString| {
        Some(names::from_bytes(entry.as_encoded_bytes().strip_prefix(name.as_bytes())?.strip_prefix(b"=")?))
    };
    let kind = ProcessRefreshKind::nothing().with_environ(UpdateKind::Always);
    with_process(process.pid, kind, |it| it.environ().iter().find_map(value))?
}

pub(crate) fn unreclaimable_memory(process: &Process) -> u64 {
    process.resident
}

pub(crate) fn adopted() -> Option<Vec<i32>> {
    Some(Vec::new())
}

pub fn private_memory() -> Option<u64> {
    read_process(std::process::id() as i32).map(|own| own.resident)
}

pub fn may_want_to_run(_: i32) -> bool {
    true
}

pub fn is_stopped(pid: i32) -> bool {
    with_process(pid, ProcessRefreshKind::nothing(), |it| it.status() == ProcessStatus::Stop) == Some(true)
}
