//! Searches that run in the calling process, with no hub: a deterministic one, and one that writes its simplified formula.

use std::{
    collections::BTreeMap,
    io::{self, Read, Write},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use covey_cores::{Formula, Kissat, Outcome, Port, Progress, Signal};
use covey_sdk::{Application, Digest, Ending, Error, Job};

use crate::{
    Answer, Params, Scope, Solver, counters, formula::Packed, guide::Guide, refused, search::deterministic,
};

/// Claims do not leave the process, so they need not name their formula.
const DIGEST: Digest = [0; 32];

pub struct Direct {
    params: Params,
    formula: Packed,
    /// The flaws in the formula that were accepted.
    pub remark: String,
}

pub struct Stop {
    pub flag: Arc<AtomicBool>,
    /// Of all threads together.
    pub conflicts: Option<u64>,
}

pub struct Searched {
    /// For [`Direct::check`]. `None` if the search was stopped.
    pub claim: Option<Vec<u8>>,
    pub counters: BTreeMap<String, u64>,
}

impl Direct {
    pub fn new(params: Params, input: &mut dyn Read) -> Result<Self, Error> {
        let mut prepared = Vec::new();
        let remark = Solver.prepare(&params.to_bytes(), None, input, &mut prepared)?.remark().to_owned();
        let (formula, guide) = Guide::load(&mut &prepared[..])?;
        if guide.has_cubes() && params.scope() != Scope::WholeFormula {
            return Err(refused(
                "it has cubes, which this search cannot follow; --whole-formula ignores them",
            ));
        }
        Ok(Self { params, formula, remark })
    }

    /// The same formula, seed and threads give the same claim and the same totals, unless the flag stops the search.
    pub fn search_deterministically(&self, threads: usize, stop: &Stop) -> io::Result<Searched> {
        deterministic::search((&self.formula, DIGEST), &self.params, threads, stop)
    }

    /// Runs one Kissat, and returns what is left of the formula then.
    pub fn simplify(&self, stop: &Stop) -> (Searched, Simplified<'_>) {
        let mut core = Kissat::new(&self.formula, &[(c"seed", self.params.seed as i32)]);
        let mut port = StopPort { stop, conflicts: 0 };
        let (answer, left) = match core.solve(&[], &mut port) {
            Outcome::Model(values) => (Some(Answer::Sat(self.formula.restore(&values))), Left::Nothing),
            Outcome::Refuted(_) => (Some(Answer::Unsat), Left::EmptyClause),
            Outcome::Stopped => (None, Left::Clauses(core)),
        };
        let (claim, counters) = (
            answer.map(|it| it.to_claim(DIGEST, None)),
            [(counters::CONFLICTS.into(), port.conflicts)].into(),
        );
        (Searched { claim, counters }, Simplified { formula: &self.formula, left })
    }

    /// Checks a claim against the input, which is read again.
    pub fn check(&self, claim: &[u8], input: &mut dyn Read) -> Result<Answer, Error> {
        let (params, mut result) = (self.params.to_bytes(), Vec::new());
        Solver.check(Job::new(&params, DIGEST), Ending::Answer(claim), input, &mut result)?;
        Ok(Answer::read(&result[..])?)
    }
}

enum Left {
    Nothing,
    EmptyClause,
    Clauses(Kissat<'static>),
}

/// It has a model exactly if the input has one.
pub struct Simplified<'a> {
    formula: &'a Packed,
    left: Left,
}

impl Simplified<'_> {
    /// Writes DIMACS. Variables keep the input's numbers, and those that Kissat has added follow them.
    pub fn write(&self, output: &mut dyn Write) -> io::Result<()> {
        let (own, largest) = (self.formula.variables() as i32, self.formula.largest_name() as i32);
        let core = match &self.left {
            Left::Nothing => return writeln!(output, "p cnf {largest} 0"),
            Left::EmptyClause => return writeln!(output, "p cnf {largest} 1\n0"),
            Left::Clauses(core) => core,
        };
        let name = |literal| self.formula.name(literal);
        let mut clauses = 0u64;
        let added = (core.read_clauses(|_| clauses += 1) as i32 - own).max(0);
        let mut written = writeln!(output, "p cnf {} {clauses}", largest + added);
        core.read_clauses(|clause| {
            if written.is_ok() {
                let literals = clause.iter().try_for_each(|literal| write!(output, "{} ", name(*literal)));
                written = literals.and_then(|()| writeln!(output, "0"));
            }
        });
        written
    }
}

struct StopPort<'a> {
    stop: &'a Stop,
    conflicts: u64,
}

impl Port for StopPort<'_> {
    fn poll(&mut self, progress: &Progress) -> Signal {
        self.conflicts = progress.conflicts;
        let is_over =
            self.stop.flag.load(Relaxed) || self.stop.conflicts.is_some_and(|most| self.conflicts >= most);
        if is_over { Signal::Stop } else { Signal::Continue }
    }
}
