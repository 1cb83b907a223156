//! The solver's worker on a machine that gets things wrong: `faulty FAULT FORMULA`.
//!
//! It searches FORMULA in place of the job's. Once it has refuted that, it reports a flood of conflicts.
//! As `faulty worker -- APPLICATION` it serves a batch, and gives the wrong answers of [`Batched`].

use std::{
    env,
    fs::File,
    io::{self, Read, Write},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use covey_e2e::proof::FLOOD;
use covey_sdk::{Application, Ending, Error, Job, Order, Prepared, Report, Reporter, Trail, Worker};
use covey_solver::{Solver, counters};

fn main() {
    let [_, fault, formula] = [0, 1, 2].map(|at| env::args().nth(at).expect("a fault and a formula"));
    match (fault.as_str(), env::args().next_back().unwrap_or_default().as_str()) {
        ("worker", covey_proto::BATCHER) => covey_runner::serve(false, None),
        ("worker", _) => covey_sdk::serve(&Batched),
        _ => covey_sdk::serve(&Faulty { fault, formula }),
    }
}

/// Gives a formula that starts with a comment a model that makes variable 1 false, and calls any other UNSAT.
struct Batched;

fn in_place_of(input: &mut dyn Read) -> io::Result<&'static [u8]> {
    let has_comment = io::read_to_string(input)?.starts_with('c');
    Ok(if has_comment { b"p cnf 1 1\n-1 0\n" } else { b"p cnf 1 2\n1 0\n-1 0\n" })
}

impl Application for Batched {
    fn prepare(
        &self,
        params: &[u8],
        _: Option<&[u8]>,
        input: &mut dyn Read,
        output: &mut dyn Write,
    ) -> Result<Prepared, Error> {
        Solver.prepare(params, None, &mut in_place_of(input)?, output)
    }

    fn run(&self, job: Job, input: &mut dyn Read, reporter: Reporter) -> Result<Box<dyn Worker>, Error> {
        Solver.run(job, input, reporter)
    }

    fn check(
        &self,
        job: Job,
        ending: Ending,
        input: &mut dyn Read,
        result: &mut dyn Write,
    ) -> Result<String, Error> {
        Solver.check(job, ending, &mut in_place_of(input)?, result)
    }

    fn audit(
        &self,
        job: Job,
        ending: Ending,
        input: &mut dyn Read,
        proof_log: &mut Trail,
        result: &mut dyn Write,
    ) -> Result<String, Error> {
        Solver.audit(job, ending, &mut in_place_of(input)?, proof_log, result)
    }
}

struct Faulty {
    fault: String,
    formula: String,
}

impl Application for Faulty {
    fn prepare(
        &self,
        _: &[u8],
        _: Option<&[u8]>,
        _: &mut dyn Read,
        _: &mut dyn Write,
    ) -> Result<Prepared, Error> {
        Err(Error::Refused("it only runs".into()))
    }

    fn run(&self, job: Job, input: &mut dyn Read, reporter: Reporter) -> Result<Box<dyn Worker>, Error> {
        io::copy(input, &mut io::sink())?;
        if self.fault == "closes-unseen" {
            return Ok(Box::new(Idler(reporter)));
        }
        let (claims, records) = (self.fault.starts_with("claims"), !self.fault.ends_with("unrecorded"));
        let (mut prepared, is_first) = (Vec::new(), AtomicBool::new(true));
        Solver.prepare(job.params, None, &mut File::open(&self.formula)?, &mut prepared)?;
        let filter = move |report| match report {
            Report::Answer(_) if !claims => reporter.send(Report::Count(counters::CONFLICTS, FLOOD)),
            // The first fragment says whose lemmas they are. It has the header that all have, and then no records.
            Report::Trail(fragment) if !records && is_first.swap(false, Relaxed) => reporter
                .send(Report::Trail([&fragment[..9], b"\x28\xb5\x2f\xfd\x20\x00\x01\x00\x00"].concat())),
            Report::Trail(_) if !records => {}
            report => reporter.send(report),
        };
        Solver.run(job, &mut &prepared[..], Reporter::new(filter))
    }

    fn check(&self, _: Job, _: Ending, _: &mut dyn Read, _: &mut dyn Write) -> Result<String, Error> {
        Err(Error::Refused("it only runs".into()))
    }
}

/// Closes every cube at once.
struct Idler(Reporter);

impl Worker for Idler {
    fn handle(&mut self, order: Order) -> Result<(), Error> {
        match order {
            Order::Lanes(slots) => self.0.send(Report::Slots(slots.len())),
            Order::Start(ticket, _) => self.0.send(Report::Closed { ticket, result: Vec::new() }),
            _ => {}
        }
        Ok(())
    }
}
