//! `covey run` in the embedded mode.

use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt, path::Path, process::Command};

use covey_e2e::{
    built, covey, eventually,
    process::{Ran, Running, descendants, feed, is_alive, run, signal},
    repository,
};
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

/// `flags` is split at its spaces.
fn command(folder: &Path, flags: &str, words: &[&str]) -> Command {
    let mut command = covey(&["run"]);
    command.args(flags.split_whitespace()).args(words.first().map(|_| "--")).args(words).current_dir(folder);
    command
}

fn shell(flags: &str, script: &str) -> Ran {
    run(&mut command(TempDir::new().unwrap().path(), flags, &["sh", "-c", script, "sh", "{}"]))
}

pub fn manifest(folder: &Path, flags: &str, spec: Value) -> Ran {
    let job =
        json!({"apiVersion": "covey.grid/v1", "kind": "GridJob", "metadata": {"name": "test"}, "spec": spec});
    feed(&mut command(folder, &format!("-f - {flags}"), &[]), job.to_string())
}

/// Some columns of a table whose cells hold no commas.
pub fn columns(csv: &str, names: &[&str]) -> Vec<String> {
    let mut rows = csv.lines().map(|line| Vec::from_iter(line.split(',')));
    let header = rows.next().unwrap();
    let places = Vec::from_iter(names.iter().map(|name| header.iter().position(|it| it == name).unwrap()));
    rows.map(|row| Vec::from_iter(places.iter().map(|at| row[*at])).join(" ")).collect()
}

#[test]
fn each_combination_runs_once_and_its_output_is_whole() {
    let ran = shell("--param a=x,y --array 2 -k", "echo {a}{array}; seq 50000; echo {index} >&2");
    let numbers = String::from_iter((1..=50_000).map(|number| format!("{number}\n")));
    assert!(ran.expect(0).out == ["x1", "y1", "x2", "y2"].map(|name| format!("{name}\n{numbers}")).concat());
    assert_eq!(ran.err, "1\n2\n3\n4\n");
    assert_eq!(
        shell("--array 300 --peers 3 --collect=md5sum", "echo $1").out,
        shell("", "seq 300 | md5sum").out
    );
}

#[test]
fn names_and_lines_stay_text() {
    let folder = TempDir::new().unwrap();
    let names = ["$(touch x).txt", "-n.txt", "a 'b' \"c\" {}.txt", "данные.txt"];
    names.iter().for_each(|name| fs::write(folder.path().join(name), format!("{name}\n")).unwrap());
    let all = names.map(|name| format!("{name}\n")).concat();
    assert_eq!(run(&mut command(folder.path(), "-k --each *.txt", &["cat"])).expect(0).out, all);
    run(&mut command(folder.path(), "--each *.txt --output {}.copy --dir out", &["cp", "{}", "{}.copy"]))
        .expect(0);
    assert_eq!(
        names
            .map(|name| fs::read_to_string(folder.path().join(format!("out/{name}.copy"))).unwrap())
            .concat(),
        all
    );
    let windows = Vec::from_iter(
        format!("\u{feff}{}", all.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes),
    );
    assert_eq!(
        feed(&mut command(folder.path(), "-k --each-line -", &["printf", "%s\\n"]), windows).expect(0).out,
        all
    );
}

#[test]
fn timeouts_memory_and_failures_are_told_apart() {
    let script =
        "case $1 in 1) exit 10;; 2) exit 3;; 3) sleep 999;; 4) tail /dev/zero;; 5) kill -9 $$;; esac";
    let ran = shell("--array 5 --timeout 5 --memory-limit 50Mi --success-codes 10,20 --csv", script);
    let expected = ["Succeeded 10", "Failed 3", "TimedOut 137", "OutOfMemory 137", "Failed 137"];
    assert_eq!(columns(&ran.expect(1).out, &["verdict", "exit_code"]), expected);
    assert!(ran.err.contains("4 of 5 tasks failed"), "{ran:?}");
    run(&mut command(Path::new("/"), "", &["no such"])).expect_error("no program \"no such\"");
}

#[test]
fn a_failure_is_retried_and_a_stop_code_ends_the_job() {
    let ran = shell("--retries 5 --csv", "echo >> tries; test $(wc -l < tries) = 3");
    assert_eq!(columns(&ran.expect(0).out, &["verdict", "attempts"]), ["Succeeded 3"]);
    let ran =
        shell("--array 1000000 --stop-codes 10 -j 2", "test $1 = 2 && echo found && exit 10; sleep 999");
    assert_eq!(ran.expect(0).out, "found\n");
}

