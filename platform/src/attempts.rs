//! The process trees of a worker's attempts. Each is a program with all that it starts, and none outlives the worker.

use std::{
    io,
    path::PathBuf,
    process::{Command, Stdio},
    sync::Arc,
    time::Duration,
};

pub use crate::system::attempts::{Killer, Tree, Trees, clean_up};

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
    /// The device files of its GPUs.
    pub devices: Vec<PathBuf>,
}

/// A sandbox's way to keep attempts apart. It restricts the calling thread for good, and so whatever that starts.
pub type Confine = Arc<dyn Fn(&Reach) -> io::Result<()> + Send + Sync>;

/// Takes a piece of standard output (0) or of standard error (1).
pub type Sink<'a> = &'a mut dyn FnMut(usize, &[u8]) -> io::Result<()>;

/// What [`Tree::read`] found.
#[derive(Clone, Copy, Default)]
pub struct Ready {
    /// A stream had data, or has ended.
    pub has_output: bool,
    /// The first process has ended.
    pub has_ended: bool,
}

/// How a tree's first process ended.
pub struct Ending {
    /// As a shell gives it.
    pub code: i32,
    /// What ended it, unless it exited: a signal, or an exception of Windows.
    pub killer: Option<String>,
    pub cpu: Duration,
    pub peak_memory: u64,
}

/// Does what a worker needs of its sandbox in order to run a command: this program, with the argument `--version`.
pub fn try_out() -> io::Result<()> {
    let (trees, scratch) = Trees::open()?;
    let _calls = (crate::calls::Listener::bind(&scratch)?, crate::stream::pair()?);
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("--version").current_dir(crate::files::canonicalize(&scratch)?);
    command.stdin(crate::programs::no_input()?).stdout(Stdio::piped());
    let reach = Reach {
        own: scratch.clone(),
        tmp: scratch.clone(),
        readable: scratch,
        shared: Vec::new(),
        devices: Vec::new(),
    };
    match trees.finish(trees.start(command, &reach, None)?)?.code {
        0 => Ok(()),
        code => Err(io::Error::other(format!("a command in it ends with the code {code}"))),
    }
}
