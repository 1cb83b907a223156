//! Keeping the commands of one worker apart.
//!
//! The worker that runs commands is Covey's own code. With namespaces, it keeps the right to mount inside them.
//! For each command, one of its threads makes a view with a `/tmp` of its own, gives that right up, limits
//! itself to one folder with Landlock, and starts the command.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use covey_platform::attempts::{Confine, Reach};
use covey_proto::SANDBOX_VARIABLE;
use rustix::{
    mount::{mount_bind, mount_bind_recursive},
    process::{DumpableBehavior, set_dumpable_behavior},
    thread::{CapabilitySet, clear_ambient_capability_set},
};

use super::{Sandbox, filters, keep_only, view};
use crate::linux::syscalls;

/// For the worker that runs commands: its way to keep each from the others. `None` if it has no sandbox.
pub fn attempts_confinement() -> io::Result<Option<Confine>> {
    let Ok(description) = env::var(SANDBOX_VARIABLE) else { return Ok(None) };
    let own = WorkerSandbox { sandbox: serde_json::from_str(&description)?, program: env::current_exe()? };
    // The worker has more rights than its commands, so they must not be able to trace it or read its memory.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    Ok(Some(Arc::new(move |reach| own.restrict_thread(reach))))
}

/// The sandbox that this worker runs in.
struct WorkerSandbox {
    sandbox: Sandbox,
    program: PathBuf,
}

impl WorkerSandbox {
    /// Only a worker with namespaces can mount, and so make single files read-only.
    fn has_namespaces(&self) -> bool {
        self.sandbox.holder.is_some()
    }

    /// Lets the calling thread write only in `own`, which holds `tmp` and the `read_only` files.
    fn restrict_thread(
        &self,
        Reach { own, tmp, readable, shared: read_only, devices }: &Reach,
    ) -> io::Result<()> {
        let (sandbox, mut shown) = (&self.sandbox, vec![self.program.clone(), readable.clone()]);
        shown.extend(sandbox.mounts.keys().cloned());
        shown.extend(view::SYSTEM.into_iter().filter(|_| sandbox.image.is_none()).map(PathBuf::from));
        let (lent, others): (Vec<_>, Vec<_>) =
            sandbox.gpu_devices.iter().partition(|it| devices.contains(it));
        let lent = Vec::from_iter(lent.into_iter().map(|device| view::device_place(device)));
        if self.has_namespaces() {
            syscalls::unshare(libc::CLONE_NEWNS)?;
            if sandbox.has_command_root() {
                rustix::process::chroot(view::COMMAND_ROOT).and_then(|()| rustix::process::chdir("/"))?;
            }
            if sandbox.image.is_some() {
                shown.extend(image_entries()?);
            }
            others.into_iter().try_for_each(|device| mount_bind("/dev/null", view::device_place(device)))?;
            read_only
                .iter()
                .try_for_each(|file| syscalls::make_read_only(mount_bind(file, file).map(|()| file)?))?;
            // The private /tmp would otherwise hide the folders below /tmp that the owner lends.
            for lent in sandbox.readable.iter().chain(sandbox.mounts.keys()).filter(|path| path.exists()) {
                let Ok(inner) = lent.strip_prefix(view::TMP) else { continue };
                view::make_mount_point(lent, &tmp.join(inner))?;
                mount_bind_recursive(lent, tmp.join(inner))?;
            }
            [view::SHARED_MEMORY, view::TMP]
                .into_iter()
                .try_for_each(|place| mount_bind_recursive(tmp, place))?;
            clear_ambient_capability_set()?;
            keep_only(CapabilitySet::empty())?;
            filters::deny_mounting()?;
        }

        let writable = Vec::from_iter([own, tmp].into_iter().chain(&lent).map(PathBuf::as_path));
        filters::landlock(sandbox, &Vec::from_iter(shown.iter().map(PathBuf::as_path)), &writable)
    }
}

/// What the root has of an image. A link is left out, since it could lead to the folders of other attempts.
fn image_entries() -> io::Result<impl Iterator<Item = PathBuf>> {
    let entries = fs::read_dir("/")?.flatten().map(|entry| entry.path());
    Ok(entries.filter(|path| {
        !path.is_symlink() && ![view::HOME, view::TMP, "/dev"].map(Path::new).contains(&&**path)
    }))
}
