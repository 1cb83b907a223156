//! A desktop of a test's own: a nodelet with an owner, a config and modules.

use std::{
    fs::{self, File},
    io::{Read, Write},
    os::{fd::AsRawFd, unix::net::UnixStream},
    path::PathBuf,
    process::Command,
};

use serde_json::{Value, json};

use crate::{
    built, eventually,
    grid::Grid,
    process::{Ran, Running, feed, run},
};

/// Other tests would count as the owner, and the machine may be a laptop.
pub const ALWAYS: &str = "onlyWhenIdle = false\nonlyOnMains = false\ncpuPercent = 100\n";

pub struct Desk {
    pub nodelet: Running,
    pub folder: PathBuf,
    /// Its status when it had joined.
    pub peer: Value,
}

impl Desk {
    /// `wrapper` is a command that runs the one after it.
    pub fn join(grid: &Grid, name: &str, config: &str, flags: &[&str], wrapper: &[&str]) -> Self {
        let (folder, covey) = (grid.scratch().join(name), built("covey"));
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("config.toml"), config).unwrap();
        let mut command = Command::new("env");
        command
            .args(wrapper)
            .arg(covey)
            .args(["join", &grid.token(&[]), "--name", name, "--dir"])
            .arg(&folder)
            .args(flags);
        let nodelet = Running::start(&mut command);
        eventually(name, || {
            (run(&mut grid.kubectl(&format!("get peer {name}"))).code == Some(0)).then_some(())
        });
        let peer = grid.await_status(&format!("peer {name}"), |status| {
            status["state"].as_str().is_some_and(|it| it != "Offline")
        });
        Self { nodelet, folder, peer }
    }

    pub fn configure(&self, config: &str) {
        covey_store::folder::write_private(&self.folder.join("config.toml"), config.as_bytes()).unwrap();
    }

    /// Runs one of the owner's commands, which must succeed.
    #[track_caller]
    pub fn command(&self, args: &[&str]) -> Ran {
        let ran = run(crate::covey(args).arg("--dir").arg(&self.folder));
        ran.expect(0);
        ran
    }

    /// The working folders of a module's runs outside virtual machines. `module` is `NAMESPACE.NAME`.
    pub fn homes(&self, module: &str) -> Vec<PathBuf> {
        let all = self.folder.join("covey-scratch").read_dir().unwrap().flatten();
        all.filter(|it| it.file_name().to_string_lossy().starts_with(&format!("{module}.")))
            .map(|it| it.path().join("home"))
            .collect()
    }

    /// Says a line to a module from [`deploy`], once it listens. The reply is empty if it dies meanwhile.
    #[track_caller]
    pub fn say(&self, module: &str, line: &str) -> String {
        let connect = |home: &PathBuf| {
            // The whole path is too long for a socket.
            let folder = File::open(home.join("provides")).ok()?;
            UnixStream::connect(format!("/proc/self/fd/{}/{}", folder.as_raw_fd(), module.split_once('.')?.1))
                .ok()
        };
        let (mut socket, mut reply) =
            (eventually(module, || self.homes(module).iter().find_map(connect)), String::new());
        writeln!(socket, "{line}").and_then(|()| socket.read_to_string(&mut reply)).ok();
        reply
    }
}

/// Makes a module of `src/bin/test-module.rs`, which provides a service of the module's own name.
pub fn deploy(grid: &Grid, namespace: &str, name: &str, mut spec: Value) {
    spec["args"] = json!([name]);
    spec.as_object_mut().unwrap().entry("provides").or_insert(json!([{"name": name}]));
    let metadata = json!({"name": name, "namespace": namespace, "labels": {"app": name}});
    let module = json!({"apiVersion": "covey.grid/v1", "kind": "Module", "metadata": metadata, "spec": spec});
    feed(&mut grid.kubectl("apply -f -"), module.to_string()).expect(0);
    run(grid.covey(&["module", "upload", "-n", namespace, name]).arg(built("test-module"))).expect(0);
}

/// The `[machine]` of a config, with the QEMU and the kernel that `scripts/setup` unpacked.
pub fn machine_config() -> Option<String> {
    let root = covey_store::folder::cache_home().ok()?.join("qemu");
    let [qemu, kernel, modules] = ["qemu", "kernel", "modules"].map(|name| root.join(name));
    qemu.exists().then(|| {
        // A guest holds the program in its memory, and a debug build is several times the size of a release.
        format!("[machine]\nmemory = \"1Gi\"\nkvm = false\nqemu = {qemu:?}\nkernel = {kernel:?}\nmodules = {modules:?}\n")
    })
}
