//! Random sequences of incremental calls against a plain CaDiCaL, and C programs that are linked with the library.

use std::{
    ops::Range,
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::Duration,
};

use covey_cores::{Cadical, NoSharing, Outcome};
use covey_solver::incremental::{Help, Incremental, Limits, Listener};

use crate::{built, grid::Grid, process::run, repository};

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub calls: u64,
    pub models: u64,
    pub cores: u64,
    /// Calls that ended at a budget or by the terminate callback.
    pub stopped: u64,
    /// Calls that a helper answered.
    pub helped: u64,
}

/// One solver, and the clauses that it has been given.
pub struct Sequence {
    rng: fastrand::Rng,
    solver: Incremental,
    variables: i32,
    literals: Vec<i32>,
    clauses: i32,
    /// By how much each poll slows the caller's own core down, in the calls that are left to the helpers.
    delay: Duration,
    pub tally: Tally,
}

impl Sequence {
    pub fn new(seed: u64, help: Help, delay: Duration) -> Self {
        let (mut rng, solver) = (fastrand::Rng::with_seed(seed), Incremental::new(help).unwrap());
        let variables = rng.i32(20..120);
        Self { rng, solver, variables, literals: Vec::new(), clauses: 0, delay, tally: Tally::default() }
    }

    fn random_literals(&mut self, count: usize) -> Vec<i32> {
        (0..count).map(|_| self.rng.i32(1..=self.variables) * if self.rng.bool() { 1 } else { -1 }).collect()
    }

    /// Keeps the formula near the density at which random ones are hardest. Gates give the cores variables to eliminate.
    fn grow(&mut self) {
        let mut new = Vec::new();
        for _ in 0..self.rng.u8(..3) {
            let [left, right] = self.random_literals(2)[..] else { unreachable!() };
            self.variables += 1;
            new.extend([
                vec![-self.variables, left],
                vec![-self.variables, right],
                vec![self.variables, -left, -right],
            ]);
        }
        while self.clauses * 10 < self.variables * 30 || self.rng.u8(..4) == 0 {
            let size = [3, 3, 3, 3, 3, 3, 4, 2][self.rng.usize(..8)];
            new.push(self.random_literals(size));
            self.clauses += 1;
        }
        for clause in new {
            self.solver.add_clause(&clause).unwrap();
            self.literals.extend(clause.into_iter().chain([0]));
        }
    }

    fn has_model(&self, assumptions: &[i32]) -> bool {
        let formula = (self.variables as u32, self.literals.clone());
        matches!(Cadical::new(&formula, &[]).solve(assumptions, &mut NoSharing), Outcome::Model(_))
    }

    /// Adds clauses, makes a call, and panics if its answer is wrong. Returns false once the formula has no model.
    pub fn step(&mut self) -> bool {
        self.grow();
        let count = self.rng.usize(..7);
        let (assumptions, kind, budget) =
            (self.random_literals(count), self.rng.u8(..10), self.rng.u64(1..30));
        let (mut polls, delay, mut learnt) = (0, self.delay, None);
        let mut terminate = || {
            polls += 1;
            if kind >= 6 {
                thread::sleep(delay);
            }
            kind == 0 && polls >= budget
        };
        let (conflicts, propagations) = ((kind == 1).then_some(budget), (kind == 2).then_some(20 * budget));
        let limits = Limits { conflicts, propagations, terminate: Some(&mut terminate) };
        let listener = Listener { longest: 8, learnt: &mut |clause| learnt = Some(clause.to_vec()) };
        let answer = self.solver.solve(&assumptions, limits, Some(listener).filter(|_| kind == 3)).unwrap();
        (self.tally.calls, self.tally.helped) = (self.tally.calls + 1, self.solver.helped_calls());
        let negation = learnt.map(|clause| Vec::from_iter(clause.iter().map(|literal| -literal)));
        assert!(
            negation.is_none_or(|it| it.len() <= 8 && !self.has_model(&it)),
            "a learnt clause does not follow"
        );
        let Some(answer) = answer else {
            assert!(kind <= 2, "a call with no limit gave no answer");
            self.tally.stopped += 1;
            return true;
        };
        assert_eq!(answer, self.has_model(&assumptions));
        if answer {
            let holds = |literal: &i32| *literal != 0 && self.solver.holds(*literal) == Some(true);
            assert!(assumptions.iter().all(holds));
            assert!(self.literals.split_inclusive(|it| *it == 0).all(|clause| clause.iter().any(holds)));
            self.tally.models += 1;
            return true;
        }
        let core = self.solver.core(&assumptions).unwrap();
        assert!(!self.has_model(&core), "a core has a model");
        self.tally.cores += 1;
        !core.is_empty()
    }
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.calls += other.calls;
        self.models += other.models;
        self.cores += other.cores;
        self.stopped += other.stopped;
        self.helped += other.helped;
    }
}

