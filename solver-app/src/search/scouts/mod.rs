//! Scouts: methods that decide formulas of some shapes far sooner than clause learning does.
//!
//! They take turns with a core on its thread, between two conflicts. Their effort is counted in steps and set
//! by the core's conflicts, so a single thread stays reproducible, and an easy answer is never delayed.

mod clauses;
mod counting;
mod lookahead;
mod parity;
mod parity_proof;
mod pigeon_proof;
#[cfg(test)]
mod tests;
mod walk;

use covey_cores::Formula;

use self::{clauses::Clauses, lookahead::Lookahead, walk::Walk};
use crate::{formula::Packed, proof::Elaborator};

/// Scouts seldom decide a larger formula, and even reading it would cost much.
const MAX_LITERALS: usize = 400_000;
/// The conflicts between two turns, and before the first.
const TURN: u64 = 1000;
/// The steps that take about as long as a conflict on a small formula.
const CONFLICT_STEPS: u64 = 3000;
const STEP_NANOS: u64 = 4;
/// The steps of one trial of local search.
const WALK_TRIAL: u64 = 2_000_000;
/// A walk goes on if it has left so few clauses false after eight trials, twice as many after four, and so on.
const CLOSE: u64 = 3;
const LOOKAHEAD_TRIAL: u64 = 12_000_000;
/// The most steps in one turn. They take about 0.2 s, in which the thread cannot be stopped.
const LONGEST_TURN: u64 = 30_000_000;
/// A lookahead search goes on while it expects to end within about an hour.
const HOPEFUL_STEPS: f64 = 1e12;
/// The longest proof by counting or by parity. It takes a few seconds, in which the thread cannot be stopped.
const MAX_PROOF_STEPS: u64 = 2_000_000;

/// Starts a proof that holds the formula. It gives `None` if the job has no proof.
pub(super) type NewProof<'a> = dyn Fn() -> Option<Elaborator<'a>> + 'a;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Model(Vec<bool>),
    Refuted,
}

/// Which scouts a thread runs.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct ScoutChoice {
    /// Local search, with this seed.
    pub walk: Option<u64>,
    /// Counting, Gaussian elimination and lookahead, which would give the same result on every thread.
    pub exact: bool,
}

struct Running<'a> {
    clauses: Clauses,
    walk: Option<Walk>,
    lookahead: Option<Lookahead<'a>>,
}

pub(super) struct Scouts<'a> {
    formula: &'a Packed,
    scout_choice: ScoutChoice,
    new_proof: Box<NewProof<'a>>,
    running: Option<Running<'a>>,
    next_turn: u64,
}

impl<'a> Scouts<'a> {
    pub fn new(formula: &'a Packed, scout_choice: ScoutChoice, new_proof: Box<NewProof<'a>>) -> Self {
        let suits = formula.length() <= MAX_LITERALS && (scout_choice.exact || scout_choice.walk.is_some());
        // Reading the formula should cost little beside the conflicts before it.
        let first_turn = TURN + formula.length() as u64 / 50;
        Self {
            formula,
            scout_choice,
            new_proof,
            running: None,
            next_turn: if suits { first_turn } else { u64::MAX },
        }
    }

    pub fn poll(&mut self, conflicts: u64) -> Option<Verdict> {
        if conflicts < self.next_turn {
            return None;
        }
        self.next_turn = conflicts + TURN;
        let verdict = if self.running.is_none() { self.start() } else { None }
            .or_else(|| self.running.as_mut()?.take_turn(conflicts));
        self.running.take_if(|running| running.walk.is_none() && running.lookahead.is_none());
        if self.running.is_none() || verdict.is_some() {
            self.next_turn = u64::MAX;
        }
        verdict
    }

    fn start(&mut self) -> Option<Verdict> {
        let (clauses, ScoutChoice { walk, exact }) =
            (Clauses::new(self.formula.variables(), &self.formula.literals()), self.scout_choice);
        let new_proof = &*self.new_proof;
        if clauses.iter().any(<[_]>::is_empty) || (exact && counting::refutes(&clauses, new_proof)) {
            return Some(Verdict::Refuted);
        }
        let (verdict, lookahead) = if exact {
            (parity::eliminate(&clauses, new_proof), Lookahead::new(&clauses, new_proof))
        } else {
            (None, None)
        };
        self.running = Some(Running { walk: walk.map(|seed| Walk::new(&clauses, seed)), lookahead, clauses });
        verdict
    }
}

impl Running<'_> {
    fn take_turn(&mut self, conflicts: u64) -> Option<Verdict> {
        let steps = |it: &Self| {
            it.walk.as_ref().map_or(0, |it| it.steps) + it.lookahead.as_ref().map_or(0, |it| it.steps)
        };
        let (before, verdict) = (steps(self), self.advance(conflicts));
        super::clock::count(steps(self).saturating_sub(before) * STEP_NANOS);
        verdict
    }

    fn advance(&mut self, conflicts: u64) -> Option<Verdict> {
        let effort = conflicts.saturating_mul(CONFLICT_STEPS);
        if let Some(walk) = &mut self.walk {
            // Most walks that succeed do so early, so its share of the time shrinks, but less on random formulas.
            let share = if walk.is_uniform() { effort / 8 } else { 0 };
            if let Some(verdict) =
                walk.run(&self.clauses, share.max(WALK_TRIAL * (conflicts / TURN).max(1).isqrt()).min(effort))
            {
                return Some(verdict);
            }
            let close = CLOSE.max(CLOSE * 8 * WALK_TRIAL / walk.steps.max(1));
            self.walk.take_if(|walk| walk.best as u64 > close && !walk.is_uniform());
        }
        let lookahead = self.lookahead.as_mut()?;
        // It gets most of the thread only once the core has had a 64th of the time that lookahead
        // expects to need. So a formula that the core decides far sooner loses little.
        let due = (effort as f64 * (64.0 * lookahead.closed).clamp(0.25, 4.0)) as u64;
        let verdict = lookahead.run(due.clamp(LOOKAHEAD_TRIAL, lookahead.steps + LONGEST_TURN));
        self.lookahead
            .take_if(|it| it.steps >= LOOKAHEAD_TRIAL && it.steps as f64 > it.closed * HOPEFUL_STEPS);
        verdict
    }
}
