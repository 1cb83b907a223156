//! `covey logs`.

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use covey_proto::v1;

use crate::{
    gridjob::{Console, Reader, Source},
    job_name::{Found, JobName},
    kubernetes::Access,
    output, process,
};

#[derive(clap::Args)]
pub struct Args {
    /// The job, as NAME, satjob/NAME or gridjob/NAME
    job: JobName,
    /// Go on until the job or the task has ended
    #[arg(long, short)]
    follow: bool,
    /// Show this task alone, counted from 1, with its earlier attempts and what it is writing now
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    task: Option<u64>,
    /// Show this step alone
    #[arg(long, value_name = "NAME")]
    step: Option<String>,
    #[command(flatten)]
    access: Access,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let shown = process::block_on(async {
        let client = args.access.client().await?;
        match args.job.find(&client).await? {
            Found::Grid(job) => show(Reader::new(Source::on_grid(client, *job)), &args).await,
            Found::Sat(mut job) => {
                if args.follow {
                    *job = crate::results::follow(&client, *job, &mut crate::progress::ProgressLine::new())
                        .await?;
                }
                let status = job.status.unwrap_or_default();
                output::print(|output| writeln!(output, "{:?}: {}", status.phase, status.message))
            }
        }
    });
    crate::gridjob::unless_cut_off(shown.map(|()| ExitCode::SUCCESS))
}

async fn show(mut reader: Reader, args: &Args) -> Result<()> {
    let (mut console, mut task) = (Console::new(), None);
    // The attempt whose live output is being shown, and how far each of its streams is.
    let mut shown = (0, [0; 2]);
    loop {
        let records = reader.poll(task, &mut console, args.follow).await?;
        let step = choose_step(&reader.steps, args)?;
        let is_single = |step: &usize| reader.steps[*step].tasks == 1;
        let chosen = step.and_then(|step| Some((step, args.task.or(is_single(&step).then_some(1))? - 1)));
        let (is_new, mut has_ended) = (std::mem::replace(&mut task, chosen) != chosen, reader.is_over());
        for record in records {
            let key = (record.step as usize, record.task);
            if task.map_or(record.accepted && step.is_none_or(|step| step == key.0), |task| task == key) {
                let skipped = if record.attempt == shown.0 { shown.1 } else { [0; 2] };
                console.print(&mut reader, &record, skipped).await?;
                has_ended |= task.is_some() && record.accepted && record.verdict().is_success();
                shown = (record.attempt, [u64::MAX; 2]);
            }
        }
        if let Some(v1::Attempt { id, output, .. }) = reader.live.take().filter(|_| !has_ended) {
            shown = if id == shown.0 { shown } else { (id, [0; 2]) };
            for (stream, (excerpt, done)) in output.into_iter().zip(&mut shown.1).enumerate() {
                if excerpt.offset > *done {
                    console
                        .note(&format!(
                            "({} bytes are left out until the task has ended)",
                            excerpt.offset - *done
                        ))
                        .await?;
                }
                let seen = done.saturating_sub(excerpt.offset).min(excerpt.data.len() as u64);
                console.write(stream, &excerpt.data[seen as usize..]).await?;
                *done = (excerpt.offset + excerpt.data.len() as u64).max(*done);
            }
        }
        console.flush().await?;
        if has_ended || !(args.follow || is_new) {
            return Ok(());
        }
        reader.source.pause().await;
    }
}

/// `None` for all steps.
fn choose_step(steps: &[v1::Step], args: &Args) -> Result<Option<usize>> {
    let names = || Vec::from_iter(steps.iter().take(20).map(|step| step.name.as_str())).join(", ");
    let step = match &args.step {
        _ if steps.is_empty() => return Ok(None),
        Some(name) => steps
            .iter()
            .position(|step| step.name == *name)
            .with_context(|| format!("the job's steps are {}", names()))?,
        None if steps.len() == 1 => 0,
        None => {
            return args
                .task
                .map_or(Ok(None), |_| anyhow::bail!("--task needs --step, which is one of {}", names()));
        }
    };
    let tasks = steps[step].tasks;
    ensure!(
        steps[step].spawned || args.task.is_none_or(|task| task <= tasks),
        "the tasks are numbered from 1 to {tasks}"
    );
    Ok(Some(step))
}
