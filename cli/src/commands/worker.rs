//! `covey worker`, a hidden command: the hub and the nodelet start Covey's own applications with it.

use std::{process::ExitCode, sync::Arc};

pub fn run(application: &str) -> anyhow::Result<ExitCode> {
    match application {
        covey_solver::NAME => covey_sdk::serve(&covey_solver::Solver),
        covey_proto::RUNNER => serve_commands(),
        covey_proto::BATCHER => covey_runner::serve(false, None),
        _ => anyhow::bail!("this release has no application {application:?}"),
    }
}

/// Returns only if the worker's sandbox cannot be used.
fn serve_commands() -> anyhow::Result<ExitCode> {
    let confine = covey_nodelet::WorkerSandbox::current()?.map(|sandbox| -> covey_runner::Confine {
        Arc::new(move |it| sandbox.restrict_thread([&it.own, &it.tmp, &it.readable], &it.shared))
    });
    covey_runner::serve(true, confine)
}
