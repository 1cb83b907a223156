//! The owner's terms and controls, on a real nodelet.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use covey_e2e::{
    desk::{ALWAYS, Desk},
    eventually,
    formula::Formula,
    grid::Grid,
    process::{Running, is_alive, is_frozen, run, solving_workers, stat},
    skip,
};
use serde_json::json;

#[test]
fn work_gives_way_to_the_owner_and_leaving_removes_all() {
    let grid = Grid::up(&["--peers", "0"]);
    let desk = Desk::join(&grid, "desk", &format!("{ALWAYS}releaseAfter = \"1h\""), &["--threads", "1"], &[]);
    if desk.peer["reason"] == "NoSandbox" {
        return skip("the owner's controls", "it needs a kernel that lets a user make namespaces");
    }
    let await_reason =
        |reason: &str| grid.await_status("peer desk", |status| status["reason"] == reason)["message"].take();
    grid.submit("long", &Formula::endless(), json!({"strategy": "Split"}));
    let worker = eventually("a worker", || solving_workers(desk.nodelet.pid()).pop());
    assert_eq!(stat(worker).unwrap().policy, Some(5), "its policy is not SCHED_IDLE");
    assert_eq!(run(Command::new("ionice").args(["-p", &worker.to_string()])).out, "idle\n");
    assert_ne!(
        fs::read_link(format!("/proc/{worker}/ns/net")).unwrap(),
        fs::read_link("/proc/self/ns/net").unwrap()
    );
    assert!(desk.command(&["status"]).out.contains("job default/long"));

    assert!(desk.command(&["pause", "2h"]).err.contains("frozen"));
    eventually("the freeze", || is_frozen(worker).then_some(()));
    await_reason("PausedByOwner");
    assert!(grid.ask("get peers").contains("PausedByOwner"));
    desk.command(&["resume"]);
    eventually("the thaw", || (!is_frozen(worker)).then_some(()));
    assert_eq!(solving_workers(desk.nodelet.pid()), [worker]);

    // The cluster asks for more than the owner does, and the owner stays.
    desk.configure(&format!("{ALWAYS}releaseAfter = \"1s\"\nsignals = [\"cpu\"]\nbusyCores = 0.1"));
    let load = Running::start(Command::new("sh").args(["-c", "while :; do :; done"]));
    grid.patch("peer desk", json!({"onlyWhenIdle": true}));
    await_reason("OwnerActive");
    drop(load);
    grid.await_reason("long", "PeersPaused");
    eventually("the release", || (!is_alive(worker)).then_some(()));

    let day = run(Command::new("date").args(["-d", "3 days", "+%a"]).env("LC_ALL", "C")).out;
    desk.configure(&format!("{ALWAYS}hours = [{:?}]", day.trim()));
    grid.patch("peer desk", json!({"onlyWhenIdle": false, "hours": ["Mon-Sun", "0:00-24:00"]}));
    await_reason("OutsideHours");
    desk.configure("cpuPercent = 'all'");
    assert!(await_reason("BadConfig").as_str().unwrap().contains("line 1"));
    desk.configure(&format!("{ALWAYS}memory = \"8Mi\""));
    grid.patch("peer desk", json!({"maxMemory": "4Gi"}));
    assert!(grid.await_reason("long", "NotEnoughMemory").contains("4Mi"));
    desk.configure(ALWAYS);
    let worker = eventually("a new worker", || solving_workers(desk.nodelet.pid()).pop());

    fs::write(desk.folder.join("mine"), "").unwrap();
    desk.command(&["leave"]);
    assert!(!is_alive(worker) && grid.ask("get peers -o name").is_empty());
    assert_eq!(
        desk.folder.read_dir().unwrap().map(|entry| entry.unwrap().file_name()).collect::<Vec<_>>(),
        ["mine"]
    );
    desk.nodelet.wait().expect(0);

    // These stand in for systemd's programs, so that the test installs nothing.
    let (folder, calls) = (grid.scratch().join("service"), grid.scratch().join("calls"));
    for program in ["systemctl", "loginctl", "sudo", "install"].map(|name| grid.scratch().join(name)) {
        fs::write(&program, "#!/bin/sh\necho \"$@\" >> \"$CALLS\"\n").unwrap();
        fs::set_permissions(program, PermissionsExt::from_mode(0o755)).unwrap();
    }
    let covey = |args: &[&str]| {
        run(covey_e2e::covey(args).arg("--dir").arg(&folder).env("PATH", grid.scratch()).env("CALLS", &calls))
    };
    covey(&["join", &grid.token(&[]), "--install-service"]).expect(0);
    let said = fs::read_to_string(&calls).unwrap();
    let enabled = said.lines().find_map(|line| line.split_once("enable --now ")).unwrap().1;
    let unit = folder.join(std::path::Path::new(enabled).file_name().unwrap());
    assert!(fs::read_to_string(&unit).unwrap().contains("Delegate=yes"));
    if rustix::process::geteuid().is_root() {
        assert!(
            enabled.starts_with("/etc/systemd/system/")
                && said.contains(&format!("{} {enabled}", unit.display()))
        );
    }
    assert!(covey(&["status"]).expect(0).out.contains("Stopped"));
    covey(&["leave"]).expect(0);
    assert!(!folder.exists() && fs::read_to_string(&calls).unwrap().contains("disable --now covey-nodelet"));
    covey(&["pause"]).expect_error("has not joined");
}
