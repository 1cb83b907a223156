//! The distributed SAT solver, as an ordinary Covey application.

mod answer;
mod binary;
mod compress;
mod derived;
mod direct;
mod estimate;
mod formula;
mod guide;
pub mod incremental;
mod input;
mod model;
mod params;
mod proof;
mod search;
mod snapshot;
mod symmetry;
mod task;
#[cfg(test)]
mod testing;

use std::{
    collections::HashSet,
    io::{self, Read, Seek, Write},
};

pub use answer::{Answer, JobVerdict};
pub use compress::compress;
use covey_cores::MAX_VARIABLES;
pub use covey_cores::is_kissat_option;
use covey_sdk::{Application, Ending, Error, Item, Job, Prepared, Reporter, State, Trail, Worker};
pub use direct::{Direct, Searched, Stop};
pub use estimate::Estimate;
pub use input::{InputError, MAX_TEXT_BYTES, Shape, check_start, is_interleaved, read_clauses, unpack_proof};
pub use model::{Flaw, Model, Printed};
pub use params::{Keeping, Params, Proof, Scope, Strategy};
pub use proof::Evidence;
use prost::Message;
pub use search::{STACK_BYTES, counters};
pub use snapshot::{CubeRow, Snapshot, Verdict};

use crate::{
    guide::{Cubes, Guide},
    task::Progress,
};

/// The name under which hub and nodelet start this application's workers.
pub const NAME: &str = "sat";

pub struct Solver;

impl Application for Solver {
    fn prepare(
        &self,
        params: &[u8],
        cubes_file: Option<&[u8]>,
        input: &mut dyn Read,
        output: &mut dyn Write,
    ) -> Result<Prepared, Error> {
        let (params, mut cubes, mut literals) = (Params::from_bytes(params)?, Cubes::default(), 0);
        let mut writer = binary::Writer::new(&mut *output)?;
        let mut mended = Vec::new();
        let listed = cubes_file.map(|text| {
            input::read_cubes(text, params.relaxed.then_some(&mut mended), &mut |cube| cubes.push(cube))
        });
        let largest =
            listed.transpose().map_err(|error| refused(format!("in its file of cubes, {error}")))?;
        let add = |clause: &[i32], _| {
            literals += clause.len() as u64 + 1;
            writer.push(clause)
        };
        let mut add_cube = |cube: &[i32]| _ = cubes_file.is_none().then(|| cubes.push(cube));
        let mut shape = input::read_clauses_and_cubes(input, params.relaxed, add, &mut add_cube)?;
        let variables = shape.variables;
        shape.mended.extend(mended);
        if params.assumptions.iter().any(|literal| !(1..=MAX_VARIABLES).contains(&literal.unsigned_abs())) {
            return Err(refused(format!(
                "an assumption is a variable from 1 to {MAX_VARIABLES}, or its negative"
            )));
        }
        for (what, found) in [("cubes", largest.unwrap_or(0)), ("assumptions", largest_assumed(&params))] {
            shape.admit(what, found, params.relaxed)?;
        }
        params.units_and_assumptions().0.chunks(1).for_each(|unit| writer.push(unit));
        writer.finish()?;
        if params.incremental && literals > 0 {
            return Err(refused(
                "an incremental job gets its clauses from its caller, so its formula must be empty",
            ));
        }
        if params.proof().has_proof_log() && (params.sample > 0 || params.scope() == Scope::OnlyCubes) {
            return Err(refused(
                "a proof is of the whole formula, so it goes with no sample and no --only-cubes",
            ));
        }
        let guide = Guide::new(&params, cubes)?;
        guide.write(output)?;
        // With a proof, Kissat has a second copy of its clauses, and so needs about as much memory as CaDiCaL.
        let strategy = if params.proof() == Proof::None { guide.strategy(&params) } else { Strategy::Split };
        let (base, per_thread) = search::footprint(literals.min(variables.into()), literals, strategy);
        // In a proof by cubes, each thread also has a checker, with a copy of every clause.
        let per_thread = per_thread + if params.proof() == Proof::Cubes { 24 * literals } else { 0 };
        let prepared =
            Prepared::new(search::ROOT_CUBE.into()).with_recap(guide.has_cubes()).with_remark(shape.remark());
        Ok(prepared.with_trail(params.proof().has_proof_log()).with_memory(base + guide.bytes(), per_thread))
    }

