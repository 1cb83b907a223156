//! Task graphs against their sequential runs.

use std::{fs, path::Path, process::Command};

use covey_e2e::process::run;
use serde_json::json;
use tempfile::TempDir;

use crate::run::manifest;

const NAMES: [&str; 5] = ["a", "b", "c", "d/x", "d/y"];

fn contents(folder: &Path) -> String {
    run(Command::new("sh").args(["-c", "find . -type f | sort | xargs md5sum"]).current_dir(folder))
        .expect(0)
        .out
        .clone()
}

#[test]
fn random_graphs_give_the_outputs_of_their_sequential_runs() {
    for seed in 0..4 {
        let ([parallel, sequential], mut rng) =
            ([(); 2].map(|()| TempDir::new().unwrap()), fastrand::Rng::with_seed(seed));
        let (mut steps, mut known) = (Vec::new(), Vec::new());
        for number in 0..20 {
            let (inputs, count) = (rng.choose_multiple(known.iter().copied(), 2), rng.usize(1..3));
            let (outputs, tasks) = (rng.choose_multiple(NAMES, count), rng.usize(1..4));
            let rounds = rng.usize(1..3);
            // Large outputs are blobs, and small ones are in place.
            let script = format!(
                "export LC_ALL=C; sum=$({{ echo {number} {{index}} {{round}}; find /dev/null {} -type f | sort | xargs -r cat; }} | md5sum)
                 for name in {}; do rm -rf $name; mkdir -p d; yes \"$sum\" | head -n {} > $name; done",
                inputs.join(" "),
                outputs.join(" "),
                [1, 500][rng.usize(..2)],
            );
            let array = (tasks > 1).then_some(tasks);
            steps.push(json!({"command": ["sh", "-c", script], "inputs": inputs, "outputs": outputs, "array": array, "repeat": rounds}));
            for round in 1..=rounds {
                let finished = Vec::from_iter((1..=tasks).map(|task| {
                    let own = TempDir::new().unwrap();
                    let script =
                        script.replace("{index}", &task.to_string()).replace("{round}", &round.to_string());
                    run(Command::new("cp").arg("-r").arg(sequential.path().join(".")).arg(own.path()))
                        .expect(0);
                    run(Command::new("sh").args(["-c", &script]).current_dir(own.path())).expect(0);
                    own
                }));
                for output in &outputs {
                    let target = sequential.path().join(output);
                    fs::remove_dir_all(&target).or_else(|_| fs::remove_file(&target)).ok();
                    for (task, own) in (1..).zip(&finished) {
                        let target = array.map_or(target.clone(), |_| target.join(format!("{task}")));
                        fs::create_dir_all(target.parent().unwrap()).unwrap();
                        fs::copy(own.path().join(output), target).unwrap();
                    }
                }
            }
            known.extend(outputs.iter().flat_map(|output| [*output, &output[..1]]));
        }
        manifest(parallel.path(), "--peers 2 -j 2", json!({"steps": steps})).expect(0);
        assert_eq!(contents(parallel.path()), contents(sequential.path()), "seed {seed}");
    }
}

#[test]
fn a_failure_stops_only_what_depends_on_it() {
    let steps = json!([
        {"name": "bad", "command": ["false"], "stdout": "x"},
        {"name": "reader", "command": ["echo", "stale"], "inputs": ["x"]},
        {"command": ["echo", "fresh"], "stdout": "x"},
        {"command": ["cat", "x"], "inputs": ["x"]},
    ]);
    let ran = manifest(TempDir::new().unwrap().path(), "", json!({"steps": steps}));
    ran.expect_error("these steps did not run: reader.");
    assert_eq!(ran.out, "fresh\n");
}

#[test]
fn a_task_starts_when_the_task_that_it_reads_has_ended() {
    // The first sweep's first task ends only after the third sweep's second.
    let folder = TempDir::new().unwrap();
    let first = "while [ {} = 1 ] && ! [ -e \"$SIGN\" ]; do sleep 0.05; done; [ {} != 3 ] && echo {}";
    let steps = json!([
        {"command": ["echo", "+"], "stdout": "sign"},
        {"command": ["sh", "-c", first], "array": 3, "stdout": "a", "env": {"SIGN": folder.path().join("go")}},
        {"command": ["cat", "sign", "a/{}"], "array": 3, "inputs": ["sign", "a/{}"], "stdout": "b/{}"},
        {"name": "last", "command": ["sh", "-c", "touch \"$0\"; cat", folder.path().join("go")], "array": 3, "stdin": "b/{}"},
    ]);
    let ran = manifest(folder.path(), "-k -j 2", json!({"steps": steps}));
    ran.expect_error("these steps did not run in full: 3, last.");
    assert_eq!(ran.out, "+\n1\n+\n2\n");
}

#[test]
fn many_short_tasks_and_results_of_many_files_pass_between_sweeps() {
    for (tasks, files) in [(400, 1), (3, 3000)] {
        let write =
            format!("mkdir -p d/{{}}; for n in $(seq {files}); do echo {{}} > d/{{}}/a-long-name-$n; done");
        let steps = json!([
            {"command": ["sh", "-c", write], "array": tasks, "outputs": ["d/{}"]},
            {"command": ["sh", "-c", "cat d/*/* | uniq -c | xargs"], "array": tasks, "inputs": ["d/{}"]},
        ]);
        let ran = manifest(TempDir::new().unwrap().path(), "-k --peers 2 -j 1", json!({"steps": steps}));
        assert_eq!(ran.expect(0).out, String::from_iter((1..=tasks).map(|task| format!("{files} {task}\n"))));
    }
}
