use std::{
    io,
    os::unix::process::CommandExt,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use rustix::{
    process::{Pid, Resource, Rlimit, Signal, WaitOptions, getppid, getrlimit, setrlimit, wait},
    time::{ClockId, clock_gettime},
};

pub use super::kernel::{
    adopt_orphans, is_stopped, may_want_to_run, peak_memory_floor, private_memory, ulimit,
};
use super::{kernel, tree::ProcessTree};

/// Makes this process end with its host, and leaves Ctrl-C to the host, which may want a last checkpoint.
pub fn become_worker() -> io::Result<()> {
    extern "C" fn do_nothing(_: i32) {}
    // The stream's end also stops a worker, but not one that is frozen or busy loading.
    kernel::signal_when_parent_ends(Signal::KILL)?;
    // SAFETY: the handler does nothing. An ignored signal would stay ignored in the programs that this starts.
    unsafe { libc::signal(libc::SIGINT, do_nothing as extern "C" fn(i32) as libc::sighandler_t) };
    Ok(())
}

/// Has this process killed when its parent ends. It fails if that is no longer the process `parent`.
pub fn die_with_parent(parent: i32) -> io::Result<()> {
    kernel::signal_when_parent_ends(Signal::KILL)?;
    let is_there = getppid() == Pid::from_raw(parent);
    is_there.then_some(()).ok_or_else(|| io::Error::other("the parent has already ended"))
}

/// Makes allocations fail beyond so many bytes, unless a tighter limit already holds.
pub fn limit_memory(bytes: u64) {
    setrlimit(Resource::Data, Rlimit { current: Some(bytes), maximum: Some(bytes) }).ok();
}

/// Gives the system the whole pages among these bytes, which stay allocated.
///
/// # Safety
/// The bytes must belong to one allocation. Their content is lost.
pub unsafe fn release_pages(bytes: std::ops::Range<*mut u8>) {
    let page = rustix::param::page_size();
    let (first, last) =
        (bytes.start.map_addr(|at| at.next_multiple_of(page)), bytes.end.addr() / page * page);
    if first.addr() < last {
        // SAFETY: the pages lie inside the bytes.
        unsafe { libc::madvise(first.cast(), last - first.addr(), libc::MADV_DONTNEED) };
    }
}

/// Lets the machine's other programs go first.
pub fn lower_priority() {
    rustix::process::nice(10).ok();
}

/// Each connection is an open file, and the usual soft limit is 1,024.
pub fn raise_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum.or(kernel::MOST_OPEN_FILES), maximum }).ok();
}

/// Makes a write past the limit on a file's size fail, where it would end this process. Its children inherit that.
pub fn fail_oversized_writes() {
    // SAFETY: ignoring a signal runs no code.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
}

/// The processor time of the calling thread.
pub fn thread_cpu_time() -> Duration {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// What `ulimit -t` allows each process.
pub fn cpu_limit() -> Option<Duration> {
    getrlimit(Resource::Cpu).current.map(Duration::from_secs)
}

pub fn cpu_time_with_descendants() -> Duration {
    ProcessTree::read().subtree(std::process::id() as i32).iter().map(|process| process.cpu).sum()
}

/// Waits until the children, which have been killed, are gone. Call [`adopt_orphans`] before starting them.
pub fn reap_children(longest: Duration) {
    let start = Instant::now();
    while let Ok(ended) = wait(WaitOptions::NOHANG)
        && start.elapsed() < longest
    {
        if ended.is_none() {
            thread::sleep(Duration::from_micros(500));
        }
    }
}

/// Becomes the command's program, and so returns only an error.
pub fn exec(command: &mut Command) -> io::Error {
    command.exec()
}

/// For the child of a library: closes the files that it has inherited from the library's host, which would otherwise stay
/// open and locked, and leaves the host's process group, so that Ctrl-C is the host's alone. Call it before opening any file.
pub fn detach_from_host() {
    let names = std::fs::read_dir("/dev/fd").into_iter().flatten().flatten().map(|entry| entry.file_name());
    for descriptor in
        Vec::from_iter(names.filter_map(|name| name.to_str()?.parse().ok()).filter(|it| *it > 2))
    {
        // SAFETY: nothing in this process owns one of them. That of the listing itself is closed already, which is harmless.
        unsafe { libc::close(descriptor) };
    }
    rustix::process::setpgid(None, None).ok();
}
