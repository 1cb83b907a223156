//! `make bench-jobs`: the cost of a task beside GNU parallel and HyperQueue, a huge sweep, matchmaking, WASI,
//! images, shares, Python's tools, C programs, checkpoints and dependencies between tasks.
//!
//! Arguments choose some of the parts. With none, all run. A rival that is not on PATH counts as a miss.

mod matching;
mod programs;
mod shares;
mod tools;

use std::{
    env,
    process::{Command, ExitCode, Stdio},
    time::Instant,
};

use anyhow::{Result, ensure};
use covey_bench::{Table, median};
use covey_e2e::{
    built, covey, eventually,
    grid::Grid,
    process::{Running, own_memory, resident_memory, run},
};
use serde_json::json;
use tempfile::TempDir;

const PARTS: [&str; 12] = [
    "rate",
    "million",
    "matching",
    "can",
    "pushes",
    "wasi",
    "images",
    "shares",
    "python",
    "cc",
    "checkpoints",
    "pipeline",
];
const TASKS: &str = "10000";
const RUNS: usize = 5;

fn main() -> Result<ExitCode> {
    let (chosen, table): (Vec<_>, _) = (env::args().skip(1).collect(), &mut Table::default());
    ensure!(chosen.iter().all(|part| PARTS.contains(&&**part)), "the parts are {PARTS:?}");
    for (part, measure) in PARTS.into_iter().zip([
        rate,
        million,
        matching::by_the_hub,
        matching::among_peers,
        matching::pushes,
        wasi,
        tools::images,
        shares::measure,
        tools::python,
        programs::marked_calls,
        programs::checkpoints,
        programs::pipeline,
    ]) {
        if chosen.is_empty() || chosen.iter().any(|it| it == part) {
            measure(table);
        }
    }
    Ok(table.exit_code())
}

/// NaN for a program that is missing.
fn seconds(command: &mut Command) -> f64 {
    let start = Instant::now();
    let Ok(output) = command.stdin(Stdio::null()).output() else { return f64::NAN };
    assert!(output.status.success(), "{command:?}: {output:?}");
    start.elapsed().as_secs_f64()
}

/// Its server and its worker are up before the clock starts, and it keeps no output.
fn hyperqueue() -> f64 {
    let folder = TempDir::new().unwrap();
    let hq = |line: &str| {
        let mut command = Command::new("hq");
        command.arg("--server-dir").arg(folder.path()).args(line.split(' ')).current_dir(folder.path());
        command
    };
    if seconds(&mut hq("--version")).is_nan() {
        return f64::NAN;
    }
    let _server = Running::start(&mut hq("server start --host 127.0.0.1"));
    eventually("HyperQueue", || (run(&mut hq("server info")).code == Some(0)).then_some(()));
    let _worker = Running::start(&mut hq("worker start --cpus 2"));
    run(&mut hq("worker wait 1")).expect(0);
    seconds(&mut hq(&format!("submit --array 1-{TASKS} --stdout none --stderr none --wait /bin/true")))
}

fn rate(table: &mut Table) {
    let numbers = Vec::from_iter((0..TASKS.parse().unwrap()).map(|number: u32| number.to_string()));
    let round = |_| {
        let rivals = [
            seconds(Command::new("parallel").args(["-j2", "/bin/true", ":::"]).args(&numbers)),
            hyperqueue(),
        ];
        let embedded = seconds(&mut covey(&["run", "--threads", "2", "--array", TASKS, "/bin/true"]));
        let grid = Grid::up(&["--peers", "0"]);
        let _peers = [grid.join("a"), grid.join("b")];
        assert_eq!(grid.get("peer a")["status"]["sandbox"], "Full");
        [rivals, [embedded, seconds(&mut grid.covey(&["run", "--grid", "--array", TASKS, "/bin/true"]))]]
            .concat()
    };
    let rounds = Vec::from_iter((0..RUNS).map(round));
    let [parallel, hq, embedded, grid] =
        [0, 1, 2, 3].map(|at| median(&Vec::from_iter(rounds.iter().map(|round| round[at]))));
    table.note("Seconds of GNU parallel and HyperQueue for 10,000 tasks", format!("{parallel:.2}, {hq:.2}"));
    table.note("Seconds of Covey, embedded and on the grid", format!("{embedded:.2}, {grid:.2}"));
    for (name, ratio, most) in [
        ("Embedded, against HyperQueue", embedded / hq, 0.6),
        ("Embedded, against GNU parallel", embedded / parallel, 0.5),
        ("On the grid with sandboxes, against embedded", grid / embedded, 2.0),
    ] {
        table.row(name, format!("{ratio:.2}"), &most.to_string(), ratio <= most);
    }
}

