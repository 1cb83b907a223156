//! `covey solve` in the embedded mode.

use std::{fs::File, path::Path, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use covey_api::Formula;
use covey_core::JobId;
use covey_hub::{DEFAULT_GROUP, Ending, FileLedger, Hub, JobSpec, Ledger, NoLedger, Phase, Policy, Wait};
use covey_solver::Answer;
use covey_store::{Blobs, Durability, folder};
use futures::TryStreamExt;

use super::{Args, spool::spool};
use crate::{
    embedded::{Embedded, NAMESPACE},
    output::Conclusion,
    progress::ProgressLine,
    sat, verify,
};

const REFRESH: Duration = Duration::from_millis(250);

/// The folder of `--state`, locked, and the hub that saves to it.
pub struct Kept {
    hub: Hub,
    _lock: File,
}

impl Kept {
    pub async fn flush(&self) {
        tokio::time::timeout(Duration::from_secs(5), self.hub.flush()).await.ok();
    }
}

fn open_state(folder: &Path) -> Result<(File, Box<dyn Ledger>, Blobs)> {
    let is_fresh = !folder.exists() || folder.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    ensure!(
        is_fresh || folder.join("lock").exists(),
        "{} is something else; --state needs a new or empty folder",
        folder.display()
    );
    folder::create_private(folder)?;
    let lock = folder::try_lock(&folder.join("lock"))?;
    let lock = lock.with_context(|| format!("another `covey solve` is using {}", folder.display()))?;
    let blobs = Blobs::open(&folder.join("blobs"), Durability::Synced)?;
    blobs.clear_partial()?;
    Ok((lock, Box::new(FileLedger::open(folder.join("ledger.json"))?), blobs))
}

pub async fn solve(
    args: &Args,
    scratch: &Path,
    progress: &mut ProgressLine,
    kept: &mut Option<Kept>,
) -> Result<Conclusion> {
    let (lock, ledger, blobs) = match &args.state {
        Some(folder) => open_state(folder).map(|(lock, ledger, blobs)| (Some(lock), ledger, blobs))?,
        None => (None, Box::new(NoLedger) as _, Blobs::open(&scratch.join("hub"), Durability::Volatile)?),
    };
    let (grid, stopped) = Embedded::start((args.peers, args.threads), scratch, ledger, blobs).await?;
    *kept = lock.map(|lock| Kept { hub: grid.hub.clone(), _lock: lock });
    tokio::select! {
        conclusion = see_through(args, &grid, progress) => conclusion,
        error = stopped => Err(error),
    }
}

async fn see_through(args: &Args, grid: &Embedded, progress: &mut ProgressLine) -> Result<Conclusion> {
    let hub = &grid.hub;
    let (id, mut options) = (JobId::new("solve"), args.spec(Formula::default()));
    let spooled = spool(&args.file, hub.blobs()).await?;
    if let Some((folder, earlier)) = args.state.as_ref().zip(hub.job(&id)) {
        let folder = folder.display();
        ensure!(
            earlier.input == spooled.digest(),
            "{folder} holds the search of another formula; remove it, or choose another folder"
        );
        // The file was accepted before, perhaps only under --relaxed, and its model is checked by that rule.
        options.relaxed = true;
        if !matches!(earlier.phase, Phase::Finished(_)) {
            let (seconds, closed) = (earlier.progress.running.as_secs(), percent(earlier.progress.closed));
            progress.note(&format!("Continuing from {folder}, after {seconds} s, with {closed} closed."));
        }
    }
    let input = hub.keep_blob(NAMESPACE, spooled).await?;
    let application = covey_solver::NAME.into();
    let spec = JobSpec {
        namespace: NAMESPACE.into(),
        group: DEFAULT_GROUP.into(),
        application,
        params: sat::params(&options).into(),
        input,
        created: 0,
        ran_before: Duration::ZERO,
    };
    hub.submit(&id, spec, Policy { outlasts_failures: args.state.is_some(), ..Policy::default() });
    grid.release().await;
    follow(args, hub, &id, progress).await
}

fn percent(share: f64) -> String {
    format!("{:.1}%", (share * 100.0).min(99.9))
}

async fn follow(args: &Args, hub: &Hub, id: &JobId, progress: &mut ProgressLine) -> Result<Conclusion> {
    let (mut changes, mut quiet) = (hub.changes(), false);
    loop {
        let report = hub.job(id).context("the hub lost the job")?;
        let statistics = sat::statistics(&report.progress);
        match (report.phase, report.trouble) {
            (Phase::Finished(Ending::Succeeded { .. }), _) => {
                let result = hub.read_result(id)?.try_collect::<Vec<_>>().await?.concat();
                return Ok(Conclusion { answer: Some(Answer::read(&result[..])?), statistics });
            }
            (Phase::Finished(Ending::BadInput(why) | Ending::Broken(why)), _) => {
                // A failure is not kept, so that the folder serves for the next try.
                hub.remove(id);
                hub.flush().await?;
                bail!("{}: {why}", verify::name(&args.file))
            }
            // Nobody will come to empty a disk or bring another peer.
            (_, Some(trouble)) if report.stalled => bail!("{trouble}"),
            (Phase::Waiting(Wait::Barred), Some(trouble)) => bail!("{trouble}"),
            // A quick answer draws no line at all.
            _ if !quiet => {}
            (Phase::Running, _) => {
                progress.running(report.progress.peers, statistics, &percent(report.progress.closed));
            }
            (_, Some(trouble)) => progress.waiting(&trouble),
            (Phase::Preparing, None) => progress.busy("reading the formula"),
            (_, None) => progress.busy("waiting for a nodelet"),
        }
        quiet = tokio::time::timeout(REFRESH, changes.recv()).await.is_err();
    }
}
