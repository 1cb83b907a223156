//! The system calls of sandboxes that have no safe binding.

use std::{
    ffi::CString,
    fs, io, mem,
    os::{
        fd::{AsRawFd, FromRawFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
};

fn check(result: impl Into<i64>) -> io::Result<i32> {
    match result.into() {
        ..0 => Err(io::Error::last_os_error()),
        value => Ok(value as i32),
    }
}

fn require_one_thread() -> io::Result<()> {
    let alone = fs::read_dir("/proc/self/task")?.count() == 1;
    alone.then_some(()).ok_or_else(|| io::Error::other("this needs a process with one thread"))
}

/// Returns the child's id to the parent, and `None` to the child.
pub fn fork() -> io::Result<Option<i32>> {
    require_one_thread()?;
    // SAFETY: no other thread exists that could hold a lock across the fork.
    check(unsafe { libc::fork() }).map(|child| (child != 0).then_some(child))
}

/// Moves the calling thread into new namespaces. Pass only `CLONE_NEW*` flags.
pub fn unshare(namespaces: i32) -> io::Result<()> {
    // SAFETY: without CLONE_FILES, no descriptor changes its meaning.
    check(unsafe { libc::unshare(namespaces & !libc::CLONE_FILES) }).map(drop)
}

/// Has the kernel reap this process's children, and those that it inherits.
pub fn auto_reap_children() {
    // SAFETY: ignoring a signal runs no code.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
}

/// Lets this thread, and all that it starts, use the processor and the disks only when nothing else does.
pub fn take_idle_priority() -> io::Result<()> {
    const WHO_PROCESS: i32 = 1;
    const CLASS_IDLE: i32 = 3 << 13;
    // SAFETY: the parameter is plain data, for which zeros are valid, and outlives the call.
    check(unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &mem::zeroed()) })?;
    // SAFETY: the call takes only numbers.
    check(unsafe { libc::syscall(libc::SYS_ioprio_set, WHO_PROCESS, 0, CLASS_IDLE) }).map(drop)
}

/// Makes a mount, and all below it, read-only.
pub fn make_read_only(path: &Path) -> io::Result<()> {
    const READ_ONLY_AND_NO_SUID: u64 = 1 | 2;
    let (path, attributes) = (CString::new(path.as_os_str().as_bytes())?, [READ_ONLY_AND_NO_SUID, 0, 0, 0]);
    let (at, size) = (attributes.as_ptr(), size_of_val(&attributes));
    // SAFETY: the array has the layout of `struct mount_attr`, and both pointers outlive the call.
    check(unsafe {
        libc::syscall(libc::SYS_mount_setattr, libc::AT_FDCWD, path.as_ptr(), libc::AT_RECURSIVE, at, size)
    })
    .map(drop)
    .map_err(|error| match error.raw_os_error() {
        Some(libc::ENOSYS) => io::Error::other("full sandboxes need Linux 5.12 or later, for mount_setattr"),
        _ => error,
    })
}

/// Brings up the loopback interface, which is down in a new network namespace.
pub fn bring_up_loopback() -> io::Result<()> {
    // SAFETY: the descriptor is new, so nothing else owns it.
    let socket = unsafe {
        OwnedFd::from_raw_fd(check(libc::socket(libc::AF_INET, libc::SOCK_DGRAM | libc::SOCK_CLOEXEC, 0))?)
    };
    // SAFETY: zeros are a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&b"lo".map(|byte| byte as _));
    request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
    // SAFETY: this request reads one `ifreq`.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) }).map(drop)
}
