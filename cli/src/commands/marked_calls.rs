//! `covey marked-calls`, a hidden command: a program from `covey cc` starts it to run its tasks, and talks to it on standard input.

use std::{io::BufReader, path::PathBuf, process::ExitCode};

use anyhow::{Result, ensure};
use clap::builder::{BoolishValueParser, RangedU64ValueParser};
use covey_api::{GridJob, access::LEASE_ANNOTATION};
use covey_cc::{TASK_VARIABLE, wire};
use covey_client::{Access, gridjob::bundle::Bundle};
use kube::ResourceExt;
use serde_json::{from_value, json};

use crate::{
    gridjob::{Destination, Draft, launch},
    marked_calls,
};

const PROGRAM: &str = "program";

#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    protocol: u32,
    program: PathBuf,
    #[arg(long, env = "COVEY_GRID", value_parser = BoolishValueParser::new())]
    grid: bool,
    #[arg(long, env = "COVEY_THREADS", value_name = "COVEY_THREADS", value_parser = RangedU64ValueParser::<usize>::new().range(1..=4096))]
    threads: Option<usize>,
    #[command(flatten)]
    access: Access,
}

pub fn run(args: Args) -> Result<ExitCode> {
    covey_platform::process::detach_from_host();
    ensure!(
        args.protocol == wire::VERSION,
        "the program is of another release: build it again with covey cc"
    );
    let mut link = BufReader::with_capacity(1 << 16, covey_platform::stream::from_stdin()?);
    let (module, mut bundle) = (wire::read_module(&mut link)?, Bundle::default());
    match module.is_empty() {
        true => bundle.add_bytes(PROGRAM.as_bytes(), std::fs::read(&args.program)?, true)?,
        false => bundle.add_bytes(PROGRAM.as_bytes(), module.into(), true)?,
    }
    let step = json!({"command": [format!("./{PROGRAM}")], "streamed": true, "env": {TASK_VARIABLE: "1"}});
    let mut job = GridJob::new("", from_value(json!({"steps": [step]}))?);
    (job.metadata.name, job.metadata.generate_name) = (None, Some("cc-".into()));
    job.annotations_mut().insert(LEASE_ANNOTATION.into(), "0".into());
    let destination = match args.grid {
        true => Destination::Attached(&args.access),
        false => Destination::Here { peers: None, threads: args.threads, modules: Default::default() },
    };
    launch(Draft { job, bundle, in_place: false }, destination, async |source, stop| {
        stop.run_until_cancelled(marked_calls::serve(source, link))
            .await
            .transpose()
            .map(|_| ExitCode::SUCCESS)
    })
}
