//! Real tools on the grid: NumPy in an image from a registry, Snakemake, and scikit-learn.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::Instant,
};

use covey_bench::{Table, median};
use covey_e2e::{
    built,
    desk::{ALWAYS, Desk},
    eventually,
    grid::Grid,
    image::{self, Registry, sh},
    process::{Running, run},
    repository,
};

use crate::{RUNS, seconds};

/// Runs a nodelet for which the system's Python is gone.
const WITHOUT_PYTHON: [&str; 6] = [
    "unshare",
    "-rm",
    "sh",
    "-c",
    r#"for it in /usr/bin/python3* /usr/local/bin/python3*; do mount --bind /dev/null "$it"; done 2>/dev/null; exec "$@""#,
    "-",
];
const ROWS: usize = 40;
const STARTS: u32 = 200;

fn join(grid: &Grid, name: &str) -> Desk {
    Desk::join(grid, name, ALWAYS, &["--dedicated", "--threads", "1"], &WITHOUT_PYTHON)
}

fn conda(packages: &[&str]) -> PathBuf {
    let output =
        Command::new(repository().join("scripts/setup")).arg("conda").args(packages).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().into()
}

pub(super) fn images(table: &mut Table) {
    let (registry, prefix) =
        (Registry::start().expect("docker-registry and skopeo"), conda(&["python=3.12", "numpy"]));
    let grid = Grid::up(&["--peers", "0", "--allow-registry", &registry.address]);
    let _desks = ["a", "b"].map(|name| join(&grid, name));
    let covey = |line: &str| {
        let mut command = grid.covey(&["run", "--grid"]);
        command.args(line.split_whitespace()).current_dir(grid.scratch());
        command
    };
    assert_eq!(run(&mut covey("python3 -V")).code, Some(1), "the peers have Python");
    let system = "bring /bin/true $(ldd /bin/true | grep -o '/.*/libc.so' | sed 's/libc.so//' | while read -r at; do \
        ls $at/libm.so.6 $at/libdl.so.2 $at/librt.so.1 $at/libutil.so.1 $at/libpthread.so.0; done)";
    let archive = grid.scratch().join("numpy.tar");
    image::build(
        &archive,
        &["PATH=/opt/env/bin:/bin"],
        &[system, &format!("mkdir opt; cp -a '{}' opt/env", prefix.display())],
    );
    let name = registry.push(&archive, "numpy");
    let rows = String::from_iter((0..ROWS).map(|row| format!("{row};{}\r\n", 10 + row)));
    fs::write(grid.scratch().join("runs.csv"), format!("\u{feff}Runs;\r\n;\r\nseed;matrix size\r\n{rows}"))
        .unwrap();
    let code = "import numpy; print(round(numpy.linalg.norm(numpy.random.default_rng({seed}).random(({matrix size},) * 2)), 6))";
    let sweep = |command: &mut Command| {
        run(command.args(["-k", "--each-row", "runs.csv", "python", "-c", code])).expect(0).out.clone()
    };
    let here = sweep(covey_e2e::covey(&["run", "--python-env"]).arg(&prefix).current_dir(grid.scratch()));
    for (what, command) in [
        ("an image", &mut covey(&format!("--image {name}"))),
        ("a conda prefix", covey("--python-env").arg(&prefix)),
    ] {
        let same = sweep(command).lines().zip(here.lines()).filter(|(there, here)| there == here).count();
        table.row(
            &format!("Rows of a NumPy sweep in {what} that give the local result"),
            format!("{same} of {ROWS}"),
            "all",
            same == ROWS,
        );
    }
    let asked = ["manifests", "blobs"].map(|kind| registry.requests(kind));
    table.row(
        "Requests to the registry for the manifest, and for its three blobs",
        format!("{asked:?}"),
        "[1, 3]",
        asked == [1, 3],
    );

    let extra = |tasks: u32| {
        let flags = [String::new(), format!("--image {name}")];
        let rounds = Vec::from_iter((0..RUNS).map(|_| {
            flags.each_ref().map(|it| seconds(&mut covey(&format!("{it} --array {tasks} /bin/true"))))
        }));
        let [plain, image] = [0, 1].map(|at| median(&Vec::from_iter(rounds.iter().map(|round| round[at]))));
        1e3 * (image - plain) / f64::from(tasks.div_ceil(2))
    };
    table.note(
        "Milliseconds that the cached image adds to a whole job of one task",
        format!("{:.1}", extra(1)),
    );
    let each = extra(STARTS);
    table.row("Milliseconds that it adds to each task's start", format!("{each:.1}"), "50", each <= 50.0);
}

const SNAKEFILE: &str = r#"
rule all:
    input: "total.txt"

rule square:
    output: "squares/{n}.txt"
    log: "logs/{n}.log"
    shell: "echo $(( {wildcards.n} * {wildcards.n} )) > {output} 2> {log}"

