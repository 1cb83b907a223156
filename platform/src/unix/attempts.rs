//! Each attempt is a process group.

use std::{
    collections::BTreeMap,
    fs::File,
    io, mem,
    os::{
        fd::OwnedFd,
        unix::process::{CommandExt, ExitStatusExt},
    },
    path::PathBuf,
    process::{Child, Command, ExitStatus},
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{Pid, Signal, kill_process_group},
};

pub use super::reaper::clean_up;
use super::{descendants::Descendants, kernel, reaper};
use crate::attempts::{Confine, Ending, Reach, Ready, Sink};

/// All the trees of this process.
pub struct Trees {
    descendants: Descendants,
    /// It kills them all at the end of its standard input, which only this holds open.
    _reaper: Child,
}

impl Trees {
    /// Also returns a scratch folder, which is removed however this process ends. That is done by a child,
    /// which is this program with the arguments `reaper PID FOLDER`, and must call [`clean_up`].
    pub fn open() -> io::Result<(Self, PathBuf)> {
        let (scratch, reaper) = reaper::start()?;
        Ok((Self { descendants: Descendants::new(&reaper), _reaper: reaper }, scratch))
    }

    pub fn start(&self, mut command: Command, reach: &Reach, confine: Option<&Confine>) -> io::Result<Tree> {
        command.process_group(0);
        let mut first = self.descendants.start(command, reach, confine)?;
        let pipes = [first.stdout.take().map(OwnedFd::from), first.stderr.take().map(OwnedFd::from)];
        Ok(Tree { first, pipes: pipes.map(|pipe| pipe.map(File::from)), exit: None })
    }

    /// Waits for the tree's first process, and kills what it has left behind.
    pub fn finish(&self, tree: Tree) -> io::Result<Ending> {
        let reaped = reap(&tree.first);
        self.descendants.end(&tree.first);
        reaped
    }

    /// The bytes of memory that each tree holds, by [`Killer::id`].
    pub fn memory(&self) -> BTreeMap<i32, u64> {
        self.descendants.scan().0
    }
}

pub struct Tree {
    first: Child,
    /// Standard output and standard error, if they are piped. Each is dropped at its end.
    pipes: [Option<File>; 2],
    /// Becomes readable when the first process has ended.
    exit: Option<OwnedFd>,
}

impl Tree {
    /// Drop it before [`Trees::finish`], after which its id may be another process's.
    pub fn killer(&self) -> Killer {
        Killer(Pid::from_child(&self.first))
    }

    /// Waits at most `patience` for output or for the end of the first process, and gives the output to `sink`.
    pub fn read(&mut self, patience: Duration, sink: Sink) -> io::Result<Ready> {
        let exit = match &mut self.exit {
            Some(exit) => exit,
            none => none.insert(kernel::watch_exit(Pid::from_child(&self.first))?),
        };
        let pipes = self.pipes.iter().flatten().map(|pipe| PollFd::new(pipe, PollFlags::IN));
        let mut fds = Vec::from_iter([PollFd::new(exit, PollFlags::IN)].into_iter().chain(pipes));
        let patience = Timespec::try_from(patience).map_err(io::Error::other)?;
        rustix::io::retry_on_intr(|| poll(&mut fds, Some(&patience)))?;
        let events = Vec::from_iter(fds.iter().map(PollFd::revents));
        let mut ready = Ready { has_ended: !events[0].is_empty(), has_output: false };
        let open = self.pipes.iter_mut().enumerate().filter(|(_, pipe)| pipe.is_some());
        for ((stream, pipe), events) in open.zip(&events[1..]).filter(|(_, events)| !events.is_empty()) {
            ready.has_output = true;
            // The buffer is not cleared, since touching its pages would be a large part of a short task's cost.
            let mut buffer = Vec::with_capacity(64 << 10);
            if let Some(pipe) = pipe.as_ref().filter(|_| *events != PollFlags::HUP) {
                rustix::io::retry_on_intr(|| {
                    rustix::io::read(pipe, rustix::buffer::spare_capacity(&mut buffer))
                })?;
            }
            if buffer.is_empty() { *pipe = None } else { sink(stream, &buffer)? }
        }
        Ok(ready)
    }
}

/// Ends a tree from any thread.
pub struct Killer(Pid);

impl Killer {
    /// The id of the tree's first process.
    pub fn id(&self) -> i32 {
        self.0.as_raw_pid()
    }

    /// Asks the tree to end. Where a program cannot be asked, this kills it.
    pub fn warn(&self) {
        kill_process_group(self.0, Signal::TERM).ok();
    }

    pub fn kill(&self) {
        kill_process_group(self.0, Signal::KILL).ok();
    }
}

fn reap(child: &Child) -> io::Result<Ending> {
    // SAFETY: zeros are a valid `rusage`.
    let (mut status, mut usage) = (0, unsafe { mem::zeroed::<libc::rusage>() });
    // SAFETY: both pointers outlive the call.
    if unsafe { libc::wait4(child.id() as i32, &mut status, 0, &mut usage) } < 0 {
        return Err(io::Error::last_os_error());
    }
    let time = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    let status = ExitStatus::from_raw(status);
    Ok(Ending {
        code: status.code().unwrap_or(128 + status.signal().unwrap_or(0)),
        killer: status.signal().map(|signal| format!("signal {signal}")),
        cpu: time(usage.ru_utime) + time(usage.ru_stime),
        peak_memory: usage.ru_maxrss as u64 * kernel::MAX_RSS_UNIT,
    })
}
