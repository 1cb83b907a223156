//! Saving a job's declared outputs in the user's folder.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use anyhow::{Context, Result, anyhow};
use covey_client::gridjob::{Outage, Reader};
use covey_platform::files;
use covey_proto::v1;
use covey_tasks::paths;
use prost::Message;

use super::{
    console::Console,
    earlier::{EARLIER, Leftovers, SavedOutputs},
    layout::{FAILED, Layout, Written},
};
use crate::{output::and_more, user_file::Guard};

/// Saves the last version of each output. `written` has each task's files, by step and task.
/// Returns whether every file could have the path that its task gave it.
pub(super) async fn save(
    reader: &mut Reader,
    mut written: BTreeMap<(u32, u64), Written>,
    folder: &Path,
    console: &mut Console,
) -> Result<bool> {
    let (mut layout, mut lists) = (Layout::default(), BTreeSet::new());
    for step in 0..reader.steps.len() as u32 {
        let name = (reader.steps.len() > 1).then(|| reader.steps[step as usize].name.clone());
        let tasks = Vec::from_iter(
            written.extract_if(..(step + 1, 0), |_, _| true).map(|((_, task), it)| (task, it)),
        );
        let recipe = reader.recipe(step)?;
        if !recipe.outputs.is_empty()
            || !recipe.stdout.is_empty()
            || tasks.iter().any(|(_, it)| !it.files.is_empty())
        {
            if let Some(list) = recipe.files.as_ref().filter(|list| lists.insert(list.fingerprint())) {
                let files = v1::Files::decode(reader.load(list, console).await?)?.files;
                layout.inputs.extend(files.into_iter().map(|file| file.path.into()));
            }
            let sweep = reader.sweep(step, console).await?;
            layout.add_step((step, name.as_deref()), &recipe, sweep, tasks).map_err(|why| anyhow!(why))?;
        }
    }
    let guard = Guard::new([]);
    let layout = layout.finish(|path| guard.is_own_stream(&paths::join(folder, path)));
    if layout.outputs.is_empty() && layout.files.is_empty() {
        return Ok(true);
    }
    let (listed, notes) = move_earlier_outputs(&layout, folder);
    for note in notes {
        console.note(&note).await?;
    }
    // If one file cannot be saved, the others still are, since the outputs of tasks that ran here end with the command.
    let mut saved = Ok(());
    for (path, placed) in &layout.files {
        let target = paths::join(folder, path);
        match write(reader, &placed.file, &target, console).await {
            Err(error) if error.is::<Outage>() => return Err(error),
            outcome => {
                let failure = || format!("cannot save {}; --dir chooses another folder", target.display());
                saved = saved.and(outcome.with_context(failure));
            }
        }
    }
    if let Err(error) = listed.save_with(&layout, folder) {
        console
            .note(&format!("warning: a later job will not tell these outputs from its own: {error}"))
            .await?;
    }
    if layout.has_failed_files {
        console
            .note(&format!("What the failed tasks wrote is in {}.", folder.join(FAILED).display()))
            .await?;
    }
    if let [[path, aside], more @ ..] = &layout.clashes[..] {
        let (path, aside, more) = (paths::show(path), paths::show(aside), and_more(more.len()));
        let fix = "Give the output another name, such as one with {index}.";
        console
            .note(&format!("error: another task or this command has written {path}, so a task's file is kept as {aside}{more}. {fix}"))
            .await?;
    }
    console.flush().await?;
    saved.map(|()| layout.clashes.is_empty())
}

/// Moves earlier jobs' files aside. Returns the list of the folder's outputs, and notes for the user.
fn move_earlier_outputs(layout: &Layout, folder: &Path) -> (SavedOutputs, Vec<String>) {
    let mut notes = Vec::new();
    let mut listed = SavedOutputs::load(folder)
        .inspect_err(|error| notes.push(format!("warning: {error}")))
        .unwrap_or_default();
    let Leftovers { moved, kept } = listed.move_earlier_outputs(layout, folder).unwrap_or_else(|error| {
        notes.push(format!("warning: files of earlier jobs may be among the outputs: {error}"));
        Leftovers::default()
    });
    if let [first, more @ ..] = &moved[..] {
        let (more, earlier) = (and_more(more.len()), folder.join(EARLIER));
        notes
            .push(format!("Moved to {}, since an earlier job wrote it: {first:?}{more}.", earlier.display()));
    }
    if let [first, more @ ..] = &kept[..] {
        notes.push(format!("From an earlier job, with other values: {first:?}{}.", and_more(more.len())));
    }
    (listed, notes)
}

pub(super) async fn write(
    reader: &mut Reader,
    file: &v1::File,
    target: &Path,
    console: &mut Console,
) -> Result<()> {
    let parent = target.parent().context("it names no file")?;
    fs::create_dir_all(parent)?;
    match &file.data {
        Some(data) => {
            let mut partial = files::temporary_in(parent, file.executable)?;
            reader.fetch(data, partial.as_file_mut(), console).await?;
            files::replace(partial, target)?;
        }
        None if file.link.is_empty() => fs::create_dir_all(target)?,
        None => {
            let partial =
                tempfile::Builder::new().make_in(parent, |path| files::symlink(&file.link, path))?;
            files::replace(partial, target)?;
        }
    }
    Ok(())
}
