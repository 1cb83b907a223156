//! A task's process, from its start to its end.

use std::{
    io,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use covey_platform::{attempts::Ending, process::peak_memory_floor};
use covey_proto::GRACE;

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
    pub ending: Ending,
    /// A peak of memory up to this is no measure of the task.
    pub peak_floor: u64,
    pub stop: Option<Stop>,
    pub wall: Duration,
    pub streams: [Stream; 2],
}

/// Counts an attempt's running time, and stops the attempt at its timeout, or once a warning's grace is over.
pub(crate) struct Clock {
    pub wall: Duration,
    timeout: Option<Duration>,
    last: Instant,
    warned: Option<Duration>,
}

impl Clock {
    pub fn start(step: &Step) -> Self {
        let timeout = step.recipe.timeout_millis.map(Duration::from_millis);
        Self { wall: Duration::ZERO, timeout, last: Instant::now(), warned: None }
    }

    /// The longest wait before the next call of [`Self::check`].
    pub fn patience(&self) -> Duration {
        self.timeout.and_then(|timeout| timeout.checked_sub(self.wall)).unwrap_or(POLL).min(POLL)
    }

    pub fn advance(&mut self, handle: &AttemptHandle) {
        self.wall += std::mem::replace(&mut self.last, Instant::now()).elapsed().min(POLL * 8);
        handle.set_time(self.wall);
    }

    pub fn check(&mut self, handle: &AttemptHandle) {
        self.advance(handle);
        if self.timeout.is_some_and(|timeout| self.wall >= timeout) {
            handle.stop(Stop::TimedOut);
        } else if handle.reason() == Some(Stop::Warned)
            && self.wall >= *self.warned.get_or_insert(self.wall) + GRACE
        {
            handle.stop(Stop::Dropped);
        }
    }
}

/// Fails only if the command cannot be started.
pub(crate) fn run(
    step: &Step,
    mut command: Command,
    reach: &Reach,
    handle: &AttemptHandle,
) -> io::Result<Ended> {
    let (mut clock, mut streams) = (Clock::start(step), <[Stream; 2]>::default());
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut tree = step.start(command, reach)?;
    handle.attach(tree.killer());
    let mut keep = |stream: usize, data: &[u8]| {
        handle.print(stream, data);
        streams[stream].push(data, &step.scratch)
    };
    loop {
        match tree.read(clock.patience(), &mut keep) {
            Ok(ready) if ready.has_ended => break,
            Ok(_) => clock.check(handle),
            Err(error) => break handle.stop(Stop::Failed(error.to_string())),
        }
    }
    clock.advance(handle);
    let (mut stop, seen) = handle.detach();
    for _ in 0..LAST_READS {
        match tree.read(Duration::ZERO, &mut keep) {
            Ok(ready) if !ready.has_output => break,
            Ok(_) => {}
            Err(error) => _ = stop.get_or_insert(Stop::Failed(error.to_string())),
        }
    }
    let ending = step.trees.finish(tree)?;
    Ok(Ended {
        ending: Ending { peak_memory: ending.peak_memory.max(seen), ..ending },
        peak_floor: step.recipe.memory_limit.map_or(0, |_| peak_memory_floor()),
        stop,
        wall: clock.wall,
        streams,
    })
}
