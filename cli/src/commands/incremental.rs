//! `covey incremental`, a hidden command: the library starts it to keep a job on the grid, and talks to it on standard input.

use std::{
    io::{BufReader, Write},
    thread,
    time::Duration,
};

use anyhow::{Result, ensure};
use covey_api::{Formula, SatJob, SatJobSpec};
use covey_client::{
    Access,
    satjob::{Asked, Heard, IncrementalJob, Inputs},
};
use covey_platform::{signals::limit_reached, stream};
use covey_sdk::wire::{frame, read_frame};
use covey_solver::incremental::messages::{Notice, QUESTION_KIND, REPLY_KIND, Request, VERSION};
use covey_store::{Blobs, Durability};
use tokio::sync::{oneshot, watch};

use crate::process;

/// The job's own formula. All clauses come as increments.
const EMPTY_FORMULA: &[u8] = b"p cnf 0 0\n";
/// If the job cannot be deleted within this time, its lease runs out.
const DELETE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    protocol: u32,
    /// The caller. A child of its own may hold the stream open after its end.
    #[arg(long)]
    parent: i32,
    #[command(flatten)]
    access: Access,
}

pub fn run(args: Args) -> Result<()> {
    covey_platform::process::detach_from_host();
    process::block_on(serve(args))
}

async fn serve(args: Args) -> Result<()> {
    ensure!(args.protocol == VERSION, "the library is of another release");
    let (interrupted, orphaned) = (process::interrupted()?, limit_reached(Some(args.parent))?);
    let (link, scratch) = (stream::from_stdin()?, process::scratch_folder()?);
    let ((sender, asked), (closes, closed)) = (watch::channel(Asked::default()), oneshot::channel::<()>());
    let (mut requests, own) = (BufReader::new(link.try_clone()?), sender.clone());
    thread::Builder::new().spawn(move || {
        while let Ok(Request { increment, question, is_idle }) = read_frame(&mut requests)
            && !(increment.is_empty() && question.is_empty())
        {
            own.send_modify(|asked| match increment.is_empty() {
                true => (asked.question, asked.has_call) = (question.into(), !is_idle),
                false => asked.increments.push(increment.into()),
            });
        }
        drop(closes);
    })?;
    let tell = |heard| {
        let notice = match heard {
            Heard::Reply(reply) => Notice { reply, ..Notice::default() },
            Heard::Trouble(trouble) => Notice { trouble, ..Notice::default() },
        };
        // The library always reads, and its end closes the stream.
        link.try_clone().and_then(|mut link| link.write_all(&frame(&notice))).ok();
    };
    let blobs = Blobs::open(scratch.path(), Durability::Volatile)?;
    let mut writer = blobs.writer()?;
    writer.write(EMPTY_FORMULA).await?;
    let inputs = Inputs { formula: writer.finish().await?, cubes: None, blobs };
    let mut resource = SatJob::new("", SatJobSpec::new(Formula::default()));
    (resource.metadata.name, resource.metadata.generate_name) = (None, Some("incremental-".into()));
    resource.spec.incremental = true;
    let kinds = (QUESTION_KIND.into(), REPLY_KIND.into());
    let job = IncrementalJob {
        access: &args.access.pinned(),
        template: (resource, inputs),
        kinds,
        asked,
        tell: &tell,
    };
    let mut submitted = None;
    tokio::select! {
        never = job.keep(&mut submitted) => match never {},
        _ = closed => {}
        () = interrupted => {}
        () = orphaned => {}
    }
    if let Some(job) = submitted {
        tokio::time::timeout(DELETE_TIMEOUT, job.abandon()).await.ok();
    }
    Ok(())
}
