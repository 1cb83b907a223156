//! The public instances in `../shared/data/cnf`, where that folder exists.

use std::{fs, path::PathBuf};

pub struct Instance {
    pub name: String,
    pub path: PathBuf,
    pub satisfiable: bool,
}

/// The set's instances that have a known answer. `None` if there is no corpus.
pub fn instances(set: &str) -> Option<Vec<Instance>> {
    let folder = crate::repository().join("../shared/data/cnf");
    let manifest = fs::read_to_string(folder.join("MANIFEST.tsv")).ok()?;
    let instance = |row: &str| {
        let [file, _, _, _, answer, ..] = row.split('\t').collect::<Vec<_>>()[..] else { return None };
        let name = file.strip_prefix(set)?.strip_prefix('/')?.trim_end_matches(".cnf.xz").into();
        (answer != "UNKNOWN").then(|| Instance {
            name,
            path: folder.join(file),
            satisfiable: answer == "SAT",
        })
    };
    Some(manifest.lines().filter_map(instance).collect())
}
