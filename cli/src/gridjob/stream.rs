//! Handing each task's result over as soon as it has one, for programs that drive `covey run`.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    path::Path,
    process::ExitCode,
};

use anyhow::{Context, Result};
use covey_api::JobPhase;
use covey_client::gridjob::{Reader, Source};
use covey_proto::v1;
use covey_tasks::paths;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::{
    console::{Console, Stream},
    files,
    show::unless_cut_off,
};

/// Saves each result in a new folder inside `folder`, and then prints a line of JSON about it.
pub async fn stream(source: Box<dyn Source>, folder: &Path, stop: &CancellationToken) -> Result<ExitCode> {
    let (mut reader, mut console) = (Reader::new(source), Console::new());
    let streamed = async {
        fs::create_dir_all(folder).with_context(|| folder.display().to_string())?;
        loop {
            let is_stopped = reader.is_stopped(stop).await;
            for record in reader.poll(None, &mut console, true).await?.into_iter().filter(|it| it.accepted) {
                let own = tempfile::Builder::new().prefix("task-").tempdir_in(folder)?.keep();
                save(&mut reader, &record, &own, &mut console).await?;
                let line = json!({
                    "step": reader.steps[record.step as usize].name, "task": record.task + 1,
                    "verdict": format!("{:?}", record.verdict()), "exitCode": record.exit_code, "remark": record.remark,
                    "peer": record.peer_name, "folder": own.to_string_lossy(),
                });
                console.write(Stream::Stdout, format!("{line}\n").as_bytes()).await?;
                console.flush().await?;
            }
            if reader.is_over() || is_stopped {
                break;
            }
            reader.source.pause().await;
        }
        if reader.status.phase == JobPhase::Succeeded {
            return Ok(ExitCode::SUCCESS);
        }
        console.note(&reader.status.message).await?;
        console.flush().await.map(|()| ExitCode::FAILURE)
    };
    unless_cut_off(streamed.await)
}

async fn save(reader: &mut Reader, record: &v1::Record, folder: &Path, console: &mut Console) -> Result<()> {
    for (name, data) in [("stdout", &record.stdout), ("stderr", &record.stderr)] {
        reader
            .fetch(&data.clone().unwrap_or_default(), &mut File::create(folder.join(name))?, console)
            .await?;
    }
    // A faulty peer could have named any path, also one that leads through a link.
    let links =
        BTreeSet::from_iter(record.files.iter().filter(|it| !it.link.is_empty()).map(|it| &it.path[..]));
    for file in record.files.iter().filter(|it| paths::is_sound(it)) {
        if !paths::folders(&file.path).any(|folder| links.contains(folder)) {
            files::write(reader, file, &paths::join(&folder.join("files"), &file.path), console).await?;
        }
    }
    Ok(())
}
