//! Serving an attempt's checkpoints and operations on spaces, one at a time.

use std::{fs, io, path::PathBuf, time::Instant};

use covey_platform::calls::Listener;
use covey_proto::v1::{self, reply, task_call};
use prost::Message;

use crate::{
    Step,
    gather::Gatherer,
    handle::{AttemptHandle, Stop},
    inputs::{Placing, Spellings},
};

pub(crate) const MAX_CALL_BYTES: u64 = 3 << 20;
/// A query waits at the hub in slices, between which it is seen whether its caller still lives.
const SLICE_MILLIS: u64 = 1000;

/// Says whether a caller still waits for its reply.
type IsWaiting<'a> = &'a dyn Fn() -> bool;

pub(crate) struct Calls<'a> {
    step: &'a Step,
    handle: &'a AttemptHandle,
    pub token: v1::FencingToken,
    pub checkpoint: PathBuf,
}

impl<'a> Calls<'a> {
    /// Puts the task's last checkpoint in its place. `None` if the task has another attempt, or its result.
    pub fn begin(
        step: &'a Step,
        handle: &'a AttemptHandle,
        token: v1::FencingToken,
        checkpoint: PathBuf,
    ) -> io::Result<Option<Self>> {
        fs::create_dir_all(&checkpoint)?;
        let mut calls = Self { step, handle, token, checkpoint };
        let reply::Body::Saving(saving) = calls.call(task_call::Body::Begin(true))? else { return Ok(None) };
        let mut spellings = Spellings::default();
        for file in &saving.files {
            spellings.add(&file.path)?;
            step.inputs.place(file, &calls.checkpoint, Placing::Writable)?;
        }
        Ok(Some(calls))
    }

    /// Serves callers until the listener is woken.
    pub fn serve(&mut self, mut listener: Listener) -> io::Result<()> {
        while let Some(mut call) = listener.accept()? {
            let reply = self.answer(call.request(MAX_CALL_BYTES), &|| call.is_waiting());
            // A take that the task never heard of must not commit.
            if call.reply(&reply.encode_to_vec()).is_err()
                && matches!(reply.body, Some(reply::Body::Found(_)))
            {
                self.token.calls = u64::MAX;
                self.handle.stop(Stop::Dropped);
            }
        }
        Ok(())
    }

    pub fn answer(&mut self, request: io::Result<Vec<u8>>, caller: IsWaiting) -> v1::Reply {
        let body = request.and_then(|request| self.handle(&request, caller));
        let body = body.unwrap_or_else(|error| reply::Body::Refused(error.to_string()));
        // Before the caller hears of it, or it could end with a failure of its own.
        if matches!(body, reply::Body::Fenced(_)) {
            self.handle.stop(Stop::Dropped);
        }
        v1::Reply { body: Some(body) }
    }

    fn handle(&mut self, request: &[u8], caller: IsWaiting) -> io::Result<reply::Body> {
        if request.len() as u64 >= MAX_CALL_BYTES {
            return Err(io::Error::other(format!(
                "the limit of one operation is {} MiB",
                MAX_CALL_BYTES >> 20
            )));
        }
        match v1::TaskCall::decode(request)?.body {
            Some(task_call::Body::Operation(operation)) => self.operate(operation, caller),
            Some(task_call::Body::Checkpoint(_)) => {
                let mut gatherer = Gatherer::new(self.step);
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

    fn operate(&mut self, mut operation: v1::Operation, caller: IsWaiting) -> io::Result<reply::Body> {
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
            self.handle.note_checkpoint();
        }
        Ok(reply)
    }
}

fn require_waiting(caller: IsWaiting) -> io::Result<()> {
    if caller() { Ok(()) } else { Err(io::ErrorKind::BrokenPipe.into()) }
}