rule scale:
    input: "squares/{n}.txt", "factor.txt"
    output: "scaled/{n}.txt"
    run:
        square, factor = (int(open(path).read()) for path in input)
        open(output[0], "w").write(f"{square * factor}\n")

rule total:
    input: expand("scaled/{n}.txt", n=range(100))
    output: "total.txt"
    shell: "awk '{{ sum += $1 }} END {{ print sum }}' {input} > {output}"
"#;

const SEARCH: &str = r#"
import covey, joblib
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

def search(n_jobs):
    found = GridSearchCV(SVC(), {"C": [0.1, 1, 10], "gamma": [1e-2, 1e-3, 1e-4]}, n_jobs=n_jobs)
    found.fit(*load_digits(return_X_y=True))
    return found.best_params_, list(found.cv_results_["mean_test_score"])

covey.register_with_joblib()
with joblib.parallel_config(backend="covey"):
    there = search(-1)
print(there == search(1))
"#;

/// A virtualenv with this checkout's package and the tools.
fn virtualenv() -> PathBuf {
    let (folder, release) = (built("covey").with_file_name("tools-venv"), built("covey").with_file_name(""));
    let (shown, package) = (folder.display(), repository().join("python"));
    let pip = format!("'{shown}/bin/pip' install --quiet --disable-pip-version-check");
    sh(
        &release,
        &format!("[ -d '{shown}' ] || python3 -m venv '{shown}'; {pip} snakemake scikit-learn cloudpickle"),
    );
    // The program is left out of the wheel, which tasks would otherwise get too.
    sh(
        &release,
        &format!(
            "mkdir -p tools-wheel/lib; cp lib/libcovey.so tools-wheel/lib; COVEY_BUILD=$PWD/tools-wheel {pip} --force-reinstall --no-deps '{}'",
            package.display()
        ),
    );
    folder
}

/// Runs the command to its end. A nodelet is killed once tasks have succeeded. Returns the output, and the jobs' number.
fn with_a_kill(grid: &Grid, mut desk: Desk, mut command: Command, folder: &Path) -> (String, usize) {
    command.env("KUBECONFIG", grid.folder().join("kubeconfig")).env("COVEY_PROGRAM", built("covey"));
    let running = Running::start(command.current_dir(folder));
    let count = |field: &str| {
        let counts = grid.ask(&format!("get gridjobs -o jsonpath={{.items[*].status.{field}}}"));
        counts.split_whitespace().map(|it| it.parse::<u32>().unwrap()).sum::<u32>()
    };
    eventually("tasks on both peers", || (count("succeeded") >= 5 && count("running") >= 2).then_some(()));
    desk.nodelet.kill();
    let _again = join(grid, &format!("new-{}", fastrand::u16(..)));
    while covey_e2e::process::is_alive(running.pid()) {
        std::thread::sleep(std::time::Duration::from_millis(200));
    }
    // The jobs are deleted by now, but their events are not.
    let uids =
        "get events --field-selector involvedObject.kind=GridJob -o jsonpath={.items[*].involvedObject.uid}";
    let jobs = BTreeSet::from_iter(grid.ask(uids).split_whitespace().map(String::from)).len();
    grid.ask("delete events --all");
    (running.wait().expect(0).out.clone(), jobs)
}

pub(super) fn python(table: &mut Table) {
    let (bin, grid, folder) =
        (virtualenv().join("bin"), Grid::up(&["--peers", "0"]), tempfile::tempdir().unwrap());
    let (_desk, folder) = (join(&grid, "a"), folder.path());
    for (name, text) in [("Snakefile", SNAKEFILE), ("factor.txt", "3"), ("search.py", SEARCH)] {
        fs::write(folder.join(name), text).unwrap();
    }
    let (mut snakemake, start) = (Command::new(bin.join("snakemake")), Instant::now());
    snakemake.args(["--executor", "covey", "--jobs", "200"]);
    let (_, jobs) = with_a_kill(&grid, join(&grid, "b"), snakemake, folder);
    let (total, expected) =
        (fs::read_to_string(folder.join("total.txt")).unwrap(), (0..100).map(|n| 3 * n * n).sum::<u32>());
    table.row(
        "Snakemake's 201 jobs, with a nodelet killed, give",
        total.trim().into(),
        &expected.to_string(),
        total.trim() == expected.to_string(),
    );
    table.note("Their seconds, and their GridJobs", format!("{:.0}, {jobs}", start.elapsed().as_secs_f64()));

    let mut search = Command::new(bin.join("python"));
    search.arg("search.py");
    let (same, jobs) = with_a_kill(&grid, join(&grid, "c"), search, folder);
    table.row(
        "GridSearchCV, with a nodelet killed, gives its local scores",
        same.trim().into(),
        "True",
        same == "True\n",
    );
    table.note("The GridJobs of its 45 fits", jobs.to_string());
}
