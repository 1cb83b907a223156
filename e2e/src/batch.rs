//! Folders of small formulas, and the rows that a batch prints for them.

use std::{collections::BTreeMap, fs, path::Path};

use serde_json::Value;

use crate::{
    eventually,
    formula::Formula,
    grid::Grid,
    process::{Ran, Running},
};

/// Each file's result, by its name.
pub type Results = BTreeMap<String, String>;

/// All differ, and each takes a solver a few milliseconds at most. Half are too large to travel inside a list.
pub fn save_small_formulas(folder: &Path, count: u64) -> Results {
    fs::create_dir_all(folder).unwrap();
    let save = |seed: u64| {
        let (formula, result) = match seed % 2 {
            0 => (Formula::planted(150, 400, seed), "SAT"),
            _ => (Formula::pigeonhole(4).shuffled(seed), "UNSAT"),
        };
        let name = format!("{seed:04}.cnf");
        formula.save(folder, &name);
        (name, result.into())
    };
    (0..count).map(save).collect()
}

pub fn rows(ran: &Ran) -> Vec<Value> {
    ran.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// No file may have two rows.
#[track_caller]
pub fn results(ran: &Ran) -> Results {
    let text = |value: &Value| value.as_str().unwrap().rsplit('/').next().unwrap().to_owned();
    let results = Results::from_iter(rows(ran).iter().map(|row| (text(&row["file"]), text(&row["result"]))));
    assert_eq!(results.len(), ran.out.lines().count(), "{ran:#?}");
    results
}

/// Solves the grid's folder `night` as the job of that name, and kills the nodelet once that has given some rows.
pub fn solve_through_a_kill(grid: &Grid, (name, mut nodelet): (&str, Running), count: usize) -> Ran {
    let mut solve = grid.covey(&["solve", "night", "--grid", "--json", "--name=night", "--state=kept"]);
    let solve = Running::start(solve.current_dir(grid.scratch()));
    let seen = eventually("some rows", || {
        let [rows, _] = solve.said();
        (rows.matches(&format!(r#""peer":"{name}""#)).count() > count / 50).then(|| rows.lines().count())
    });
    nodelet.kill();
    assert!(seen < count, "the batch ended before the kill");
    solve.wait()
}

/// The API server's requests about `GridJob`s so far, from anyone.
pub fn gridjob_requests(grid: &Grid) -> u64 {
    let metrics = grid.ask("get --raw /metrics");
    let counters = metrics
        .lines()
        .filter(|it| it.starts_with("apiserver_request_total{") && it.contains(r#""gridjobs""#));
    counters.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}
