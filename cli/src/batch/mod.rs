//! Solving many formulas: one `GridJob`, with a task for each.

mod cache;
mod follow;
mod inputs;
mod proofs;
mod report;
mod results;
mod row;

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Result, ensure};
use bytes::Bytes;
use covey_api::{GridJob, GridJobSpec, SatJobSpec, Solving, Step, access::resource_name};
use covey_checker::Format;
use covey_client::gridjob::{
    Source,
    bundle::{Bundle, inside},
};
use covey_platform::names::path_bytes;
use kube::ResourceExt;
use tokio_util::sync::CancellationToken;

pub use self::report::Reports;
use self::{
    cache::AnswerCache,
    inputs::Stamp,
    results::{BatchResults, Outputs},
    row::{Entry, Row},
};
use crate::{
    answer::Style,
    gridjob::{self, Destination, Draft, INTERRUPTED},
    output,
    user_file::Guard,
};

/// On a job: how many formulas were left out of it, by their result. They were cached or unreadable, and
/// `covey results` must still count them.
const LEFT_OUT_ANNOTATION: &str = "covey.grid/left-out";

pub struct Request<'a> {
    pub paths: &'a [PathBuf],
    /// What each formula's `SatJob` would have.
    pub spec: SatJobSpec,
    pub timeout: Option<Duration>,
    pub state: Option<&'a Path>,
    pub fresh: bool,
    pub style: &'a Style,
    pub reports: &'a Reports,
    /// The folder for the proofs, and their format.
    pub proofs: Option<(&'a Path, Format)>,
    pub destination: Destination<'a>,
}

pub fn run(
    Request { paths, spec, timeout, state, fresh, style, reports, proofs, destination }: Request,
) -> Result<ExitCode> {
    let (in_place, detach) = (
        matches!(destination, Destination::Here { .. }),
        matches!(destination, Destination::Grid { detach: true, .. }),
    );
    let mut solving = Solving::default();
    (solving.seed, solving.relaxed, solving.sharing) = (spec.seed, spec.relaxed, spec.sharing);
    (solving.only_cubes, solving.whole_formula) = (spec.only_cubes, spec.whole_formula);
    (solving.certify, solving.proof) = (spec.certify, spec.proof);
    let guard = Guard::new(paths.iter().map(PathBuf::as_path));
    let mut results = BatchResults::new(style, (reports, proofs), guard, AnswerCache::open(state, solving)?)?;
    let (files, mut bundle) = (inputs::find(paths)?, Bundle::default());
    for path in files {
        let index = results.add(Entry::new(path.clone()));
        // With --detach the cache is not used, since `covey results` can show only the formulas that are in the job.
        let earlier = add_formula(&mut results, index, &mut bundle, in_place, !fresh && !detach);
        if let Some(row) = earlier.unwrap_or_else(|error| Some(Row::error(error.root_cause().to_string()))) {
            ensure!(!detach, "{}: {}", path.display(), row.message);
            let line = results.set_row(index, row);
            results.entries[index].remark().iter().for_each(|remark| output::note(remark));
            output::print(|output| writeln!(output, "{line}"))?;
        }
    }
    if bundle.files.is_empty() {
        if !in_place {
            output::note("No formula is left to solve, so no job was made.");
        }
        return results.finish();
    }
    if in_place {
        bundle.blobs.clear();
    }

    let mut step = Step::default();
    (step.solve, step.timeout_seconds) = (Some(solving), timeout.map(|it| it.as_secs_f64().max(0.001)));
    let mut job = GridJob::new("", GridJobSpec::new(vec![step]));
    (job.spec.peer_group, job.spec.ttl_seconds_after_finished) =
        (spec.peer_group, spec.ttl_seconds_after_finished);
    let folder = paths[0].file_name().filter(|_| paths.len() == 1).unwrap_or_default().to_string_lossy();
    (job.metadata.name, job.metadata.generate_name) = (None, Some(resource_name(&folder, "batch") + "-"));
    job.annotations_mut().insert(LEFT_OUT_ANNOTATION.into(), results.count_ended());
    let ended = gridjob::launch(Draft { job, bundle, in_place }, destination, async |source, stop| {
        let followed = follow::follow(source, true, true, &mut results, stop).await;
        gridjob::unless_cut_off(followed.map(|()| ExitCode::SUCCESS))
    });
    if detach {
        return ended;
    }
    if let Err(error) = &ended {
        let unended = results.entries.iter_mut().filter(|entry| !entry.has_ended);
        unended.for_each(|entry| entry.row = Row::error(output::describe(error)));
    }
    let code = results.finish();
    if ended? == INTERRUPTED.into() { code.and(Ok(INTERRUPTED.into())) } else { code }
}

/// Puts a formula into the job. With `uses_cache`, it returns the cached row instead, if there is one.
fn add_formula(
    results: &mut BatchResults,
    index: usize,
    bundle: &mut Bundle,
    in_place: bool,
    uses_cache: bool,
) -> Result<Option<Row>> {
    let path = results.entries[index].file.clone();
    let (stamp, data) = (Stamp::of(&path)?, bundle.hash(&path)?);
    let digest = data.fingerprint();
    (results.entries[index].digest, results.entries[index].stamp) = (Some(digest), Some(stamp));
    if let Some(row) = uses_cache.then(|| results.cache.recall(digest, &path)).flatten() {
        bundle.blobs.remove(&digest);
        return Ok(Some(row));
    }
    let name = Bytes::from(if in_place { path_bytes(path) } else { inside(&path_bytes(path)) });
    ensure!(!bundle.files.contains_key(&name), "another file would have the same path on the grid");
    if in_place {
        bundle.add_in_place(name.clone());
    } else {
        bundle.add(&name, Some(data), false)?;
    }
    results.tasks.insert(name, index);
    Ok(None)
}

/// Shows a batch that this command did not make from files of its own.
pub async fn show(
    source: Box<dyn Source>,
    wait: bool,
    style: &Style,
    outputs: Outputs<'_>,
    as_csv: bool,
    stop: &CancellationToken,
) -> Result<ExitCode> {
    let solving = source.solving().unwrap_or_default();
    ensure!(
        solving.proof || outputs.1.is_none(),
        "the batch keeps no proofs: submit it again with --proofs, or with proof in its step's solve"
    );
    let mut results = BatchResults::new(style, outputs, Guard::new([]), AnswerCache::open(None, solving)?)?;
    let left_out = source.annotation(LEFT_OUT_ANNOTATION).unwrap_or_default().to_owned();
    follow::follow(source, wait, false, &mut results, stop).await?;
    if !results.entries.is_empty() {
        results.add_left_out(&left_out);
    }
    output::print(|output| match as_csv {
        true => report::write_csv(&results.entries, output),
        false => results.entries.iter().try_for_each(|entry| writeln!(output, "{}", entry.line(style.json))),
    })?;
    results.finish()
}
