//! One thread's connection to the exchange, and the flags that stop its core.

use std::{
    cell::Cell,
    rc::Rc,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use covey_cores::{Lemma, Port, Signal};
use rustix::time::{ClockId, clock_gettime};

use super::{
    Shared,
    exchange::{Exchange, Inbox},
    memory::ReductionRequests,
    scouts::{ScoutChoice, Scouts, Verdict},
};
use crate::{Proof, task::TICK_MICROS};

/// Conflicts are added to the shared total in steps, so that threads do not fight over its cache line.
const COUNT_STEP: u64 = 32;

/// The CPU time of this thread.
pub(super) fn cpu_ticks() -> u64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    (time.tv_sec * 1_000_000 + time.tv_nsec / 1000) as u64 / TICK_MICROS
}

pub(super) struct ThreadPort<'a> {
    exchange: &'a Exchange,
    inbox: Inbox,
    reductions: &'a ReductionRequests,
    seen_request: u64,
    stop: &'a AtomicBool,
    /// A flag that stops the core too, but only from this many conflicts on.
    pause: Option<(&'a AtomicBool, u64)>,
    conflicts: u64,
    counted: u64,
    /// If set, the port keeps it at the thread's CPU time.
    pub cpu_time: Option<&'a AtomicU64>,
    /// Set for a core that has more clauses than the formula, since its lemmas do not follow from the formula.
    pub never_exports: bool,
    never_imports: bool,
    scouts: Scouts<'a>,
    /// What a scout found. It stops the core.
    pub verdict: Option<Verdict>,
}

impl<'a> ThreadPort<'a> {
    pub fn new(
        Shared { exchange, reductions, formula, proof, .. }: &'a Shared,
        slot: u32,
        scout_choice: ScoutChoice,
        stop: &'a AtomicBool,
    ) -> Self {
        Self {
            exchange,
            inbox: Inbox::new(slot),
            reductions,
            seen_request: 0,
            stop,
            pause: None,
            conflicts: 0,
            counted: 0,
            cpu_time: None,
            never_exports: *proof == Proof::Cubes,
            never_imports: *proof == Proof::Cubes,
            scouts: Scouts::new(formula, scout_choice),
            verdict: None,
        }
    }

    /// A cell that always holds the mark of the worker whose lemma was imported last.
    pub fn exporter(&self) -> Rc<Cell<u32>> {
        self.inbox.exporter.clone()
    }

    /// Also stops the core when `flag` is set, but not within the next `grace` conflicts.
    pub fn pause_for(&mut self, flag: &'a AtomicBool, grace: u64) {
        self.pause = Some((flag, self.conflicts + grace));
    }
}

impl Port for ThreadPort<'_> {
    fn wants(&mut self, size: usize, glue: u32) -> bool {
        !self.never_exports && self.exchange.wants(size, glue)
    }

    fn export(&mut self, lemma: Lemma) {
        if !self.never_exports {
            self.exchange.publish(&mut self.inbox, lemma);
        }
    }

    fn poll(&mut self, conflicts: u64) -> Signal {
        self.conflicts = conflicts;
        if conflicts >= self.counted + COUNT_STEP {
            self.exchange.count_conflicts(conflicts - std::mem::replace(&mut self.counted, conflicts));
            self.cpu_time.inspect(|cpu_time| cpu_time.store(cpu_ticks(), Relaxed));
        }
        let paused = self.pause.is_some_and(|(flag, from)| conflicts >= from && flag.load(Relaxed));
        self.verdict = self.verdict.take().or_else(|| self.scouts.poll(conflicts));
        if paused || self.verdict.is_some() || self.stop.load(Relaxed) {
            Signal::Stop
        } else if let Some(signal) = self.reductions.poll(&mut self.seen_request) {
            signal
        } else if !self.never_imports && self.exchange.fetch(&mut self.inbox) {
            Signal::Import
        } else {
            Signal::Continue
        }
    }

    fn next_import(&mut self) -> Option<Lemma<'_>> {
        self.inbox.next()
    }
}
