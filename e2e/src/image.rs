//! Images made from this machine's programs, and a real registry on loopback.

use std::{
    fs,
    net::TcpStream,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::json;

use crate::{
    eventually,
    http::free_port,
    on_path,
    process::{Running, run},
};

/// Runs a script in a folder. It must succeed.
#[track_caller]
pub fn sh(folder: &Path, script: &str) -> String {
    run(Command::new("sh").args(["-ec", script]).current_dir(folder)).expect(0).out.clone()
}

/// Writes an archive as `docker save` does, with a layer for each script. That fills the current folder, and can copy
/// files with their libraries by `bring FILE...`.
pub fn build(archive: &Path, env: &[&str], layers: &[&str]) {
    let folder = tempfile::tempdir().unwrap();
    let bring =
        r#"bring() { cp -L --parents "$@" $(ldd "$@" | grep -o '/[^ ]* (' | tr -d '(' | sort -u) .; }"#;
    let digest = |(number, script): (usize, &&str)| {
        let make = format!(
            "{bring}; mkdir {number}; (cd {number}; {script}) >&2; tar -C {number} -cf {number}.tar ."
        );
        format!(
            "sha256:{}",
            &sh(folder.path(), &format!("{make}; rm -rf {number}; sha256sum {number}.tar"))[..64]
        )
    };
    let rootfs = json!({"type": "layers", "diff_ids": Vec::from_iter(layers.iter().enumerate().map(digest))});
    let architecture = covey_platform::PLATFORM.trim_start_matches("linux/");
    let config =
        json!({"os": "linux", "architecture": architecture, "config": {"Env": env}, "rootfs": rootfs});
    let names = Vec::from_iter((0..layers.len()).map(|number| format!("{number}.tar")));
    fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    fs::write(
        folder.path().join("manifest.json"),
        json!([{"Config": "config.json", "Layers": names}]).to_string(),
    )
    .unwrap();
    run(Command::new("tar")
        .arg("-cf")
        .arg(archive)
        .arg("-C")
        .arg(folder.path())
        .args(["config.json", "manifest.json"])
        .args(names))
    .expect(0);
}

pub struct Registry {
    server: Running,
    pub address: String,
    folder: tempfile::TempDir,
}

impl Registry {
    /// `None` unless Docker's registry and skopeo are installed.
    pub fn start() -> Option<Self> {
        let unpacked = covey_store::folder::cache_home().ok()?.join("registry/usr/bin/docker-registry");
        let program: PathBuf =
            on_path("skopeo").and(on_path("docker-registry").or(unpacked.exists().then_some(unpacked)))?;
        let (folder, address) = (tempfile::tempdir().unwrap(), format!("127.0.0.1:{}", free_port()));
        let config = json!({"version": "0.1", "storage": {"filesystem": {"rootdirectory": folder.path()}}, "http": {"addr": address}});
        fs::write(folder.path().join("config.yml"), config.to_string()).unwrap();
        let server = Running::start(Command::new(program).arg("serve").arg(folder.path().join("config.yml")));
        eventually("the registry", || TcpStream::connect(&address).ok());
        Some(Self { server, address, folder })
    }

    /// Returns the image's whole name.
    pub fn push(&self, archive: &Path, name: &str) -> String {
        let name = format!("{}/{name}", self.address);
        self.copy(archive, &format!("docker://{name}"));
        name
    }

    /// `target` is as skopeo takes it.
    pub fn copy(&self, archive: &Path, target: &str) {
        let mut skopeo = Command::new("skopeo");
        skopeo.args(["--insecure-policy", "copy", "--dest-tls-verify=false"]).env("HOME", self.folder.path());
        run(skopeo.arg(format!("docker-archive:{}", archive.display())).arg(target)).expect(0);
    }

    /// How often Covey has asked for `manifests`, or for `blobs`.
    pub fn requests(&self, kind: &str) -> usize {
        let is_counted = |line: &&str| line.contains(&format!("/{kind}/")) && line.ends_with("\"covey\"");
        self.server.said().concat().lines().filter(is_counted).count()
    }
}
