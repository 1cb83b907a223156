//! `covey worker`, a hidden command: the hub and the nodelet start Covey's own applications with it.

use std::process::ExitCode;

pub fn run(application: &str) -> anyhow::Result<ExitCode> {
    match application {
        covey_solver::NAME => covey_sdk::serve(&covey_solver::Solver),
        covey_proto::RUNNER => covey_runner::serve(true, covey_host::attempts_confinement()?),
        covey_proto::BATCHER => covey_runner::serve(false, None),
        covey_proto::WASI_MODULE => covey_runner::serve_module(),
        _ => anyhow::bail!("this release has no application {application:?}"),
    }
}
