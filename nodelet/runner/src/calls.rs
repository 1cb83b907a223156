//! Serving an attempt's checkpoints and operations on spaces, one at a time.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Mutex,
    thread,
    time::Instant,
};

use covey_platform::calls::Listener;
use covey_proto::v1::{self, reply, task_call};
use prost::Message;

use crate::{
    Step,
    gather::Gatherer,
    handle::{AttemptHandle, Stop},
    inputs::{Placing, Spellings},
    lock,
    snapshots::{Snapshot, Unsent, not_in_checkpoint},
};

pub(crate) const MAX_CALL_BYTES: u64 = 3 << 20;
/// A query waits at the hub in slices, between which it is seen whether its caller still lives.
const SLICE_MILLIS: u64 = 1000;

/// Says whether a caller still waits for its reply.
type IsWaiting<'a> = &'a dyn Fn() -> bool;

pub(crate) struct Calls<'a> {
    handle: &'a AttemptHandle,
    checkpoint: PathBuf,
    /// It is locked for as long as a call is on its way, so that calls reach the hub in their order.
    caller: Mutex<HubCaller<'a>>,
    unsent: Unsent,
    /// Why a snapshot was not saved. The next snapshot or operation hears of it.
    failure: Mutex<Option<io::Error>>,
}

/// Makes an attempt's calls to the hub.
struct HubCaller<'a> {
    step: &'a Step,
    handle: &'a AttemptHandle,
    token: v1::FencingToken,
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
        let mut caller = HubCaller { step, handle, token };
        let reply::Body::Saving(saving) = caller.call(task_call::Body::Begin(true))? else { return Ok(None) };
        let mut spellings = Spellings::default();
        for file in &saving.files {
            spellings.add(&file.path)?;
            step.inputs.place(file, &checkpoint, Placing::Writable)?;
        }
        let (unsent, failure) = Default::default();
        Ok(Some(Self { handle, checkpoint, caller: caller.into(), unsent, failure }))
    }

    pub fn token(&self) -> v1::FencingToken {
        lock(&self.caller).token
    }

    /// Sends snapshots while the task's program runs, and its last one afterwards.
    pub fn during<T>(&self, program: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        thread::scope(|scope| {
            thread::Builder::new().spawn_scoped(scope, || {
                while self.unsent.wait() {
                    if let Err(error) = self.send_snapshot(&mut lock(&self.caller)) {
                        *lock(&self.failure) = Some(error);
                    }
                }
            })?;
            let ended = program();
            self.unsent.close();
            ended
        })
    }

    fn report_failure(&self) -> io::Result<()> {
        let failure = lock(&self.failure).take();
        failure.map_or(Ok(()), |error| {
            Err(io::Error::other(format!("an earlier checkpoint was not saved: {error}")))
        })
    }

    fn send_snapshot(&self, caller: &mut HubCaller) -> io::Result<()> {
        match self.unsent.take().map(|snapshot| caller.save(&snapshot.0, &|| true)).transpose()? {
            Some(reply::Body::Fenced(_)) => self.handle.stop(Stop::Dropped),
            Some(reply::Body::Refused(why)) => return Err(io::Error::other(why)),
            _ => {}
        }
        Ok(())
    }

    /// Serves callers until the listener is woken.
    pub fn serve(&self, mut listener: Listener) -> io::Result<()> {
        while let Some(mut call) = listener.accept()? {
            let reply = self.answer(call.request(MAX_CALL_BYTES), &|| call.is_waiting());
            // A take that the task never heard of must not commit.
            if call.reply(&reply.encode_to_vec()).is_err()
                && matches!(reply.body, Some(reply::Body::Found(_)))
            {
                lock(&self.caller).token.calls = u64::MAX;
                self.handle.stop(Stop::Dropped);
            }
        }
        Ok(())
    }

    pub fn answer(&self, request: io::Result<Vec<u8>>, caller: IsWaiting) -> v1::Reply {
        let body = request.and_then(|request| self.handle(&request, caller));
        let body = body.unwrap_or_else(|error| reply::Body::Refused(error.to_string()));
        // Before the caller hears of it, or it could end with a failure of its own.
        if matches!(body, reply::Body::Fenced(_)) {
            self.handle.stop(Stop::Dropped);
        }
        v1::Reply { body: Some(body) }
    }

    fn handle(&self, request: &[u8], caller: IsWaiting) -> io::Result<reply::Body> {
        if request.len() as u64 >= MAX_CALL_BYTES {
            return Err(io::Error::other(format!(
                "the limit of one operation is {} MiB",
                MAX_CALL_BYTES >> 20
            )));
        }
        match v1::TaskCall::decode(request)?.body {
            Some(task_call::Body::Operation(operation)) => {
                // An earlier snapshot must not commit this operation.
                let mut hub = lock(&self.caller);
                self.send_snapshot(&mut hub)?;
                self.report_failure()?;
                hub.operate(operation, caller)
            }
            Some(task_call::Body::Checkpoint(_)) => {
                let (mut hub, older) = (lock(&self.caller), self.unsent.take());
                lock(&self.failure).take();
                hub.save(&self.checkpoint, caller)
                    .inspect_err(|_| older.into_iter().for_each(|it| self.unsent.replace(it)))
            }
            Some(task_call::Body::Aggregation(name)) => {
                let step = lock(&self.caller).step;
                step.host.read_aggregation(name).map(reply::Body::Aggregate)
            }
            Some(task_call::Body::Snapshot(_)) => {
                let snapshot = Snapshot::of(&self.checkpoint)?;
                require_waiting(caller)?;
                self.unsent.replace(snapshot);
                self.report_failure().map(|()| reply::Body::Saving(v1::Saving::default()))
            }
            _ => Err(io::Error::other("this release does not know the call")),
        }
    }
}

impl HubCaller<'_> {
    fn save(&mut self, folder: &Path, caller: IsWaiting) -> io::Result<reply::Body> {
        let mut gatherer = Gatherer::new(self.step);
        gatherer.take(folder, b"", Vec::new())?;
        if let Some(path) = gatherer.left_out.first() {
            return Err(not_in_checkpoint(path));
        }
        // Only a caller that has waited all along vouches that the folder was whole.
        require_waiting(caller)?;
        self.call(task_call::Body::Checkpoint(v1::Files { files: gatherer.files, ..Default::default() }))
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
