//! Solving a file's cubes one after the other, as calls of the incremental solver.

use std::{collections::HashSet, fs::File, path::Path, process::ExitCode, sync::atomic::Ordering::Relaxed};

use anyhow::{Context, Result, ensure};
use covey_solver::{
    Answer, Stop,
    incremental::{Help, Incremental, Limits, Script},
};
use tokio::time::Instant;

use super::{Place, Request, direct::until_stopped};
use crate::{
    answer::{Conclusion, Origin},
    input, output, process,
};

/// Whether a file has a clause after a cube. A pipe cannot be looked into beforehand.
pub fn is_interleaved(path: &Path) -> bool {
    !input::is_stdin(path) && path.is_file() && File::open(path).is_ok_and(covey_solver::is_interleaved)
}

fn read(Request { formula, cubes, spec, .. }: &Request) -> Result<Script> {
    let script = input::open(formula).and_then(|file| Ok(Script::read(file, spec.relaxed)?));
    let mut script = script.with_context(|| input::name(formula))?;
    if let Some(cubes) = cubes {
        input::open(cubes)
            .and_then(|file| Ok(script.read_cubes(file, spec.relaxed)?))
            .with_context(|| input::name(cubes))?;
    }
    let largest = spec.assumptions.iter().map(|literal| literal.unsigned_abs()).max().unwrap_or(0);
    script.admit("assumptions", largest, spec.relaxed)?;
    ensure!(script.calls() > 0, "{} has no cubes: give an iCNF file, or --cubes", input::name(formula));
    Ok(script)
}

fn help(place: &Place) -> Result<Help> {
    let help = Help { grid: false, ..Help::from_environment() };
    Ok(match place {
        Place::Here(here) => Help { threads: here.threads, ..help },
        Place::Grid(options) => {
            let namespace = options.access.namespace.iter().map(|name| format!("--namespace={name}").into());
            let flags = options.access.flags().into_iter().chain(namespace).collect();
            Help { threads: Some(1), grid: true, program: process::program()?.into(), flags, ..help }
        }
    })
}

/// Ends at the first cube that has a model, unless `all` are wanted.
pub(super) fn run(request: &Request, all: bool) -> Result<ExitCode> {
    let (start, script) = (Instant::now(), read(request)?);
    if !script.shape.mended.is_empty() {
        output::note(&script.shape.remark());
    }
    let help = help(&request.place)?;
    let threads = help.threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
    let origin = Origin::here(0, threads as i64);
    let (mut solver, assumptions, style) =
        (Incremental::new(help)?, &request.spec.assumptions, request.style);
    let conclusion = until_stopped(request, start, |Stop { flag, conflicts }| {
        let (mut overall, mut needed, mut is_open) = (Conclusion::default(), HashSet::new(), false);
        overall.statistics.threads = threads as i64;
        for index in 0..script.calls() {
            let conflicts = conflicts.map(|most| most.saturating_sub(solver.effort().conflicts));
            let limits =
                Limits { conflicts, terminate: Some(&mut || flag.load(Relaxed)), ..Limits::default() };
            is_open |= flag.load(Relaxed) || (index > 0 && conflicts == Some(0));
            let answer = if is_open { None } else { script.call(index, &mut solver, assumptions, limits)? };
            solver.take_trouble().iter().for_each(|trouble| output::note(&format!("warning: {trouble}")));
            overall.statistics.conflicts = solver.effort().conflicts as i64;
            let (cube, origin) = (Some(index + 1), Some(origin.clone()));
            let own = Conclusion { answer, cube, statistics: overall.statistics, estimate: None, origin };
            if all {
                own.show(style)?;
            }
            match &own.answer {
                Some(Answer::Core(core)) => needed.extend(core.iter().copied()),
                Some(_) if overall.answer.is_none() => overall = own,
                Some(_) => {}
                None => is_open = true,
            }
            if !all && (is_open || overall.answer.is_some()) {
                break;
            }
        }
        let core = Vec::from_iter(assumptions.iter().copied().filter(|literal| needed.remove(literal)));
        let refuted = if assumptions.is_empty() { Answer::Unsat } else { Answer::Core(core) };
        // With all cubes wanted, one that is open leaves the question open.
        overall.answer = overall.answer.or(Some(refuted)).filter(|_| !is_open);
        overall.origin = Some(origin);
        Ok(overall)
    })?;
    if all { Ok(conclusion.exit_code(style)) } else { conclusion.print(style) }
}
