//! The image archives and Python environments that a job brings from this machine.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Context, Result, ensure};
use covey_images::{is_archive, python};
use covey_store::folder;
use covey_tasks::paths;

use crate::{gridjob::Draft, output, progress::ProgressLine};

/// Steps name them by paths from `folder`. For a grid they become files of the job's, and otherwise whole paths.
pub(super) fn add(Draft { job, bundle, .. }: &mut Draft, folder: &Path, on_grid: bool) -> Result<()> {
    let mut added = BTreeMap::new();
    for step in &mut job.spec.steps {
        let (is_python, image) = (step.image.is_none(), step.image.as_mut().filter(|name| is_archive(name)));
        let Some(name) = image.or(step.python_env.as_mut().filter(|_| is_python)) else { continue };
        let clean = paths::clean(name.as_bytes()).unwrap_or_default();
        let is_listed =
            job.spec.files.iter().any(|it| paths::clean(it.name.as_bytes()).as_ref() == Ok(&clean));
        if on_grid && !is_python && (is_listed || bundle.files.contains_key(&clean[..])) {
            continue;
        }
        let path = std::path::absolute(folder.join(&name))?;
        fs::metadata(&path).with_context(|| name.clone())?;
        if !on_grid {
            *name = path.to_string_lossy().into();
            continue;
        }
        let count = added.len();
        // Messages show this name, so it has the user's in it.
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        let new = format!(".covey/{count}-{}.tar", file.trim_end_matches(".tar"));
        let inside = added.entry(path.clone()).or_insert(new).clone();
        if added.len() > count {
            let archive = if is_python { pack(&path).with_context(|| name.clone())? } else { path };
            bundle.add_path(inside.as_bytes(), &archive, false)?;
        }
        *name = inside;
    }
    Ok(())
}

fn pack(prefix: &Path) -> Result<std::path::PathBuf> {
    let packed = {
        let progress = ProgressLine::new();
        progress.busy("packing the Python environment");
        python::pack(prefix, &folder::cache_home()?.join("python"))?
    };
    for path in packed.left_out {
        let path = path.display();
        output::note(&format!(
            "warning: tasks cannot import from {path}, which is outside the environment. Install it without -e."
        ));
    }
    Ok(packed.archive)
}

/// A copy of a Python environment in a task's folder does not work, since the environment names its own path.
pub(super) fn check_input(path: &Path) -> Result<()> {
    let shown = path.display();
    ensure!(
        !python::is_environment(path),
        "{shown} is a Python environment, which works only with --python-env (pythonEnv)"
    );
    let mut inner = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
    if let Some(inner) = inner.find(|path| python::is_environment(path)) {
        let inner = inner.display();
        output::note(&format!(
            "warning: {inner} is a Python environment, which works only with --python-env (pythonEnv)."
        ));
    }
    Ok(())
}