fn million(table: &mut Table) {
    let grid = Grid::up(&["--peers", "1"]);
    let submit = |tasks: &str| {
        let start = Instant::now();
        run(&mut grid.covey(&[
            "run",
            "--grid",
            "--detach",
            "--name",
            tasks,
            "--array",
            tasks,
            "sh",
            "-c",
            "sleep 999",
        ]))
        .expect(0);
        grid.await_status(&format!("gridjob {tasks}"), |status| {
            status["tasks"].as_u64() == tasks.parse().ok()
        });
        let accepted = start.elapsed().as_secs_f64();
        grid.await_status(&format!("gridjob {tasks}"), |status| status["running"].as_u64() > Some(0));
        let memory = own_memory(grid.pid("control-plane")) as f64 / f64::from(1 << 20);
        grid.ask(&format!("delete gridjob {tasks}"));
        (accepted, memory)
    };
    let [_, (_, small), (accepted, large)] = ["10", "1000", "1000000"].map(submit);
    table.row(
        "Seconds until the hub has a sweep of a million tasks",
        format!("{accepted:.2}"),
        "1",
        accepted <= 1.0,
    );
    table.row(
        "The control plane's MiB with a thousand tasks, and a million",
        format!("{small:.1}, {large:.1}"),
        "under 1 more",
        large < small + 1.0,
    );
}

/// The same programs, built natively and for WASI, on one peer with two threads and sandboxes.
fn wasi(table: &mut Table) {
    let grid = Grid::up(&["--peers", "0"]);
    let mut join =
        covey(&["join", &grid.token(&[]), "--name", "a", "--threads", "2", "--dedicated", "--dir"]);
    let nodelet = Running::start(join.arg(grid.scratch().join("a")));
    grid.await_status("peer a", |status| status["state"] == "Ready");
    let idle = resident_memory(nodelet.pid()) as f64 / 1e6;
    table.row("The idle nodelet's resident MB", format!("{idle:.1}"), "25", idle <= 25.0);
    let builds = |name: &str| {
        let folder = built("covey").ancestors().nth(2).unwrap().join("wasm32-wasip1/release");
        [built(name), folder.join(format!("{name}.wasm"))]
    };
    let modules = ["native", "wasi"];
    for (module, file) in modules.into_iter().zip(builds("examples/queens")) {
        grid.create("Module", module, json!({"application": true})).expect(0);
        run(grid.covey(&["module", "upload", module]).arg(file)).expect(0);
    }
    let queens = |build: usize, size: &str| {
        let (file, step) =
            (grid.scratch().join("job.json"), json!({"module": modules[build], "args": [size]}));
        let metadata = json!({"name": format!("queens-{}", fastrand::u32(..))});
        let job = json!({"apiVersion": "covey.grid/v1", "kind": "GridJob", "metadata": metadata, "spec": {"steps": [step]}});
        std::fs::write(&file, job.to_string()).unwrap();
        seconds(grid.covey(&["run", "--grid", "-f"]).arg(file))
    };
    let short = |build: usize| {
        seconds(
            grid.covey(&["run", "--grid", "--array", TASKS]).arg(&builds("test-task")[build]).arg("nothing"),
        )
    };
    let first = [0, 1].map(|build| queens(build, "1"));
    table.note(
        "Seconds of a first job that does nothing: native, WASI",
        format!("{:.2}, {:.2}", first[0], first[1]),
    );
    let mut compare = |name: &str, most: f64, time: &dyn Fn(usize) -> f64| {
        let rounds = Vec::from_iter((0..RUNS).map(|_| [0, 1].map(time)));
        let [native, wasi] = [0, 1].map(|build| median(&Vec::from_iter(rounds.iter().map(|it| it[build]))));
        let figure = format!("{:.2} ({wasi:.2} s, {native:.2} s)", wasi / native);
        table.row(&format!("{name}: WASI against native"), figure, &most.to_string(), wasi / native <= most);
    };
    compare("14 queens", 1.5, &|build| queens(build, "14"));
    compare("15 queens", 1.5, &|build| queens(build, "15"));
    compare("10,000 short tasks", 2.0, &short);
}
