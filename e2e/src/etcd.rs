//! Three real members of etcd on loopback, with a grid's keys.

use std::{fs, path::PathBuf, process::Command};

use covey_cluster::tools::{Tool, Toolbox};
use covey_hub::EtcdTls;
use etcd_client::{Certificate, Client, ConnectOptions, GetOptions, Identity, TlsOptions, Txn, TxnOp};

use crate::{eventually, grid::Grid, http::free_port, process::Running};

pub fn tls(grid: &Grid) -> EtcdTls {
    let read = |name| fs::read(grid.folder().join("pki").join(name)).unwrap();
    EtcdTls {
        authority: read("etcd-ca.crt"),
        certificate: read("etcd-client.crt"),
        key: read("etcd-client.key"),
    }
}

/// The address of the etcd that `covey up` started.
pub fn endpoint(grid: &Grid) -> String {
    format!("https://127.0.0.1:{}", grid.record()["etcdPort"])
}

pub async fn client(grid: &Grid, endpoint: &str) -> Client {
    let EtcdTls { authority, certificate, key } = tls(grid);
    let tls = TlsOptions::new()
        .ca_certificate(Certificate::from_pem(authority))
        .identity(Identity::from_pem(certificate, key));
    let options = ConnectOptions::new().with_tls(tls).with_timeout(std::time::Duration::from_secs(5));
    Client::connect([endpoint], Some(options)).await.unwrap()
}

pub fn prefix() -> GetOptions {
    GetOptions::new().with_prefix()
}

/// Makes one call to one member.
#[tokio::main(flavor = "current_thread")]
pub async fn ask<T>(grid: &Grid, endpoint: &str, call: impl AsyncFnOnce(&mut Client) -> T) -> T {
    call(&mut client(grid, endpoint).await).await
}

pub struct ThreeMembers<'a> {
    grid: &'a Grid,
    pub endpoints: [String; 3],
    peer_urls: [String; 3],
    quota: u64,
    pub running: Vec<Running>,
}

impl<'a> ThreeMembers<'a> {
    pub fn start(grid: &'a Grid, quota: u64) -> Self {
        let ports = [(); 3].map(|()| free_port());
        let urls = |below: u16| ports.map(|port| format!("https://127.0.0.1:{}", port - below));
        let mut members =
            Self { grid, endpoints: urls(0), peer_urls: urls(10_000), quota, running: Vec::new() };
        members.running = Vec::from_iter((0..3).map(|member| Running::start(&mut members.etcd(member))));
        (0..3).for_each(|member| members.await_write(member));
        members
    }

    pub fn data(&self, member: usize) -> PathBuf {
        self.grid.folder().join(format!("member-{member}"))
    }

    fn etcd(&self, member: usize) -> Command {
        let (url, peer_url, [a, b, c]) = (&self.endpoints[member], &self.peer_urls[member], &self.peer_urls);
        let flags = format!(
            "--name=m{member} --data-dir=member-{member} --enable-grpc-gateway=false --initial-cluster=m0={a},m1={b},m2={c}
             --listen-client-urls={url} --advertise-client-urls={url} --quota-backend-bytes={}
             --listen-peer-urls={peer_url} --initial-advertise-peer-urls={peer_url}
             --client-cert-auth --trusted-ca-file=pki/etcd-ca.crt --cert-file=pki/etcd.crt --key-file=pki/etcd.key
             --peer-client-cert-auth --peer-trusted-ca-file=pki/etcd-ca.crt
             --peer-cert-file=pki/etcd.crt --peer-key-file=pki/etcd.key",
            self.quota
        );
        let mut command = Command::new(Toolbox::from_environment().unwrap().find(Tool::Etcd).unwrap());
        command.args(flags.split_whitespace()).current_dir(self.grid.folder());
        command
    }

    fn endpoint_flags(&self) -> [String; 3] {
        self.endpoints.each_ref().map(|endpoint| format!("--etcd={endpoint}"))
    }

    /// The command with which the chart starts a member of a cluster that has held data.
    pub fn member_command(&self, member: usize) -> Command {
        let (etcd, mut command) = (self.etcd(member), crate::covey(&["etcd-member", "--founded=pki"]));
        command
            .args([format!("--data-dir=member-{member}"), format!("--peer-url={}", self.peer_urls[member])])
            .args(self.endpoint_flags())
            .args([
                "--etcd-ca=pki/etcd-ca.crt",
                "--etcd-cert=pki/etcd-client.crt",
                "--etcd-key=pki/etcd-client.key",
                "--",
            ])
            .arg(etcd.get_program())
            .args(etcd.get_args())
            .current_dir(self.grid.folder());
        command
    }

    /// Starts a member again, and waits until it serves.
    pub fn restart(&mut self, member: usize) {
        self.running[member].kill();
        let mut command = self.member_command(member);
        eventually("a member", || {
            // As a kubelet would. etcd takes no new member until it has been healthy for some seconds.
            if !crate::process::is_alive(self.running[member].pid()) {
                self.running[member] = Running::start(&mut command);
            }
            self.takes_write(member).then_some(())
        });
    }

    fn takes_write(&self, member: usize) -> bool {
        ask(self.grid, &self.endpoints[member], async |etcd| etcd.put("/probe", "", None).await.is_ok())
    }

    pub fn await_write(&self, member: usize) {
        eventually("etcd to take a write", || self.takes_write(member).then_some(()));
    }

    /// The member that leads the others.
    pub fn leader(&self) -> usize {
        let leads = |member: &usize| {
            let status = ask(self.grid, &self.endpoints[*member], async |etcd| etcd.status().await);
            status.is_ok_and(|status| status.header().unwrap().member_id() == status.leader())
        };
        eventually("etcd's leader", || (0..3).find(leads))
    }

    /// Adds 10,000 keys that the next leading control plane must read, and then deletes as damaged.
    pub fn fill_ledger(&self) {
        ask(self.grid, &self.endpoints[0], async |etcd| {
            for batch in 0..100 {
                let put =
                    |key| TxnOp::put(format!("/covey/ledger/v2/outcomes/{batch}-{key}"), [7; 200], None);
                etcd.txn(Txn::new().and_then(Vec::from_iter((0..100).map(put)))).await.unwrap();
            }
        });
    }

    /// The command of a replica of the control plane that keeps its ledger here.
    pub fn replica_command(&self) -> Command {
        let (template, mut command) = (self.grid.replica_command(), crate::covey(&[]));
        let flags = template.get_args().filter(|flag| !flag.to_string_lossy().starts_with("--etcd="));
        command.args(flags).args(self.endpoint_flags()).current_dir(self.grid.folder());
        command
    }
}
