//! What the end-to-end tests and the benchmarks are built from.

pub mod accounts;
pub mod app_grid;
pub mod batch;
pub mod browser;
pub mod corpus;
pub mod desk;
pub mod etcd;
pub mod formula;
pub mod forwarder;
pub mod grid;
pub mod http;
pub mod image;
pub mod incremental;
pub mod load;
pub mod process;
pub mod proof;

use std::{
    env,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use covey_cluster::tools::{Tool, Toolbox};

/// Only a hang takes this long. No test passes or fails by its speed.
const HANG: Duration = Duration::from_secs(300);

/// COVEY_TEST_PATIENCE shortens it for a build that is expected to hang.
fn patience() -> Duration {
    env::var("COVEY_TEST_PATIENCE").map_or(HANG, |it| Duration::from_secs(it.parse().unwrap()))
}

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// A program that cargo built beside this one. COVEY_PROGRAMS names a folder that is searched first, so that the
/// tests can be tried on another build.
pub fn built(name: &str) -> PathBuf {
    if let Some(other) =
        env::var_os("COVEY_PROGRAMS").map(|it| Path::new(&it).join(name)).filter(|it| it.is_file())
    {
        return other;
    }
    let own = env::current_exe().unwrap();
    let found = own.ancestors().skip(1).take(2).map(|folder| folder.join(name)).find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{name} is not built: run `make test`"))
}

pub fn covey(args: &[&str]) -> Command {
    let mut command = Command::new(built("covey"));
    command.args(args).stdin(Stdio::null()).env_remove("COVEY_LOG").env_remove("COVEY_TOKEN");
    command
}

pub fn on_path(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(name)).find(|path| path.is_file())
}

/// The program `offices` in namespaces of its own, or why it cannot run here.
pub fn offices() -> Result<Command, &'static str> {
    let mut command = private_network()?;
    command.arg(built("offices"));
    Ok(command)
}

/// A command that runs its arguments as root of a network of their own, or why that cannot be done here.
pub fn private_network() -> Result<Command, &'static str> {
    let installed = Command::new("sh")
        .args(["-c", "PATH=$PATH:/usr/sbin:/sbin; command -v ip && command -v nft"])
        .output();
    assert!(
        !is_ci() || installed.is_ok_and(|it| it.status.success()),
        "scripts/setup has not installed ip and nft"
    );
    let private = || {
        let mut command = Command::new("unshare");
        command.args(["--user", "--map-root-user", "--net", "--mount"]);
        command.env("PATH", format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap_or_default()));
        command
    };
    let probe =
        "ip link add type veth && nft 'add table t; add chain t c { type nat hook postrouting priority 0; }'";
    if !private().args(["sh", "-c", probe]).output().is_ok_and(|output| output.status.success()) {
        return Err("it needs `ip`, `nft`, and a kernel that lets a user make network namespaces with NAT");
    }
    // Nothing can be installed from inside.
    let toolbox = Toolbox::from_environment().unwrap();
    for tool in [Tool::Etcd, Tool::ApiServer, Tool::ControllerManager, Tool::Kubectl] {
        toolbox.find(tool).unwrap();
    }
    Ok(private())
}

/// Says that a test cannot run here. It goes past the harness's capture, so it shows though the test passes.
pub fn skip(what: &str, why: &str) {
    std::io::stderr().write_all(format!("SKIPPED {what}: {why}\n").as_bytes()).unwrap();
}

/// The same for want of something that `scripts/setup` installs. In CI, the test fails instead.
#[track_caller]
pub fn skip_uninstalled(what: &str, why: &str) {
    assert!(!is_ci(), "{what} cannot be tested, though scripts/setup installs what it needs: {why}");
    skip(what, why);
}

fn is_ci() -> bool {
    env::var("CI").is_ok_and(|value| value == "true")
}

/// Waits until `probe` gives a value.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let (start, mut pause) = (Instant::now(), Duration::from_millis(5));

    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < patience(), "gave up waiting for {what}");
        thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(200));
    }
}
