//! One call, as all the cores of a process that work on it see it.

use std::{
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use covey_cores::{Outcome, Port, Progress, Signal};
use covey_sdk::{Reporter, pacing};

use super::messages::Question;
use crate::search::{
    exchange::Exchange,
    log::{Inbox, Tag},
    totals::Total,
};

/// How often a thread counts its work, and passes lemmas on to other peers.
const SAMPLE: Duration = Duration::from_millis(10);

pub(super) struct Call {
    pub question: Question,
    pub exchange: Exchange,
    /// A lemma's key includes the call's number, so peers that are on another call refuse the lemma.
    tag: Tag,
    /// Takes the lemmas for other peers, and the totals.
    reporter: Reporter,
    is_over: AtomicBool,
    outcome: Mutex<Option<Outcome>>,
}

impl Call {
    pub fn new(question: Question, reporter: Reporter) -> Arc<Self> {
        let exchange = Exchange::new(question.variables, None);
        let tag = exchange.tag(question.number);
        Arc::new(Self { question, exchange, tag, reporter, is_over: false.into(), outcome: None.into() })
    }

    /// Ends the call with this outcome, unless it is over.
    pub fn conclude(&self, outcome: Outcome) {
        let mut first = self.lock();
        if !self.is_over.swap(true, Relaxed) {
            *first = Some(outcome);
        }
    }

    pub fn end(&self) {
        self.is_over.store(true, Relaxed);
    }

    pub fn is_over(&self) -> bool {
        self.is_over.load(Relaxed)
    }

    pub fn take_outcome(&self) -> Option<Outcome> {
        self.lock().take()
    }

    fn lock(&self) -> MutexGuard<'_, Option<Outcome>> {
        self.outcome.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One core's connection to a call.
pub(super) struct CallPort {
    call: Arc<Call>,
    inbox: Inbox,
    /// The time, the thread's CPU time and the core's conflicts at the last sample.
    sampled: (Instant, Duration, Option<u64>),
}

impl CallPort {
    pub fn new(call: Arc<Call>, slot: u32) -> Self {
        let mut inbox = Inbox::new(slot);
        inbox.rewind(call.tag, true);
        Self { call, inbox, sampled: (Instant::now(), pacing::cpu_time(), None) }
    }

    fn sample(&mut self, conflicts: u64) {
        let (Call { exchange, reporter, .. }, cpu_time) = (&*self.call, pacing::cpu_time());
        let (_, cpu_before, before) =
            std::mem::replace(&mut self.sampled, (Instant::now(), cpu_time, Some(conflicts)));
        exchange.add_work(cpu_time - cpu_before);
        exchange.totals.add(Total::Conflicts, conflicts - before.unwrap_or(conflicts));
        exchange.drain().into_iter().chain(exchange.totals.drain()).for_each(|report| reporter.send(report));
    }
}

impl Port for CallPort {
    fn wants(&mut self, size: usize) -> bool {
        self.call.exchange.wants(size)
    }

    fn export(&mut self, lemma: &[i32]) {
        self.call.exchange.publish(&mut self.inbox, self.call.tag, lemma);
    }

    fn poll(&mut self, progress: &Progress) -> Signal {
        if self.sampled.2.is_none() || self.sampled.0.elapsed() >= SAMPLE {
            self.sample(progress.conflicts);
        }
        match () {
            () if self.call.is_over() => Signal::Stop,
            () if self.call.exchange.fetch(&mut self.inbox) => Signal::Import,
            () => Signal::Continue,
        }
    }

    fn next_import(&mut self) -> Option<&[i32]> {
        self.inbox.next().inspect(|_| self.call.exchange.totals.add(Total::Imported, 1))
    }
}
