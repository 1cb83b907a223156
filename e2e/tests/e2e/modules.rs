//! Modules in real cgroups, sandboxes and virtual machines.

use std::{fs, net::TcpListener, os::unix::net::UnixListener};

use covey_e2e::{
    desk::{ALWAYS, Desk, deploy, machine_config},
    eventually,
    grid::Grid,
    process::{descendants, feed, is_alive},
    skip,
};
use serde_json::{Value, json};

const NO_SANDBOX: &str = "it needs a kernel that lets a user make namespaces";
/// As on a desktop where user namespaces are blocked.
const BLOCKED: [&str; 7] = [
    "unshare",
    "--user",
    "--map-root-user",
    "sh",
    "-c",
    r#"echo 0 > /proc/sys/user/max_user_namespaces && exec "$@""#,
    "sh",
];

fn limits() -> Value {
    json!({"memory": "48Mi", "processes": 20, "disk": "16Mi"})
}

/// Waits until a module listens, or has been turned away for its services.
fn serves(desk: &Desk, module: &str) -> bool {
    eventually(module, || {
        let listens = desk
            .homes(module)
            .iter()
            .any(|home| home.join("provides").read_dir().is_ok_and(|it| it.count() > 0));
        (listens || desk.command(&["status"]).out.contains("cannot guard")).then_some(listens)
    })
}

#[track_caller]
fn await_module(grid: &Grid, module: &str, reason: &str) -> String {
    let status =
        grid.await_status(&format!("module {module}"), |status| status["conditions"][0]["reason"] == reason);
    status["conditions"][0]["message"].as_str().unwrap().into()
}

#[test]
fn a_constraint_moves_a_module_to_a_sandbox_and_a_machine_and_its_service_still_answers() {
    let grid = Grid::up(&["--peers", "0"]);
    let desk = Desk::join(&grid, "desk", "[machine]\nenabled = false", &["--dedicated"], &[]);
    if desk.peer["sandbox"] != "Full" {
        return skip("modules", NO_SANDBOX);
    }
    // Asking for the network keeps the caller out of the virtual machine, where the test could not reach it.
    deploy(&grid, "default", "front", json!({"uses": ["back"], "network": true}));
    assert!(await_module(&grid, "front", "Refused").contains("allowNetwork"));
    desk.configure("allowNetwork = true\n[machine]\nenabled = false");
    if !serves(&desk, "default.front") {
        return skip("modules with services and the network", "it needs Linux 6.12 with Landlock");
    }
    deploy(&grid, "default", "back", json!({"limits": limits(), "env": {"VERSION": "1"}}));
    // A call fails while its service moves.
    let is_answer = |reply: &String| !reply.is_empty() && !reply.starts_with("error");
    let back = |line: &str| {
        eventually(line, || Some(desk.say("default.front", &format!("call back {line}"))).filter(is_answer))
    };
    let differs = |line: &str| {
        Some(desk.say("default.front", line)).is_some_and(|own| is_answer(&own) && own != back(line))
    };
    let (sandbox, machine) = ("link /proc/self/ns/pid", "read /proc/sys/kernel/random/boot_id");
    assert!(!differs(sandbox) && !differs(machine));

    let front = desk.homes("default.front");
    grid.patch("module back", json!({"env": {"VERSION": "2"}}));
    eventually("the upgrade", || (back("env VERSION") == "2").then_some(()));
    grid.ask("apply -f examples/modules.yaml");
    await_module(&grid, "plugin", "Ready");
    assert_eq!(desk.homes("default.front"), front, "it was restarted");
    grid.await_status("isolationconstraint distrust", |status| {
        status["conditions"][0]["reason"] == "InEffect"
    });
    grid.ask("delete -f examples/modules.yaml");

    let constrain = |level: &str| {
        let spec = json!({"first": {"matchLabels": {"app": "front"}}, "second": {"matchLabels": {"app": "back"}}, "level": level});
        let constraint = json!({"apiVersion": "covey.grid/v1", "kind": "IsolationConstraint", "metadata": {"name": "apart"}, "spec": spec});
        feed(&mut grid.kubectl("apply -f -"), constraint.to_string()).expect(0);
    };
    constrain("Sandbox");
    eventually("another sandbox", || differs(sandbox).then_some(()));
    constrain("Machine");
    assert!(await_module(&grid, "back", "Refused").contains("virtual machine"));
    let Some(config) = machine_config() else {
        return covey_e2e::skip_uninstalled("virtual machines", "`scripts/setup test` could not unpack QEMU");
    };
    desk.configure(&format!("allowNetwork = true\n{config}"));
    eventually("another machine", || differs(machine).then_some(()));
    let plan = eventually("one plan", || {
        Some(grid.get("isolationplans")["items"].take())
            .filter(|plans| plans[1].is_null() && plans[0]["status"]["peers"] == 1)
    });
    assert_eq!(
        (&plan[0]["spec"]["counts"]["machines"], &plan[0]["spec"]["minimal"]),
        (&json!(2), &json!(true))
    );

    // The guest has a real cgroup v2 tree, delegated to a user.
    let cgroup = back("read /proc/self/cgroup");
    assert!(cgroup.starts_with("0::/covey/covey-work-"), "{cgroup}");
    assert_eq!(back("fork"), "18");
    assert_eq!(desk.say("default.front", "call back eat"), "");
    let cause = await_module(&grid, "back", "BackOff");
    assert!(cause.contains("memory"), "{cause}");
    assert_eq!(back("env VERSION"), "2");

    grid.ask("delete modules --all");
    eventually("the modules to end", || descendants(desk.nodelet.pid()).is_empty().then_some(()));
}

