use std::{
    io,
    os::windows::io::AsRawHandle,
    process::{self, Command},
    sync::OnceLock,
    thread,
    time::{Duration, Instant},
};

use windows_sys::Win32::{
    Foundation::{FILETIME, HANDLE_FLAG_INHERIT, SetHandleInformation},
    System::{
        Console::{CTRL_BREAK_EVENT, CTRL_C_EVENT, SetConsoleCtrlHandler},
        Threading::{BELOW_NORMAL_PRIORITY_CLASS, GetCurrentThread, GetThreadTimes, SetPriorityClass},
    },
};

use super::{
    check, duration,
    job::{self, Job, Limits, Process, current_process},
};
use crate::process::Ulimit;

/// The job of this process and its descendants, once it has called [`adopt_orphans`].
static FAMILY: OnceLock<Job> = OnceLock::new();

/// The job's handle must never be closed, which would kill this process.
fn enter_job(limits: Limits) -> io::Result<Job> {
    let job = Job::new(limits)?;
    job.add(current_process()).map(|()| job)
}

fn ignore_control_c() -> io::Result<()> {
    extern "system" fn is_handled(event: u32) -> i32 {
        [CTRL_C_EVENT, CTRL_BREAK_EVENT].contains(&event).into()
    }
    // SAFETY: the handler only compares numbers.
    check(unsafe { SetConsoleCtrlHandler(Some(is_handled), 1) })
}

/// The host's Job Object ends the worker with it.
pub fn become_worker() -> io::Result<()> {
    keep_streams_from_children();
    ignore_control_c()
}

pub fn die_with_parent(parent: i32) -> io::Result<()> {
    let parent =
        Process::open(parent as u32).map_err(|_| io::Error::other("the parent has already ended"))?;
    let watch = move || {
        parent.wait();
        process::exit(job::KILLED as i32)
    };
    thread::Builder::new().spawn::<_, ()>(watch).map(drop)
}

pub fn limit_memory(bytes: u64) {
    std::mem::forget(enter_job(Limits { memory: Some(bytes), ..Limits::default() }));
}

/// Windows's heap keeps its pages committed, which is what limits count.
///
/// # Safety
/// As on Unix.
pub unsafe fn release_pages(_: std::ops::Range<*mut u8>) {}

pub fn lower_priority() {
    // SAFETY: the handle is always valid.
    unsafe { SetPriorityClass(current_process().as_raw_handle(), BELOW_NORMAL_PRIORITY_CLASS) };
}

pub fn raise_file_limit() {}

pub fn fail_oversized_writes() {}

pub fn thread_cpu_time() -> Duration {
    let [mut start, mut end, mut kernel, mut user] = [FILETIME::default(); 4];
    // SAFETY: the pointers outlive the call.
    unsafe { GetThreadTimes(GetCurrentThread(), &mut start, &mut end, &mut kernel, &mut user) };
    duration(kernel) + duration(user)
}

pub fn cpu_limit() -> Option<Duration> {
    None
}

pub fn cpu_time_with_descendants() -> Duration {
    FAMILY.get().map_or_else(|| job::cpu_time(current_process()), Job::cpu_time)
}

/// The bytes that this process's descendants have committed. Zero unless it has called [`adopt_orphans`].
pub fn descendants_memory() -> u64 {
    FAMILY.get().map_or(0, Job::memory).saturating_sub(job::memory(current_process()))
}

/// All descendants are killed when this process ends.
pub fn adopt_orphans() {
    if FAMILY.get().is_none()
        && let Ok(job) = enter_job(Limits::default())
    {
        std::mem::forget(FAMILY.set(job));
    }
}

pub fn reap_children(longest: Duration) {
    let start = Instant::now();
    while FAMILY.get().is_some_and(|job| job.pids().len() > 1) && start.elapsed() < longest {
        thread::sleep(Duration::from_millis(1));
    }
}

/// A process cannot become another, so it waits for the program, and exits with its code.
pub fn exec(command: &mut Command) -> io::Error {
    let run = |job: Job| ignore_control_c().and_then(|()| job.spawn(command)?.wait());
    match Job::new(Limits::default()).and_then(run) {
        Ok(status) => process::exit(status.code().unwrap_or(1)),
        Err(error) => error,
    }
}

/// A child that outlives this process would otherwise keep its pipes open, whatever streams the child is given.
pub fn keep_streams_from_children() {
    for stream in [io::stdin().as_raw_handle(), io::stdout().as_raw_handle(), io::stderr().as_raw_handle()] {
        // SAFETY: a handle that is not valid is refused.
        unsafe { SetHandleInformation(stream, HANDLE_FLAG_INHERIT, 0) };
    }
}

pub fn private_memory() -> Option<u64> {
    Some(job::memory(current_process()))
}

pub fn peak_memory_floor() -> u64 {
    0
}

pub fn ulimit() -> Option<Ulimit> {
    None
}

pub fn may_want_to_run(_: i32) -> bool {
    true
}

pub fn is_stopped(_: i32) -> bool {
    false
}

/// The library is not built for Windows.
pub fn detach_from_host() {}
