//! Refusing, before any work, an output that would destroy an input, a formula or another output.

use std::{
    collections::{HashMap, HashSet},
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail, ensure};
use covey_platform::{
    files::{self, Identity},
    names,
};
use covey_solver::unpack_proof;

use crate::input::{is_named_as_formula, is_stdin};

/// Enough for the comments before a formula's header.
const HEAD_BYTES: u64 = 1 << 20;
/// Linux's own limit on a chain of links.
const MAX_LINKS: usize = 40;

pub struct Guard {
    inputs: HashSet<Identity>,
    /// Standard output and standard error, where they are redirected to files.
    streams: Vec<Identity>,
    /// What each file is for, by its path without links.
    outputs: HashMap<Vec<u8>, String>,
}

impl Guard {
    pub fn new<'a>(inputs: impl IntoIterator<Item = &'a Path>) -> Self {
        let [stdin, streams @ ..] = files::stream_identities();
        Self {
            inputs: inputs
                .into_iter()
                .filter_map(|path| if is_stdin(path) { stdin } else { identity(path) })
                .collect(),
            streams: streams.into_iter().flatten().collect(),
            outputs: HashMap::new(),
        }
    }

    /// Reserves an output file for `purpose`, such as `--proof`. The same purpose may reserve it again.
    pub fn claim(&mut self, purpose: &str, path: &Path) -> Result<()> {
        self.claim_for_formula(purpose, path)?;
        let is_formula = match first_line(path) {
            Some(FirstLine::Header) => true,
            // A formula for --relaxed may lack its header, and a list of cubes may have a formula's name.
            Some(FirstLine::Other) => is_named_as_formula(path),
            Some(FirstLine::Cube) | None => false,
        };
        ensure!(
            !is_formula,
            "{} holds a formula, which would be lost: choose another name for {purpose}",
            path.display()
        );
        Ok(())
    }

    /// Whether standard output or standard error goes to the file.
    pub fn is_own_stream(&self, path: &Path) -> bool {
        !self.streams.is_empty() && identity(path).is_some_and(|it| self.streams.contains(&it))
    }

    /// As [`Self::claim`] for an output that is itself a formula, and so may replace that of an earlier run.
    pub fn claim_for_formula(&mut self, purpose: &str, path: &Path) -> Result<()> {
        let (name, identity) = (path.display(), identity(path));
        // Writing to a device or a pipe destroys nothing.
        if identity.is_none() && path.exists() {
            return Ok(());
        } else if identity.is_some_and(|it| self.inputs.contains(&it)) {
            bail!("{name} is an input, and would be lost: choose another name for {purpose}");
        } else if self.is_own_stream(path) {
            bail!("the command's own output goes to {name}: choose another file for {purpose}");
        }
        let owner = self
            .outputs
            .entry(names::key(&names::path_bytes(resolve(path))))
            .or_insert_with(|| purpose.into());
        ensure!(owner == purpose, "{owner} and {purpose} need a file each, and both would write {name}");
        Ok(())
    }
}

fn identity(path: &Path) -> Option<Identity> {
    files::identity(path).ok().filter(|_| path.is_file())
}

/// As `canonicalize`, for a file that need not exist yet.
fn resolve(path: &Path) -> PathBuf {
    let mut path = std::path::absolute(path).unwrap_or(path.into());
    for _ in 0..MAX_LINKS {
        let Ok(target) = path.read_link() else { break };
        path = path.parent().unwrap_or(&path).join(target);
    }
    let folder = path.parent().and_then(|it| it.canonicalize().ok());
    folder.zip(path.file_name()).map_or(path.clone(), |(folder, name)| folder.join(name))
}

/// Whether a file has a DIMACS header.
pub fn holds_formula(path: &Path) -> bool {
    first_line(path) == Some(FirstLine::Header)
}

#[derive(PartialEq)]
enum FirstLine {
    Header,
    Cube,
    Other,
}

/// Classifies the first line that is not a comment. A pipe is not read, since that would consume its content.
fn first_line(path: &Path) -> Option<FirstLine> {
    let mut head = Vec::new();
    if path.is_file()
        && let Ok(Ok(text)) = File::open(path).map(unpack_proof)
    {
        text.take(HEAD_BYTES).read_to_end(&mut head).ok();
    }
    let mut lines = head.split(|byte| matches!(byte, b'\n' | b'\r')).map(<[u8]>::trim_ascii_start);
    lines.find(|line| !matches!(line, [] | [b'c', ..])).map(|line| match line {
        [b'p', b' ' | b'\t', ..] => FirstLine::Header,
        [b'a', b' ' | b'\t', ..] => FirstLine::Cube,
        _ => FirstLine::Other,
    })
}
