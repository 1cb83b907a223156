//! Serving an attempt's checkpoints and operations on spaces, one at a time.
//!
//! A caller writes its request into a file, makes a named pipe for the reply, and writes the file's name as
//! a line into the pipe `calls`.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Write},
    path::{Path, PathBuf},
    time::Instant,
};

use covey_proto::v1::{self, reply, task_call};
use prost::Message;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{CWD, Mode, OFlags},
};

use crate::{
    Step,
    gather::Gatherer,
    handle::{AttemptHandle, Stop},
    inputs::Placing,
};

const MAX_CALL_BYTES: u64 = 3 << 20;
/// A query waits at the hub in slices, between which it is seen whether its caller still lives.
const SLICE_MILLIS: u64 = 1000;

pub(crate) struct Calls<'a> {
    step: &'a Step,
    handle: &'a AttemptHandle,
    pub token: v1::FencingToken,
    pub folder: PathBuf,
    pub checkpoint: PathBuf,
    pipe: File,
}

impl<'a> Calls<'a> {
    /// Puts the task's last checkpoint in its place. `None` if the task has another attempt, or its result.
    pub fn begin(
        step: &'a Step,
        handle: &'a AttemptHandle,
        token: v1::FencingToken,
        home: &Path,
    ) -> io::Result<Option<Self>> {
        let (folder, checkpoint) = (home.join("calls"), home.join("checkpoint"));
        [&folder, &checkpoint].into_iter().try_for_each(fs::create_dir_all)?;
        rustix::fs::mkfifoat(CWD, folder.join("calls"), Mode::RUSR | Mode::WUSR)?;
        let pipe = File::options().read(true).write(true).open(folder.join("calls"))?;
        let mut calls = Self { step, handle, token, folder, checkpoint, pipe };
        let reply::Body::Saving(saving) = calls.call(task_call::Body::Begin(true))? else { return Ok(None) };
        saving
            .files
            .iter()
            .try_for_each(|file| step.inputs.place(file, &calls.checkpoint, Placing::Writable))?;
        Ok(Some(calls))
    }

    /// An empty line written here ends [`Self::serve`].
    pub fn waker(&self) -> io::Result<File> {
        self.pipe.try_clone()
    }

    pub fn serve(&mut self) -> io::Result<()> {
        for name in BufReader::new(self.pipe.try_clone()?).lines() {
            match name? {
                name if name.is_empty() => break,
                name if name.bytes().all(|byte| byte.is_ascii_hexdigit()) => self.answer(&name),
                _ => {}
            }
        }
        Ok(())
    }

    fn answer(&mut self, name: &str) {
        let (request, back) = (self.folder.join(name), self.folder.join(format!("{name}.reply")));
        if let Ok(caller) =
            rustix::fs::open(&back, OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())
        {
            let mut caller = File::from(caller);
            let body = self
                .handle(&request, &caller)
                .unwrap_or_else(|error| reply::Body::Refused(error.to_string()));
            let (has_found, is_fenced) =
                (matches!(body, reply::Body::Found(_)), matches!(body, reply::Body::Fenced(_)));
            // Before the caller hears of it, or it could end with a failure of its own.
            if is_fenced {
                self.handle.stop(Stop::Dropped);
            }
            rustix::fs::fcntl_setfl(&caller, OFlags::empty()).ok();
            // A take that the task never heard of must not commit.
            if caller.write_all(&v1::Reply { body: Some(body) }.encode_to_vec()).is_err() && has_found {
                self.token.calls = u64::MAX;
                self.handle.stop(Stop::Dropped);
            }
        }
        _ = [request, back].map(fs::remove_file);
    }

    fn handle(&mut self, request: &Path, caller: &File) -> io::Result<reply::Body> {
        let mut bytes = Vec::new();
        if File::open(request)?.take(MAX_CALL_BYTES).read_to_end(&mut bytes)? as u64 == MAX_CALL_BYTES {
            return Err(io::Error::other(format!(
                "the limit of one operation is {} MiB",
                MAX_CALL_BYTES >> 20
            )));
        }
        match v1::TaskCall::decode(&bytes[..])?.body {
            Some(task_call::Body::Operation(operation)) => self.operate(operation, caller),
            Some(task_call::Body::Checkpoint(_)) => {
                let mut gatherer = Gatherer::new(&self.step.host);
                gatherer.take(&self.checkpoint, b"", Vec::new())?;
                if let Some(path) = gatherer.left_out.first() {
                    return Err(io::Error::other(format!(
                        "{} is no file, folder or link within the checkpoint",
                        crate::paths::show(path)
                    )));
                }
                // Only a caller that has waited all along vouches that the folder was whole.
                require_waiting(caller)?;
                self.call(task_call::Body::Checkpoint(v1::Files {
                    files: gatherer.files,
                    ..Default::default()
                }))
            }
            _ => Err(io::Error::other("this release does not know the call")),
        }
    }

    fn operate(&mut self, mut operation: v1::Operation, caller: &File) -> io::Result<reply::Body> {
        let (start, timeout) =
            (Instant::now(), operation.query.as_ref().and_then(|query| query.timeout_millis));
        loop {
            let left = timeout
                .map_or(u64::MAX, |timeout| timeout.saturating_sub(start.elapsed().as_millis() as u64));
            operation.query.iter_mut().for_each(|query| query.timeout_millis = Some(left.min(SLICE_MILLIS)));
            match self.call(task_call::Body::Operation(operation.clone()))? {
                reply::Body::TimedOut(_) if left > SLICE_MILLIS => require_waiting(caller)?,
                body => {
                    self.token.dirty |= matches!(body, reply::Body::Found(_)) && !operation.now;
                    return Ok(body);
                }
            }
        }
    }

    fn call(&mut self, body: task_call::Body) -> io::Result<reply::Body> {
        let reply = self.step.host.call(v1::TaskCall {
            job: String::new(),
            token: Some(self.token),
            body: Some(body),
        })?;
        self.token.calls = self.token.calls.saturating_add(1);
        if let reply::Body::Saving(saving) = &reply {
            (self.token.base, self.token.dirty) = (saving.id, false);
        }
        Ok(reply)
    }
}

fn require_waiting(caller: &File) -> io::Result<()> {
    let mut fds = [PollFd::new(caller, PollFlags::empty())];
    poll(&mut fds, Some(&Timespec::default()))?;
    if fds[0].revents().is_empty() { Ok(()) } else { Err(io::ErrorKind::BrokenPipe.into()) }
}
