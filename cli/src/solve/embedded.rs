//! Solving one formula with a hub and nodelets inside the command.

use std::{
    convert::Infallible,
    fs::File,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use covey_api::{Formula, SatJobSpec, Statistics};
use covey_core::{Digest, JobId};
use covey_hub::{DEFAULT_GROUP, Ending, FileLedger, Hub, JobSpec, Ledger, NoLedger, Phase, Policy, Wait};
use covey_solver::{Answer, Params, Proof};
use covey_store::{Blobs, Durability, folder};
use futures::TryStreamExt;

use super::{
    request::{Here, Request},
    spool::spool,
};
use crate::{
    answer::{Conclusion, Origin, SyncRead},
    embedded::{Embedded, NAMESPACE},
    input, output,
    progress::ProgressLine,
    sat,
};

/// The ledger's file in the folder of `--state`.
pub const LEDGER: &str = "ledger.json";
/// The file beside it that says which run has found the answer.
const ORIGIN: &str = "origin";
const REFRESH: Duration = Duration::from_millis(250);
/// The pause between two writes of the cube files: at least this long, and at least so many times as long as a write.
const SNAPSHOT_PERIOD: (Duration, u32) = (Duration::from_secs(5), 50);

/// What the caller still needs after a timeout has ended [`solve`]: the hub, and the lock on the folder of `--state`.
pub struct Kept {
    hub: Hub,
    _lock: Option<File>,
}

impl Kept {
    pub async fn flush(&self) {
        tokio::time::timeout(Duration::from_secs(5), self.hub.flush()).await.ok();
    }

    pub async fn snapshot(&self) -> Result<Vec<u8>> {
        snapshot(&self.hub, self.hub.job_ids().first().context("the job has not begun")?).await
    }
}

async fn snapshot(hub: &Hub, id: &JobId) -> Result<Vec<u8>> {
    Ok(hub.read_snapshot(id).await?.try_collect::<Vec<_>>().await?.concat())
}

/// Keeps the files of the cubes fresh. A failure here shows again at the end.
async fn keep_saving_cubes(request: &Request<'_>, hub: &Hub, id: &JobId) -> Infallible {
    let mut pause = SNAPSHOT_PERIOD.0;
    loop {
        tokio::time::sleep(pause).await;
        let start = Instant::now();
        if let Ok(snapshot) = snapshot(hub, id).await {
            request.cube_files.save(snapshot).await.ok();
        }
        pause = SNAPSHOT_PERIOD.0.max(start.elapsed() * SNAPSHOT_PERIOD.1);
    }
}

/// A search continues only with the same cubes, assumptions, sample and kind of proof, so those are in its id.
fn job_id(spec: &SatJobSpec, cubes: Option<Digest>) -> JobId {
    let guide =
        (cubes.map(|it| it.to_string()), &spec.assumptions, spec.sample.map(|count| (count, spec.seed)));
    let stem = if spec.only_cubes {
        "solve-only-cubes"
    } else if spec.proof_by_cubes {
        "prove-by-cubes"
    } else if spec.proof {
        "prove"
    } else if spec.certify {
        "certify"
    } else {
        "solve"
    };
    match guide {
        (None, assumptions, None) if assumptions.is_empty() => JobId::new(stem),
        _ => JobId::new(&format!(
            "{stem}-{}",
            Digest::of(serde_json::json!(guide).to_string().as_bytes()).hex()
        )),
    }
}

fn open_state(folder: &Path) -> Result<(File, Box<dyn Ledger>, Blobs)> {
    let is_fresh = !folder.exists() || folder.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    ensure!(
        is_fresh || folder.join("lock").exists(),
        "{} holds a batch's answers, or something else; --state needs a new or empty folder",
        folder.display()
    );
    folder::create_private(folder)?;
    let lock = folder::try_lock(&folder.join("lock"))?;
    let lock = lock.with_context(|| format!("another `covey solve` is using {}", folder.display()))?;
    let blobs = Blobs::open(&folder.join("blobs"), Durability::Synced)?;
    blobs.clear_partial()?;
    Ok((lock, Box::new(FileLedger::open(folder.join(LEDGER))?), blobs))
}

pub async fn solve(
    request: &Request<'_>,
    here: &Here<'_>,
    scratch: &Path,
    progress: &mut ProgressLine,
    kept: &mut Option<Kept>,
) -> Result<Conclusion> {
    let (lock, ledger, blobs) = match &here.state {
        Some(folder) => open_state(folder).map(|(lock, ledger, blobs)| (Some(lock), ledger, blobs))?,
        None => (None, Box::new(NoLedger) as _, Blobs::open(&scratch.join("hub"), Durability::Volatile)?),
    };
    let (grid, stopped) = Embedded::start((here.peers, here.threads), scratch, ledger, blobs).await?;
    *kept = Some(Kept { hub: grid.hub.clone(), _lock: lock });
    tokio::select! {
        conclusion = run_job(request, here, &grid, progress) => conclusion,
        error = stopped => Err(error),
    }
}

async fn run_job(
    request: &Request<'_>,
    here: &Here<'_>,
    grid: &Embedded,
    progress: &mut ProgressLine,
) -> Result<Conclusion> {
    let hub = &grid.hub;
    let (mut options, mut cubes) = (request.spec.clone(), None);
    if let Some(file) = request.cubes {
        cubes = Some(hub.keep_blob(NAMESPACE, spool(file, hub.blobs()).await?).await?);
        options.cubes = Some(Formula::default());
    }
    let (id, spooled) = (job_id(&options, cubes), spool(request.formula, hub.blobs()).await?);
    if let Some(folder) = here.state.as_ref().filter(|_| hub.job_ids().iter().any(|other| *other != id)) {
        bail!(
            "{} holds a search with other cubes, assumptions, sample, proof or --only-cubes; remove it, or choose another folder",
            folder.display()
        );
    }
    let mut reopened = here.state.as_ref().zip(hub.job(&id));
    if let Some((folder, earlier)) = &reopened {
        let folder = folder.display();
        ensure!(
            earlier.input == spooled.digest(),
            "{folder} holds the search of another formula; remove it, or choose another folder"
        );

        if !matches!(earlier.phase, Phase::Finished(_)) {
            let (seconds, closed) = (earlier.progress.running.as_secs(), percent(earlier.progress.closed));
            progress.note(&format!("Continuing from {folder}, after {seconds} s, with {closed} closed."));
        }
    }
    let mut is_stored =
        reopened.as_ref().is_some_and(|(_, earlier)| matches!(earlier.phase, Phase::Finished(_)));
    let input = hub.keep_blob(NAMESPACE, spooled).await?;
    let mut conclusion = loop {
        // A file that was accepted before, perhaps only under --relaxed, has its model checked by that rule.
        options.relaxed = request.spec.relaxed || reopened.is_some();
        let mut params = sat::params(&options);
        if here.rehearse_proof {
            params.set_proof(Proof::Rehearsal);
        }
        let spec = JobSpec {
            namespace: NAMESPACE.into(),
            submitter: String::new(),
            group: DEFAULT_GROUP.into(),
            application: covey_solver::NAME.into(),
            params: params.to_bytes().into(),
            input,
            auxiliary: cubes,
            created: 0,
            ran_before: Duration::ZERO,
        };
        hub.submit(&id, spec, Policy { outlasts_failures: here.state.is_some(), ..Policy::default() });
        grid.release().await;
        let statistics = tokio::select! {
            statistics = follow(request, hub, &id, progress) => statistics?,
            never = keep_saving_cubes(request, hub, &id), if request.cube_files.are_wanted() => match never {},
        };
        if let Some((folder, _)) = reopened.take()
            && let Err(error) = confirm(hub, &id, params, input, cubes).await
        {
            let (folder, why) = (folder.display(), output::describe(&error));
            progress.warn(&format!(
                "warning: the answer in {folder} does not hold, so the search starts again: {why}"
            ));
            hub.remove(&id);
            is_stored = false;
            continue;
        }
        break conclude(request, hub, &id, statistics, progress).await?;
    };
    match here.state.map(|folder| folder.join(ORIGIN)).zip(conclusion.origin.as_ref()) {
        Some((path, _)) if is_stored => conclusion.origin = Origin::load(&path),
        Some((path, origin)) => _ = origin.save(&path),
        None => {}
    }
    if request.wants_snapshot() {
        let estimate = request.cube_files.save_or_warn(snapshot(hub, &id).await).await?;
        conclusion.estimate = estimate.filter(|_| conclusion.answer == Some(Answer::Sampled));
    }
    // The derivations can be far larger than all else in the folder.
    if here.state.is_some() && options.is_proved() {
        hub.delete_unneeded_blobs().await.ok();
    }
    Ok(conclusion)
}

/// Checks the answer of a job that an earlier run has stored, or has worked on.
async fn confirm(hub: &Hub, id: &JobId, params: Params, input: Digest, cubes: Option<Digest>) -> Result<()> {
    let (result, input) =
        (SyncRead::new(hub.read_result(id).await?), SyncRead::new(hub.blobs().read(input)?));
    let cubes = match cubes {
        Some(cubes) => Some(hub.blobs().read(cubes)?.try_collect::<Vec<_>>().await?.concat()),
        None => None,
    };
    let confirm =
        move || Ok(covey_solver::confirm(&params, &Answer::read(result)?, cubes.as_deref(), input)?);
    tokio::task::spawn_blocking(confirm).await?
}

async fn conclude(
    request: &Request<'_>,
    hub: &Hub,
    id: &JobId,
    mut statistics: Statistics,
    progress: &ProgressLine,
) -> Result<Conclusion> {
    let start = Instant::now();
    if request.proof_file.is_wanted() {
        progress.busy("writing the proof");
    }
    let answer = request.proof_file.read_result(hub.read_result(id).await?).await?;
    if let Answer::Proved { .. } = answer {
        statistics.proof_milliseconds += start.elapsed().as_millis() as i64;
    }
    let origin = Some(Origin::here(request.spec.seed, statistics.threads));
    Ok(Conclusion { answer: Some(answer), statistics, origin, ..Conclusion::default() })
}

fn percent(share: f64) -> String {
    format!("{:.1}%", (share * 100.0).min(99.9))
}

/// Returns once the job has succeeded.
async fn follow(
    request: &Request<'_>,
    hub: &Hub,
    id: &JobId,
    progress: &mut ProgressLine,
) -> Result<Statistics> {
    let (mut changes, mut quiet) = (hub.changes(), false);
    loop {
        let report = hub.job(id).context("the hub lost the job")?;
        let statistics = sat::statistics(&report.progress);
        progress.remark(&report.remark);
        match (report.phase, report.trouble) {
            (Phase::Finished(Ending::Succeeded { .. }), _) => return Ok(statistics),
            (Phase::Finished(Ending::BadInput(why) | Ending::Broken(why)), _) => {
                // A failure is not kept, so that the folder serves for the next try.
                hub.remove(id);
                hub.flush().await?;
                bail!("{}: {why}", input::name(request.formula))
            }
            // On a grid, the operator may free a disk or add a peer. Here nobody will, so waiting is useless.
            (_, Some(trouble)) if report.stalled => bail!("{trouble}"),
            (Phase::Waiting(Wait::Barred | Wait::Unfit), Some(trouble)) => bail!("{trouble}"),
            (Phase::Waiting(Wait::Input), _) => {
                bail!("the copy of the formula was damaged during the run: run the command again")
            }
            (Phase::Waiting(Wait::ProofLogQuota), _) => {
                bail!(
                    "the proof would fill the disk: --state or TMPDIR chooses another, and --proof-by-cubes stores far less"
                )
            }
            // The line is drawn only once the job has been unchanged for a moment, so a quick answer draws none.
            _ if !quiet => {}
            (Phase::Running, _) => {
                progress.running(report.progress.peers, statistics, &percent(report.progress.closed));
            }
            (_, Some(trouble)) => progress.waiting(&trouble),
            (Phase::Checking, None) => progress.busy("checking the answer"),
            (Phase::Preparing, None) => progress.busy("reading the formula"),
            (_, None) => progress.busy("waiting for a nodelet"),
        }
        quiet = tokio::time::timeout(REFRESH, changes.recv()).await.is_err();
    }
}
