//! libcovey: its answers, its manners as a guest in another program, and its job on a grid.

use std::{fs, path::Path, process::Command};

use covey_e2e::{
    built, eventually,
    grid::Grid,
    incremental::{lay_out_library, link, on_grid, on_threads, program_for},
    process::{Running, run, solving_workers},
};
use tempfile::TempDir;

const HOST: &str = "e2e/tests/e2e/library/host.c";

fn library() -> TempDir {
    let folder = TempDir::new().unwrap();
    lay_out_library(built("libcovey_ipasir.so").parent().unwrap(), folder.path());
    folder
}

fn host(program: &Path, case: &str) -> Command {
    let mut command = Command::new(program);
    command.arg(case).env_remove("COVEY_GRID").env("COVEY_THREADS", "3").env("COVEY_HELP_AFTER", "0");
    command
}

#[test]
fn random_calls_with_helpers_agree_with_cadical() {
    let tally = on_threads(0..60);
    assert!(
        [tally.models, tally.cores, tally.stopped, tally.helped].iter().all(|count| *count > 15),
        "{tally:?}"
    );
}

#[test]
fn it_never_aborts_prints_or_takes_anything_of_its_hosts() {
    let folder = library();
    let (prefix, trace) = (folder.path(), folder.path().join("trace"));
    for (name, flags) in [("shared", "-lcovey"), ("static", "-l:libcovey.a -lstdc++ -lm -ldl")] {
        let program = prefix.join(name);
        link(HOST, (prefix, flags), &program);
        for case in ["easy", "callbacks", "signals", "fork", "several", "slips", "memory"] {
            let mut command = host(&program, case);
            // CaDiCaL would abort at the first variable with the one, and write a file with the other.
            command.env("CADICAL_FACTORCHECK", "2").env("CADICAL_LIDRUP_TRACE", &trace);
            command.envs((case == "easy").then_some(("COVEY_HELP_AFTER", "300")));
            let ran = run(&mut command);
            assert!(
                ran.code == Some(0) && ran.out.is_empty() && ran.err.is_empty() && !trace.exists(),
                "{name} {case}: {ran:?}"
            );
        }
    }
    for (flag, file) in [("--dynamic", "lib/libcovey.so"), ("--extern-only", "lib/libcovey.a")] {
        let listed = run(Command::new("nm")
            .args([flag, "--defined-only", "--format=just-symbols"])
            .arg(prefix.join(file)));
        let others = Vec::from_iter(listed.expect(0).out.lines().filter(|name| !name.starts_with("ipasir_")));
        let is_own = |name: &&str| name.starts_with("covey_") && !name.contains("release_pages");
        assert!(others.len() < 20 && others.iter().all(is_own), "{others:?}");
    }
}

#[test]
fn the_example_finds_the_depth_at_which_a_counter_overflows() {
    let folder = library();
    let [program, circuit] = ["bmc", "counter.aig"].map(|name| folder.path().join(name));
    link("examples/bmc.c", (folder.path(), "-lcovey"), &program);
    // Two latches count from 0. The gates are their conjunction, which is bad, and the two others of their sum.
    fs::write(&circuit, b"aig 5 0 2 0 3 1\n3\n10\n6\n\x02\x02\x03\x02\x01\x02").unwrap();
    assert!(
        run(Command::new(&program).arg(&circuit).arg("9"))
            .expect(10)
            .out
            .ends_with("2 steps\nbad after 3 steps\n")
    );
    run(Command::new(&program).arg(&circuit).arg("2")).expect(0);
}

#[test]
fn calls_outlast_the_grids_peers_and_leader_and_a_dead_caller_leaves_no_job() {
    let grid = Grid::up(&["--peers", "0"]);
    let (mut peers, _standby) =
        ([grid.join("a"), grid.join("b")], grid.add_replica(&mut grid.replica_command()));
    let tally = on_grid(&grid, 16, |answers| match answers {
        4 | 12 => {
            peers.iter_mut().for_each(Running::kill);
            peers = ["a", "b"].map(|name| grid.restart_nodelet(name));
        }
        8 => grid.kill("control-plane"),
        _ => {}
    });
    assert!(tally.models > 0 && tally.cores > 0, "{tally:?}");
    let is_empty = || grid.ask("get satjobs -o name").is_empty().then_some(());
    eventually("the released solver's job to go", is_empty);

    let folder = library();
    let program = folder.path().join("host");
    link(HOST, (folder.path(), "-lcovey"), &program);
    let on_this_grid = |case| {
        let mut command = host(&program, case);
        command.env("COVEY_GRID", "1").env("COVEY_THREADS", "1").env("COVEY_PROGRAM", program_for(&grid));
        command
    };
    let mut caller = Running::start(&mut on_this_grid("endless"));
    eventually("lemmas to pass between the peers", || {
        let jobs = grid.get("satjobs");
        (jobs["items"][0]["status"]["statistics"]["lemmasImported"].as_i64() > Some(0)).then_some(())
    });
    caller.kill();
    eventually("the dead caller's job to go", is_empty);
    eventually("the workers to end", || {
        peers.iter().all(|it| solving_workers(it.pid()).is_empty()).then_some(())
    });
    grid.in_folder("down", &[]).expect(0);
    run(&mut on_this_grid("several")).expect(0);
}
