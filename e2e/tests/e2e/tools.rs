//! Getting Kubernetes's programs from a server that is laid out like their makers' sites.

use std::{collections::BTreeMap, process::Command};

use covey_cluster::tools::{Tool, Toolbox};
use covey_e2e::{
    http::{self, Page},
    process::run,
};
use tempfile::TempDir;

use crate::sha256;

fn script(name: &str) -> Vec<u8> {
    format!("#!/bin/sh\necho {name}\n").into()
}

fn archive(folder: &str, names: &[&str]) -> Vec<u8> {
    let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), Default::default()));
    for name in names {
        let (mut header, content) = (tar::Header::new_gnu(), script(name));
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, format!("{folder}/{name}"), &content[..]).unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap()
}

fn makers() -> String {
    let mut files = BTreeMap::new();
    for arch in ["amd64", "arm64"] {
        let (release, name) =
            ("/github.com/etcd-io/etcd/releases/download/v3.5.30", format!("etcd-v3.5.30-linux-{arch}"));
        let etcd = archive(&name, &["etcdctl", "etcd"]);
        let sums: &mut Vec<u8> = files.entry(format!("{release}/SHA256SUMS")).or_default();
        sums.extend(format!("{}  {name}.zip\n{}  {name}.tar.gz\n", sha256(b""), sha256(&etcd)).bytes());
        files.insert(format!("{release}/{name}.tar.gz"), etcd);

        let (name, helm) = (format!("helm-v4.2.0-linux-{arch}.tar.gz"), archive("linux", &["helm"]));
        files.insert(format!("/get.helm.sh/{name}.sha256sum"), format!("{}  {name}\n", sha256(&helm)).into());
        files.insert(format!("/get.helm.sh/{name}"), helm);

        for (name, served) in [("kubectl", "kubectl"), ("kube-apiserver", "tampered")] {
            let path = format!("/dl.k8s.io/release/v1.34.3/bin/linux/{arch}/{name}");
            files.insert(format!("{path}.sha256"), sha256(&script(name)).into());
            files.insert(path, script(served));
        }
    }
    format!(
        "http://{}",
        http::serve(files.into_iter().map(|(path, body)| (path, Page::File(body))).collect())
    )
}

#[test]
fn without_conda_tools_are_downloaded_checked_and_cached() {
    let cache = TempDir::new().unwrap();
    let toolbox = |mirror| Toolbox { path: Vec::new(), cache: cache.path().into(), mirror: Some(mirror) };
    let (online, empty) = (toolbox(makers()), toolbox(format!("http://{}", http::serve(BTreeMap::new()))));
    for tool in [Tool::Etcd, Tool::Kubectl, Tool::Helm] {
        let program = online.find(tool).unwrap();
        assert_eq!(run(Command::new("sh").arg(&program)).out.trim(), tool.name());
        assert_eq!(empty.find(tool).unwrap(), program);
    }
    assert!(online.find(Tool::ApiServer).unwrap_err().to_string().contains("SHA-256"));
    assert!(empty.find(Tool::ApiServer).unwrap_err().to_string().contains("404"));
}

#[test]
fn the_real_helm_is_found_or_installed() {
    let helm = Toolbox::from_environment().unwrap().find(Tool::Helm).unwrap();
    assert!(run(Command::new(helm).args(["version", "--short"])).expect(0).out.starts_with('v'));
}
