//! The files that a sandboxed program sees: the system's, read-only, and a folder of its own.

use std::{
    env, fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use covey_store::folder::at;
use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};

use super::{Run, Sandbox};
use crate::linux::syscalls;

/// What programs need to run. Most of `/etc` is left out, since a nodelet may run as root.
pub(crate) const SYSTEM: [&str; 18] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc/alternatives",
    "/etc/ld.so.cache",
    "/etc/passwd",
    "/etc/group",
    "/etc/localtime",
    "/etc/nsswitch.conf",
    "/etc/hosts",
    "/etc/resolv.conf",
    "/etc/services",
    "/etc/ssl/certs",
    "/etc/ca-certificates",
    "/etc/pki/ca-trust",
];
pub(super) const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];
pub(super) const HOME: &str = "/work";
pub(super) const TMP: &str = "/tmp";
pub(super) const SHARED_MEMORY: &str = "/dev/shm";
const PROGRAM: &str = "/covey/program";

/// Creates `target` as an empty folder if `source` is a folder, and otherwise as an empty file.
pub(super) fn make_mount_point(source: &Path, target: &Path) -> io::Result<()> {
    fs::create_dir_all(target.parent().filter(|_| !source.is_dir()).unwrap_or(target))?;
    if target.exists() { Ok(()) } else { fs::File::create(target).map(drop) }
}

/// Changes this process's root, and returns where the program then is.
pub(super) fn build(run: &Run, sandbox: &Sandbox) -> io::Result<PathBuf> {
    let root = run.folder.join("root");
    syscalls::unshare(libc::CLONE_NEWNS)?;
    mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    mount::mount("none", &root, "tmpfs", MountFlags::NOSUID, c"size=1m,mode=755")?;
    let inside = |path: &Path| root.join(path.strip_prefix("/").unwrap_or(path));
    let bind = |source: &Path, target: &Path| {
        let target = inside(target);
        let attach = || {
            make_mount_point(source, &target)?;
            io::Result::Ok(mount::mount_bind_recursive(source, &target)?)
        };
        attach().map_err(|error| at(source, error))
    };
    let shown =
        SYSTEM.iter().chain(&DEVICES).map(Path::new).chain(sandbox.readable.iter().map(PathBuf::as_path));
    // The program's own folders are mounted last, and would hide what is inside them.
    let (inner, outer): (Vec<_>, Vec<_>) = shown
        .filter(|path| path.exists())
        .partition(|path| [HOME, TMP].iter().any(|own| path.starts_with(own)));
    outer.into_iter().try_for_each(|path| bind(path, path))?;
    bind(&run.program, PROGRAM.as_ref())?;
    for (link, target) in [("fd", "fd"), ("stdin", "fd/0"), ("stdout", "fd/1"), ("stderr", "fd/2")] {
        symlink(Path::new("/proc/self").join(target), root.join("dev").join(link))?;
    }
    let writable = [("home", HOME), ("tmp", TMP), ("tmp", SHARED_MEMORY)]
        .map(|(source, target)| (run.folder.join(source), Path::new(target)));
    writable
        .iter()
        .map(|(_, target)| *target)
        .chain([Path::new("/proc")])
        .try_for_each(|target| fs::create_dir_all(inside(target)))?;
    mount::mount(
        "proc",
        root.join("proc"),
        "proc",
        MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC,
        None,
    )?;
    syscalls::make_read_only(&root)?;
    writable.iter().try_for_each(|(source, target)| bind(source, target))?;
    inner
        .into_iter()
        .try_for_each(|path| bind(path, path).and_then(|()| syscalls::make_read_only(&inside(path))))?;
    env::set_current_dir(&root)?;
    rustix::process::pivot_root(".", ".")?;
    mount::unmount(".", UnmountFlags::DETACH)?;
    env::set_current_dir("/")?;
    Ok(PROGRAM.into())
}
