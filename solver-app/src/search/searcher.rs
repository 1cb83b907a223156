//! A thread that runs Kissat, on the job's formula or on one derived from it.
//!
//! A simplified formula follows from the job's, and keeps its variables' numbers. So a cube that is refuted in one is
//! refuted in the other, and a lemma over the job's variables holds for both. A thread therefore moves to a new
//! simplified formula with its cube and with all that it has learnt.

use std::{cell::RefCell, rc::Rc, sync::Arc, time::Duration};

use covey_cores::{Experience, Formula, Kissat, Outcome, Setting};
use covey_sdk::{Report, pacing};

use super::{
    Shared, breaker, clock, counters,
    cubes::{CubeThread, export_negation},
    port::ThreadPort,
    roles::{Duty, KissatRole, Symmetry},
    scouts::Verdict,
    simplifier::{self, Simplifier},
};
use crate::{
    derived::{Derived, Kind, Name},
    proof::SharedElaborator,
};

/// Why a core's search is over.
enum End {
    /// The thread has nothing more to do.
    Done,
    /// There is another formula to search.
    Move,
}

/// The formula that a core has loaded.
#[derive(Clone)]
enum Base {
    Original,
    Simplified(Arc<Derived>),
    /// The job's formula with these clauses added. It takes no cubes, since their refutations would not hold.
    Broken(Arc<Derived>),
}

impl Base {
    fn simplified(&self) -> Option<&Derived> {
        if let Self::Simplified(formula) = self { Some(formula) } else { None }
    }

    fn name(&self) -> Option<(Kind, u64, u64)> {
        match self {
            Self::Original => None,
            Self::Simplified(formula) => Some((Kind::Simplified, formula.id(), formula.serial())),
            Self::Broken(formula) => Some((Kind::Broken, formula.id(), formula.serial())),
        }
    }
}

/// The clauses of two formulas over the same variables.
struct Both<'a>(&'a dyn Formula, &'a dyn Formula);

impl Formula for Both<'_> {
    fn variables(&self) -> u32 {
        self.0.variables().max(self.1.variables())
    }

    fn read(&self, take: &mut dyn FnMut(&[i32])) {
        self.0.read(take);
        self.1.read(take);
    }
}

pub(super) struct Searcher<'a> {
    shared: &'a Shared,
    cubes: &'a CubeThread,
    port: ThreadPort<'a>,
    role: KissatRole,
    base: Base,
    simplifier: Option<Simplifier>,
    /// The thread's CPU time at which it looks for symmetries.
    breaker_due: Option<Duration>,
}

impl<'a> Searcher<'a> {
    pub fn new(shared: &'a Shared, cubes: &'a CubeThread, slot: u32, role: KissatRole) -> Self {
        let port = ThreadPort::new(shared, slot, role.scouts, &cubes.stop);
        let breaker_due =
            shared.tuning.breaker.due(shared.formula.length()).filter(|_| role.symmetry == Symmetry::Break);
        Self { shared, cubes, port, role, base: Base::Original, simplifier: None, breaker_due }
    }

    pub fn run(mut self) {
        let mut experience = None;
        self.base = self.wanted();
        loop {
            let mut core = self.load(experience.take());
            if let End::Done = self.search(&mut core) {
                return;
            }
            let wanted = self.wanted();
            experience = match (&self.base, &wanted) {
                // Added variables mean the same only in the formulas of one simplifier.
                (Base::Simplified(old), Base::Simplified(new)) if old.id() == new.id() => {
                    Some(old.variables())
                }
                (Base::Original | Base::Simplified(_), Base::Simplified(_)) => {
                    Some(self.shared.formula.variables())
                }
                _ => None,
            }
            .map(|last| core.experience(last));
            if !self.record_for_others(|share| experience.iter().flat_map(Experience::lemmas).for_each(share))
            {
                return self.shared.answer(None);
            }
            self.base = wanted;
            self.shared.reporter.send(Report::Count(counters::THREADS_MOVED, 1));
        }
    }

    fn wanted(&self) -> Base {
        let latest = |kind| self.shared.derived.latest(kind);
        let broken =
            latest(Kind::Broken).filter(|_| self.role.symmetry != Symmetry::Ignore).map(Base::Broken);
        broken.or_else(|| latest(Kind::Simplified).map(Base::Simplified)).unwrap_or(Base::Original)
    }

