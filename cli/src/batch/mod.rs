//! `covey solve` on many formulas: one `GridJob`, with a task for each.

mod archive;
mod follow;
mod inputs;
mod report;
mod sheet;

use std::{
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Result, ensure};
use bytes::Bytes;
use covey_api::{GridJob, GridJobSpec, SatJobSpec, Solving, Step};
use covey_controllers::resource_name;
use covey_proto::v1;
use kube::ResourceExt;
use tokio_util::sync::CancellationToken;

use self::{
    archive::Archive,
    inputs::Stamp,
    sheet::{Entry, Row, Sheet},
};
pub use self::{inputs::is_named_as_formula, report::Reports};
use crate::{
    conclusion::Style,
    gridjob::{
        self, Draft, INTERRUPTED, Source, Venue,
        bundle::{Bundle, inside},
    },
    output,
    user_file::Guard,
};

/// On a job: how many formulas had each result before it was made, so that they cannot be overlooked.
const LEFT_OUT_ANNOTATION: &str = "covey.grid/left-out";

pub struct Order<'a> {
    pub paths: &'a [PathBuf],
    /// What each formula's `SatJob` would have.
    pub spec: SatJobSpec,
    pub timeout: Option<Duration>,
    pub state: Option<&'a Path>,
    pub fresh: bool,
    pub showing: (&'a Style, &'a Reports),
    pub venue: Venue<'a>,
}

pub fn run(Order { paths, spec, timeout, state, fresh, showing, venue }: Order) -> Result<ExitCode> {
    let (in_place, detach) =
        (matches!(venue, Venue::Here { .. }), matches!(venue, Venue::Grid { detach: true, .. }));
    let mut solving = Solving::default();
    (solving.seed, solving.relaxed) = (spec.seed, spec.relaxed);
    (solving.only_cubes, solving.whole_formula) = (spec.only_cubes, spec.whole_formula);
    let guard = Guard::new(paths.iter().map(PathBuf::as_path));
    let mut sheet = Sheet::new(showing, guard, Archive::open(state, solving)?)?;
    let (files, mut bundle) = (inputs::find(paths)?, Bundle::default());
    for path in files {
        let index = sheet.add(Entry::new(path.clone()));
        // `covey results` can tell only of the formulas that the job has.
        let earlier = enter(&mut sheet, index, &mut bundle, in_place, !fresh && !detach);
        if let Some(row) = earlier.unwrap_or_else(|error| Some(Row::error(error.root_cause().to_string()))) {
            ensure!(!detach, "{}: {}", path.display(), row.message);
            let line = sheet.settle(index, row);
            sheet.entries[index].remark().iter().for_each(|remark| output::note(remark));
            output::print(|output| writeln!(output, "{line}"))?;
        }
    }
    if bundle.files.is_empty() {
        if !in_place {
            output::note("No formula is left to solve, so no job was made.");
        }
        return sheet.finish();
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
    job.annotations_mut().insert(LEFT_OUT_ANNOTATION.into(), sheet.count_ended());
    let ended = gridjob::launch(Draft { job, bundle, in_place }, venue, async |source, stop| {
        let followed = follow::follow(source, true, true, &mut sheet, stop).await;
        gridjob::unless_cut_off(followed.map(|()| ExitCode::SUCCESS))
    });
    if detach {
        return ended;
    }
    if let Err(error) = &ended {
        let unended = sheet.entries.iter_mut().filter(|entry| !entry.has_ended);
        unended.for_each(|entry| entry.row = Row::error(output::describe(error)));
    }
    let code = sheet.finish();
    if ended? == INTERRUPTED.into() { code.and(Ok(INTERRUPTED.into())) } else { code }
}

/// Puts a formula into the job, unless `skips` and its row is known.
fn enter(
    sheet: &mut Sheet,
    index: usize,
    bundle: &mut Bundle,
    in_place: bool,
    skips: bool,
) -> Result<Option<Row>> {
    let path = sheet.entries[index].file.clone();
    let (stamp, data) = (Stamp::of(&path)?, bundle.hash(&path)?);
    let digest = data.fingerprint();
    (sheet.entries[index].digest, sheet.entries[index].stamp) = (Some(digest), Some(stamp));
    if let Some(row) = skips.then(|| sheet.archive.recall(digest, &path)).flatten() {
        bundle.blobs.remove(&digest);
        return Ok(Some(row));
    }
    let name = Bytes::from(if in_place {
        path.as_os_str().as_bytes().into()
    } else {
        inside(path.as_os_str().as_bytes())
    });
    ensure!(!bundle.files.contains_key(&name), "another file would have the same path on the grid");
    if in_place {
        bundle.files.insert(name.clone(), v1::File { path: name.clone(), ..Default::default() });
    } else {
        bundle.add(&name, Some(data), false)?;
    }
    sheet.tasks.insert(name, index);
    Ok(None)
}

/// Shows a batch that this command did not make from files of its own.
pub async fn show(
    source: Source,
    wait: bool,
    showing: (&Style, &Reports),
    as_csv: bool,
    stop: &CancellationToken,
) -> Result<ExitCode> {
    let mut sheet =
        Sheet::new(showing, Guard::new([]), Archive::open(None, source.solving().unwrap_or_default())?)?;
    let left_out = source.annotation(LEFT_OUT_ANNOTATION).unwrap_or_default().to_owned();
    follow::follow(source, wait, false, &mut sheet, stop).await?;
    if !sheet.entries.is_empty() {
        sheet.add_left_out(&left_out);
    }
    output::print(|output| match as_csv {
        true => report::write_csv(&sheet.entries, output),
        false => {
            sheet.entries.iter().try_for_each(|entry| writeln!(output, "{}", entry.line(showing.0.json)))
        }
    })?;
    sheet.finish()
}
