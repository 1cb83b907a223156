//! One thread's connection to the exchange, and the flags that stop its core.

use std::{
    cell::Cell,
    rc::Rc,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use covey_cores::{Formula, Port, Progress, Signal};
use covey_sdk::pacing;

use super::{
    Shared, clock,
    log::{Inbox, ORIGINAL},
    scouts::{ScoutChoice, Scouts, Verdict},
    totals::Total,
};
use crate::{Proof, derived::Kind, proof::SharedElaborator, task::TICK_MICROS};

/// How often a thread reads its CPU time, which takes a system call, and adds to the totals that all threads share.
const SAMPLE: Duration = Duration::from_millis(1);

/// The CPU time of this thread.
pub(super) fn cpu_ticks() -> u64 {
    clock::cpu_time().as_micros() as u64 / TICK_MICROS
}

pub(super) struct ThreadPort<'a> {
    shared: &'a Shared,
    inbox: Inbox,
    /// The kind of derived formula that the core works on, or makes.
    kind: Option<Kind>,
    seen_request: u64,
    stop: &'a AtomicBool,
    /// A flag that stops the core too, but only from this many conflicts on.
    pause: Option<(&'a AtomicBool, u64)>,
    /// The core also stops at this many conflicts.
    pub stop_at: u64,
    /// The conflicts of all the cores that have used this port.
    pub conflicts: u64,
    /// How the present core stands.
    pub progress: Progress,
    /// How it stood at the last sample, with the time and the CPU time of that.
    sampled: (Progress, Duration, Duration),
    /// The imports since then.
    imported: u64,
    /// If set, the port keeps it at the thread's CPU time.
    pub cpu_time: Option<&'a AtomicU64>,
    /// Set for a core that has more clauses than the formula, since its lemmas do not follow from the formula.
    pub never_exports: bool,
    never_imports: bool,
    /// Set for a Kissat with a proof. It records each lemma before that leaves.
    pub elaborator: Option<SharedElaborator<'a>>,
    scouts: Scouts<'a>,
    /// What a scout found. It stops the core.
    pub verdict: Option<Verdict>,
}

impl<'a> ThreadPort<'a> {
    pub fn new(shared: &'a Shared, slot: u32, scout_choice: ScoutChoice, stop: &'a AtomicBool) -> Self {
        let is_isolated = shared.proof == Proof::Cubes || !shared.is_sharing;
        let new_proof = move || {
            shared
                .elaborator(Rc::default())
                .map(|mut elaborator| (elaborator.assume(&shared.formula), elaborator).1)
        };
        Self {
            shared,
            inbox: Inbox::new(slot),
            kind: None,
            seen_request: 0,
            stop,
            pause: None,
            stop_at: u64::MAX,
            conflicts: 0,
            progress: Progress::default(),
            sampled: (Progress::default(), clock::now(), clock::cpu_time()),
            imported: 0,
            cpu_time: None,
            never_exports: is_isolated,
            never_imports: is_isolated,
            elaborator: None,
            scouts: Scouts::new(&shared.formula, scout_choice, Box::new(new_proof)),
            verdict: None,
        }
    }

    /// Gets ready for a new core, which may work on the derived formula of this kind and id.
    /// With `replay`, the core also gets the lemmas that earlier cores have had.
    pub fn change_core(&mut self, derived: Option<(Kind, u64)>, replay: bool) {
        self.sample();
        (self.progress, self.sampled.0) = Default::default();
        self.kind = derived.map(|(kind, _)| kind);
        self.inbox.rewind(derived.map_or(ORIGINAL, |(_, id)| self.shared.exchange.tag(id)), replay);
    }

    /// A cell that always holds the mark of the worker whose lemma was imported last.
    pub fn exporter(&self) -> Rc<Cell<u32>> {
        self.inbox.exporter.clone()
    }

    /// Also stops the core when `flag` is set, but not within the next `grace` conflicts.
    pub fn pause_for(&mut self, flag: &'a AtomicBool, grace: u64) {
        self.pause = Some((flag, self.conflicts + grace));
    }

    pub fn is_paused(&self) -> bool {
        self.pause.is_some_and(|(flag, from)| self.conflicts >= from && flag.load(Relaxed))
    }

    fn sample(&mut self) {
        pacing::pace();
        let (exchange, now, cpu_time) = (&self.shared.exchange, self.progress, clock::cpu_time());
        let (before, _, cpu_before) = std::mem::replace(&mut self.sampled, (now, clock::now(), cpu_time));
        exchange.add_work(cpu_time - cpu_before);
        exchange.totals.add(Total::Conflicts, now.conflicts - before.conflicts);
        exchange.totals.add(Total::Imported, std::mem::take(&mut self.imported));
        exchange.totals.add(Total::Dropped, now.dropped - before.dropped);
        exchange.totals.add(Total::Used, now.used - before.used);
        self.cpu_time.inspect(|ticks| ticks.store(cpu_time.as_micros() as u64 / TICK_MICROS, Relaxed));
    }
}

impl Port for ThreadPort<'_> {
    fn wants(&mut self, size: usize) -> bool {
        // A clause may come at the end of a long simplification.
        if clock::now() - self.sampled.1 >= SAMPLE {
            self.sample();
        }
        !self.never_exports && self.shared.exchange.wants(size)
    }

    fn export(&mut self, lemma: &[i32]) {
        let is_original = |literal: &i32| literal.unsigned_abs() <= self.shared.formula.variables();
        let follows_from_formula = self.kind != Some(Kind::Broken) && lemma.iter().all(is_original);
        let tag = if follows_from_formula { ORIGINAL } else { self.inbox.tag };
        if !self.never_exports && self.elaborator.as_ref().is_none_or(|it| it.0.borrow_mut().share(lemma)) {
            self.shared.exchange.publish(&mut self.inbox, tag, lemma);
        }
    }

    fn poll(&mut self, progress: &Progress) -> Signal {
        self.conflicts += progress.conflicts - self.progress.conflicts;
        clock::count((progress.ticks - self.progress.ticks) * clock::TICK_NANOS);
        self.progress = *progress;
        // An elaborator may come to the empty clause before its core does.
        let refuted =
            self.elaborator.as_ref().filter(|it| it.0.borrow().is_refuted()).map(|_| Verdict::Refuted);
        self.verdict = self.verdict.take().or(refuted).or_else(|| self.scouts.poll(self.conflicts));
        if clock::now() - self.sampled.1 >= SAMPLE {
            self.sample();
        }
        if self.is_paused()
            || self.conflicts >= self.stop_at
            || self.verdict.is_some()
            || self.stop.load(Relaxed)
        {
            Signal::Stop
        } else if let Some(signal) = self.shared.reductions.poll(&mut self.seen_request) {
            signal
        } else if !self.never_imports && self.shared.exchange.fetch(&mut self.inbox) {
            Signal::Import
        } else {
            Signal::Continue
        }
    }

    fn next_import(&mut self) -> Option<&[i32]> {
        self.inbox.next().inspect(|_| self.imported += 1)
    }
}
