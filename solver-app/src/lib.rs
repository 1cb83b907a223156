//! The distributed SAT solver, as an ordinary Covey application.

mod answer;
mod binary;
mod formula;
mod input;
mod model;
mod params;
mod search;

use std::io::{Read, Write};

pub use answer::Answer;
use covey_sdk::{Application, Ending, Error, Job, Prepared, Reporter, Worker};
pub use input::{InputError, MAX_TEXT_BYTES, Shape, check_start, read_clauses};
pub use model::{Flaw, Model, Printed};
pub use params::{Params, Strategy};
pub use search::counters;

/// The name under which hub and nodelet start this application's workers.
pub const NAME: &str = "sat";

pub struct Solver;

impl Application for Solver {
    fn prepare(
        &self,
        params: &[u8],
        input: &mut dyn Read,
        output: &mut dyn Write,
    ) -> Result<Prepared, Error> {
        let (params, mut writer, mut literals) =
            (Params::from_bytes(params)?, binary::Writer::new(output)?, 0);
        let shape = read_clauses(input, params.relaxed, |clause, _| {
            literals += clause.len() as u64 + 1;
            writer.push(clause)
        })?;
        writer.finish()?;
        let (base, per_lane) =
            search::footprint(literals.min(shape.variables.into()), literals, params.strategy());
        Ok(Prepared::new(search::ROOT_CUBE.into()).with_memory(base, per_lane))
    }

    fn run(&self, job: Job, prepared: &mut dyn Read, reporter: Reporter) -> Result<Box<dyn Worker>, Error> {
        let params = Params::from_bytes(job.params)?;
        let mut bytes = Vec::new();
        prepared.read_to_end(&mut bytes)?;
        let formula = formula::Packed::new(bytes)?;
        Ok(Box::new(search::Search::new(formula, job.prepared, params, Default::default(), reporter)?))
    }

    fn check(
        &self,
        job: Job,
        ending: Ending,
        input: &mut dyn Read,
        result: &mut dyn Write,
    ) -> Result<String, Error> {
        let mut answer = match ending {
            Ending::Answer(claim) => Answer::from_claim(claim, job.prepared)?,
            // Only a refuted cube is ever closed.
            Ending::AllClosed(_) => Answer::Unsat,
        };
        if let Answer::Sat(model) = &mut answer {
            model.check(input, Params::from_bytes(job.params)?.relaxed)?.map_err(refused)?;
        }
        answer.write(result)?;
        Ok(answer.verdict().into())
    }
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
        let claim = Answer::Sat(Model::new(2, model.iter().copied())).to_claim([digest; 32]);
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
