//! Incremental solving: many calls on a formula that grows, each under its own assumptions.
//!
//! One CaDiCaL in the caller's thread takes every call. If a call lasts, *helpers* join it: threads with cores of
//! their own, and the workers of a job on the grid. They keep their cores between calls, and get only the new clauses.
//! The first answer ends the call. Lemmas pass only among the cores that work on one call, so none can reach an
//! earlier state of the formula.

mod call;
mod caller;
mod clauses;
mod grid;
mod helpers;
mod helping;
pub mod messages;
mod numbering;
mod proof;
mod script;
pub(crate) mod worker;

pub use covey_cores::{Effort, Listener};
use covey_cores::{IncrementalCadical, MAX_VARIABLES, OutOfMemory, Outcome};

use self::{caller::CallerPort, clauses::Clauses, helping::Helping, numbering::Numbering, proof::ProofSteps};
pub use self::{caller::Limits, helping::Help, script::Script};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("{0} is no literal: variables count from 1, up to the limit of {MAX_VARIABLES}")]
    NoLiteral(i32),
    #[error("the solver has run out of memory")]
    OutOfMemory,
    #[error("the solver found a model that does not hold: test this machine's memory")]
    WrongModel,
}

impl From<OutOfMemory> for Failure {
    fn from(_: OutOfMemory) -> Self {
        Self::OutOfMemory
    }
}

/// What the last call has found.
enum Found {
    Nothing,
    Model,
    /// The sorted assumptions that the refutation needed. The caller's own core is asked for them only on demand.
    Refuted(Option<Vec<i32>>),
}

pub struct Incremental {
    numbering: Numbering,
    clauses: Clauses,
    /// The core has the clauses' literals up to here.
    loaded: usize,
    /// The phases that the core does not have yet.
    preferred: Vec<i32>,
    core: IncrementalCadical,
    proof: Option<ProofSteps>,
    helping: Helping,
    /// Those of the last call, in the cores' numbers, as are the values.
    assumptions: Vec<i32>,
    values: Vec<bool>,
    found: Found,
}

impl Incremental {
    pub fn new(help: Help) -> Result<Self, Failure> {
        Self::open(help, None)
    }

    /// A solver that records a proof. It has no helpers.
    pub fn with_proof() -> Result<Self, Failure> {
        Self::open(Help::NONE, Some(ProofSteps::default()))
    }

    fn open(help: Help, proof: Option<ProofSteps>) -> Result<Self, Failure> {
        Ok(Self {
            numbering: Numbering::default(),
            clauses: Clauses::default(),
            loaded: 0,
            preferred: Vec::new(),
            core: IncrementalCadical::new(&[], proof.clone().map(|steps| Box::new(steps) as _))?,
            proof,
            helping: Helping::new(help),
            assumptions: Vec::new(),
            values: Vec::new(),
            found: Found::Nothing,
        })
    }

    /// The last call's model or core can still be read afterwards. A clause that fails leaves the formula as it was.
    pub fn add_clause(&mut self, clause: &[i32]) -> Result<(), Failure> {
        self.clauses.push(clause.iter().map(|literal| self.numbering.number(*literal)))
    }

    /// Makes the caller's core try this literal before its negation.
    pub fn prefer(&mut self, literal: i32) -> Result<(), Failure> {
        self.preferred.push(self.numbering.number(literal)?);
        Ok(())
    }

    fn begin(&mut self, assumptions: &[i32]) -> Result<(), Failure> {
        self.found = Found::Nothing;
        self.assumptions.clear();
        for literal in assumptions {
            self.assumptions.push(self.numbering.number(*literal)?);
        }
        let literals = self.clauses.literals();
        self.core.add(&literals[std::mem::replace(&mut self.loaded, literals.len())..])?;
        Ok(self.preferred.drain(..).try_for_each(|literal| self.core.prefer(literal))?)
    }

    /// Returns whether a model makes the assumptions true, or `None` at a limit. `listener` hears the caller's core.
    pub fn solve(
        &mut self,
        assumptions: &[i32],
        limits: Limits,
        listener: Option<Listener>,
    ) -> Result<Option<bool>, Failure> {
        self.begin(assumptions)?;
        let found = self.search(limits, listener);
        self.helping.end_call();
        self.found = found?;
        Ok(match self.found {
            Found::Nothing => None,
            Found::Model => Some(true),
            Found::Refuted(_) => Some(false),
        })
    }