/// Runs a sequence of up to 100 calls for each seed, with one to three helpers that join every call at once.
pub fn on_threads(seeds: Range<u64>) -> Tally {
    let mut tally = Tally::default();
    for seed in seeds {
        let help = Help { threads: Some(2 + seed as usize % 3), ..Help::NONE };
        let mut sequence = Sequence::new(seed, help, Duration::from_micros(100));
        while sequence.step() && sequence.tally.calls < 100 {}
        tally += sequence.tally;
    }
    tally
}

/// A script in the grid's scratch folder that runs `covey` with the grid's kubeconfig.
pub fn program_for(grid: &Grid) -> PathBuf {
    let (path, command) = (grid.scratch().join("covey-for-library"), grid.covey(&[]));
    let variables =
        command.get_envs().filter_map(|(name, value)| Some(format!("{}={:?} ", name.display(), value?)));
    let script = format!("#!/bin/sh\n{}exec {:?} \"$@\"\n", String::from_iter(variables), built("covey"));
    // Written by another process, since a child that this one forks meanwhile would keep the file open for writing.
    crate::process::feed(Command::new("install").args(["-m755", "/dev/stdin"]).arg(&path), script).expect(0);
    path
}

/// Runs sequences whose only helper is the grid, until that has answered so many calls.
/// `disturb` is called after each of its answers, with their number.
pub fn on_grid(grid: &Grid, answers: u64, mut disturb: impl FnMut(u64)) -> Tally {
    let (mut tally, help) =
        (Tally::default(), Help { grid: true, program: program_for(grid).into(), ..Help::NONE });
    for seed in 0.. {
        let (mut sequence, mut helped) = (Sequence::new(seed, help.clone(), Duration::from_millis(100)), 0);
        while tally.helped + helped < answers && sequence.step() {
            if std::mem::replace(&mut helped, sequence.tally.helped) < helped {
                disturb(tally.helped + helped);
            }
        }
        tally += sequence.tally;
        if tally.helped >= answers {
            break;
        }
    }
    tally
}

/// Lays the library out in a folder, from where cargo has built it.
pub fn lay_out_library(built: &Path, folder: &Path) {
    run(Command::new(repository().join("scripts/library")).args([built, folder])).expect(0);
}

/// Compiles a C file of the repository's against the shared library in `prefix`, which has `include/` and `lib/`.
pub fn link(source: &str, (prefix, library): (&Path, &str), program: &Path) {
    let mut compiler = Command::new("cc");
    compiler
        .args(["-O2", "-Wall", "-Wextra", "-Werror", "-pthread", "-o"])
        .arg(program)
        .arg(repository().join(source));
    let flags = ["-I{}/include", "-L{}/lib", "-Wl,-rpath,{}/lib"]
        .map(|it| it.replace("{}", &prefix.to_string_lossy()));
    run(compiler.args(flags).args(library.split(' '))).expect(0);
}
