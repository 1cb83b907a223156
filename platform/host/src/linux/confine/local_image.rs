//! `covey enter-image`, through which a task runs in an image on its user's own machine. It is no sandbox.

use std::{
    convert::Infallible,
    env,
    ffi::OsString,
    fs, io,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
};

use rustix::{
    mount::{self, MountFlags, MountPropagationFlags},
    process::{getgid, getuid},
};

use super::{doing, graft};
use crate::linux::{gpus, syscalls};

const SHARED: [&str; 6] = ["/proc", "/sys", "/dev", "/tmp", "/etc/hosts", "/etc/resolv.conf"];

/// Runs the command with `image` as its root, and with the current folder and `own` where they are. It returns only
/// if that fails.
pub fn enter_image(image: &Path, own: &Path, has_gpus: bool, command: &[OsString]) -> io::Result<Infallible> {
    let (folder, root) = (env::current_dir()?, own.join("root"));
    let driver = if has_gpus { gpus::driver_files() } else { Default::default() };
    let (user, group) = (getuid().as_raw(), getgid().as_raw());
    doing(
        "make the user namespace that an image needs",
        syscalls::unshare(libc::CLONE_NEWUSER | libc::CLONE_NEWNS),
    )?;
    for (file, text) in [
        ("setgroups", "deny".into()),
        ("uid_map", format!("{user} {user} 1")),
        ("gid_map", format!("{group} {group} 1")),
    ] {
        doing("map the user", fs::write(format!("/proc/self/{file}"), text))?;
    }
    mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    fs::create_dir_all(&root)?;
    mount::mount("none", &root, "tmpfs", MountFlags::NOSUID, c"size=4m,mode=755")?;
    // Otherwise a folder above it would be bound into it with all these mounts.
    mount::mount_change(&root, MountPropagationFlags::UNBINDABLE)?;
    let scratch = own.parent().unwrap_or(own);
    let shared = Vec::from_iter(
        SHARED
            .map(Path::new)
            .into_iter()
            .chain([&folder, scratch])
            .filter(|it| it.exists() && it.parent().is_some()),
    );
    let outermost =
        shared.iter().filter(|path| !shared.iter().any(|outer| path.starts_with(outer) && outer != *path));
    let driver = Vec::from_iter(
        driver.into_iter().map(|(place, source)| (PathBuf::from(place), PathBuf::from(source))),
    );
    let mounts = Vec::from_iter(
        outermost.map(|it| (*it, *it)).chain(driver.iter().map(|(place, source)| (&**place, &**source))),
    );
    let unbound = graft::graft(Some(image), &root, &mounts)?;
    syscalls::make_read_only(&root)?;
    unbound.iter().try_for_each(|(source, place)| graft::bind(source, place))?;
    rustix::process::chroot(&root)?;
    let (program, args) = command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let error = Command::new(program).args(args).current_dir(folder).exec();
    Err(io::Error::other(format!("cannot run {program:?} in the image: {error}")))
}
