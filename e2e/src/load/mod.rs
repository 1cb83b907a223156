//! The load generator: thousands of sessions with the control plane of a real cluster.

mod nodelets;
mod peer;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use covey_api::PeerSpec;
use covey_core::{PeerKey, Role, topology::chord_position};
use covey_link::{Identity, Token};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use kube::{Api, api::PostParams, config::Kubeconfig};
use serde_json::json;

use self::{nodelets::Nodelets, peer::Peer};
use crate::{
    HANG,
    grid::Grid,
    process::{cpu_time, peak_memory, resident_memory},
};

/// How many peers leave and join at once.
const CHURNERS: usize = 256;
/// How many nodelets start in a tenth of a second.
const ARRIVALS: usize = 15;

pub struct Load {
    grid: Grid,
    hub: Token,
    identities: Vec<Arc<Identity>>,
    peers: Vec<Peer>,
}

#[derive(Debug)]
pub struct Churned {
    /// Joins and leaves, each answered by the hub.
    pub per_second: f64,
    /// All writes to etcd meanwhile, which bounds those to Kubernetes.
    pub writes_per_second: f64,
}

/// What the control plane uses for peers that are idle.
#[derive(Debug)]
pub struct HubUse {
    pub cores: f64,
    pub bytes: u64,
    pub open_files: usize,
    /// The sessions that the group had at the end.
    pub sessions: u64,
}

async fn until(what: &str, holds: impl Fn() -> bool) -> Result<()> {
    let start = Instant::now();
    while !holds() {
        ensure!(start.elapsed() < HANG, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(10).max(start.elapsed() / 50)).await;
    }
    Ok(())
}

impl Load {
    /// Makes a `Peer` for each of `size` keys, in a default group of this type of topology.
    pub async fn enrol(size: usize, topology: &str) -> Result<Self> {
        let grid = Grid::up(&["--peers", "0"]);
        grid.create("Topology", "load", json!({"type": topology})).expect(0);
        grid.patch("peergroup default", json!({"topology": "load"}));
        let identities =
            (0..size).map(|_| Identity::generate().map(Arc::new)).collect::<Result<Vec<_>, _>>()?;
        let config = Kubeconfig::read_from(grid.folder().join("kubeconfig"))?;
        let api =
            &Api::all(kube::Config::from_custom_kubeconfig(config, &Default::default()).await?.try_into()?);
        let create = |(number, identity): (usize, &Arc<Identity>)| {
            let mut spec = PeerSpec::default();
            spec.key = identity.key().0.to_string();
            async move {
                api.create(&PostParams::default(), &covey_api::Peer::new(&format!("load-{number}"), spec))
                    .await
                    .map(drop)
            }
        };
        stream::iter(identities.iter().enumerate())
            .map(create)
            .buffer_unordered(16)
            .try_collect::<()>()
            .await?;
        grid.await_status("peergroup default", |status| {
            status["peers"] == size && status["topologyType"] == topology
        });
        Ok(Self { hub: grid.token(&[]).parse()?, grid, identities, peers: Vec::new() })
    }

    /// Opens sessions until there are `size`.
    pub async fn grow(&mut self, size: usize) -> Result<()> {
        self.peers.extend(Peer::connect_all(&self.hub, &self.identities[self.peers.len()..size]).await?);
        Ok(())
    }

