//! The public instances in `../shared/data/cnf`, where that folder exists.

use std::{collections::BTreeSet, fs, path::PathBuf};

pub struct Instance {
    pub name: String,
    pub path: PathBuf,
    pub satisfiable: bool,
    /// Whether CaDiCaL needs half a second or more, by the manifest. Shorter runs measure mostly the start of processes.
    pub is_worth_timing: bool,
}

/// Every second family of the set `field`, in the order of their names. Covey is not tuned on these.
pub const HELD_OUT: &str = "held-out";

/// The set's instances that have a known answer. `None` if there is no corpus.
pub fn instances(set: &str) -> Option<Vec<Instance>> {
    let (folder, is_held_out) = (crate::repository().join("../shared/data/cnf"), set == HELD_OUT);
    let manifest = fs::read_to_string(folder.join("MANIFEST.tsv")).ok()?;
    let instance = |row: &str| {
        let [file, family, _, _, answer, _, seconds, ..] = row.split('\t').collect::<Vec<_>>()[..] else {
            return None;
        };
        let name = file.strip_prefix(if is_held_out { "field" } else { set })?.strip_prefix('/')?;
        let (name, path) = (name.trim_end_matches(".cnf.xz").into(), folder.join(file));
        let is_worth_timing = seconds.parse().ok().is_none_or(|seconds: f64| seconds >= 0.5);
        (answer != "UNKNOWN").then(|| {
            (family.to_owned(), Instance { name, path, satisfiable: answer == "SAT", is_worth_timing })
        })
    };
    let all = Vec::from_iter(manifest.lines().filter_map(instance));
    let families = BTreeSet::from_iter(all.iter().map(|(family, _)| family.clone()));
    let is_chosen = |family: &String| !is_held_out || families.range::<String, _>(..family).count() % 2 == 1;
    Some(all.into_iter().filter(|(family, _)| is_chosen(family)).map(|(_, instance)| instance).collect())
}

/// The UNSAT instances of these sets that are worth timing.
pub fn timed_unsat(sets: &str) -> Option<Vec<Instance>> {
    let all = sets.split_whitespace().map(instances).collect::<Option<Vec<_>>>()?;
    Some(all.into_iter().flatten().filter(|it| !it.satisfiable && it.is_worth_timing).collect())
}
