//! How etcd, the API server and the controller manager are run. All listen on loopback only.
//!
//! Paths are relative to the cluster's folder, because some flags would split a path at its commas.

use std::{ffi::OsString, fs, io, path::PathBuf, process::Command};

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use covey_store::folder;

use crate::{
    Cluster, ClusterError, free_ports, is_free, pki,
    tools::{Tool, Toolbox},
};

/// The largest size that etcd's makers advise.
const MAX_ETCD_QUOTA: u64 = 8 << 30;

fn split(flags: &str) -> Vec<OsString> {
    flags.split_whitespace().map(Into::into).collect()
}

impl Cluster {
    /// Starts etcd and the API server unless they run, and writes the kubeconfig. They are not yet ready.
    pub fn start_api_server(&mut self, toolbox: &Toolbox) -> Result<(), ClusterError> {
        let (etcd, api_server) = (toolbox.find(Tool::Etcd)?, toolbox.find(Tool::ApiServer)?);
        pki::ensure(&self.folder.join("pki"))?;
        let ours = [self.state.etcd_port, self.state.etcd_peer_port, self.state.api_port];
        if self.running().is_empty() && !ours.into_iter().all(is_free) {
            [self.state.etcd_port, self.state.etcd_peer_port, self.state.api_port, _] = free_ports()?;
        }
        self.write_kubeconfig()?;
        let (url, peer_port, api_port) = (self.etcd_url(), self.state.etcd_peer_port, self.state.api_port);
        let disk = covey_platform::files::disk_space(&self.folder)?;
        // etcd needs room for a second copy while it is defragmented, and for its log.
        let quota = MAX_ETCD_QUOTA.min(disk.total / 4);
        // Without client certificates on both of its ports, etcd would be open to every local user.
        let etcd_flags = format!(
            "--name=covey --data-dir=etcd --enable-grpc-gateway=false
             --snapshot-count=500 --max-wals=3 --quota-backend-bytes={quota}
             --listen-client-urls={url} --advertise-client-urls={url}
             --listen-peer-urls=https://127.0.0.1:{peer_port} --initial-advertise-peer-urls=https://127.0.0.1:{peer_port}
             --initial-cluster=covey=https://127.0.0.1:{peer_port}
             --client-cert-auth --trusted-ca-file=pki/etcd-ca.crt --cert-file=pki/etcd.crt --key-file=pki/etcd.key
             --peer-client-cert-auth --peer-trusted-ca-file=pki/etcd-ca.crt
             --peer-cert-file=pki/etcd.crt --peer-key-file=pki/etcd.key"
        );
        // etcd keeps its log in memory: all since the last snapshot, and by default 5,000 entries before it. Some
        // releases lack this setting, and they ignore a variable where they would refuse a flag.
        let mut etcd = Command::new(etcd);
        etcd.env("ETCD_EXPERIMENTAL_SNAPSHOT_CATCHUP_ENTRIES", "100");
        self.ensure_command(Tool::Etcd.name(), etcd, &split(&etcd_flags))?;
        // It needs an address to advertise even where there is no default route.
        let api_flags = format!(
            "--etcd-servers={url} --etcd-cafile=pki/etcd-ca.crt
             --etcd-certfile=pki/etcd-client.crt --etcd-keyfile=pki/etcd-client.key
             --bind-address=127.0.0.1 --secure-port={api_port} --advertise-address=127.0.0.1
             --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/24
             --tls-cert-file=pki/apiserver.crt --tls-private-key-file=pki/apiserver.key
             --client-ca-file=pki/ca.crt --authorization-mode=Node,RBAC --shutdown-watch-termination-grace-period=1s
             --feature-gates=MutatingAdmissionPolicy=true --runtime-config=admissionregistration.k8s.io/v1beta1=true
             --service-account-issuer=https://kubernetes.default.svc --service-account-key-file=pki/service-account.pub
             --service-account-signing-key-file=pki/service-account.key"
        );
        self.ensure(Tool::ApiServer.name(), &api_server, &split(&api_flags))
    }

    /// Start it after the CRDs are in, or its garbage collector takes half a minute to notice them.
    pub fn start_controller_manager(&mut self, toolbox: &Toolbox) -> Result<(), ClusterError> {
        let flags = "--kubeconfig=kubeconfig --secure-port=0 --leader-elect=false
            --cluster-signing-cert-file=pki/ca.crt --cluster-signing-key-file=pki/ca.key
            --controllers=garbagecollector,namespace,serviceaccount,clusterrole-aggregation,csrsigning";
        self.ensure(Tool::ControllerManager.name(), &toolbox.find(Tool::ControllerManager)?, &split(flags))
    }

    /// The flags with which a process that [`Cluster::ensure`] starts reaches Kubernetes and etcd.
    pub fn access_flags(&self) -> Vec<OsString> {
        split(&format!(
            "--kubeconfig=kubeconfig --etcd={} --etcd-ca=pki/etcd-ca.crt
             --etcd-cert=pki/etcd-client.crt --etcd-key=pki/etcd-client.key",
            self.etcd_url()
        ))
    }

    /// The certificate of etcd's authority, and a client's certificate and key.
    pub fn etcd_files(&self) -> [PathBuf; 3] {
        ["etcd-ca.crt", "etcd-client.crt", "etcd-client.key"].map(|name| self.folder.join("pki").join(name))
    }

    pub fn etcd_url(&self) -> String {
        format!("https://127.0.0.1:{}", self.state.etcd_port)
    }

    fn write_kubeconfig(&self) -> io::Result<()> {
        let embed = |name: &str| fs::read(self.folder.join("pki").join(name)).map(|pem| BASE64.encode(pem));
        let server = format!("https://127.0.0.1:{}", self.state.api_port);
        let user = serde_json::json!({"client-certificate-data": embed("admin.crt")?, "client-key-data": embed("admin.key")?});
        let config = serde_json::json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "covey",
            "contexts": [{"name": "covey", "context": {"cluster": "covey", "user": "covey-admin"}}],
            "clusters": [{"name": "covey", "cluster": {"server": server, "certificate-authority-data": embed("ca.crt")?}}],
            "users": [{"name": "covey-admin", "user": user}],
        });
        folder::write_private(&Self::kubeconfig_in(&self.folder), &serde_json::to_vec_pretty(&config)?)
    }
}
