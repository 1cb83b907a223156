//! C programs under `covey cc`, against the same programs under `cc`.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use covey_e2e::{
    covey, eventually,
    grid::Grid,
    process::{Ran, Running, run},
    repository, skip_uninstalled,
};
use tempfile::TempDir;

const EXAMPLES: [(&str, &str); 3] = [("matrices", ""), ("black_scholes", "3"), ("tiles", "2")];

fn example(name: &str) -> PathBuf {
    repository().join(format!("examples/c/{name}.c"))
}

/// Builds the source both ways, as `plain` and `marked` in a new folder.
fn build(source: &Path, flags: &[&str]) -> TempDir {
    let folder = TempDir::with_prefix("covey \"cc\", é ").unwrap();
    let builders = [(Command::new("cc"), "plain", &[][..]), (covey(&["cc"]), "marked", flags)];
    for (mut builder, name, flags) in builders {
        run(builder.args(flags).arg("-O2").arg(source).args(["-lm", "-o", name]).current_dir(folder.path()))
            .expect(0);
    }
    folder
}

/// It writes its output into a file beside it.
fn program(folder: &TempDir, name: &str, argument: &str) -> Command {
    let mut command = Command::new("sh");
    command
        .args(["-c", &format!("exec ./{name} {argument} > {name}.out")])
        .current_dir(folder.path())
        .env_remove("COVEY_GRID");
    command
}

#[track_caller]
fn assert_as_plain(folder: &TempDir, argument: &str, marked: &Ran) {
    let plain = run(&mut program(folder, "plain", argument));
    assert_eq!((marked.code, &*marked.err), (plain.code, ""));
    let [plain, marked] = ["plain.out", "marked.out"].map(|name| fs::read(folder.path().join(name)).unwrap());
    assert!(
        plain.len() > 5 && plain == marked,
        "{:.2000}\n{:.2000}",
        String::from_utf8_lossy(&plain),
        String::from_utf8_lossy(&marked)
    );
}

fn check(source: &Path, flags: &[&str], argument: &str) {
    let folder = build(source, flags);
    assert_as_plain(&folder, argument, &run(&mut program(&folder, "marked", argument)));
}

/// Builds files with these texts, and runs the program if that works.
fn try_files(flags: &[&str], texts: &[&str]) -> Ran {
    let (folder, names) = (TempDir::new().unwrap(), &["a.c", "b.c"][..texts.len()]);
    names.iter().zip(texts).for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    let built = run(covey(&["cc"]).args(flags).args(names).current_dir(folder.path()));
    if built.code == Some(0) { run(&mut Command::new(folder.path().join("a.out"))) } else { built }
}

#[test]
fn a_marked_program_prints_what_the_sequential_one_does() {
    let hazards = repository().join("e2e/tests/e2e/marked_calls/hazards.c");
    check(&hazards, &[], "");
    EXAMPLES.iter().for_each(|(name, argument)| check(&example(name), &[], argument));
    let main = "\u{feff}#include <stdio.h>\r\nint next(int);\r\nint main(void) {\r\n  static int x[1001];\r\n  for (int i = 0; i < 1000; i++)\r\n\
        # pragma mCluster\r\n    x[i] = next(i);\r\n  printf(\"%d\", x[999]);\r\n}\r\n";
    assert_eq!(
        try_files(&[], &[main, "static const int step = 2; int next(int x) { return x + step; }"])
            .expect(0)
            .out,
        "1001"
    );

    if !Path::new("/usr/lib/wasm32-wasi/libc.a").exists() {
        return skip_uninstalled(
            "covey cc with Clang and for WASI",
            "Debian's clang and wasi-libc are missing",
        );
    }
    check(&hazards, &["--cc=clang", "--wasi"], "");
    let long = "long f(long x) { return x; }\nint main(void) {\n#pragma mCluster\nf(1); }";
    try_files(&["--wasi"], &[long]).expect_error("has 8 bytes in the program and 4 in WebAssembly");
}

