//! Starting an attempt's first process.

use std::{
    io,
    path::PathBuf,
    process::{Child, Command},
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use covey_proto::SANDBOX_VARIABLE;
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

/// What an attempt may use, beside the sandbox's read-only files.
#[derive(Clone)]
pub struct Reach {
    /// The only folder that it may write.
    pub own: PathBuf,
    /// Inside that. It also stands in for the system's folders of temporary files.
    pub tmp: PathBuf,
    pub readable: PathBuf,
    /// Files inside its own folder that other attempts have too.
    pub shared: Vec<PathBuf>,
}

/// A sandbox's way to keep attempts apart. It restricts the calling thread for good, and so whatever that starts.
pub type Confine = Arc<dyn Fn(&Reach) -> io::Result<()> + Send + Sync>;

pub(crate) fn launch(mut command: Command, reach: &Reach, confine: Option<&Confine>) -> io::Result<Child> {
    let Some(restrict) = confine else { return spawn(&mut command) };
    let (restrict, reach, (sender, spawned)) = (restrict.clone(), reach.clone(), mpsc::channel());
    command.env_remove(SANDBOX_VARIABLE);
    thread::Builder::new().spawn(move || {
        let restricted =
            restrict(&reach).map_err(|error| io::Error::other(format!("cannot confine it: {error}")));
        let child = restricted.and_then(|()| spawn(&mut command));
        let pid = child.as_ref().ok().map(Pid::from_child);
        drop(command);
        sender.send(child).ok();
        // A program that asks to die with its parent would die with this thread.
        pid.map(|pid| waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT).ok());
    })?;
    spawned.recv().map_err(io::Error::other)?
}

fn spawn(command: &mut Command) -> io::Result<Child> {
    // Another thread's child can hold a program that was just written open for a moment.
    for _ in 0..100 {
        match command.spawn() {
            Err(error) if error.kind() == io::ErrorKind::ExecutableFileBusy => {
                thread::sleep(Duration::from_millis(5))
            }
            spawned => return spawned,
        }
    }
    command.spawn()
}
