//! Files that the user names as inputs. `-` stands for standard input.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use anyhow::Result;

const FORMULAS: [&str; 3] = ["cnf", "dimacs", "icnf"];
const ARCHIVES: [&str; 5] = ["gz", "xz", "lzma", "bz2", "zst"];

pub fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// What to call an input in a message.
pub fn name(path: &Path) -> String {
    if is_stdin(path) { "standard input".into() } else { path.display().to_string() }
}

pub fn open(path: &Path) -> Result<Box<dyn Read>> {
    Ok(if is_stdin(path) { Box::new(io::stdin()) } else { Box::new(File::open(path)?) })
}

/// Whether the name ends as a formula's does, such as `.cnf` or `.cnf.xz`.
pub fn is_named_as_formula(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let mut endings = name.rsplit('.').take(name.matches('.').count());
    endings.find(|ending| !ARCHIVES.contains(ending)).is_some_and(|ending| FORMULAS.contains(&ending))
}
