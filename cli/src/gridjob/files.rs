//! Bringing a job's declared outputs back.

use std::{
    collections::BTreeMap,
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use anyhow::{Context, Result, anyhow};
use covey_jobs::{PRIVATE, replaced_paths};
use covey_proto::v1;
use covey_runner::paths;

use super::{Console, Reader};

/// Saves the last version of each output. `written` has each task's files, by step and task.
pub(super) async fn save(
    reader: &mut Reader,
    written: BTreeMap<(u32, u64), Vec<v1::File>>,
    folder: &Path,
    console: &mut Console,
) -> Result<()> {
    let (mut latest, mut step) = (BTreeMap::<Vec<u8>, ((u32, u64), v1::File)>::new(), None);
    let mut clash = None;
    for ((writer, task), files) in written {
        if step.replace(writer) != Some(writer) {
            let replaced = replaced_paths(&reader.recipe(writer)?);
            latest.retain(|path, _| !replaced.iter().any(|it| paths::is_within(path, it.as_bytes())));
        }
        for file in files {
            // A faulty peer could have named any path.
            let (path, content) = (paths::clean(&file.path).map_err(|why| anyhow!(why))?, file.data.clone());
            if let Some((earlier, other)) = latest.insert(path, ((writer, task), file))
                && earlier.0 == writer
                && other.data != content
            {
                clash.get_or_insert((earlier.1 + 1, task + 1, paths::show(&other.path)));
            }
        }
    }
    latest.retain(|path, _| !paths::is_within(path, PRIVATE.as_bytes()));
    if let Some((first, second, path)) = clash {
        let fix = "Put {index} in the output's name to keep each.";
        console
            .note(&format!(
                "The tasks {first} and {second} both wrote {path}, and only the last is kept. {fix}"
            ))
            .await?;
    }
    for (path, (_, file)) in latest {
        let target = paths::join(folder, &path);
        let write = async {
            let Some(data) = &file.data else { return Ok(fs::create_dir_all(&target)?) };
            let parent = target.parent().unwrap_or(folder);
            fs::create_dir_all(parent)?;
            let mode = Permissions::from_mode(if file.executable { 0o777 } else { 0o666 });
            let mut partial = tempfile::Builder::new().permissions(mode).tempfile_in(parent)?;
            reader.fetch(data, partial.as_file_mut(), console).await?;
            anyhow::Ok(partial.persist(&target).map(drop)?)
        };
        write
            .await
            .with_context(|| format!("cannot save {}; --dir chooses another folder", target.display()))?;
    }
    Ok(())
}
