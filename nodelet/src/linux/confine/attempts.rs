//! Keeping the commands of one worker apart.
//!
//! The worker that runs commands is Covey's own code. With namespaces, it keeps the right to mount inside them.
//! For each command, one of its threads makes a view with a `/tmp` of its own, gives that right up, takes
//! Landlock's rules for one folder, and starts the command.

use std::{
    env, io,
    path::{Path, PathBuf},
};

use covey_proto::SANDBOX_VARIABLE;
use rustix::{
    mount::{mount_bind, mount_bind_recursive},
    process::{DumpableBehavior, set_dumpable_behavior},
    thread::{CapabilitySet, clear_ambient_capability_set},
};

use super::{Sandbox, filters, keep_only, view};

/// The sandbox that this worker runs in.
pub struct WorkerSandbox {
    sandbox: Sandbox,
    program: PathBuf,
}

impl WorkerSandbox {
    /// `None` for a worker that has no sandbox.
    pub fn current() -> io::Result<Option<Self>> {
        let Ok(description) = env::var(SANDBOX_VARIABLE) else { return Ok(None) };
        let (sandbox, program) = (serde_json::from_str::<Sandbox>(&description)?, env::current_exe()?);
        // No command may look into a process that has more rights than it has.
        set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        Ok(Some(Self { sandbox, program }))
    }

    /// Whether it can make single files read-only.
    fn can_seal(&self) -> bool {
        self.sandbox.holder.is_some()
    }

    /// Lets the calling thread write only in `own`, which holds `tmp` and the `sealed` files.
    pub fn restrict_thread(&self, [own, tmp, readable]: [&Path; 3], sealed: &[PathBuf]) -> io::Result<()> {
        if self.can_seal() {
            covey_sys::unshare(libc::CLONE_NEWNS)?;
            sealed
                .iter()
                .try_for_each(|file| covey_sys::seal_mount(mount_bind(file, file).map(|()| file)?))?;
            // Folders that the owner lends there would be hidden otherwise.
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
