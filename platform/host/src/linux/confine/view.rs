//! The files that a sandboxed program sees: the system's, read-only, and a folder of its own.

use std::{
    env, fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};

use super::{
    Run, Sandbox,
    graft::{bind, graft},
};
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
/// Where a worker has the root of its commands, if they have an image or further mounts.
pub(super) const COMMAND_ROOT: &str = "/covey/root";
/// The peer's files that commands in an image get if they may use the network.
const NETWORK: [&str; 2] = ["/etc/hosts", "/etc/resolv.conf"];

/// Where a sandbox has a device of the peer's.
pub(super) fn device_place(device: &Path) -> PathBuf {
    Path::new("/dev").join(device.file_name().unwrap_or_default())
}

fn inside(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

/// The program's own folders are mounted last, and would hide what is inside them.
fn is_in_own_folder(path: &Path) -> bool {
    [HOME, TMP].iter().any(|own| path.starts_with(own))
}

/// Builds the root of a worker's commands inside the worker's own, which must be whole but for its own folders.
fn build_command_root(root: &Path, sandbox: &Sandbox) -> io::Result<PathBuf> {
    let own = ["/dev", "/proc", HOME, TMP].into_iter().chain(NETWORK.into_iter().filter(|_| sandbox.network));
    let own = own
        .map(Path::new)
        .chain(sandbox.readable.iter().map(PathBuf::as_path).filter(|it| !is_in_own_folder(it)));
    let own = Vec::from_iter(
        own.map(|path| (path, inside(root, path))).filter(|it| sandbox.image.is_some() && it.1.exists()),
    );
    let mut mounts = Vec::from_iter(own.iter().map(|(place, source)| (*place, source.as_path())));
    mounts.extend(
        sandbox
            .mounts
            .iter()
            .filter(|it| !is_in_own_folder(it.0))
            .map(|(place, source)| (&**place, &**source)),
    );
    let program = inside(root, PROGRAM.as_ref());
    mounts.push((PROGRAM.as_ref(), &program));
    let command_root = inside(root, COMMAND_ROOT.as_ref());
    fs::create_dir_all(&command_root)?;
    let unbound = graft(Some(sandbox.image.as_deref().unwrap_or(root)), &command_root, &mounts)?;
    unbound.iter().try_for_each(|(source, place)| bind(source, place)).map(|()| command_root)
}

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
    mount::mount("none", &root, "tmpfs", MountFlags::NOSUID, c"size=4m,mode=755")?;
    let shown =
        SYSTEM.iter().chain(&DEVICES).map(Path::new).chain(sandbox.readable.iter().map(PathBuf::as_path));
    let (inner, outer): (Vec<_>, Vec<_>) =
        shown.filter(|path| path.exists()).partition(|path| is_in_own_folder(path));
    outer.into_iter().try_for_each(|path| bind(path, &inside(&root, path)))?;
    bind(&run.program, &inside(&root, PROGRAM.as_ref()))?;
    sandbox.gpu_devices.iter().try_for_each(|device| bind(device, &inside(&root, &device_place(device))))?;
    for (link, target) in [("fd", "fd"), ("stdin", "fd/0"), ("stdout", "fd/1"), ("stderr", "fd/2")] {
        symlink(Path::new("/proc/self").join(target), root.join("dev").join(link))?;
    }
    let writable = [("home", HOME), ("tmp", TMP), ("tmp", SHARED_MEMORY)]
        .map(|(source, target)| (run.folder.join(source), Path::new(target)));
    writable
        .iter()
        .map(|(_, target)| *target)
        .chain([Path::new("/proc")])
        .try_for_each(|target| fs::create_dir_all(inside(&root, target)))?;
    mount::mount(
        "proc",
        root.join("proc"),
        "proc",
        MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC,
        None,
    )?;
    let command_root = sandbox.has_command_root().then(|| build_command_root(&root, sandbox)).transpose()?;
    syscalls::make_read_only(&root)?;
    let mounts = sandbox
        .mounts
        .iter()
        .filter(|it| is_in_own_folder(it.0))
        .map(|(place, source)| (&**place, &**source));
    let inner = Vec::from_iter(inner.into_iter().map(|path| (path, path)).chain(mounts));
    for root in [&root].into_iter().chain(&command_root) {
        writable.iter().try_for_each(|(source, target)| bind(source, &inside(root, target)))?;
        for (place, source) in inner.iter().map(|(place, source)| (inside(root, place), source)) {
            bind(source, &place).and_then(|()| syscalls::make_read_only(&place))?;
        }
    }
    env::set_current_dir(&root)?;
    rustix::process::pivot_root(".", ".")?;
    mount::unmount(".", UnmountFlags::DETACH)?;
    env::set_current_dir("/")?;
    Ok(PROGRAM.into())
}
