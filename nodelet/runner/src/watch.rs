//! A task's process, from its start to its end.

use std::{
    fs::File,
    io::{self, Read},
    os::{
        fd::OwnedFd,
        unix::process::{CommandExt, ExitStatusExt},
    },
    path::Path,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use covey_proto::GRACE;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{Pid, PidfdFlags, pidfd_open},
};

use crate::{
    Reach, Step,
    gather::Stream,
    handle::{AttemptHandle, Stop},
};

/// The longest wait for output. A much longer gap means that the machine's work was frozen, and does not count as running time.
const POLL: Duration = Duration::from_millis(250);
/// What is read after a process has ended, in case one that got away goes on writing.
const LAST_READS: u32 = 64;

pub(crate) struct Ended {
    /// As a shell gives it.
    pub code: i32,
    pub signal: Option<i32>,
    pub stop: Option<Stop>,
    pub wall: Duration,
    pub cpu: Duration,
    pub peak: u64,
    pub streams: [Stream; 2],
}

/// Fails only if the command cannot be started.
pub(crate) fn run(
    step: &Step,
    mut command: Command,
    reach: &Reach,
    handle: &AttemptHandle,
) -> io::Result<Ended> {
    let (start, scratch) = (Instant::now(), &step.scratch);
    let timeout = step.recipe.timeout_millis.map(Duration::from_millis);
    command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = step.descendants.start(command, reach, step.confine.as_ref())?;
    let pipes = [child.stdout.take().map(OwnedFd::from), child.stderr.take().map(OwnedFd::from)];
    let mut watch =
        Watch { pipes: pipes.map(|pipe| pipe.map(File::from)), streams: Default::default(), handle, scratch };
    handle.attach(Pid::from_child(&child));
    let watched = watch
        .until_exit(&child, start, timeout)
        .inspect_err(|error| handle.stop(Stop::Failed(error.to_string())));
    let (mut stop, seen) = handle.detach();
    for _ in 0..LAST_READS {
        match watch.read(None, Duration::ZERO) {
            Ok([false, false, _]) => break,
            Ok(_) => {}
            Err(error) => _ = stop.get_or_insert(Stop::Failed(error.to_string())),
        }
    }
    let reaped = covey_sys::reap(child.id());
    step.descendants.end(&child);
    let (status, cpu, peak) = reaped?;
    let code = status.code().unwrap_or(128 + status.signal().unwrap_or(0));
    let wall = watched.unwrap_or(start.elapsed());
    Ok(Ended { code, signal: status.signal(), stop, wall, cpu, peak: peak.max(seen), streams: watch.streams })
}

struct Watch<'a> {
    /// Each is dropped at its end.
    pipes: [Option<File>; 2],
    streams: [Stream; 2],
    handle: &'a AttemptHandle,
    scratch: &'a Path,
}

impl Watch<'_> {
    /// Returns how long it ran.
    fn until_exit(
        &mut self,
        child: &Child,
        mut last: Instant,
        timeout: Option<Duration>,
    ) -> io::Result<Duration> {
        let process = pidfd_open(Pid::from_child(child), PidfdFlags::empty())?;
        let (mut wall, mut warned) = (Duration::ZERO, None);
        loop {
            let left = timeout.and_then(|timeout| timeout.checked_sub(wall)).unwrap_or(POLL);
            let [.., has_ended] = self.read(Some(&process), left.min(POLL))?;
            wall += std::mem::replace(&mut last, Instant::now()).elapsed().min(POLL * 8);
            if has_ended {
                return Ok(wall);
            } else if timeout.is_some_and(|timeout| wall >= timeout) {
                self.handle.stop(Stop::TimedOut);
            } else if self.handle.reason() == Some(Stop::Warned)
                && wall >= *warned.get_or_insert(wall) + GRACE
            {
                self.handle.stop(Stop::Dropped);
            }
        }
    }

    /// Waits for the two pipes and the process, reads what there is, and returns which were ready.
    fn read(&mut self, process: Option<&OwnedFd>, patience: Duration) -> io::Result<[bool; 3]> {
        let mut ready = [false; 3];
        let [out, err] =
            self.pipes.each_ref().map(|pipe| pipe.as_ref().map(|pipe| PollFd::new(pipe, PollFlags::IN)));
        let sources =
            [out, err, process.map(|process| PollFd::new(process, PollFlags::IN))].into_iter().enumerate();
        let (places, mut fds): (Vec<_>, Vec<_>) =
            sources.filter_map(|(place, fd)| Some((place, fd?))).unzip();
        let patience = Timespec::try_from(patience).map_err(io::Error::other)?;
        if !fds.is_empty() {
            rustix::io::retry_on_intr(|| poll(&mut fds, Some(&patience)))?;
        }
        let events = Vec::from_iter(fds.iter().map(PollFd::revents));
        for (place, events) in places.into_iter().zip(events).filter(|(_, events)| !events.is_empty()) {
            ready[place] = true;
            match self.pipes.get_mut(place) {
                Some(Some(pipe)) if events.contains(PollFlags::IN) => {
                    let mut buffer = [0; 64 << 10];
                    let count = pipe.read(&mut buffer)?;
                    self.handle.print(place, &buffer[..count]);
                    self.streams[place].push(&buffer[..count], self.scratch)?;
                }
                Some(pipe) => *pipe = None,
                None => {}
            }
        }
        Ok(ready)
    }
}
