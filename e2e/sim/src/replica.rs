//! A replica of the control plane: the shipped hub, from its election to its end.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use async_trait::async_trait;
use covey_core::{PeerKey, tracker::RECONNECT};
use covey_hub::{Authorizer, Config, Denied, Enrolment, Hub, Ledger};
use covey_link::Identity;
use covey_store::Durability;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::{
    check,
    history::{Catch, Host},
    keys, network,
    peer::Exit,
    runtime::{self, now},
    workers::Machine,
    world::World,
};

const RESTART: Duration = Duration::from_millis(500);

/// Where the two replicas listen.
pub(crate) fn addresses() -> [SocketAddr; 2] {
    [1, 2].map(|host| SocketAddr::new(network::address(network::PUBLIC_SEGMENT, host), 7447))
}

#[derive(Clone)]
pub(crate) struct Replica {
    world: Arc<World>,
    /// Which of the [`addresses`] it has.
    pub place: usize,
    life: CancellationToken,
    /// Cancelled once the other replica is to lead. This one then no longer stands for election.
    pub replaced: CancellationToken,
}

impl Replica {
    /// Starts a replica that takes the lead after `delay`, whether or not another has it.
    pub fn start(world: &Arc<World>, place: usize, delay: Duration) -> Self {
        let replica = Self {
            world: world.clone(),
            place,
            life: CancellationToken::new(),
            replaced: CancellationToken::new(),
        };
        let process = replica.clone();
        let life = async move {
            sleep(delay).await;
            while !process.replaced.is_cancelled()
                && let Err(error) = process.lead().await
            {
                tracing::warn!(%error, "the hub cannot start");
                sleep(RESTART).await;
            }
        };
        runtime::spawn_on(&format!("hub-{place}"), replica.life.clone().run_until_cancelled_owned(life));
        replica
    }

    pub fn address(&self) -> SocketAddr {
        addresses()[self.place]
    }

    pub fn stop(&self, exit: Exit) {
        if self.life.is_cancelled() {
            return;
        }
        self.life.cancel();
        self.world.cluster.stop_hub(self.place);
        let address = self.address().ip();
        for connection in self.world.network.connections_of(address) {
            connection.abandon(address, exit != Exit::PowerCut);
        }
        if exit == Exit::PowerCut {
            self.world.hub_disk.lose_power();
        }
    }

    async fn lead(&self) -> Result<(), covey_hub::HubError> {
        let Self { world, place, life, .. } = self;
        let ledger = world.ledger.take_over(life.clone());
        let epoch = ledger.epoch();
        world.cluster.depose();
        tracing::info!(epoch, "leading");
        let key = Identity::from_pem(&keys::random_pem()).expect("a key that this crate made");
        let machine = Machine::new(world.clone(), Host::Hub, epoch);
        let config = Config {
            identity: world.authority.certify_hub(key).expect("a key that this crate made"),
            blobs: world.hub_disk.mount(life.clone(), Durability::Synced),
            ledger: Box::new(ledger),
            authorizer: Box::new(Operator { world: world.clone(), epoch }),
            launcher: Arc::new(machine.clone()),
            roster: world.cluster.roster(),
            probing: true,
            reconnect: RECONNECT,
            keep_blobs: Some(world.scenario.keep_blobs),
            proof_log_quota: None,
            accounting: Some(unix_time),
        };
        let port = world.network.interface(self.address().ip(), life.clone()).open_port(self.address());
        let hub = Hub::start(config, port).await?;
        if life.is_cancelled() {
            hub.stop();
        } else {
            world.cluster.add_hub(*place, epoch, hub, machine);
        }
        Ok(())
    }
}

/// A run begins just before a day ends, so that accounts are archived during it.
fn unix_time() -> Duration {
    Duration::from_secs(20_000 * 86_400 - 8) + now()
}

/// What the hub asks of Kubernetes.
struct Operator {
    world: Arc<World>,
    epoch: u64,
}

#[async_trait]
impl Authorizer for Operator {
    async fn enrol(&self, _: PeerKey, _: &Enrolment) -> Result<String, Denied> {
        Err(Denied::Refused("simulated peers are put on the roster directly".into()))
    }

    async fn cordon(&self, key: PeerKey, why: &str) -> Result<(), Denied> {
        let peer = self.world.history().peer_with(&key.0.0).expect("only enrolled peers have sessions");
        tracing::info!(peer, why, "cordoned");
        self.world.require(check::blame::cordon(&self.world.history(), peer));
        self.world.history().catches.push(Catch { peer, epoch: self.epoch, at: now() });
        self.world.cluster.set_cordoned(key, true);
        Ok(())
    }
}
