//! What C programs gain from `covey cc`, and what checkpoints and dependencies between tasks cost.

use std::{fs, path::Path, process::Command};

use covey_bench::{Table, median};
use covey_e2e::{covey, grid::Grid, process::run, repository};
use serde_json::json;
use tempfile::TempDir;

use crate::seconds;

const RUNS: usize = 3;

const CHAIN: &str = r#"
#include <stdio.h>
static void next(unsigned *x) { *x = *x * 31 + 7; }
int main(void) {
  unsigned x = 1;
  for (int round = 0; round < 2000; round++)
#pragma mCluster input(unsigned *x) output(unsigned *x)
    next(&x);
  printf("%u\n", x);
}"#;

/// Works for a second at a time, and ends each second in one of three ways in turn. Prints the work that each way got
/// done in a second, with its ending.
const CHECKPOINTING: &str = r#"
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>
static double now(void) { struct timespec t; clock_gettime(CLOCK_MONOTONIC, &t); return t.tv_sec + t.tv_nsec / 1e9; }
int main(void) {
  static unsigned state[25000];
  const char *endings[] = {NULL, "covey checkpoint --no-wait", "covey checkpoint"};
  double work[3] = {0}, spent[3] = {0};
  unsigned x = 1;
  if (chdir(getenv("COVEY_CHECKPOINT"))) return 1;
  for (int round = 0; round < 36; round++) {
    int way = round % 3;
    double start = now();
    if (endings[way]) {
      FILE *file = fopen("state", "w");
      if (!fwrite(state, sizeof state, 1, file) || fclose(file) || system(endings[way])) return 1;
    }
    for (; now() < start + 1; work[way]++)
      for (int i = 0; i < 25000; i++) state[i] += x = x * 1664525 + 1013904223;
    spent[way] += now() - start;
  }
  for (int way = 0; way < 3; way++) printf("%f\n", work[way] / spent[way]);
}"#;

fn build(mut compiler: Command, source: &Path, program: &Path) {
    run(compiler.arg("-O2").arg(source).args(["-lm", "-o"]).arg(program)).expect(0);
}

pub(super) fn marked_calls(table: &mut Table) {
    let folder = TempDir::new().unwrap();
    let [plain, marked, chain] = ["plain", "marked", "chain.c"].map(|name| folder.path().join(name));
    let example = repository().join("examples/c/black_scholes.c");
    build(Command::new("cc"), &example, &plain);
    build(covey(&["cc"]), &example, &marked);
    for shocks in ["1000", "0"] {
        let time = |program: &Path| seconds(Command::new(program).arg(shocks).env("COVEY_THREADS", "2"));
        let rounds = Vec::from_iter((0..RUNS).map(|_| [time(&plain), time(&marked)]));
        let [plain, marked] = [0, 1].map(|at| median(&Vec::from_iter(rounds.iter().map(|round| round[at]))));
        table.note(
            &format!("Seconds of Black-Scholes with {shocks} shocks, by cc and by covey cc"),
            format!("{plain:.2}, {marked:.2}"),
        );
        if shocks != "0" {
            table.row(
                "Its speed on two cores",
                format!("{:.2}", plain / marked),
                "1.7",
                plain / marked >= 1.7,
            );
        }
    }
    fs::write(&chain, CHAIN).unwrap();
    build(covey(&["cc"]), &chain, &marked);
    let grid = Grid::up(&["--peers", "1"]);
    let on_grid = [("COVEY_GRID", "1".into()), ("KUBECONFIG", grid.folder().join("kubeconfig"))];
    let [here, there] =
        [&[][..], &on_grid].map(|variables| seconds(Command::new(&marked).envs(variables.to_vec())) / 2.0);
    table.note(
        "Milliseconds of a call in a chain, embedded and on the grid",
        format!("{here:.1}, {there:.1}"),
    );
}

pub(super) fn checkpoints(table: &mut Table) {
    let grid = Grid::up(&["--peers", "1"]);
    let [source, program] = ["task.c", "task"].map(|name| grid.scratch().join(name));
    fs::write(&source, CHECKPOINTING).unwrap();
    build(Command::new("cc"), &source, &program);
    let ran = run(grid.covey(&["run", "--grid", "--checkpoint", "./task"]).current_dir(grid.scratch()));
    let rates = Vec::from_iter(ran.expect(0).out.lines().map(|line| line.parse::<f64>().unwrap()));
    let [without_waiting, waiting] = [1, 2].map(|way| (rates[0] / rates[way] - 1.0) * 100.0);
    table.row(
        "Checkpoints of 100 kB every second, with --no-wait",
        format!("{without_waiting:.1}%"),
        "3%",
        without_waiting < 3.0,
    );
    table.note("The same without that flag", format!("{waiting:.1}%"));
}

/// A stop code makes the second sweep wait for the whole of the first.
pub(super) fn pipeline(table: &mut Table) {
    let folder = TempDir::new().unwrap();
    let time = |stop_codes: &[i32]| {
        let steps = json!([
            {"command": ["/bin/echo", "{}"], "array": 4000, "stdout": "a", "stopCodes": stop_codes},
            {"command": ["/bin/cat"], "array": 4000, "stdin": "a/{}"},
        ]);
        let job = json!({"apiVersion": "covey.grid/v1", "kind": "GridJob", "metadata": {"name": "pipeline"}, "spec": {"steps": steps}});
        fs::write(folder.path().join("job.json"), job.to_string()).unwrap();
        let outputs = TempDir::new().unwrap();
        seconds(
            covey(&["run", "--threads", "2", "-f", "job.json", "--dir"])
                .arg(outputs.path())
                .current_dir(folder.path()),
        )
    };
    let ratio = median(&Vec::from_iter((0..RUNS).map(|_| time(&[]) / time(&[99]))));
    table.row(
        "Two sweeps of short tasks, by tasks against by steps",
        format!("{ratio:.2}"),
        "1.05",
        ratio <= 1.05,
    );
}
