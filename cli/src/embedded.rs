//! The embedded mode: a hub and its nodelets inside the command, on loopback, with no Kubernetes.

use std::{net::Ipv4Addr, path::Path, process::Stdio, sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use async_trait::async_trait;
use covey_core::{PeerKey, topology::Shape};
use covey_hub::{Authorizer, Denied, Enrolment, Hub, Ledger, Roster};
use covey_link::{Authority, Identity, Tcp};
use covey_nodelet::{Folder, Membership};
use covey_store::Blobs;
use futures::{FutureExt, future::LocalBoxFuture};
use tokio::{net::TcpListener, process::Command};

use crate::process;

pub const NAMESPACE: &str = "local";

/// The command makes its peers' keys itself, so no other local user can join.
struct Closed;

#[async_trait]
impl Authorizer for Closed {
    async fn enrol(&self, _: PeerKey, _: &Enrolment) -> Result<String, Denied> {
        Err(Denied::Refused("this hub serves one command only".into()))
    }
}

pub struct Embedded {
    pub hub: Hub,
    /// The threads of each peer.
    pub threads: usize,
    keys: Vec<PeerKey>,
}

impl Embedded {
    /// Starts that many nodelets as processes, or without `peers` one inside this process. They work while the
    /// returned future is polled. It ends, with the reason, once all have stopped.
    pub async fn start(
        (peers, threads): (Option<usize>, Option<usize>),
        scratch: &Path,
        ledger: Box<dyn Ledger>,
        blobs: Blobs,
    ) -> Result<(Self, impl Future<Output = anyhow::Error> + use<>)> {
        let threads = threads.unwrap_or((process::cores() / peers.unwrap_or(1)).max(1));
        let (authority, listener) =
            (Authority::generate()?, TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?);
        let address = listener.local_addr()?.to_string();
        let member = |index| {
            let hub_addresses = vec![address.clone()];
            Ok(Membership {
                identity: Identity::generate()?,
                name: name(index),
                pin: authority.pin(),
                hub_addresses,
            })
        };
        let members = (0..peers.unwrap_or(1)).map(member).collect::<Result<Vec<_>>>()?;
        let keys: Vec<_> = members.iter().map(|member| member.identity.key()).collect();
        let config = covey_hub::Config {
            identity: authority.issue_hub_identity()?,
            blobs,
            ledger,
            authorizer: Box::new(Closed),
            launcher: Arc::new(process::launcher()?),
            roster: roster(&keys, true),
            probing: false,
            // The peers of an earlier run ended with it.
            reconnect: Duration::ZERO,
            keep_blobs: Some(Duration::from_secs(60)),
            proof_log_quota: None,
            accounting: None,
        };
        let hub = Hub::start(config, listener).await?;
        let nodelets = members.into_iter().map(|member| match peers {
            Some(peers) => as_process(member, (peers, threads), scratch),
            None => in_process(member, threads, &hub),
        });
        let nodelets = futures::future::join_all(nodelets.collect::<Result<Vec<_>>>()?);
        let stopped = nodelets.map(|mut errors| errors.swap_remove(0).context("every nodelet has stopped"));
        Ok((Self { hub, threads, keys }, stopped))
    }

    /// Lets the work begin. The peers are cordoned until all have connected, since a solver thread's role depends on
    /// how many threads the job has when it starts.
    pub async fn release(&self) {
        let mut changes = self.hub.changes();
        let gathered = async {
            while self.hub.connected_peers() < self.keys.len() {
                changes.recv().await.ok();
            }
        };
        tokio::time::timeout(Duration::from_secs(10), gathered).await.ok();
        self.hub.set_roster(roster(&self.keys, false));
    }
}

fn name(index: usize) -> String {
    format!("local-{index}")
}

fn roster(keys: &[PeerKey], cordoned: bool) -> Roster {
    let (mut roster, machine) = (
        Roster::flat(keys.iter().copied(), &[Shape::Complete], cordoned),
        covey_platform::memory::Memory::of_machine(),
    );
    let memory = machine.map_or(0, |memory| memory.total) / keys.len() as u64;
    for (index, key) in keys.iter().enumerate() {
        roster
            .peers
            .entry(*key)
            .and_modify(|admission| (admission.name, admission.terms.memory) = (name(index), Some(memory)));
    }
    roster
}

/// Ends only if the nodelet does, with the reason.
type Nodelet = LocalBoxFuture<'static, anyhow::Error>;

fn in_process(membership: Membership, threads: usize, hub: &Hub) -> Result<Nodelet> {
    let (cache, launcher) = (hub.blobs().clone(), Arc::new(process::launcher()?));
    let config = covey_nodelet::Config {
        membership,
        threads,
        speed: None,
        network: Arc::new(Tcp),
        listen: None,
        learnt: Default::default(),
        max_links: covey_nodelet::DEFAULT_MAX_LINKS,
        cache,
        max_cache_bytes: u64::MAX,
        launcher,
        host: None,
        memory_sharers: Some(1),
    };
    let stopped = covey_nodelet::run(config, Default::default());
    Ok(stopped.map(|outcome| outcome.map_or_else(Into::into, |()| anyhow!("it left"))).boxed_local())
}

fn as_process(membership: Membership, (peers, threads): (usize, usize), scratch: &Path) -> Result<Nodelet> {
    let folder = scratch.join(&membership.name);
    Folder::open(&folder)?.save(&membership)?;
    let mut command = Command::new(process::program()?);
    command.args(["nodelet", "--bare", "--max-cache", "64Gi", "--threads", &threads.to_string()]);
    command.arg(format!("--memory-sharers={peers}"));
    command.args(["--parent", &std::process::id().to_string(), "--dir"]).arg(folder);
    if std::env::var_os("COVEY_LOG").is_none() {
        command.env("COVEY_LOG", "off");
    }
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::null()).kill_on_drop(true).spawn()?;
    Ok(async move { child.wait().await.map_or_else(Into::into, |status| anyhow!("{status}")) }.boxed_local())
}