#[test]
fn only_runs_that_agree_are_accepted() {
    let ran = shell("--array 2 --redundancy 3 --peers 3 --csv", "test $1 = 1 || echo $$");
    assert_eq!(columns(&ran.expect(1).out, &["verdict"]), ["Succeeded", "Disagreed"]);
}

#[test]
fn no_output_leaves_its_folder() {
    shell("--output ../x", "true").expect_error("leaves the task's folder");
    shell("--output {} --param p=../x", "true").expect_error("leaves the task's folder");
    shell("--output x/passwd", "rmdir x; ln -s /etc x").expect_error("link that leaves");
    shell("--output x", "true").expect_error("was not written");
}

#[test]
fn a_killed_command_leaves_no_task_behind() {
    for how in [Signal::INT, Signal::KILL] {
        let folder = TempDir::new().unwrap();
        let running =
            Running::start(&mut command(folder.path(), "", &["sh", "-c", "sleep 999 & touch begun; wait"]));
        eventually("the task", || folder.path().join("begun").exists().then_some(()));
        let processes = descendants(running.pid());
        signal(running.pid(), how);
        running.wait();
        eventually("the processes to end", || (!processes.iter().any(|pid| is_alive(*pid))).then_some(()));
    }
}

#[test]
fn the_examples_run_as_they_are() {
    let folder = TempDir::new().unwrap();
    let example =
        |name: &str| fs::read_to_string(repository().join(format!("examples/{name}.yaml"))).unwrap();
    let output = |text: String| feed(&mut command(folder.path(), "-f -", &[]), text).expect(0).out.clone();
    assert_eq!(output(format!("\u{feff}{}", example("matrix").replace('\n', "\r\n"))), "1 2\n3 4\n");
    assert_eq!(fs::read_to_string(folder.path().join("c")).unwrap(), "31 62\n93 124\n");
    assert_eq!(output(example("sweep")).lines().count(), 6);
    let module = format!("--peers 2 --module golomb={}", built("examples/golomb").display());
    assert_eq!(
        manifest(folder.path(), &module, json!({"steps": [{"module": "golomb", "args": ["10"]}]}))
            .expect(0)
            .out,
        "55\n"
    );
    manifest(folder.path(), &module, json!({"steps": [{"module": "golomb"}]}))
        .expect_error("give the number of marks");
    manifest(folder.path(), "", json!({"steps": [{"comand": ["true"]}]}))
        .expect_error("no field spec.steps[0].comand");
}

#[test]
fn a_script_uses_every_operation_of_a_space() {
    let master = r#"
        set -e
        covey space out door open
        covey space in nothing 2>&1 | grep -q 'checkpoint first'
        covey space out --space inner secret 7
        covey space out link inner
        covey checkpoint
        covey space rm-out --now door open -- door shut
        for n in 1 2 3; do covey space eval --now square $n; done
        covey space in --min 3 square '?' | sort
        covey space rd door '?'
        covey space rm --space "$(covey space attach link '?')" secret '?'
        covey space rd --timeout 0.1 --space inner secret '?' || echo $?
    "#;
    let steps = json!([
        {"command": ["sh", "-c", master], "space": true, "needs": {"cores": 0}},
        {"name": "square", "command": ["sh", "-c", "covey space out square $(($1 * $1))", "sh"], "spawned": true},
    ]);
    let ran = manifest(TempDir::new().unwrap().path(), "-j 1", json!({"steps": steps}));
    assert_eq!(ran.expect(0).out, "1\nsquare\t1\nsquare\t4\nsquare\t9\ndoor\tshut\n1\n3\n");
}

#[test]
fn tasks_match_by_conditions_wait_for_more_and_have_spaces_of_their_own() {
    let master = r#"
        set -e
        for n in 9 10 11; do covey space out --own --now number $n; done
        covey space rd --own --max 9 --where '#2 >= 10' number '?'
        covey space rd --own --where '#3 == 1' number '?' 2>&1 || true
        covey space rd --timeout 0 number '?' || echo "private $?"
        for n in 1 2; do covey space eval --now child $n; done
        covey space rm --own --max 2 --wait-for-max --timeout 10m done '?'
        covey space rm --own --max 4 --wait-for-max --timeout 0.2 number '?'
        covey space out --parent --now shared 1 && covey space rd shared '?'
    "#;
    let child = "covey space rd --own --timeout 0 number '?' || covey space out --parent done $1";
    let steps = json!([
        {"command": ["sh", "-c", master], "space": true, "needs": {"cores": 0}},
        {"name": "child", "command": ["sh", "-c", child, "sh"], "spawned": true},
    ]);
    let ran = manifest(TempDir::new().unwrap().path(), "-j 1", json!({"steps": steps}));
    let refusal = "error: the condition names #3, but fields count from #1 and the template has 2";
    assert_eq!(ran.expect(0).out, format!("number\t10\nnumber\t11\n{refusal}\nprivate 3\n2\n3\nshared\t1\n"));
}

