//! The embedded mode.

use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt, process::Command};

use covey_e2e::{
    covey, eventually,
    formula::Formula,
    process::{Running, feed, is_alive, run, signal, solving_workers},
};
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

/// Starts on a formula that never ends, and returns once `workers` are at it.
fn start_endless(scratch: &TempDir, flags: &[&str], workers: usize) -> (Running, Vec<u32>) {
    let file = Formula::endless().save(scratch.path(), "endless.cnf");
    let solve = Running::start(covey(&["solve"]).args(flags).arg(file).env("TMPDIR", scratch.path()));
    eventually("workers", || (solving_workers(solve.pid()).len() == workers).then_some(()));
    let all = covey_e2e::process::descendants(solve.pid());
    (solve, all)
}

#[test]
fn each_strategy_answers_on_threads_and_on_peers() {
    let (sat, unsat) = (Formula::planted(250, 1050, 1), Formula::pigeonhole(7));
    for strategy in ["Auto", "Portfolio", "Split"] {
        for shape in [&["--threads", "4"][..], &["--peers", "3", "--threads", "1"]] {
            let solve = |formula: &Formula| {
                feed(covey(&["solve", "-", "--strategy", strategy]).args(shape), formula.text())
            };
            sat.assert_model(&solve(&sat));
            solve(&unsat).expect_unsat();
        }
    }
}

#[test]
fn odd_formulas_get_their_answers() {
    let solve = |text: &str, strategy| feed(&mut covey(&["solve", "--strategy", strategy]), text);
    for strategy in ["Portfolio", "Split"] {
        assert_eq!(
            solve("p cnf 0 0\n", strategy).expect(10).answer(),
            "c model checked\ns SATISFIABLE\nv 0\n"
        );
        assert_eq!(
            solve("p cnf 4 3\n2 2 0 3 -3 0 -3 0", strategy).expect(10).answer(),
            "c model checked\ns SATISFIABLE\nv -1 2 -3 -4 0\n"
        );
        solve("p cnf 1 2\n1 0\n0\n", strategy).expect_unsat();
    }
}

#[test]
fn memory_follows_the_variables_used() {
    // A core sized by the largest number would need tens of gigabytes.
    let solve = covey(&[]);
    let mut limited = Command::new("sh");
    limited.args(["-c", "ulimit -d 1000000 && exec \"$0\" solve --threads 2"]).arg(solve.get_program());
    feed(&mut limited, "p cnf 268435455 3\n268435455 7 0\n-7 0\n-268435455 0\n").expect_unsat();
}

#[test]
fn a_windows_file_with_an_odd_name_gives_the_clean_result() {
    let (scratch, formula) = (TempDir::new().unwrap(), Formula::planted(50, 200, 2));
    let text = format!("\u{feff}{}", formula.text().replace('\n', "\r\n"));
    let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let archive = liblzma::encode_all(&utf16[..], 1).unwrap();
    for name in [&b"-my \"formula\" $(x) \xe5\xbc\x8f.CNF.gz"[..], b"latin\xe9\n.txt"].map(OsStr::from_bytes)
    {
        fs::write(scratch.path().join(name), &archive).unwrap();
        formula.assert_model(&run(covey(&["solve", "--"]).arg(name).current_dir(scratch.path())));
    }
}

#[test]
fn bad_input_names_its_cause_and_prints_no_answer() {
    let wrong = "p cnf 2 1\n1 0\n-1 0\n";
    let refused = feed(&mut covey(&["solve"]), wrong);
    refused.expect_error("line 1: the header declares 1 clauses, but the file has 2");
    assert_eq!(refused.out, "");
    feed(&mut covey(&["solve", "--relaxed"]), wrong).expect_unsat();
    let archive = zstd::encode_all(Formula::pigeonhole(5).text().as_bytes(), 1).unwrap();
    feed(&mut covey(&["solve", "--relaxed"]), &archive[..archive.len() - 2]).expect_error("truncated");
    run(&mut covey(&["solve", "/no/such.cnf"])).expect_error("/no/such.cnf: No such file");
    run(&mut covey(&["solve", "/dev/zero"])).expect_error("not text");
}

#[test]
fn json_carries_the_model() {
    let ran = feed(&mut covey(&["solve", "--json"]), "p cnf 2 2\n1 2 0\n-1 0\n");
    let answer: Value = serde_json::from_str(&ran.expect(10).out).unwrap();
    assert_eq!(
        [&answer["version"], &answer["result"], &answer["model"]],
        [&json!(1), &json!("SAT"), &json!([-1, 2])]
    );
}

#[test]
fn verify_tells_a_model_from_a_wrong_one_and_from_none() {
    let example = covey_e2e::repository().join("examples/queens.cnf");
    let model = run(covey(&["solve"]).arg(&example)).expect(10).out.clone();
    let verify = |model: &str| feed(covey(&["verify", "--model", "-"]).arg(&example), model);
    verify(&model).expect(0);
    verify(&run(covey(&["solve", "--json"]).arg(&example)).out).expect(0);
    assert!(verify(&model.replace('-', "")).expect(1).out.contains("without a true literal"));
    verify("s UNSATISFIABLE\n").expect(2);
}

#[test]
fn a_timeout_prints_unknown() {
    let ran = feed(&mut covey(&["solve", "--timeout", "200ms"]), Formula::endless().text());
    assert_eq!(ran.expect(0).out, "s UNKNOWN\n");
}

#[test]
fn ctrl_c_prints_unknown_and_leaves_nothing_behind() {
    let scratch = TempDir::new().unwrap();
    let (solve, processes) = start_endless(&scratch, &["--peers", "2"], 2);
    signal(solve.pid(), Signal::INT);
    assert_eq!(solve.wait().expect(0).out, "s UNKNOWN\n");
    assert!(processes.len() >= 4 && !processes.into_iter().any(is_alive));
    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 1);
}

#[test]
fn even_frozen_workers_die_with_a_command_that_is_killed() {
    let scratch = TempDir::new().unwrap();
    let (solve, processes) = start_endless(&scratch, &["--peers", "2"], 2);
    solving_workers(solve.pid()).into_iter().for_each(|worker| signal(worker, Signal::STOP));
    signal(solve.pid(), Signal::KILL);
    eventually("the processes to die", || (!processes.iter().copied().any(is_alive)).then_some(()));
}

#[test]
fn a_worker_that_keeps_dying_is_an_error_and_never_an_answer() {
    let scratch = TempDir::new().unwrap();
    let (solve, _) = start_endless(&scratch, &["--threads", "1", "--strategy", "Split"], 1);
    let mut killed = Vec::new();
    while killed.len() < 3 {
        let worker = eventually("a new worker", || {
            solving_workers(solve.pid()).pop().filter(|pid| !killed.contains(pid))
        });
        signal(worker, Signal::KILL);
        killed.push(worker);
    }
    solve.wait().expect_error("SIGKILL");
}