    fn run(&self, job: Job, prepared: &mut dyn Read, reporter: Reporter) -> Result<Box<dyn Worker>, Error> {
        covey_cores::map_large_blocks();
        let (params, mut problem) = (Params::from_bytes(job.params)?, Guide::load(prepared)?);
        if params.incremental {
            return Ok(Box::new(incremental::worker::IncrementalWorker::new(reporter)?));
        }
        problem.1.scope = params.scope();
        Ok(Box::new(search::Search::new(problem, job.prepared, &params, Default::default(), reporter)?))
    }

    fn check(
        &self,
        job: Job,
        ending: Ending,
        input: &mut dyn Read,
        result: &mut dyn Write,
    ) -> Result<String, Error> {
        let params = Params::from_bytes(job.params)?;
        let mut answer = match ending {
            Ending::Answer(claim) => Answer::from_claim(claim, job.prepared)?.0,
            Ending::AllClosed(results) => conclude(&params, results)?,
        };
        match &mut answer {
            Answer::Unsat | Answer::Core(_) if params.proof().has_proof_log() => {
                return Err(io::Error::other("an earlier release has begun the job without a proof").into());
            }
            Answer::Sat(model) => {
                model.check(input, job.annex, &params)?.map_err(refused)?;
                if let Some(literal) = params.assumptions.iter().find(|literal| !model.holds(**literal)) {
                    return Err(refused(format!("the model makes the assumption {literal} false")));
                }
                model.variables = model.variables.max(largest_assumed(&params));
            }
            Answer::Core(core) => {
                let mut unmatched = HashSet::<_>::from_iter(core.drain(..));
                core.extend(params.assumptions.iter().filter(|literal| unmatched.remove(literal)));
                if !unmatched.is_empty() {
                    return Err(refused("the core has a literal that is no assumption"));
                }
            }
            Answer::Unsat if !params.assumptions.is_empty() => answer = Answer::Core(Vec::new()),
            Answer::Sampled if params.sample == 0 => return Err(refused("the job is no sample")),
            Answer::Proved { .. } => return Err(refused("only the hub can say that a proof holds")),
            Answer::OutsideCubes if matches!(ending, Ending::Answer(_)) => {
                return Err(refused("only the hub can say that all cubes are refuted"));
            }
            Answer::Unsat | Answer::Sampled | Answer::OutsideCubes => {}
        }
        answer.write(result)?;
        Ok(answer.job_verdict().word().into())
    }

    fn confirm(&self, params: &[u8], mut result: &[u8], input: &mut dyn Read) -> Result<(), Error> {
        let params = Params::from_bytes(params)?;
        match (Answer::read(&mut result).map_err(refused)?, params.proof()) {
            (Answer::Proved { by_cubes: false, core: None }, Proof::Whole) => {
                proof::confirm(&params, result, input)
            }
            (Answer::Proved { .. }, _) | (Answer::Unsat | Answer::Core(_), Proof::Whole) => {
                Err(refused("it is UNSAT, but not with the kind of proof that was asked for"))
            }
            (answer, _) => confirm(&params, &answer, None, input),
        }
    }

    fn audit(
        &self,
        job: Job,
        ending: Ending,
        input: &mut dyn Read,
        proof_log: &mut Trail,
        result: &mut dyn Write,
    ) -> Result<String, Error> {
        let is_claimed = match ending {
            Ending::Answer(claim) => match Answer::from_claim(claim, job.prepared)?.0 {
                Answer::Sat(_) => return self.check(job, ending, input, result),
                _ => true,
            },
            // No proof is due, since the formula has a model.
            Ending::AllClosed(results)
                if results.iter().any(|it| Progress::decode(*it).is_ok_and(|it| it.has_model_outside)) =>
            {
                return self.check(job, ending, input, result);
            }
            Ending::AllClosed(_) => false,
        };
        let params = Params::from_bytes(job.params)?;
        let keeps = match params.keeping() {
            Keeping::Always => true,
            Keeping::Never => false,
            Keeping::ForTheHub => job.is_on_peer,
        };
        proof::assemble(&params, (is_claimed, keeps), input, proof_log, result)?;
        Ok(JobVerdict::Unsat.word().into())
    }