    /// Runs a nodelet for each key, with this value of the group's `dispatchers`, and measures for so long.
    /// Call it on a `LocalSet`.
    pub async fn hold_nodelets(&self, dispatchers: serde_json::Value, length: Duration) -> Result<HubUse> {
        self.grid.patch("peergroup default", json!({"dispatchers": dispatchers}));
        let (mut nodelets, hub) = (Nodelets::default(), self.grid.pid("control-plane"));
        for identity in &self.identities {
            nodelets.start(&self.hub, identity, &self.grid.scratch().join("load"))?;
            if nodelets.len() % ARRIVALS == 0 {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
        let open_files = || std::fs::read_dir(format!("/proc/{hub}/fd")).map_or(0, Iterator::count);
        let size = self.identities.len();
        let read = self.grid.status_reader();
        let group = || read("peergroup default").unwrap_or_default();
        until("one segment", || group()["connectedPeers"] == size && group()["segments"] == 1).await?;
        until("the redirects", || dispatchers.is_null() || open_files() < size / 10).await?;
        tokio::time::sleep(length / 2).await;
        let before = cpu_time(hub);
        tokio::time::sleep(length).await;
        let (cores, bytes) = ((cpu_time(hub) - before).div_duration_f64(length), resident_memory(hub));
        let sessions = group()["connectedPeers"].as_u64().unwrap_or(0);
        Ok(HubUse { cores, bytes, open_files: open_files(), sessions })
    }

    pub fn sessions(&self) -> usize {
        self.peers.iter().filter(|peer| peer.is_connected()).count()
    }

    pub fn peak_hub_bytes(&self) -> u64 {
        peak_memory(self.grid.pid("control-plane"))
    }

    /// Peers all over the group leave it and join it again, within their sessions or with new ones.
    pub async fn churn(&mut self, length: Duration, reconnect: bool) -> Result<Churned> {
        let (before, start, hub) = (revision(&self.grid), Instant::now(), &self.hub);
        let share = self.peers.len().div_ceil(CHURNERS);
        let churner = async |peers: &mut [Peer]| {
            let mut count = 0;
            while start.elapsed() < length {
                let peer = &mut peers[count / 2 % peers.len()];
                if reconnect {
                    *peer = Peer::connect(hub, peer.identity.clone()).await?;
                    peer.view.wait_for(Option::is_some).await?;
                } else {
                    peer.set_away(true).await?;
                    peer.set_away(false).await?;
                }
                count += 2;
            }
            anyhow::Ok(count)
        };
        let count: usize = try_join_all(self.peers.chunks_mut(share).map(churner)).await?.into_iter().sum();
        let seconds = start.elapsed().as_secs_f64();
        let writes = revision(&self.grid) - before;
        Ok(Churned { per_second: count as f64 / seconds, writes_per_second: writes as f64 / seconds })
    }

    fn seen(&self, role: Role) -> BTreeMap<PeerKey, Vec<PeerKey>> {
        let seen = |peer: &Peer| peer.view.borrow().iter().flat_map(|view| view.with(role)).collect();
        self.identities.iter().zip(&self.peers).map(|(identity, peer)| (identity.key(), seen(peer))).collect()
    }

    /// Waits until the peers' own views make one tree of them all.
    pub async fn await_tree(&self) -> Result<()> {
        until("a tree", || {
            let (parents, children) = (self.seen(Role::Parent), self.seen(Role::Child));
            let mut reached: Vec<_> =
                parents.iter().filter(|(_, its)| its.is_empty()).map(|(key, _)| *key).take(1).collect();
            for next in 0..parents.len() {
                let Some(key) = reached.get(next).copied() else { return false };
                reached.extend(children[&key].iter().filter(|child| parents[child] == [key]));
            }
            reached.len() == parents.len()
        })
        .await
    }

    /// Grows the group. Returns the time until every peer's successor, predecessor and fingers are right.
    pub async fn grow_chord(&mut self, size: usize) -> Result<Duration> {
        let mut ring: Vec<_> = self.identities[..size].iter().map(|identity| identity.key()).collect();
        ring.sort();
        let expect = |right: &dyn Fn(usize) -> BTreeSet<PeerKey>| -> BTreeMap<_, Vec<_>> {
            (0..size)
                .map(|at| (ring[at], right(at).into_iter().filter(|key| *key != ring[at]).collect()))
                .collect()
        };
        let owner = |point| ring[ring.partition_point(|key| chord_position(*key) < point) % size];
        let expected = [
            (Role::Successor, expect(&|at| [ring[(at + 1) % size]].into())),
            (Role::Predecessor, expect(&|at| [ring[(at + size - 1) % size]].into())),
            (
                Role::Finger,
                expect(&|at| {
                    (0..64).map(|bit| owner(chord_position(ring[at]).wrapping_add(1 << bit))).collect()
                }),
            ),
        ];
        let start = Instant::now();
        self.grow(size).await?;
        until("a perfect ring", || expected.iter().all(|(role, right)| self.seen(*role) == *right)).await?;
        Ok(start.elapsed())
    }
}

/// etcd's revision, which each write raises by one.
fn revision(grid: &Grid) -> u64 {
    let name = format!("mark-{}", fastrand::u64(..));
    grid.ask(&format!("create configmap {name} -o jsonpath={{.metadata.resourceVersion}}")).parse().unwrap()
}
