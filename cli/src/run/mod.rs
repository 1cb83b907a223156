//! `covey run`.

mod bundle;
mod flags;
mod manifest;
mod matching;
mod submit;

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, ensure};
use covey_api::GridJob;
use tokio_util::sync::CancellationToken;

use self::{bundle::Bundle, flags::Flags};
use crate::{
    gridjob::{Order, Outputs},
    kubernetes::Access,
    output, process,
    solve::{count, spool::scratch_folder},
};

/// As a shell reports Ctrl-C.
const INTERRUPTED: u8 = 130;

#[derive(clap::Args)]
#[command(mut_group("cluster", |group| group.requires("grid")))]
pub struct Args {
    /// Run the GridJob in this manifest. - is standard input
    #[arg(long, short, value_name = "FILE", conflicts_with = "flags", required_unless_present = "command")]
    file: Option<PathBuf>,
    /// The program that stands in for one of the manifest's Modules, when there is no grid
    #[arg(long, value_name = "NAME=FILE", value_parser = flags::pair, requires = "file", conflicts_with = "grid")]
    module: Vec<(String, String)>,
    /// Print the tasks' output in their order, and not as they end
    #[arg(long, short)]
    keep_order: bool,
    #[command(flatten)]
    outputs: Outputs,
    /// The cores of each peer [default: the machine's, shared among the peers]
    #[arg(long, short = 'j', value_name = "N", value_parser = count(1024), conflicts_with = "grid")]
    threads: Option<usize>,
    /// Run N nodelets as processes of their own, linked by gRPC on loopback
    #[arg(long, value_name = "N", value_parser = count(256), conflicts_with = "grid")]
    peers: Option<usize>,
    /// Submit a GridJob, instead of running the tasks here
    #[arg(long)]
    grid: bool,
    /// The GridJob's name [default: the manifest's, or made from the program's]
    #[arg(long, requires = "grid")]
    name: Option<String>,
    /// The PeerGroup that runs the GridJob [default: default]
    #[arg(long, value_name = "NAME", requires = "grid")]
    peer_group: Option<String>,
    /// Print the GridJob's name and return, instead of waiting for its output
    #[arg(long, requires = "grid")]
    detach: bool,
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    access: Access,
}

/// A job, and the files that go with it.
struct Draft {
    job: GridJob,
    bundle: Bundle,
    /// Whether its tasks run in the current folder.
    in_place: bool,
}

impl Args {
    fn order(&self) -> Order {
        if self.keep_order { Order::ByNumber } else { Order::AsTheyEnd }
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut draft = match &args.file {
        Some(file) => manifest::read(file, args.grid)?,
        None => args.flags.draft(args.grid)?,
    };
    ensure!(args.grid || !draft.job.spec.suspend, "the job is suspended, so it would never run here");
    draft.job.spec.peer_group = args.peer_group.clone().unwrap_or(draft.job.spec.peer_group);
    let scratch = scratch_folder()?;
    process::raise_file_limit();
    process::adopt_orphans();
    let mut submitted = None;
    let code = process::block_on(async {
        let (interrupted, stop) = (process::interrupted()?, CancellationToken::new());
        let running = async {
            if args.grid {
                submit::to_grid(&args, draft, &mut submitted).await
            } else {
                submit::here(&args, draft, scratch.path(), &stop).await
            }
        };
        // Tasks that ran here are gone with the command, so their results are brought out first.
        let interrupted = async {
            interrupted.await;
            stop.cancel();
            if !args.grid
                && let Ok(again) = process::interrupted()
            {
                again.await;
            }
        };
        let code = tokio::select! {
            // Ctrl-C reaches the nodelets too, and their ends must not be taken for a failure.
            biased;
            () = interrupted => Ok(INTERRUPTED.into()),
            code = running => if stop.is_cancelled() { Ok(INTERRUPTED.into()) } else { code },
        };
        if let Some(job) = submitted.take() {
            output::note(&job.abandon().await);
        }
        code
    });
    if !args.grid {
        process::reap();
    }
    code
}