    fn salvage(&self, job: Job, input: &mut dyn Read, proof_log: &mut Trail) -> Result<Vec<Item>, Error> {
        let (params, mut text, mut prepared) =
            (Params::from_bytes(job.params)?, tempfile::tempfile()?, Vec::new());
        if params.proof() != Proof::Whole || params.no_sharing {
            return Ok(Vec::new());
        }
        // Lemmas have the variables of the prepared formula, so the input is read twice.
        io::copy(input, &mut text).and_then(|_| text.rewind())?;
        self.prepare(job.params, job.annex, &mut text, &mut prepared).and_then(|_| Ok(text.rewind()?))?;
        proof::salvage(&params, &Guide::load(&mut &prepared[..])?.0, &mut text, proof_log)
    }

    fn recap(
        &self,
        job: Job,
        state: State,
        prepared: &mut dyn Read,
        output: &mut dyn Write,
    ) -> Result<(), Error> {
        let (formula, mut guide) = Guide::load(prepared)?;
        guide.scope = Params::from_bytes(job.params)?.scope();
        Ok(Snapshot::new(&formula, &guide, job.prepared, state)?.write(output)?)
    }
}

/// Checks a stored answer again: that the formula is still accepted, and that a model holds for it and its `cubes`.
pub fn confirm(
    params: &Params,
    answer: &Answer,
    cubes: Option<&[u8]>,
    input: impl Read,
) -> Result<(), Error> {
    match answer {
        Answer::Sat(model) => model.clone().check(input, cubes, params)?.map_err(refused),
        Answer::OutsideCubes if params.scope() != Scope::Either => {
            Err(refused("it answers another question"))
        }
        _ => Ok(read_clauses(input, params.relaxed, |_, _| {}).map(drop)?),
    }
}

fn largest_assumed(params: &Params) -> u32 {
    params.assumptions.iter().map(|literal| literal.unsigned_abs()).max().unwrap_or(0)
}

/// The answer of a job whose tasks are all closed, which means that all its cubes are refuted.
/// Its core is the union of the assumptions that those refutations needed.
fn conclude(params: &Params, results: &[&[u8]]) -> Result<Answer, Error> {
    let (mut is_sample, mut has_model_outside, mut places) = (params.sample > 0, false, HashSet::new());
    for result in results {
        let progress = Progress::decode(*result).map_err(refused)?;
        is_sample |= progress.is_sample;
        has_model_outside |= progress.has_model_outside;
        places.extend(progress.core);
    }
    let core = places.into_iter().map(|place| params.assumptions.get(place as usize).copied());
    Ok(match core.collect::<Option<Vec<_>>>().ok_or_else(|| refused("a cube's result is damaged"))? {
        _ if is_sample => Answer::Sampled,
        _ if has_model_outside => Answer::OutsideCubes,
        core if core.is_empty() => Answer::Unsat,
        core => Answer::Core(core),
    })
}

fn refused(why: impl ToString) -> Error {
    Error::Refused(why.to_string())
}

impl From<InputError> for Error {
    fn from(error: InputError) -> Self {
        refused(error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMULA: &str = "p cnf 4 2\n1 2 0\n-1 0\n";

    fn check(model: &[u32], digest: u8) -> Result<Answer, String> {
        let claim = Answer::Sat(Model::new(2, model.iter().copied())).to_claim([digest; 32], None);
        let mut result = Vec::new();
        let checked = Solver.check(
            Job::new(&[], [1; 32]),
            Ending::Answer(&claim),
            &mut FORMULA.as_bytes(),
            &mut result,
        );
        checked.map(|_| Answer::read(&result[..]).unwrap()).map_err(|error| error.to_string())
    }

    #[test]
    fn a_checked_model_gives_a_value_to_every_declared_variable() {
        let Ok(Answer::Sat(model)) = check(&[2], 1) else { panic!() };
        assert_eq!(model.literals().collect::<Vec<_>>(), [-1, 2, -3, -4]);
    }

    #[test]
    fn a_wrong_model_and_one_for_another_formula_are_refused() {
        assert!(check(&[1, 2], 1).unwrap_err().contains("clause 2 (line 3)"));
        assert!(check(&[2], 9).unwrap_err().contains("another formula"));
    }
}
