//! The caller's link to the grid: a child process, `covey incremental`, which keeps a job there.
//!
//! The host thus gets no runtime, no TLS and no signal handler from the library. The child deletes its job and ends
//! when the link closes, however the host ends. The caller's thread never waits for the child.

use std::{
    io::{self, BufReader, Write},
    process::{self, Command, Stdio},
    sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc},
    thread,
};

use covey_platform::{
    signals::block_in_this_thread,
    stream::{self, Stream},
};
use covey_sdk::wire::{frame, read_frame};
use prost::Message;

use super::{
    Help,
    call::Call,
    messages::{self, Notice, Question, Request, RunningDigest, VERSION},
};

/// The new clauses travel in parts of about so many literals, which keeps each within the hub's limit.
const PART_LITERALS: usize = 4 << 20;

#[derive(Default)]
struct State {
    call: Option<Arc<Call>>,
    trouble: Option<String>,
    has_ended: bool,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<State>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The first cause is the one that is told.
    fn end(&self, why: String) {
        let mut state = self.lock();
        if !std::mem::replace(&mut state.has_ended, true) {
            state.trouble = Some(why);
        }
    }
}

pub(super) struct GridLink {
    /// New clauses, and the question that follows them.
    requests: mpsc::Sender<(Vec<i32>, Question)>,
    /// The literals that have been sent.
    length: usize,
    shared: Shared,
}

impl GridLink {
    pub fn start(help: Help) -> Self {
        let ((requests, queue), shared) = (mpsc::channel(), Shared::default());
        let own = shared.clone();
        let started = thread::Builder::new().name("covey-grid".into()).spawn(move || {
            if let Err(error) = converse(&help, queue, &own) {
                own.end(format!(
                    "cannot run {}, which the grid needs: {error}; COVEY_PROGRAM names it",
                    help.program.display()
                ));
            }
        });
        started.inspect_err(|error| shared.end(format!("cannot start a thread for the grid: {error}"))).ok();
        Self { requests, length: 0, shared }
    }

    pub fn begin_call(&mut self, call: &Arc<Call>, literals: &[i32]) {
        let (new, mut copy) = (&literals[self.length..], Vec::new());
        if copy.try_reserve_exact(new.len()).is_ok() {
            copy.extend_from_slice(new);
            (self.length, self.shared.lock().call) = (literals.len(), Some(call.clone()));
            self.requests.send((copy, call.question.clone())).ok();
        }
    }

    pub fn end_call(&mut self) {
        let call = self.shared.lock().call.take();
        call.map(|call| self.requests.send((Vec::new(), Question::over(call.question.number))));
    }

    pub fn has_ended(&self) -> bool {
        self.shared.lock().has_ended
    }

    pub fn take_trouble(&self) -> Option<String> {
        self.shared.lock().trouble.take()
    }
}

fn converse(help: &Help, queue: mpsc::Receiver<(Vec<i32>, Question)>, shared: &Shared) -> io::Result<()> {
    let (mut ours, theirs) = stream::pair()?;
    let (notices, own) = (ours.try_clone()?, shared.clone());
    let flags = [format!("--protocol={VERSION}"), format!("--parent={}", process::id())];
    let mut child = Command::new(&help.program)
        .arg("incremental")
        .args(flags)
        .args(&help.flags)
        .stdin(theirs)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;
    // The child would have inherited this, and could then not be told to end.
    block_in_this_thread();
    let listening = thread::Builder::new().name("covey-grid".into()).spawn(move || listen(notices, &own));
    if listening.is_ok() {
        let mut digest = RunningDigest::default();
        let pass_on = |(literals, mut question): (Vec<i32>, Question)| {
            digest.extend(&literals);
            question.digest = digest.get();
            send(&mut ours, &literals, &question)
        };
        // A failure means that the child has ended, which the other thread tells.
        queue.iter().try_for_each(pass_on).ok();
    }
    ours.write_all(&frame(&Request::default())).ok();
    child.wait().ok();
    listening.map(drop)
}

fn send(link: &mut Stream, mut literals: &[i32], question: &Question) -> io::Result<()> {
    while !literals.is_empty() {
        let last = literals.iter().skip(PART_LITERALS).position(|literal| *literal == 0);
        let part;
        (part, literals) = literals.split_at(last.map_or(literals.len(), |last| PART_LITERALS + last + 1));
        link.write_all(&frame(&Request {
            increment: messages::write_increment(part)?,
            ..Request::default()
        }))?;
    }
    let request =
        Request { question: question.encode_to_vec(), is_idle: question.is_over, ..Request::default() };
    link.write_all(&frame(&request))
}

fn listen(link: Stream, shared: &Shared) {
    let mut link = BufReader::new(link);
    while let Ok(Notice { reply, trouble }) = read_frame(&mut link) {
        let (reply, mut state) = (messages::read_reply(&reply), shared.lock());
        match (reply, &state.call) {
            (Some((number, outcome)), Some(call)) if call.question.number == number => call.conclude(outcome),
            _ if !trouble.is_empty() => state.trouble = Some(format!("the grid does not help: {trouble}")),
            _ => {}
        }
    }
    shared.end(
        "the program covey, which the grid needs, has ended; it must be of the library's release".into(),
    );
}
