//! Solving one formula, inside the command or on the grid, until it is decided or a limit is reached.

mod calls;
mod direct;
mod embedded;
mod grid;
mod limits;
mod request;
mod spool;

use std::{
    io::{self, IsTerminal},
    process::ExitCode,
};

use anyhow::{Result, bail, ensure};
use covey_client::satjob::Connection;
use futures::{TryFutureExt, future::Either};

pub use self::{
    calls::is_interleaved,
    limits::Limits,
    request::{Here, Method, OnGrid, Place, Request},
};
use crate::{
    answer::{Conclusion, Origin},
    input::is_stdin,
    output, process,
    progress::ProgressLine,
    user_file::Guard,
};

pub fn run(request: &Request) -> Result<ExitCode> {
    match request.method {
        Method::Job => run_job(request),
        Method::CubesInOrder { all } => calls::run(request, all),
        Method::Deterministic => direct::deterministically(request),
        Method::Simplify(path) => direct::simplify(request, path),
    }
}

fn run_job(request: &Request) -> Result<ExitCode> {
    let detach = matches!(request.place, Place::Grid(OnGrid { detach: true, .. }));
    let mut guard = Guard::new(request.cubes.into_iter().chain([request.formula]));
    if let Place::Here(Here { state: Some(folder), .. }) = request.place {
        guard.claim("--state", &folder.join(embedded::LEDGER))?;
    }
    request.cube_files.check(&mut guard).and_then(|()| request.proof_file.check(&mut guard))?;
    if is_stdin(request.formula) && io::stdin().is_terminal() {
        output::note("Reading the formula from the terminal. Ctrl-D ends it.");
    }
    let scratch = process::scratch_folder()?;
    process::adopt_orphans();
    let (mut progress, mut submitted, mut kept) = (ProgressLine::new(), None, None);
    if request.style.quiet {
        progress.set_quiet();
    }
    let concluded = process::block_on(async {
        let (signalled, limited) =
            (process::interrupted()?, request.limits.reached(progress.statistics.subscribe())?);
        let mut interrupted = std::pin::pin!(async {
            tokio::select! { () = signalled => {} () = limited => {} }
        });
        let timeout = tokio::time::sleep(request.timeout.unwrap_or_default());
        let solving = match &request.place {
            Place::Here(here) => {
                let solving = embedded::solve(request, here, scratch.path(), &mut progress, &mut kept);
                Either::Left(solving.map_ok(Some))
            }
            Place::Grid(options) => {
                // UNKNOWN would hide that the grid is out of reach, so the timeout does not end this step.
                let connection = tokio::select! {
                    connection = Connection::open(options.access, request.timeout) => connection?,
                    () = &mut interrupted => bail!("interrupted before the grid answered, so no job was made"),
                };
                Either::Right(grid::solve(
                    request,
                    options,
                    connection,
                    scratch.path(),
                    &mut progress,
                    &mut submitted,
                ))
            }
        };
        tokio::select! {
            // Ctrl-C reaches the nodelets too, and their ends must not be taken for a failure.
            biased;
            () = interrupted => {}
            concluded = solving => return concluded,
            // With --detach, the timeout is only the job's.
            () = timeout, if request.timeout.is_some() && !detach => {}
        }
        progress.clear();
        if let Some(state) = &kept {
            state.flush().await;
        }
        let snapshot = match (&kept, &submitted) {
            _ if !request.wants_snapshot() => None,
            (Some(local), _) => Some(local.snapshot().await),
            (_, Some(job)) => Some(job.snapshot().await),
            (None, None) => Some(Err(anyhow::anyhow!("the job has not begun"))),
        };
        if let Some(job) = submitted.take() {
            output::note(&job.abandon().await);
        }
        ensure!(!detach, "interrupted before the job was submitted");
        let estimate = match snapshot {
            Some(snapshot) => request.cube_files.save_or_warn(snapshot).await?,
            None => None,
        };
        let statistics = *progress.statistics.borrow();
        let origin = Some(Origin::here(request.spec.seed, statistics.threads));
        Ok(Some(Conclusion { statistics, estimate, origin, ..Conclusion::default() }))
    });
    drop((progress, scratch));
    let printed = concluded
        .and_then(|conclusion| conclusion.map_or(Ok(ExitCode::SUCCESS), |it| it.print(request.style)));
    if let Place::Here(_) = request.place {
        process::reap();
    }
    printed
}
