//! Having a test here also makes `cargo test` build the binary that `e2e/` runs.

use std::process::Command;

fn status(args: &str) -> Option<i32> {
    Command::new(env!("CARGO_BIN_EXE_covey")).args(args.split(' ')).output().unwrap().status.code()
}

#[test]
fn every_command_has_help() {
    for command in [
        "solve",
        "verify",
        "results",
        "up",
        "down",
        "token create",
        "join",
        "nodelet",
        "status",
        "pause",
        "resume",
        "leave",
        "module upload",
        "isolation plan",
        "control-plane",
    ] {
        assert_eq!(status(&format!("{command} --help")), Some(0), "{command}");
    }
}

#[test]
fn misuse_exits_with_2() {
    for args in [
        "solve f --threads 0",
        "solve f --timeout soon",
        "solve f --timeout 1e30",
        "solve f --strategy best",
        "solve f --detach",
        "solve f --grid --peers 2",
        "solve f -n team",
        "solve f g --assume 1",
        "solve f - --expect unsat",
        "solve f --report out.txt",
        "solve f --assume 1,0,2",
        "solve f --grid --state s",
        "verify f",
        "results pod/x",
        "up --listen nowhere",
        "up --allow-host https://data.example/",
    ] {
        assert_eq!(status(args), Some(2), "{args}");
    }
}
