//! Recording the cores' derivations in the job's proof log. They are sent before any report that depends on them.

use std::{
    cell::Cell,
    rc::Rc,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use covey_checker::Lrat;
use covey_cores::{Event, Formula, Trace};
use covey_sdk::{Report, Reporter};

use super::Shared;
use crate::{
    Proof,
    proof::record::{self, Kind, Record, put, write_literals},
};

/// A fragment is sent at this size by the thread that filled it, so the search slows down while the hub is behind.
const FRAGMENT_BYTES: usize = 512 << 10;

/// One log for all of a worker's cores, so that an export is in it before its imports.
pub(super) struct Recorder {
    tag: u64,
    cores: AtomicU64,
    log: Mutex<Vec<u8>>,
    /// Held while a fragment is sent. It records whether one ever was, since even an empty first fragment
    /// tells the hub which peer this tag belongs to.
    sending: Mutex<bool>,
    reporter: Reporter,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic ends the worker")
}

impl Recorder {
    /// Also returns the reporter to use from now on, which sends the log before each report that may depend on it.
    pub fn new(reporter: Reporter) -> (Arc<Self>, Reporter) {
        let (cores, log, sending) = Default::default();
        let recorder = Arc::new(Self { tag: fastrand::u64(..), cores, log, sending, reporter });
        let own = recorder.clone();
        let reporter = Reporter::new(move |report| {
            if !matches!(report, Report::Count(..) | Report::Sense(..) | Report::Slots(_)) {
                own.flush();
            }
            own.reporter.send(report);
        });
        (recorder, reporter)
    }

    pub fn mark(&self) -> u32 {
        record::mark(self.tag)
    }

    fn append(&self, record: &Record) {
        let mut log = lock(&self.log);
        record.write(&mut log);
        if log.len() >= FRAGMENT_BYTES {
            drop(log);
            self.flush();
        }
    }

    fn flush(&self) {
        let mut has_sent = lock(&self.sending);
        let records = std::mem::take(&mut *lock(&self.log));
        if !std::mem::replace(&mut has_sent, true) || !records.is_empty() {
            let fragment = record::pack(self.tag, &records).expect("packing in memory cannot fail");
            self.reporter.send(Report::Trail(fragment));
        }
    }
}

/// Writes one core's proof steps to the recorder.
pub(super) struct Tracer<'a> {
    shared: &'a Shared,
    recorder: &'a Recorder,
    /// How many the formula has.
    pub clauses: u64,
    core: u64,
    /// The mark of the lemma that the core was handed last.
    exporter: Rc<Cell<u32>>,
    local_check: Option<LocalCheck>,
    rest: Vec<u8>,
}

/// The state for a proof by cubes, in which the worker checks each step itself.
#[derive(Default)]
struct LocalCheck {
    checker: Lrat,
    fingerprint: u64,
    /// The digest of the steps since the last conclusion.
    digest: blake3::Hasher,
}

impl<'a> Tracer<'a> {
    pub fn new(shared: &'a Shared, recorder: &'a Recorder, exporter: Rc<Cell<u32>>) -> Self {
        let mut local_check = (shared.proof == Proof::Cubes).then(LocalCheck::default);
        let (mut clauses, mut clause, mut empty) = (0, Vec::new(), None);
        shared.formula.read(&mut |block| {
            for part in block.split_inclusive(|literal| *literal == 0) {
                clause.extend_from_slice(part);
                if clause.pop_if(|literal| *literal == 0).is_none() {
                    continue;
                }
                if let Some(LocalCheck { checker, fingerprint, .. }) = &mut local_check {
                    checker.assume(&clause);
                    *fingerprint =
                        record::fold(*fingerprint, clause.iter().map(|it| shared.formula.name(*it)));
                }
                clauses += 1;
                empty = empty.or(clause.is_empty().then_some(clauses as i64));
                clause.clear();
            }
        });
        let core = recorder.cores.fetch_add(1, Relaxed);
        let mut tracer = Self { shared, recorder, clauses, core, exporter, local_check, rest: Vec::new() };
        // If the formula itself has an empty clause, the core derives nothing, so the conclusion is recorded here.
        empty.into_iter().for_each(|empty| tracer.step(Event::Concluded, 0, &[], &[empty]));
        tracer
    }

    /// Handles a step that fails its check, which means that this machine computes wrongly. It claims UNSAT without a
    /// proof, so that the hub cordons this peer, and it never returns to the core.
    fn report_faulty_machine(shared: &Shared) -> ! {
        shared.answer(None);
        loop {
            std::thread::park();
        }
    }
}

impl Trace for Tracer<'_> {
    fn step(&mut self, event: Event, id: u64, literals: &[i32], hints: &[i64]) {
        let mut kind = match event {
            Event::Deleted => {
                return self.local_check.iter_mut().for_each(|local_check| local_check.checker.forget(id));
            }
            // A cube that contradicts itself covers nothing.
            Event::Concluded if matches!(literals, [a, b] if *a == -b) => return,
            Event::Private => Kind::Private,
            Event::Shared => Kind::Shared,
            Event::Concluded => Kind::Concluded,
            Event::Imported => Kind::Imported,
            Event::Defined => Kind::Defined,
        };
        let rest = &mut self.rest;
        rest.clear();
        write_literals(literals.iter().map(|literal| self.shared.formula.name(*literal)), rest);
        let tail = rest.len();
        for hint in hints.iter().map(|hint| hint.unsigned_abs()) {
            put(if hint <= self.clauses { hint << 1 | 1 } else { (id - hint) << 1 }, rest);
        }
        if kind == Kind::Imported {
            put(self.exporter.get().into(), rest);
        }
        if let Some(LocalCheck { checker, fingerprint, digest }) = &mut self.local_check {
            if checker.infer(id, literals, hints).is_err() {
                Self::report_faulty_machine(self.shared);
            }
            digest.update(rest);
            if kind != Kind::Concluded {
                return;
            }
            checker.forget(id);
            rest.truncate(tail);
            rest.extend(std::mem::take(digest).finalize().as_bytes());
            rest.extend(record::checksum(*fingerprint, rest));
            kind = Kind::Checked;
        }
        self.recorder.append(&Record { kind, core: self.core, id, rest });
    }
}
