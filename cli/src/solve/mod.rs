//! `covey solve`.

mod embedded;
mod grid;
pub mod spool;

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use clap::builder::RangedU64ValueParser;
use covey_api::{Formula, SatJobSpec};

use crate::{
    kubernetes::Access,
    output::{self, Conclusion},
    process,
    progress::ProgressLine,
    verify::is_stdin,
};

#[derive(Clone, Copy, clap::ValueEnum)]
#[value(rename_all = "PascalCase")]
enum Strategy {
    /// One thread in four on cubes, from the third, and the rest on the whole formula
    Auto,
    /// Every thread on the whole formula
    Portfolio,
    /// Every thread on cubes, which idle peers steal
    Split,
}

#[derive(clap::Args)]
#[command(mut_group("cluster", |group| group.requires("grid")))]
pub struct Args {
    /// DIMACS CNF: plain, gz, xz, bz2 or zst. - is standard input
    #[arg(default_value = "-", hide_default_value = true)]
    file: PathBuf,
    /// Solver threads for each peer [default: the cores, shared among the peers]
    #[arg(long, value_name = "N", value_parser = count(1024), conflicts_with = "grid")]
    threads: Option<usize>,
    /// Run N nodelets as processes of their own, linked by gRPC on loopback
    #[arg(long, value_name = "N", value_parser = count(256), conflicts_with = "grid")]
    peers: Option<usize>,
    /// Answer UNKNOWN after this long, such as 60s or 2h
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
    /// How the threads share the search
    #[arg(long, value_enum, ignore_case = true, default_value = "Auto")]
    strategy: Strategy,
    /// Varies the solvers' random choices
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(i32).range(0..))]
    seed: i32,
    /// Accept a missing or wrong header, and a last clause without its 0
    #[arg(long)]
    relaxed: bool,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
    /// Keep the search in this folder. The same command then continues after a kill or a timeout
    #[arg(long, value_name = "DIR", conflicts_with = "grid")]
    state: Option<PathBuf>,
    /// Submit the formula as a SatJob, instead of solving it here
    #[arg(long)]
    grid: bool,
    /// The SatJob's name [default: made from the file's]
    #[arg(long, requires = "grid")]
    name: Option<String>,
    /// The PeerGroup that runs the SatJob [default: default]
    #[arg(long, value_name = "NAME", requires = "grid")]
    peer_group: Option<String>,
    /// Print the SatJob's name and return, instead of waiting for the answer
    #[arg(long, requires = "grid")]
    detach: bool,
    #[command(flatten)]
    access: Access,
}

pub fn count(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}

/// A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration> {
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    let duration = duration.context("write a duration such as 90s, 10m or 2h")?;
    ensure!(
        !duration.is_zero() && duration.as_secs() < i32::MAX as u64,
        "it must be above zero and below 68 years"
    );
    Ok(duration)
}

impl Args {
    /// Both ways to solve start from the same spec.
    fn spec(&self, formula: Formula) -> SatJobSpec {
        let mut spec = SatJobSpec::new(formula);
        spec.strategy = match self.strategy {
            Strategy::Auto => covey_api::Strategy::Auto,
            Strategy::Portfolio => covey_api::Strategy::Portfolio,
            Strategy::Split => covey_api::Strategy::Split,
        };
        spec.peer_group = self.peer_group.clone().unwrap_or(spec.peer_group);
        (spec.seed, spec.relaxed) = (self.seed, self.relaxed);
        spec.active_deadline_seconds = self.timeout.map(|timeout| timeout.as_secs_f64().ceil() as i64);
        spec
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    if is_stdin(&args.file) && io::stdin().is_terminal() {
        output::note("Reading the formula from the terminal. Ctrl-D ends it.");
    }
    let scratch = spool::scratch_folder()?;
    process::adopt_orphans();
    let (mut progress, mut submitted, mut kept) = (ProgressLine::new(), None, None);
    let concluded = process::block_on(async {
        let interrupted = process::interrupted()?;
        let solving = async {
            if args.grid {
                grid::solve(&args, scratch.path(), &mut progress, &mut submitted).await
            } else {
                embedded::solve(&args, scratch.path(), &mut progress, &mut kept).await.map(Some)
            }
        };
        tokio::select! {
            // Ctrl-C reaches the nodelets too, and their ends must not be taken for a failure.
            biased;
            () = interrupted => {}
            concluded = solving => return concluded,
            () = tokio::time::sleep(args.timeout.unwrap_or_default()), if args.timeout.is_some() => {}
        }
        progress.clear();
        if let Some(state) = &kept {
            state.flush().await;
        }
        if let Some(job) = submitted.take() {
            output::note(&job.abandon().await);
        }
        Ok(Some(Conclusion { answer: None, statistics: progress.statistics }))
    });
    drop((progress, scratch));
    let printed =
        concluded.and_then(|conclusion| conclusion.map_or(Ok(ExitCode::SUCCESS), |it| it.print(args.json)));
    if !args.grid {
        process::reap();
    }
    printed
}