    fn search(&mut self, limits: Limits, mut listener: Option<Listener>) -> Result<Found, Failure> {
        let Self { numbering, clauses, core, helping, assumptions, values, .. } = self;
        let (mut port, mut named) = (CallerPort::new(limits, core.effort()), Vec::new());
        let longest = listener.as_ref().map(|listener| listener.longest);
        let mut learnt = |clause: &[i32]| {
            named.clear();
            named.extend(clause.iter().map(|literal| numbering.name(*literal)));
            listener.iter_mut().for_each(|listener| (listener.learnt)(&named));
        };
        let mut renaming = longest.map(|longest| Listener { longest, learnt: &mut learnt });
        let variables = numbering.variables() as usize;
        values.try_reserve(variables.saturating_sub(values.len())).map_err(|_| OutOfMemory)?;
        values.resize(variables, false);
        helping.begin_call();
        loop {
            port.wake_at = helping.engage(clauses.literals(), numbering.variables(), assumptions);
            port.join(helping.call());
            match core.solve(assumptions, helping.is_sharing(), &mut port, renaming.as_mut())? {
                Some(true) => {
                    core.read_model(values)?;
                    return clauses
                        .hold(values, assumptions)
                        .then_some(Found::Model)
                        .ok_or(Failure::WrongModel);
                }
                Some(false) => return Ok(Found::Refuted(None)),
                None => {}
            }
            match helping.take_outcome() {
                Some(Outcome::Model(model))
                    if model.len() == variables && clauses.hold(&model, assumptions) =>
                {
                    *values = model;
                    return Ok(Found::Model);
                }
                Some(Outcome::Refuted(mut failed)) if is_subset(&failed, assumptions) => {
                    failed.sort_unstable();
                    return Ok(Found::Refuted(Some(failed)));
                }
                Some(_) => helping.dismiss(),
                None => {}
            }
            if port.is_at_limit {
                return Ok(Found::Nothing);
            }
        }
    }

    /// Whether the last call's model makes the literal true. `None` if that call found none.
    pub fn holds(&self, literal: i32) -> Option<bool> {
        let value =
            self.numbering.find(literal.unsigned_abs()).and_then(|it| self.values.get(it as usize - 1));
        matches!(self.found, Found::Model).then(|| value.is_some_and(|it| *it) == (literal > 0))
    }

    /// Whether the last call's refutation needed this assumption. `None` if that call found none.
    pub fn has_failed(&mut self, literal: i32) -> Result<Option<bool>, Failure> {
        let Found::Refuted(failed) = &mut self.found else { return Ok(None) };
        if failed.is_none() {
            failed.insert(self.core.failed(&self.assumptions)?).sort_unstable();
        }
        let number = self.numbering.find(literal.unsigned_abs()).map_or(0, |it| it * literal.signum());
        Ok(failed.as_ref().map(|failed| failed.binary_search(&number).is_ok()))
    }

    /// Those of these assumptions that the last call's refutation needed, each once.
    pub fn core(&mut self, assumptions: &[i32]) -> Result<Vec<i32>, Failure> {
        let (mut core, mut seen) = (Vec::new(), rustc_hash::FxHashSet::default());
        for &literal in assumptions {
            core.extend((self.has_failed(literal)? == Some(true) && seen.insert(literal)).then_some(literal));
        }
        Ok(core)
    }

    /// The literals that unit propagation sets under these assumptions and not without. `None` for a conflict.
    pub fn propagate(&mut self, assumptions: &[i32]) -> Result<Option<Vec<i32>>, Failure> {
        self.begin(assumptions)?;
        let implied = self.core.propagate(&self.assumptions)?;
        Ok(implied.map(|implied| implied.into_iter().map(|literal| self.numbering.name(literal)).collect()))
    }

    /// The clauses that were derived so far, each with its 0. Unit propagation shows each from the earlier ones.
    pub fn proof(&self) -> Option<Vec<i32>> {
        Some(self.proof.as_ref()?.map(|literal| self.numbering.name(literal)))
    }

    /// The highest variable that it has been given.
    pub fn largest_variable(&self) -> u32 {
        self.numbering.largest_name()
    }

    /// That of the caller's core.
    pub fn effort(&self) -> Effort {
        self.core.effort()
    }

    /// How many calls a helper has answered first.
    pub fn helped_calls(&self) -> u64 {
        self.helping.answered
    }

    pub fn has_trouble(&self) -> bool {
        self.helping.trouble.is_some()
    }

    /// Takes the latest reason for which a call had less help than it asked for.
    pub fn take_trouble(&mut self) -> Option<String> {
        self.helping.trouble.take()
    }
}

fn is_subset(part: &[i32], whole: &[i32]) -> bool {
    let whole = rustc_hash::FxHashSet::from_iter(whole);
    part.iter().all(|literal| whole.contains(literal))
}
