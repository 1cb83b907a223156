//! Following a job to its end: printing its tasks' output, and saving their files.

use std::{collections::BTreeMap, io, path::PathBuf, process::ExitCode};

use anyhow::Result;
use covey_api::{JobPhase, JobReason};
use covey_client::gridjob::{Reader, Source};
use covey_proto::v1;
use tokio_util::sync::CancellationToken;

use super::{console::Console, files, layout, table};

#[derive(clap::Args)]
#[group(id = "showing")]
pub struct Outputs {
    /// Where a GridJob's declared outputs go
    #[arg(long, value_name = "DIR", default_value = ".")]
    dir: PathBuf,
    /// Print a row for each task, in place of the tasks' output
    #[arg(long)]
    pub csv: bool,
}

/// When a task's output is printed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    AsTheyEnd,
    /// As soon as all tasks with lower numbers have ended.
    ByNumber,
    AtTheEnd,
}

/// Turns a broken pipe into success: a reader that has seen enough, such as `head`, is no error.
pub fn unless_cut_off(outcome: Result<ExitCode>) -> Result<ExitCode> {
    match outcome {
        Err(error)
            if error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe) =>
        {
            Ok(ExitCode::SUCCESS)
        }
        other => other,
    }
}

/// Prints the tasks' results, saves their files if `saves`, and returns whether the job succeeded.
/// If `stop` is cancelled, it stops waiting and does the same with the results so far.
pub async fn show(
    source: Box<dyn Source>,
    wait: bool,
    order: Order,
    outputs: &Outputs,
    saves: bool,
    stop: &CancellationToken,
) -> Result<ExitCode> {
    let (mut reader, mut console) = (Reader::new(source), Console::new());
    let (mut unprinted, mut written, mut next) = (BTreeMap::new(), BTreeMap::new(), (0, 0));
    let order = if outputs.csv { Order::AtTheEnd } else { order };
    let shown = async {
        let mut failure = None;
        loop {
            let is_stopped = reader.is_stopped(stop).await;
            let records = match reader.poll(None, &mut console, wait).await {
                // The results of tasks that ran here end with the command, so they are saved before the error is reported.
                Err(error) if reader.source.is_here() => {
                    failure = Some(error);
                    reader.last_records().await
                }
                records => records?,
            };
            for mut record in records.into_iter().filter(|it| it.accepted) {
                let (key, files) = ((record.step, record.task), std::mem::take(&mut record.files));
                match record.verdict().is_success() {
                    true if files.is_empty() => written.remove(&key),
                    has_succeeded => written.insert(key, layout::Written { has_succeeded, files }),
                };
                match order {
                    Order::AsTheyEnd => console.print(&mut reader, &record, [0; 2]).await?,
                    _ => _ = unprinted.insert(key, record),
                }
            }
            while order == Order::ByNumber
                && let Some(step) = reader.steps.get(next.0 as usize)
            {
                next = match unprinted.remove(&next) {
                    Some(record) => {
                        console.print(&mut reader, &record, [0; 2]).await.map(|()| (next.0, next.1 + 1))?
                    }
                    None if next.1 >= step.tasks && !step.spawned => (next.0 + 1, 0),
                    None => break,
                };
            }
            console.flush().await?;
            if reader.is_over() || !wait || is_stopped || failure.is_some() {
                break;
            }
            reader.source.pause().await;
        }
        console.clear();
        let rest: Vec<v1::Record> = unprinted.into_values().collect();
        if outputs.csv {
            table::print(&mut reader, &rest, &mut console).await?;
        }
        for record in rest.iter().filter(|_| !outputs.csv) {
            console.print(&mut reader, record, [0; 2]).await?;
        }
        console.flush().await?;
        let is_whole = !saves || files::save(&mut reader, written, &outputs.dir, &mut console).await?;
        failure.map_or(Ok(()), Err)?;
        let status = &reader.status;
        match (status.phase, status.reason) {
            _ if stop.is_cancelled() => {}
            (_, JobReason::Completed) => {}
            (_, JobReason::TasksFailed) if status.tasks == 1 => {}
            (JobPhase::Succeeded | JobPhase::Failed, _) => console.note(&status.message).await?,
            (phase, _) => {
                console
                    .note(&format!("The job is {phase:?}, and --wait waits for it. {}", status.message))
                    .await?
            }
        }
        console.flush().await?;
        Ok(if is_whole && status.phase == JobPhase::Succeeded {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    };
    unless_cut_off(shown.await)
}
