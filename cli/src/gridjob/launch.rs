//! Handing a job to a hub inside the command, or to the grid, and following it.

use std::{collections::BTreeMap, process::ExitCode};

use anyhow::Result;
use covey_client::{
    Access,
    gridjob::{Source, Submitted},
};
use covey_proto::v1;
use tokio_util::sync::CancellationToken;

use super::{draft::Draft, local};
use crate::{output, process, progress::ProgressLine, sat};

/// The exit code with which a shell reports Ctrl-C.
pub const INTERRUPTED: u8 = 130;

pub enum Destination<'a> {
    /// `modules` has the program that stands in for each `Module`, by its name.
    Here { peers: Option<usize>, threads: Option<usize>, modules: BTreeMap<String, v1::Data> },
    Grid {
        access: &'a Access,
        name: Option<String>,
        detach: bool,
        json: bool,
        /// Whether Ctrl-C deletes the job.
        cancels: bool,
        /// Whether the job is deleted once it has been shown.
        removes: bool,
    },
    /// The grid, for a job that serves another program and lasts only as long as that. Nothing is said about it.
    Attached(&'a Access),
}

/// Runs the job while `show` follows it. For a job that runs here, the first Ctrl-C only cancels the token, and
/// lets `show` finish.
pub fn launch(
    draft: Draft,
    destination: Destination,
    show: impl AsyncFnOnce(Box<dyn Source>, &CancellationToken) -> Result<ExitCode>,
) -> Result<ExitCode> {
    let (scratch, is_here) = (process::scratch_folder()?, matches!(destination, Destination::Here { .. }));
    process::raise_file_limit();
    process::adopt_orphans();
    let (mut submitted, cancels) = (None, matches!(destination, Destination::Grid { cancels: true, .. }));
    let is_attached = matches!(destination, Destination::Attached(_));
    let code = process::block_on(async {
        let (interrupted, stop) = (process::interrupted()?, CancellationToken::new());
        let show = async |source| show(source, &stop).await;
        let running = async {
            match destination {
                Destination::Here { peers, threads, modules } => {
                    local::run(draft, (peers, threads), modules, scratch.path(), &stop, show).await
                }
                Destination::Attached(access) => {
                    let job = submitted
                        .insert(Submitted::create(access, draft.job, None, draft.bundle, sat::SOLVER).await?);
                    job.upload().await?;
                    show(Box::new(job.source())).await
                }
                Destination::Grid { access, name, detach, json, removes, .. } => {
                    let job = Submitted::create(access, draft.job, name, draft.bundle, sat::SOLVER).await?;
                    job.warnings.iter().for_each(|warning| output::note(&format!("warning: {warning}")));
                    let code =
                        upload_and_show(submitted.insert(job), json, (!detach).then_some(show)).await?;
                    if let Some(job) = submitted.take().filter(|_| removes) {
                        output::note(&job.cancel("its output has been fetched").await);
                    }
                    Ok(code)
                }
            }
        };
        // The results of tasks that ran here end with the command, so only a second Ctrl-C interrupts saving them.
        let interrupted = async {
            interrupted.await;
            stop.cancel();
            if is_here && let Ok(again) = process::interrupted() {
                again.await;
            }
        };
        let code = tokio::select! {
            // Ctrl-C reaches the nodelets too, and their ends must not be taken for a failure.
            biased;
            () = interrupted => Ok(INTERRUPTED.into()),
            code = running => if stop.is_cancelled() { Ok(INTERRUPTED.into()) } else { code },
        };
        // If the deletion fails, the job's lease runs out.
        if let Some(job) = submitted.take_if(|_| is_attached) {
            job.cancel("").await;
        } else if let Some(job) = submitted.take() {
            output::note(&if cancels && stop.is_cancelled() {
                job.cancel("the command was interrupted").await
            } else {
                job.abandon().await
            });
        }
        code
    });
    if is_here {
        process::reap();
    }
    code
}

/// With nothing to show, it prints the job's name and returns.
async fn upload_and_show(
    job: &mut Submitted,
    json: bool,
    show: Option<impl AsyncFnOnce(Box<dyn Source>) -> Result<ExitCode>>,
) -> Result<ExitCode> {
    if !job.is_uploaded() {
        let progress = ProgressLine::new();
        progress.busy("uploading the files");
        job.upload().await?;
    }
    let name = format!("gridjob/{}", job.name());
    let Some(show) = show else { return output::print_job(&name, json).map(|()| ExitCode::SUCCESS) };
    output::note(&format!("{name} created"));
    show(Box::new(job.source())).await
}
