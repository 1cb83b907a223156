//! Starting the helper `covey confine`, either to run a program or to hold a sandbox's namespaces.

use std::{
    collections::BTreeMap,
    env, io,
    path::Path,
    process::Stdio,
    sync::{Arc, Mutex, Weak},
};

use covey_proto::v1::Launch;
use covey_sdk::exit::read_output_tail;
use tokio::{
    io::AsyncReadExt,
    process::{Child, Command},
};

use crate::linux::confine::{ORDER, Order};

pub(super) fn command(executable: &Path, order: &Order) -> io::Result<Command> {
    let mut command = Command::new(executable);
    command.arg("confine").env_clear().env(ORDER, serde_json::to_string(order)?).kill_on_drop(true);
    command.envs(env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)));
    Ok(command)
}

/// The process that keeps one sandbox's Linux namespaces alive. Dropping this kills it.
pub(super) struct Holder(Mutex<Child>);

impl Holder {
    async fn start(executable: &Path) -> io::Result<Self> {
        let mut child = command(executable, &Order::Hold)?
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let (mut ready, errors) =
            child.stdout.take().zip(child.stderr.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        if ready.read_u8().await.is_err() {
            return Err(io::Error::other(read_output_tail(errors).await));
        }
        Ok(Self(Mutex::new(child)))
    }

    pub fn pid(&self) -> Option<u32> {
        self.0.lock().ok()?.id()
    }

    fn is_alive(&self) -> bool {
        self.0.lock().is_ok_and(|mut child| matches!(child.try_wait(), Ok(None)))
    }
}

/// A sandbox's Kubernetes namespace, and its index in the plan.
type SandboxId = (String, u32);

/// The holder of each sandbox. The sandbox's programs own it, so it ends with the last of them.
#[derive(Default)]
pub(super) struct Holders(tokio::sync::Mutex<BTreeMap<SandboxId, Weak<Holder>>>);

impl Holders {
    pub async fn get_or_start(&self, executable: &Path, launch: &Launch) -> io::Result<Arc<Holder>> {
        let mut holders = self.0.lock().await;
        holders.retain(|_, holder| holder.upgrade().is_some_and(|holder| holder.is_alive()));
        let sandbox = (launch.namespace.clone(), launch.sandbox);
        if let Some(holder) = holders.get(&sandbox).and_then(Weak::upgrade) {
            return Ok(holder);
        }
        let holder = Arc::new(Holder::start(executable).await?);
        holders.insert(sandbox, Arc::downgrade(&holder));
        Ok(holder)
    }
}