#[test]
fn a_checkpoint_that_is_not_waited_for_commits_only_what_came_before_it() {
    let script = r#"
        cd "$COVEY_CHECKPOINT"
        [ -e state ] && { cat link; covey space rd --max 99 put '?' | wc -l; exit; }
        ln -s state link
        for n in $(seq 20); do echo $n > state; [ $((n % 5)) != 0 ] || covey space out put $n; covey checkpoint --no-wait; done
        echo torn > state; covey space out put late; exit 1
    "#;
    assert_eq!(shell("--space --retries 1", script).expect(0).out, "20\n4\n");
}

#[test]
fn several_programs_run_over_one_input() {
    let folder = TempDir::new().unwrap();
    let setup = "echo text > input; for name in cat rev; do cp $(command -v $name) own-$name; done";
    run(Command::new("sh").args(["-c", setup]).current_dir(folder.path())).expect(0);
    let ran =
        run(&mut command(folder.path(), "-k --input input --param p=./own-cat,./own-rev", &["{p}", "input"]));
    assert_eq!(ran.expect(0).out, "text\ntxet\n");
    let step = json!({"command": ["cat"], "array": 2, "stdin": "parts/{}"});
    let spec = json!({"files": [{"name": "parts/1", "inline": ""}], "steps": [step]});
    manifest(folder.path(), "", spec).expect_error("nothing provides the input \"parts/2\"");
}

#[test]
fn patterns_match_names_in_any_encoding_and_likely_slips_are_pointed_out() {
    let folder = TempDir::new().unwrap();
    fs::create_dir_all(folder.path().join("in/deep")).unwrap();
    for (name, text) in
        [(&b"in/caf\xe9.txt"[..], "a"), (b"in/deep/x.txt", "b"), (b"in/x.txt", "c"), (b"in/.x.txt", "d")]
    {
        fs::write(folder.path().join(OsStr::from_bytes(name)), text).unwrap();
    }
    let covey = |flags: &str, words: &[&str]| run(&mut command(folder.path(), flags, words));
    assert_eq!(covey("-k --each in/**/*.txt", &["cat"]).expect(0).out, "abc");
    assert_eq!(
        covey("-k --output none{index} --each ./in/*.txt", &["sh", "-c", "tee none{index} <{}"])
            .expect(0)
            .out,
        "ac"
    );
    assert!(
        covey("--each in/**/x.txt --output {/}", &["cp", "{}", "{/}"])
            .err
            .contains("tasks 1 and 2 would both write")
    );
    assert_eq!(
        run(&mut command(&folder.path().join("in/deep"), "--input ../x.txt", &["cat", "../x.txt"])).out,
        "c"
    );
    covey("", &["echo", ":::", "a"]).expect_error("--param x=a,b");
    assert!(covey("--param size=1", &["echo", "{szie}"]).err.contains("Nothing uses the parameter size"));
}

#[test]
fn ctrl_c_keeps_the_files_of_finished_tasks() {
    let folder = TempDir::new().unwrap();
    let script = "[ {} = 1 ] || sleep 999; echo done | tee out{}";
    let running =
        Running::start(&mut command(folder.path(), "-j2 --array 2 --output out{}", &["sh", "-c", script]));
    eventually("the first task", || running.said()[0].contains("done").then_some(()));
    signal(running.pid(), Signal::INT);
    running.wait().expect(130);
    assert_eq!(fs::read_to_string(folder.path().join("out1")).unwrap(), "done\n");
}

#[test]
fn without_a_grid_a_program_is_found_on_the_users_own_path() {
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink("/bin/echo", folder.path().join("greet")).unwrap();
    let ran = run(covey_e2e::covey(&["run", "greet", "hello"]).env("PATH", folder.path()));
    assert_eq!(ran.expect(0).out, "hello\n");
}
