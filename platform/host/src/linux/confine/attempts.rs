//! Keeping the commands of one worker apart.
//!
//! The worker that runs commands is Covey's own code. With namespaces, it keeps the right to mount inside them.
//! For each command, one of its threads makes a view with a `/tmp` of its own, gives that right up, limits
//! itself to one folder with Landlock, and starts the command.

use std::{env, io, path::PathBuf, sync::Arc};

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
    fn restrict_thread(&self, Reach { own, tmp, readable, shared: read_only }: &Reach) -> io::Result<()> {
        if self.has_namespaces() {
            syscalls::unshare(libc::CLONE_NEWNS)?;
            read_only
                .iter()
                .try_for_each(|file| syscalls::make_read_only(mount_bind(file, file).map(|()| file)?))?;
            // The private /tmp would otherwise hide the folders below /tmp that the owner lends.
            for lent in self.sandbox.readable.iter().filter(|path| path.exists()) {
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

        filters::landlock(&self.sandbox, &[&self.program, readable], [own, tmp])
    }
}
