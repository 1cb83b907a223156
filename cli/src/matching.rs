//! Finding the files that a pattern matches. The crate `glob` cannot walk past a name that is not UTF-8.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use glob::{MatchOptions, Pattern};

/// Does what a Unix shell does and those of Windows do not: replaces each pattern with the files that it matches.
/// A file's own name stays, and so does a pattern that matches nothing.
pub fn expand(paths: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    let mut expanded = Vec::new();
    for path in paths {
        let pattern = path.to_str().filter(|text| text.contains(['*', '?']) && !path.exists());
        let mut found = pattern.map_or(Ok(Vec::new()), |it| find(it).with_context(|| it.to_owned()))?;
        found.sort();
        expanded.extend(if found.is_empty() { vec![path] } else { found });
    }
    Ok(expanded)
}

pub fn find(pattern: &str) -> Result<Vec<PathBuf>> {
    let mut found = vec![PathBuf::new()];
    for part in Path::new(pattern).components().filter(|part| *part != Component::CurDir) {
        let text = part.as_os_str().to_string_lossy();
        if text == "**" {
            let mut next = 0;
            while let Some(folder) = found.get(next) {
                let inside = entries(folder, &Pattern::new("*")?)?;
                found.extend(inside.into_iter().filter(|path| path.is_dir() && !path.is_symlink()));
                next += 1;
            }
        } else if text.contains(['*', '?', '[']) {
            let name = Pattern::new(&text)?;
            found = found.iter().map(|folder| entries(folder, &name)).collect::<Result<Vec<_>>>()?.concat();
        } else {
            found.iter_mut().for_each(|path| path.push(part));
        }
    }
    found.retain(|path| path.exists());
    Ok(found)
}

fn entries(folder: &Path, name: &Pattern) -> Result<Vec<PathBuf>> {
    let (real, options) = (
        Path::new(".").join(folder),
        MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() },
    );
    if !real.is_dir() {
        return Ok(Vec::new());
    }
    let all = real
        .read_dir()
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .with_context(|| folder.display().to_string())?;
    let names = all
        .iter()
        .map(|entry| entry.file_name())
        .filter(|it| name.matches_with(&it.to_string_lossy(), options));
    Ok(names.map(|name| folder.join(name)).collect())
}