#[test]
fn what_could_give_another_result_is_refused_with_its_line() {
    let head =
        "#include <stdio.h>\n#include <stdlib.h>\nint g, *h; struct s { char *p; } s; void other(void);\n";
    for (function, pragma, call, cause) in [
        (
            "void f(int *a) { *a = 1; }",
            "output(int *h)",
            "f(h);",
            "a.c:6: argument 1 of f has a size that cannot be known",
        ),
        (
            "int *f(void) { return 0; }",
            "output(int *h)",
            "h = f();",
            "a.c:6: the result has a size that cannot be known",
        ),
        (
            "void f(int *a) { *a = 1; }",
            "",
            "f(h);",
            "a.c:6: argument 1 of f is a pointer, so the pragma must list it",
        ),
        ("void f(int a) {}", "output(int *c, 1)", "f(1);", "a.c:6: the pragma names c, which is neither"),
        ("void f(int a) {}", "inputs(int *c, 1)", "f(1);", "a.c:6: inputs is neither input nor output"),
        ("void f(int a) {}", "input(c, 1)", "f(1);", "a.c:6: c is neither a buffer with its type"),
        (
            "void f(char *a) {}",
            "input(char *s.p, 1)",
            "f(s.p);",
            "a.c:6: char *s.p has a member: name it by itself, as p",
        ),
        ("void f(int *a) {}", "input(char *h, 4)", "f(h);", "the pragma gives h another type"),
        ("void f(int a[]) {}", "output(double *a, 4)", "f(h);", "the pragma gives a another type"),
        ("int *f(void) { return 0; }", "output(short *h, 4)", "h = f();", "the pragma gives h another type"),
        ("void f(struct s a) {}", "", "f(s);", "a.c:6: argument 1 of f holds pointers"),
        (
            "int f(void) { return 1; }",
            "",
            "int x = f();",
            "a.c:7: a pragma must stand in a function, right before",
        ),
        (
            "int e(void) { return g; } int f(void) { return e(); }",
            "",
            "f();",
            "a.c:4: e, which the marked function f uses, touches the mutable global g",
        ),
        (
            "int f(void) { static int n; return n++; }",
            "",
            "f();",
            "a.c:4: the marked function f has a static variable",
        ),
        ("int f(void) { return rand(); }", "", "f();", "a.c:4: the marked function f calls rand"),
        ("void f(void) { other(); }", "", "f();", "calls other, which these files do not define"),
        (
            "void f(int *a) { *a = 1; }",
            "input(int *g)",
            "f(&g);",
            "a.c:6: the marked call failed: it wrote to argument 1 outside",
        ),
        ("void f(int *a) { a[1] = 1; }", "output(int *g)", "f(&g);", "it wrote to argument 1 outside"),
        ("void f(int *a) {}", "input(int *g, -1)", "f(&g);", "a.c:6: the size of argument 1 is negative"),
        ("int f(void) { return 300; }", "", "g = (char)f();", "a.c:6: the result must be assigned as it is"),
        ("void f(int *a, int *b) {}", "input(int *h, 2)", "f(h, h + 2);", "argument 2 of f is a pointer"),
        ("void f(void) { abort(); }", "", "f();", "a.c:6: the marked call failed: signal 6"),
    ] {
        let text = format!("{head}{function}\nint main(void) {{\n#pragma mCluster {pragma}\n{call}\n}}\n");
        try_files(&[], &[&text]).expect_error(cause);
    }
    let misspelt = "void f(int *a) {}\nint main(void) { int a;\n#pragma mClustr output (int *a)\nf(&a); }";
    try_files(&[], &[misspelt]).expect_error("a.c:3: mClustr output is neither input nor output");
    try_files(&["-c"], &[""]).expect_error("builds a whole program");
}

#[test]
fn on_a_grid_programs_outlast_a_nodelet_and_a_leader_and_leave_no_job() {
    let grid = Grid::up(&["--peers", "0"]);
    let (_replica, _) = grid.add_replica(&mut grid.replica_command());
    let (mut doomed, _other) = (grid.join("a"), grid.join("b"));
    let examples = [("matrices", ""), ("black_scholes", "500"), ("tiles", "20")]
        .map(|(name, argument)| (build(&example(name), &[]), argument));
    let start = |(folder, argument): &(TempDir, &str)| {
        Running::start(
            program(folder, "marked", argument)
                .env("COVEY_GRID", "1")
                .env("KUBECONFIG", grid.folder().join("kubeconfig")),
        )
    };
    let programs = examples.each_ref().map(start);
    let is_midway = || {
        let jobs = grid.get("gridjobs")["items"].take();
        jobs.as_array()?
            .iter()
            .any(|job| (9..90).contains(&job["status"]["succeeded"].as_i64().unwrap_or(0)))
            .then_some(())
    };
    eventually("some results", is_midway);
    doomed.kill();
    grid.kill("control-plane");
    for ((folder, argument), running) in examples.iter().zip(programs) {
        // A wait is mentioned on standard error.
        assert_as_plain(folder, argument, &Ran { err: String::new(), ..running.wait() });
    }
    assert_eq!(grid.ask("get gridjobs -o name"), "");

    let mut killed = start(&examples[1]);
    eventually("its job", || (!grid.ask("get gridjobs -o name").is_empty()).then_some(()));
    killed.kill();
    eventually("its job to go", || grid.ask("get gridjobs -o name").is_empty().then_some(()));
}