    fn load(&mut self, experience: Option<Experience>) -> Kissat<'a> {
        let Shared { formula, tuning, recorder, .. } = self.shared;
        let duty_settings = self.role.duty.settings(self.base.simplified().is_some());
        let settings = [&self.role.settings, &duty_settings, tuning.kissat].concat();
        let mark = recorder.as_ref().map(|recorder| recorder.mark());
        self.simplifier = (self.role.duty == Duty::Simplify).then(|| Simplifier::new(tuning.warmup, mark));
        let own = self.simplifier.as_ref().map(|simplifier| (Kind::Simplified, simplifier.id));
        self.port.change_core(own.or(self.base.name().map(|(kind, id, _)| (kind, id))), experience.is_none());
        self.port.elaborator = self.elaborator();
        let new = |formula: &dyn Formula| match self.port.elaborator.clone() {
            Some(elaborator) => Kissat::traced(formula, &settings, Box::new(elaborator)),
            None if self.simplifier.is_some() => Kissat::sharing_added_variables(formula, &settings),
            None => Kissat::new(formula, &settings),
        };
        let mut core = match &self.base {
            Base::Original => new(formula),
            Base::Simplified(simplified) => new(&**simplified),
            Base::Broken(added) => new(&Both(&**added, formula)),
        };
        self.port.exporter().set(mark.unwrap_or(0));
        experience.inspect(|experience| core.adopt(experience));
        core
    }

    /// For a job with a proof, one that holds the clauses that the next core loads.
    fn elaborator(&self) -> Option<SharedElaborator<'a>> {
        let mut elaborator = self.shared.elaborator(self.port.exporter())?;
        match self.base.simplified() {
            Some(simplified) => {
                self.port.exporter().set(simplified.id() as u32);
                elaborator.import_all(simplified);
            }
            None => elaborator.assume(&self.shared.formula),
        }
        Some(SharedElaborator(Rc::new(RefCell::new(elaborator))))
    }

    /// For a job with a proof, records the core's clauses that `list` hands over, since another core will load them.
    /// Returns false if that has completed the proof.
    fn record_for_others(&self, list: impl FnOnce(&mut dyn FnMut(&[i32]))) -> bool {
        let Some(mut elaborator) = self.port.elaborator.as_ref().map(|it| it.0.borrow_mut()) else {
            return true;
        };
        list(&mut |clause| {
            assert!(
                elaborator.share(clause) || elaborator.is_refuted(),
                "a core has a clause that does not follow"
            )
        });
        !elaborator.is_refuted()
    }

    fn record_refutation(&self, failed: &[i32]) {
        if let Some(elaborator) = &self.port.elaborator {
            let negation = Vec::from_iter(failed.iter().map(|literal| -literal));
            assert!(elaborator.0.borrow_mut().conclude(&negation), "a core's refutation does not follow");
        }
    }

    fn search(&mut self, core: &mut Kissat) -> End {
        let Shared { formula, tuning, derived, exchange, .. } = self.shared;
        let (mut searched, loaded) = (None, clock::cpu_time());
        while let Some(held) = self.cubes.poll_cube() {
            let cube = held.as_ref().map_or(&[][..], |(_, cube)| cube);
            if held != searched {
                self.port.pause_for(&self.cubes.split_wanted, tuning.split_after);
                searched = held.clone();
            }
            if self.simplifier.is_some() {
                let is_free = |(name, _): &Setting| tuning.kissat.iter().all(|(fixed, _)| fixed != name);
                let effort = simplifier::effort(exchange.job_threads(), clock::cpu_time() - loaded);
                core.set(&Vec::from_iter(effort.into_iter().filter(is_free)));
            }
            self.port.stop_at = self.port.conflicts + tuning.review_after;
            let outcome = core.solve(cube, &mut self.port);
            pacing::pace();
            match (outcome, self.port.verdict.take()) {
                (Outcome::Model(values), _) => return self.conclude(values),
                (_, Some(Verdict::Model(values))) => return self.answer(Some(&values)),
                (Outcome::Refuted(failed), _) if failed.is_empty() => {
                    self.record_refutation(&[]);
                    return self.answer(None);
                }
                (_, Some(Verdict::Refuted)) => return self.answer(None),
                (Outcome::Refuted(failed), None) => {
                    // In this order, a salvage meets the clause as a cube's before it meets it as a lemma.
                    export_negation(&failed, &mut self.port);
                    self.record_refutation(&failed);
                    held.inspect(|(ticket, _)| self.cubes.advance(*ticket, &[]));
                }
                (Outcome::Stopped, None) => {
                    if let Some((ticket, _)) = held.as_ref().filter(|_| self.port.is_paused()) {
                        self.cubes.branch(*ticket, core.split_variable(formula.variables()));
                    }
                }
            }
            self.publish_if_due(core);
            if self.breaker_due.take_if(|due| *due <= clock::cpu_time()).is_some()
                && derived.latest(Kind::Broken).is_none()
            {
                breaker::run(self.shared, || !self.cubes.is_retired());
            }
            if self.must_move() {
                return End::Move;
            }
        }
        End::Done
    }

    fn answer(&self, model: Option<&[bool]>) -> End {
        self.shared.answer(model);
        End::Done
    }

    /// A wrong model would be blamed on this peer, though another may have made the simplified formula.
    fn conclude(&self, mut values: Vec<bool>) -> End {
        if let Some(base) = self.base.simplified() {
            base.restore(&mut values);
            if !self.shared.formula.is_model(&values) {
                eprintln!("a simplified formula was faulty, so this thread goes back to the original");
                self.shared.reporter.send(Report::Count(counters::FORMULAS_REJECTED, 1));
                self.shared.derived.reject(Kind::Simplified, base);
                return End::Move;
            }
        }
        self.answer(Some(&values))
    }

    fn publish_if_due(&mut self, core: &Kissat) {
        let (shared, before) = (self.shared, clock::cpu_time());
        let latest = shared.derived.latest(Kind::Simplified).map(|latest| latest.size);
        let is_due = |it: &Simplifier| {
            it.is_due(&self.port.progress, before, latest, shared.exchange.job_threads() == 1)
        };
        if self.simplifier.as_ref().is_some_and(is_due)
            && self.record_for_others(|share| _ = core.read_clauses(share))
            && let Some(simplifier) = &mut self.simplifier
        {
            let serial = shared.derived.next_serial(Kind::Simplified);
            let name = Name { source: shared.digest, id: simplifier.id, serial };
            let simplified = Derived::simplified(name, core, self.base.simplified());
            shared.publish(Kind::Simplified, simplified);
            simplifier.handle_published(before, clock::cpu_time());
        }
    }

    fn must_move(&self) -> bool {
        let follows = match &self.simplifier {
            // A peer that has just joined may start before the job's simplified formula has reached it.
            Some(simplifier) => !simplifier.has_published && self.base.name().is_none(),
            None => self.role.duty == Duty::Search,
        };
        follows && self.wanted().name() != self.base.name()
    }
}
