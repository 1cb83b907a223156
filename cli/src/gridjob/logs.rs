//! Printing what a job's tasks have written, and what one task is writing now.

use anyhow::{Context, Result, ensure};
use covey_client::gridjob::{Reader, Source};
use covey_proto::v1;

use super::console::{Console, Stream};

pub struct Selection<'a> {
    pub step: Option<&'a str>,
    /// Counted from 1.
    pub task: Option<u64>,
}

pub async fn show(source: Box<dyn Source>, selection: &Selection<'_>, follow: bool) -> Result<()> {
    let (mut reader, mut console, mut task) = (Reader::new(source), Console::new(), None);
    // The attempt whose live output is being shown, and how many bytes of each of its streams have been printed.
    let mut shown = (0, [0; 2]);
    loop {
        let records = reader.poll(task, &mut console, follow).await?;
        let step = choose_step(&reader.steps, selection)?;
        let is_single = |step: &usize| reader.steps[*step].tasks == 1;
        let chosen =
            step.and_then(|step| Some((step, selection.task.or(is_single(&step).then_some(1))? - 1)));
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
            for ((stream, excerpt), done) in Stream::BOTH.into_iter().zip(output).zip(&mut shown.1) {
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
        if has_ended || !(follow || is_new) {
            return Ok(());
        }
        reader.source.pause().await;
    }
}

/// The number of the selected step, or `None` for all steps.
fn choose_step(steps: &[v1::Step], selection: &Selection) -> Result<Option<usize>> {
    let names = || Vec::from_iter(steps.iter().take(20).map(|step| step.name.as_str())).join(", ");
    let step = match &selection.step {
        _ if steps.is_empty() => return Ok(None),
        Some(name) => steps
            .iter()
            .position(|step| step.name == *name)
            .with_context(|| format!("the job's steps are {}", names()))?,
        None if steps.len() == 1 => 0,
        None => {
            return selection
                .task
                .map_or(Ok(None), |_| anyhow::bail!("--task needs --step, which is one of {}", names()));
        }
    };
    let tasks = steps[step].tasks;
    ensure!(
        steps[step].spawned || selection.task.is_none_or(|task| task <= tasks),
        "the tasks are numbered from 1 to {tasks}"
    );
    Ok(Some(step))
}