#[test]
fn a_sandboxed_task_reaches_nothing_else_and_stops_at_its_caps() {
    let grid = Grid::up(&["--peers", "0"]);
    let home = grid.scratch().join("home");
    fs::create_dir(&home).unwrap();
    fs::write(home.join("diary"), "secret").unwrap();
    let full = Desk::join(&grid, "full", ALWAYS, &[], &[&format!("HOME={}", home.display())]);
    if full.peer["sandbox"] != "Full" {
        return skip("sandboxes", NO_SANDBOX);
    }
    let blocked = Desk::join(&grid, "blocked", ALWAYS, &[], &BLOCKED);
    assert_eq!(blocked.peer["reason"], "NoSandbox");
    blocked.configure(&format!("{ALWAYS}sandbox = \"Landlock\""));
    grid.ask("create namespace other");
    deploy(&grid, "other", "vault", json!({"provides": [{"name": "vault", "public": true}]}));
    deploy(&grid, "default", "task", json!({"limits": limits(), "uses": ["vault.other"]}));
    let mut desks = vec![&full];
    if blocked.peer["sandbox"] == "Landlock" && serves(&blocked, "default.task") {
        desks.push(&blocked);
    } else {
        skip("Landlock alone", "it needs a kernel whose Landlock guards Unix sockets");
    }
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let _socket = UnixListener::bind(home.join("socket")).unwrap();

    for desk in &desks {
        let task = |line: &str| desk.say("default.task", line);
        assert_eq!(
            [task("call vault.other write notes"), task("write notes"), task("read notes")],
            ["done", "done", "secret"]
        );
        for path in
            [home.join("diary"), desk.folder.join("peer.json"), desk.homes("other.vault")[0].join("notes")]
        {
            assert!(
                path.is_file() && task(&format!("read {}", path.display())).starts_with("error"),
                "{path:?}"
            );
        }
        assert!(task(&format!("write {}", home.join("new").display())).starts_with("error"));
        assert!(task(&format!("tcp {}", listener.local_addr().unwrap())).starts_with("error"));
        assert!(task(&format!("unix {}", home.join("socket").display())).starts_with("error"));
        assert!(task(&format!("chmod {}", home.join("diary").display())).starts_with("error"));

        let await_end = |cause: &str| {
            eventually(cause, || {
                desk.command(&["status"])
                    .out
                    .lines()
                    .any(|it| it.contains("BackOff") && it.contains(cause))
                    .then_some(())
            })
        };
        for (line, cause) in [("eat", "memory"), ("fill", "16Mi of disk")] {
            task(line);
            await_end(cause);
        }
        // A cgroup refuses the processes. Without one, the module is ended.
        if !["18", "19"].contains(&&*task("fork")) {
            await_end("20 processes");
        }
        assert!(is_alive(desk.nodelet.pid()));
    }
    grid.patch("-n other module vault", json!({"provides": [{"name": "vault"}], "env": {"PRIVATE": "yes"}}));
    eventually("the change", || (full.say("other.vault", "env PRIVATE") == "yes").then_some(()));
    grid.patch("module task", json!({"env": {"FRESH": "yes"}}));
    eventually("the restart", || (full.say("default.task", "env FRESH") == "yes").then_some(()));
    assert_ne!(full.say("default.task", "call vault.other env PRIVATE"), "yes");
}
