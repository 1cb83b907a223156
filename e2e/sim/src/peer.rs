//! A desktop: its key, its disk, and the shipped nodelet.

use std::{net::IpAddr, sync::Arc, time::Duration};

use covey_core::PeerKey;
use covey_link::Identity;
use covey_nodelet::{Config, DEFAULT_MAX_LINKS, Membership};
use covey_store::Durability;
use tokio_util::sync::CancellationToken;

use crate::{
    Violation,
    disk::MemoryDisk,
    history::{Host, PeerId},
    keys, network, replica, runtime,
    scenario::{Defect, PeerSpec},
    workers::Machine,
    world::World,
};

/// Room for all blobs but those that are read in pieces.
pub(crate) const SMALL_CACHE_BYTES: u64 = 100_000;

/// How a process ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    /// It hands its work on first.
    Orderly,
    /// Its connections are closed at once.
    Killed,
    /// Nobody is told, and what was not synced may be lost.
    PowerCut,
}

pub(crate) struct Peer {
    pub id: PeerId,
    pub key: PeerKey,
    pub spec: PeerSpec,
    pub address: IpAddr,
    pub disk: MemoryDisk,
    pub machine: Machine,
    pem: String,
    world: Arc<World>,
    /// Cancelled when the nodelet dies, and when it is asked to leave.
    life: CancellationToken,
    leave: CancellationToken,
}

impl Peer {
    /// Enrols a new machine, and starts its nodelet.
    pub fn join(world: &Arc<World>, spec: PeerSpec) -> Self {
        let pem = keys::random_pem();
        let key = Identity::from_pem(&pem).expect("a key that this crate made").key();
        let id = world.history().peers.len();
        world.history().peers.push((key, spec.defect));
        world.cluster.enrol(key, format!("peer-{id}"));
        let mut peer = Self {
            id,
            key,
            spec,
            address: network::address(1 + (id % usize::from(world.scenario.segments)) as u8, id),
            disk: MemoryDisk::default(),
            machine: Machine::new(world.clone(), Host::Peer(id), 0),
            pem,
            world: world.clone(),
            life: CancellationToken::new(),
            leave: CancellationToken::new(),
        };
        peer.start(Duration::ZERO);
        peer
    }

    /// The last nodelet must have been stopped.
    pub fn start(&mut self, delay: Duration) {
        (self.life, self.leave) = Default::default();
        let (world, name) = (self.world.clone(), format!("peer-{}", self.id));
        let config = Config {
            membership: Membership {
                identity: Identity::from_pem(&self.pem).expect("a key that this crate made"),
                name: name.clone(),
                pin: world.authority.pin(),
                hub_addresses: replica::addresses().map(|address| address.to_string()).into(),
            },
            threads: self.spec.threads,
            speed: None,
            network: Arc::new(world.network.interface(self.address, self.life.clone())),
            listen: None,
            learnt: Default::default(),
            max_links: DEFAULT_MAX_LINKS,
            cache: self.disk.mount(self.life.clone(), Durability::Volatile),
            max_cache_bytes: if self.spec.defect == Some(Defect::SmallCache) {
                SMALL_CACHE_BYTES
            } else {
                1 << 30
            },
            launcher: Arc::new(self.machine.clone()),
            host: None,
            memory_sharers: None,
        };
        let (life, leave, address) = (self.life.clone(), self.leave.clone(), self.address);
        let process = async move {
            tokio::time::sleep(delay).await;
            let outcome = covey_nodelet::run(config, leave).await;
            world.require(outcome.map_err(|error| Violation::NodeletGaveUp(error.to_string())));
            life.cancel();
            world.network.connections_of(address).iter().for_each(|it| it.abandon(address, true));
        };
        runtime::spawn_on(&name, self.life.clone().run_until_cancelled_owned(process));
    }

    pub fn stop(&self, exit: Exit) {
        if exit == Exit::Orderly {
            return self.leave.cancel();
        }
        self.life.cancel();
        for connection in self.world.network.connections_of(self.address) {
            connection.abandon(self.address, exit == Exit::Killed);
        }
        if exit == Exit::PowerCut {
            self.disk.lose_power();
        }
    }
}
