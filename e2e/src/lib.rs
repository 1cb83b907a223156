//! What the end-to-end tests and the benchmarks are built from.

pub mod corpus;
pub mod formula;
pub mod grid;
pub mod http;
pub mod process;
pub mod sim;
pub mod waiting;

use std::{
    env,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

/// Only a hang takes this long. No test passes or fails by its speed.
const HANG: Duration = Duration::from_secs(300);

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// The `covey` that cargo built beside this program.
pub fn covey(args: &[&str]) -> Command {
    let own = env::current_exe().unwrap();
    let found =
        own.ancestors().skip(1).take(2).map(|folder| folder.join("covey")).find(|path| path.is_file());
    let mut command = Command::new(found.expect("covey is not built: run `make test`"));
    command.args(args).stdin(Stdio::null()).env_remove("COVEY_LOG").env_remove("COVEY_TOKEN");
    command
}

/// Says that a test cannot run here. It goes past the harness's capture, so it shows though the test passes.
pub fn skip(what: &str, why: &str) {
    std::io::stderr().write_all(format!("SKIPPED {what}: {why}\n").as_bytes()).unwrap();
}

/// Waits until `probe` gives a value.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let (start, mut pause) = (Instant::now(), Duration::from_millis(5));
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < HANG, "gave up waiting for {what}");
        thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(200));
    }
}
