//! A peer's part in an incremental job. It holds no task and never ends the job: it helps with the caller's latest call.

use std::{
    sync::{Arc, Mutex, MutexGuard, Weak},
    thread,
    time::{Duration, Instant},
};

use covey_sdk::{Error, Order, Report, Reporter, Worker};

use super::{
    call::Call,
    helpers::{self, Helpers},
    messages::{self, QUESTION_KIND, Question, REPLY_KIND, RunningDigest},
};
use crate::{input::MAX_LITERALS, refused};

/// How often the worker looks for an outcome.
const ROUND: Duration = Duration::from_millis(5);
/// A reply can be lost with a leader, or be replaced by a late one to an earlier call. So it is sent again this often.
const REPEAT: Duration = Duration::from_secs(2);

type Current = Mutex<Option<Arc<Call>>>;

fn lock(current: &Current) -> MutexGuard<'_, Option<Arc<Call>>> {
    current.lock().expect("a panic ends the worker")
}

pub(crate) struct IncrementalWorker {
    helpers: Helpers,
    current: Arc<Current>,
    /// The number of the latest question, and whether that call is over. A new leader may pass on an older one.
    latest: (u64, bool),
    /// That question, until the worker has all its clauses.
    waiting: Option<Question>,
    digest: RunningDigest,
    variables: u32,
    slots: Vec<u32>,
    peers: usize,
    budget: u64,
    reporter: Reporter,
}

impl IncrementalWorker {
    pub fn new(reporter: Reporter) -> Result<Self, Error> {
        let (helpers, current, latest, waiting, digest, variables, slots, peers) = Default::default();
        let worker = Self {
            helpers,
            current,
            latest,
            waiting,
            digest,
            variables,
            slots,
            peers,
            budget: u64::MAX,
            reporter,
        };
        let (current, reporter) = (Arc::downgrade(&worker.current), worker.reporter.clone());
        thread::Builder::new().name("replies".into()).spawn(move || keep_replying(&current, &reporter))?;
        Ok(worker)
    }

    fn handle_question(&mut self, question: Question) {
        if (question.number, question.is_over) > self.latest {
            (self.latest, self.variables) =
                ((question.number, question.is_over), self.variables.max(question.variables));
            self.waiting = Some(question).filter(|question| !question.is_over);
            self.set_call(None);
        }
    }

    fn begin_if_ready(&mut self) -> Result<(), Error> {
        if let Some(question) = self.waiting.take_if(|question| question.length == self.helpers.length()) {
            if question.digest != self.digest.get() {
                return Err(refused("the caller's question is about another formula"));
            }
            self.set_call(Some(Call::new(question, self.reporter.clone())));
        }
        Ok(())
    }

    fn set_call(&mut self, call: Option<Arc<Call>>) {
        lock(&self.current).clone_from(&call);
        self.fit();
        self.helpers.set_call(call);
    }

    /// Runs as many threads as the memory holds. One always may, since their need is a guess.
    fn fit(&mut self) {
        let fitting = self.budget / 10 * 8 / helpers::bytes_each(self.variables, self.helpers.length());
        self.helpers.set_slots(&self.slots[..self.slots.len().min(fitting.max(1) as usize)]);
        lock(&self.current)
            .iter()
            .for_each(|call| call.exchange.set_recipients(self.helpers.count(), self.peers));
    }
}

impl Worker for IncrementalWorker {
    fn handle(&mut self, order: Order) -> Result<(), Error> {
        let unknown = || refused("the caller's clauses or assumptions are damaged, or of a later release");
        match order {
            Order::Items(items) => {
                lock(&self.current).iter().for_each(|call| call.exchange.receive(&items));
                return Ok(());
            }
            Order::Derived(QUESTION_KIND, bytes) => {
                self.handle_question(Question::read(&bytes).ok_or_else(unknown)?)
            }
            Order::Increment(bytes) => {
                let room = MAX_LITERALS - self.helpers.length();
                let literals = messages::read_increment(&bytes, room).ok_or_else(unknown)?;
                self.digest.extend(&literals);
                self.helpers.extend(literals.into());
            }
            Order::Lanes(slots) => self.slots = slots,
            Order::Peers(peers) => self.peers = peers,
            Order::Memory(budget) => self.budget = budget,
            _ => {}
        }
        self.fit();
        self.begin_if_ready()
    }
}

fn keep_replying(current: &Weak<Current>, reporter: &Reporter) {
    // The call's number, its reply, and when that is due.
    let mut last: Option<(u64, Vec<u8>, Instant)> = None;
    while let Some(call) = current.upgrade().map(|current| lock(&current).clone()) {
        let (number, now) = (call.as_ref().map_or(0, |call| call.question.number), Instant::now());
        let reply = call.and_then(|call| messages::write_reply(number, call.take_outcome()?));
        last = reply.map(|reply| (number, reply, now)).or(last.filter(|last| last.0 == number));
        if let Some((_, reply, due)) = last.as_mut().filter(|last| last.2 <= now) {
            reporter.send(Report::Derived(REPLY_KIND, reply.clone()));
            *due = now + REPEAT;
        }
        thread::sleep(ROUND);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use covey_cores::Outcome;
    use prost::Message;

    use super::*;

    fn question(number: u64, literals: &[i32], assumptions: &[i32]) -> Order {
        let mut digest = RunningDigest::default();
        digest.extend(literals);
        let mut question = Question::new(number, literals.len() as u64, 2, assumptions);
        question.digest = digest.get();
        Order::Derived(QUESTION_KIND, question.encode_to_vec())
    }

    #[test]
    fn it_answers_only_the_latest_question_and_only_about_its_own_clauses() {
        let (sender, replies) = mpsc::channel();
        let reporter = Reporter::new(move |report| {
            if let Report::Derived(REPLY_KIND, reply) = report {
                sender.send(messages::read_reply(&reply)).ok();
            }
        });
        let mut worker = IncrementalWorker::new(reporter).unwrap();
        let increment = |literals: &[i32]| Order::Increment(messages::write_increment(literals).unwrap());
        let (both, older) = (question(2, &[1, 2, 0, -2, 0], &[-1]), question(1, &[1, 2, 0], &[]));
        for order in [Order::Lanes(vec![0, 1]), both, increment(&[1, 2, 0]), older, increment(&[-2, 0])] {
            worker.handle(order).unwrap();
        }
        assert_eq!(replies.recv().unwrap(), Some((2, Outcome::Refuted(vec![-1]))));
        assert!(worker.handle(question(3, &[1, 2, 0, -1, 0], &[])).is_err());
    }
}
