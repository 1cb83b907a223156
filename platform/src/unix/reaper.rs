//! A process that outlives the worker, however that ends, to kill its tasks and remove its files.
//!
//! A sandbox does this by itself, but the embedded mode has none.

use std::{
    env, io,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use rustix::process::{getpid, getsid, setsid};

use super::{
    descendants,
    tree::{Process, ProcessTree},
};
use crate::files;

/// Starts the reaper, and returns it with the worker's scratch folder. The reaper finds the worker's tasks by their
/// session, or by their mark.
pub(super) fn start() -> io::Result<(PathBuf, Child)> {
    if setsid().is_err() && getsid(None)? != getpid() {
        return Err(io::Error::other("the worker cannot have a session of its own"));
    }
    let scratch = files::private_temporary_folder()?.keep().canonicalize()?;
    let mut command = Command::new(env::current_exe()?);
    command.args(["reaper", &getpid().as_raw_pid().to_string()]).arg(&scratch);
    Ok((scratch, command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?))
}

/// The reaper itself. It waits for the end of its standard input, which only the worker holds open.
pub fn clean_up(session: i32, scratch: &Path) -> io::Result<()> {
    if getsid(None)?.as_raw_pid() != session {
        return Err(io::Error::other("only a worker starts a reaper"));
    }
    io::copy(&mut io::stdin(), &mut io::sink()).ok();
    let is_task = |it: &&Process| it.session == session || descendants::is_marked_within(it, scratch);
    for _ in 0..descendants::PASSES {
        let tree = ProcessTree::read();
        let tasks = tree.all().filter(is_task).flat_map(|first| tree.live_subtree(first));
        if descendants::kill(tasks.map(|it| it.pid).filter(|pid| *pid != getpid().as_raw_pid())) == 0 {
            break;
        }
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    files::remove_all(scratch)
}
