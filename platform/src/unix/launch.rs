//! Starting an attempt's first process.

use std::{
    io,
    process::{Child, Command},
    sync::mpsc,
    thread,
    time::Duration,
};

use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use crate::attempts::{Confine, Reach};

pub(super) fn launch(mut command: Command, reach: &Reach, confine: Option<&Confine>) -> io::Result<Child> {
    let Some(restrict) = confine else { return spawn(&mut command) };
    let (restrict, reach, (sender, spawned)) = (restrict.clone(), reach.clone(), mpsc::channel());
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
