//! The signal `logind` against a real X server and a real Wayland compositor, both headless, on a machine with no logind.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

use covey_e2e::{
    desk::Desk,
    eventually,
    grid::Grid,
    on_path,
    process::{Running, run},
};

const CONFIG: &str = "onlyOnMains = false\nsignals = [\"logind\"]\nidleAfter = \"2s\"";
const X_SOCKETS: &str = "/tmp/.X11-unix";

/// Runs what follows it with displays of its own, which hide the machine's and which no other test sees.
fn private_desktop(folder: &Path, variables: &[String]) -> Vec<String> {
    let script = format!("mount -t tmpfs none /run && mount --bind \"$0\" {X_SOCKETS} && exec env \"$@\"");
    let words =
        ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", &script, folder.to_str().unwrap()];
    let own = [
        format!("XDG_RUNTIME_DIR={}", folder.display()),
        "DBUS_SYSTEM_BUS_ADDRESS=unix:path=/nonexistent".into(),
    ];
    words.map(String::from).into_iter().chain(own).chain(variables.iter().cloned()).collect()
}

/// Starts `server`, and expects work to pause for as long as `input` is given.
fn follow(grid: &Grid, name: &str, variables: &[String], [server, socket, input]: [&str; 3]) {
    // A socket's path must be short.
    let folder = tempfile::tempdir().unwrap();
    let wrapper = private_desktop(folder.path(), variables);
    let command = |line: &str| {
        let mut command = Command::new(&wrapper[0]);
        command.args(&wrapper[1..]).args(line.split(' ')).current_dir(grid.scratch());
        command
    };
    let server = Running::start(&mut command(server));
    eventually(name, || {
        assert!(covey_e2e::process::is_alive(server.pid()), "{:?}", server.said());
        folder.path().join(socket).exists().then_some(())
    });
    let _desk = Desk::join(grid, name, CONFIG, &[], &Vec::from_iter(wrapper.iter().map(String::as_str)));
    let (peer, status) = (format!("peer {name}"), grid.status_reader());
    grid.await_status(&peer, |status| status["state"] == "Ready");
    eventually("a pause", || {
        run(&mut command(input)).expect(0);
        status(&peer).filter(|status| status["reason"] == "OwnerActive")
    });
    grid.await_status(&peer, |status| status["state"] == "Ready");
    drop(server);
    let blind = grid.await_status(&peer, |status| status["reason"] == "NoSignal");
    assert!(blind["shortcomings"].to_string().contains("The signal logind does not work"));
}

#[test]
fn work_pauses_while_a_display_has_input() {
    if !["Xvfb", "xauth", "xdotool", "sway", "wtype"].into_iter().all(|program| on_path(program).is_some()) {
        return covey_e2e::skip_uninstalled("idleness", "it needs Xvfb, xauth, xdotool, sway and wtype");
    } else if run(Command::new("unshare").args(["--user", "--map-root-user", "--mount", "true"])).code
        != Some(0)
    {
        return covey_e2e::skip("idleness", "it needs a kernel that lets a user make namespaces");
    }
    if fs::create_dir(X_SOCKETS).is_ok() {
        fs::set_permissions(X_SOCKETS, PermissionsExt::from_mode(0o1777)).unwrap();
    }
    let grid = Grid::up(&["--peers", "0"]);
    let authority = grid.scratch().join("authority");
    let cookie = hex::encode(fastrand::u128(..).to_le_bytes());
    run(Command::new("xauth").arg("-f").arg(&authority).args(["add", ":77", ".", &cookie])).expect(0);
    let variables = ["DISPLAY=:77".into(), format!("XAUTHORITY={}", authority.display())];
    let server = "Xvfb :77 -auth authority -nolisten local -nolock -noreset -screen 0 64x64x24";
    follow(&grid, "x11", &variables, [server, "X77", "xdotool key a"]);

    let variables =
        ["WLR_BACKENDS=headless", "WLR_RENDERER=pixman", "WAYLAND_DISPLAY=wayland-1"].map(String::from);
    fs::write(grid.scratch().join("sway"), "xwayland disable\nswaybg_command -\n").unwrap();
    // sway refuses to run as root.
    let server = "-u WAYLAND_DISPLAY -u DISPLAY unshare --user --map-user=1000 --map-group=1000 sway -c sway";
    follow(&grid, "wayland", &variables, [&format!("env {server}"), "wayland-1", "wtype a"]);
}
