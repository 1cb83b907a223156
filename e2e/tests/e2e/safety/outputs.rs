//! No file is lost.

use std::fs;

use covey_e2e::formula::Formula;

use super::{Folder, files_in};

#[test]
fn no_output_replaces_a_formula_an_input_or_another_output() {
    let text = Formula::pigeonhole(3).text();
    let files = [
        ("f.cnf", &*text),
        ("other.cnf", &text),
        ("other", &text),
        ("f.csv", &text),
        ("bare.cnf", "1 2 0\n"),
    ];
    let folder = Folder::with(&files);
    std::os::unix::fs::symlink("o", folder.path("link")).unwrap();
    for (flags, cause) in [
        ("--cube-report other.cnf", "holds a formula"),
        ("--open-cubes other", "holds a formula"),
        ("--open-cubes bare.cnf", "holds a formula"),
        ("--proof o --cube-report o", "a file each"),
        ("--proof o --open-cubes ./link", "a file each"),
        ("--proof o --proof-by-cubes --cube-report o.cover", "a file each"),
        ("f.csv --report f.csv", "is an input"),
        ("--report f.csv", "holds a formula"),
    ] {
        folder.covey(&format!("solve f.cnf {flags}")).expect_error(cause);
    }
    let redirected = folder
        .command("solve f.cnf --proof out")
        .stdout(fs::File::create(folder.path("out")).unwrap())
        .output();
    assert!(String::from_utf8_lossy(&redirected.unwrap().stderr).contains("own output"));
    let mut job = folder.command("run --output out -- cp /dev/null out");
    assert_eq!(
        job.stdout(fs::File::create(folder.path("out")).unwrap()).output().unwrap().status.code(),
        Some(1)
    );
    assert!(folder.path("out.task-1").exists());
    assert!(files.iter().all(|(name, text)| folder.read(name) == *text));
}

#[test]
fn a_sweep_whose_tasks_would_write_one_file_is_refused() {
    let folder = Folder::with(&[]);
    let ran = folder
        .script("run --param a=1,2 --param b=x,y --output res/{a}.txt", "mkdir res; echo {b} > res/{a}.txt");
    ran.expect_error("would both write \"res/1.txt\"");
}

#[test]
fn a_clash_that_shows_only_in_the_results_keeps_both_files_and_fails() {
    let folder = Folder::with(&[]);
    let ran = folder
        .script("run --param a=1 --param b=x,y --output res/{a}/", "mkdir -p res/1; echo {b} > res/1/f");
    ran.expect_error("is kept as \"res/1/f.task-2\"");
    assert_eq!([folder.read("res/1/f"), folder.read("res/1/f.task-2")], ["x\n", "y\n"]);
}

#[test]
fn links_that_stay_inside_an_output_come_back() {
    let folder = Folder::with(&[]);
    let script = "mkdir -p out/a; echo hi > out/a/f; ln -s a/f out/latest; ln -s /etc/passwd out/outside";
    let ran = folder.script("run --output out", script);
    assert!(ran.expect(0).err.contains("left out \"out/outside\""), "{ran:#?}");
    assert_eq!(fs::read_link(folder.path("out/latest")).unwrap().to_str(), Some("a/f"));
    assert!(folder.read("out/latest") == "hi\n" && !folder.path("out/outside").exists());
}

#[test]
fn what_a_failed_task_wrote_is_kept_apart() {
    let folder = Folder::with(&[]);
    let script = "echo {} > {}.log; case {} in 2) exit 1;; 3) sleep 99;; esac";
    folder
        .script("run -j 3 --array 3 --retries 0 --timeout 2 --output {}.log", script)
        .expect_error("covey-failed");
    let read = ["1.log", "covey-failed/2/2.log", "covey-failed/3/3.log"].map(|name| folder.read(name));
    assert!(read == ["1\n", "2\n", "3\n"] && !folder.path("2.log").exists());

    // A log need not be an output, and one failure's does not replace another's. Inputs stay behind.
    for text in ["first", "second"] {
        folder.script("run --input 1.log", &format!("mkdir logs; echo {text} > logs/why; exit 1")).expect(1);
    }
    assert_eq!(files_in(&folder.path("covey-failed")), [folder.path("covey-failed/1/logs/why")]);
    let read =
        ["covey-earlier/covey-failed/1/logs/why", "covey-failed/1/logs/why"].map(|name| folder.read(name));
    assert_eq!(read, ["first\n", "second\n"]);
}

#[test]
fn an_earlier_jobs_outputs_are_not_left_among_the_new_ones() {
    let folder = Folder::with(&[]);
    let sweep =
        |size: u32| folder.script(&format!("run --array {size} --output out"), &format!("echo {size} > out"));
    sweep(3).expect(0);
    folder.write("out/mine", "");
    assert!(sweep(2).expect(0).err.contains("covey-earlier"));
    assert_eq!(files_in(&folder.path("out")), ["out/1", "out/2", "out/mine"].map(|name| folder.path(name)));
    assert_eq!([folder.read("out/2"), folder.read("covey-earlier/out/3")], ["2\n", "3\n"]);

    _ = [3, 2].map(|size| {
        folder.script(&format!("run --array {size} --output {{}}.log"), "touch {}.log").expect(0).code
    });
    assert!(!folder.path("3.log").exists() && folder.path("covey-earlier/3.log").exists());

    // A job that fails leaves its own input where it is.
    folder.script("run --output db", "echo 1 > db").expect(0);
    folder.script("run --input db --output db", "exit 1").expect(1);
    assert_eq!(folder.read("db"), "1\n");

    // Results under other values of a parameter stay, and are named.
    let by_value =
        |value: &str| folder.script(&format!("run --param a={value} --output {{a}}.txt"), "touch {a}.txt");
    by_value("x").expect(0);
    assert!(by_value("y").expect(0).err.contains("\"x.txt\"") && folder.path("x.txt").exists());
}
