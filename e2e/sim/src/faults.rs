//! What goes wrong during a storm, and how the storm ends.

use std::{sync::Arc, time::Duration};

use covey_proto::v1::DispatchRole;
use tokio::time::{sleep, sleep_until, timeout_at};

use crate::{
    check,
    grid::Grid,
    history::Host,
    network,
    peer::{Exit, Peer},
    replica,
    runtime::{self, instant, now, up_to},
    scenario::{PeerSpec, Scenario, Storm, TOPOLOGIES},
    workers::WorkerFault,
    world::World,
};

/// The longest that one fault lasts.
const LONGEST: Duration = Duration::from_secs(8);
/// The longest that a machine takes to come back, or a standby to take over.
const LONGEST_RESTART: Duration = Duration::from_secs(3);
/// Each lost proof log makes its job start over, and the hub rightly gives a job up after five fresh starts.
const MOST_DAMAGES: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// The leader is killed or loses power, and the other replica takes over.
    CrashHub,
    /// The other replica takes over while the leader lives on, and keeps its sessions.
    DeposeHub,
    /// A nodelet is killed or loses power, and comes back with its key and its cache.
    RestartPeer,
    /// A peer leaves, is killed or loses power, and a new one joins.
    ReplacePeer,
    /// A peer's workers stand still, and its network is gone, as when a laptop's lid is shut.
    SleepPeer,
    /// A peer is cordoned, its workers die, and no new ones start until it is let back.
    Drain,
    /// One of a peer's or the hub's workers dies.
    CrashWorker,
    /// One of them stops for good, and its process stays.
    HangWorker,
    /// Nothing gets from one machine to another for a while.
    Partition,
    /// A session's connection breaks, and both ends are told.
    ResetSession,
    /// One direction of a connection loses everything from now on, and neither end is told.
    CutConnection,
    FillPeerDisk,
    FillHubDisk,
    DamageCachedBlob,
    DamageHubBlob,
    /// An entry of the ledger is damaged, and a new leader reads it.
    DamageLedger,
    LedgerOutage,
    ChangeTopology,
    /// The group gets dispatchers or loses them, or its peers begin or cease to match tasks.
    ChangeGroup,
    /// All dispatchers of a segment, or all its monitors, crash at once and come back.
    RestartForwarders,
    /// A segment cannot reach the hub for a while, perhaps for longer than its sessions last.
    CutUplink,
    SuspendJob,
}

impl Fault {
    pub const ALL: [Self; 22] = [
        Self::CrashHub,
        Self::DeposeHub,
        Self::RestartPeer,
        Self::ReplacePeer,
        Self::SleepPeer,
        Self::Drain,
        Self::CrashWorker,
        Self::HangWorker,
        Self::Partition,
        Self::ResetSession,
        Self::CutConnection,
        Self::FillPeerDisk,
        Self::FillHubDisk,
        Self::DamageCachedBlob,
        Self::DamageHubBlob,
        Self::DamageLedger,
        Self::LedgerOutage,
        Self::ChangeTopology,
        Self::ChangeGroup,
        Self::RestartForwarders,
        Self::CutUplink,
        Self::SuspendJob,
    ];
}

/// Strikes at random times, and returns at the storm's end.
pub(crate) async fn storm(world: &Arc<World>, grid: &mut Grid) {
    let storm = &world.scenario.storm;
    set_conditions(world, grid, storm);
    let strikes = async {
        while let Some(fault) = fastrand::choice(&storm.faults) {
            sleep(up_to(storm.mean_gap * 2)).await;
            strike(world, grid, *fault);
        }
    };
    timeout_at(instant(storm.until), strikes).await.ok();
    sleep_until(instant(storm.until)).await;
}

/// Ends the storm. Faults that have struck run their course, and peers keep their defects.
pub(crate) fn heal(world: &Arc<World>, grid: &mut Grid) {
    tracing::info!("the storm is over");
    set_conditions(world, grid, &Storm::default());
    let sound =
        grid.peers.iter().filter(|peer| check::blame::is_beyond_blame(&world.history(), peer.id)).count();
    for _ in sound..check::progress::peers_needed(world) {
        grid.peers.push(Peer::join(world, PeerSpec { threads: 1, defect: None }));
    }
}

fn set_conditions(world: &World, grid: &Grid, storm: &Storm) {
    world.network.set_noise(storm.noise);
    world.ledger.set_longest_wait(storm.ledger_wait);
    world.hub_disk.set_room(storm.room);
    for disk in grid.peers.iter().map(|peer| &peer.disk).chain([&world.hub_disk]) {
        disk.set_longest_wait(storm.disk_wait);
    }
}

fn strike(world: &Arc<World>, grid: &mut Grid, fault: Fault) {
    let is_damage = matches!(fault, Fault::DamageCachedBlob | Fault::DamageHubBlob | Fault::DamageLedger);
    if is_damage && world.history().damages == MOST_DAMAGES {
        return;
    }
    let (place, length) = (fastrand::usize(..grid.peers.len()), up_to(LONGEST));
    let (peer, until) = (&grid.peers[place], now() + length);
    let crash = if fastrand::bool() { Exit::Killed } else { Exit::PowerCut };
    tracing::info!(?fault, peer = peer.id, ?length, ?crash, "a fault strikes");
    world.history().faults.push(fault);
    world.history().damages += u32::from(is_damage);
    match fault {
        Fault::CrashHub => crash_hub(grid, crash),
        Fault::DeposeHub => grid.depose(length),
        Fault::RestartPeer => {
            peer.stop(crash);
            grid.peers[place].start(up_to(LONGEST_RESTART));
        }
        Fault::ReplacePeer => grid.replace_peer(place, if fastrand::bool() { Exit::Orderly } else { crash }),
        Fault::SleepPeer => {
            peer.machine.freeze(until);
            world.network.isolate(peer.address, until);
        }
        Fault::Drain => drain(world, peer),
        Fault::CrashWorker | Fault::HangWorker => {
            let on_hub =
                world.cluster.leader().filter(|_| fastrand::u8(..3) == 0).map(|leader| leader.machine);
            let fault = if fault == Fault::CrashWorker { WorkerFault::Crash } else { WorkerFault::Hang };
            on_hub.as_ref().unwrap_or(&peer.machine).strike_a_worker(fault);
        }
        Fault::Partition => {
            let mut ends = Vec::from_iter(grid.peers.iter().map(|peer| peer.address));
            ends.push(grid.leader.address().ip());
            fastrand::shuffle(&mut ends);
            world.network.partition(ends[0], ends[1], until);
        }
        Fault::ResetSession => {
            world
                .network
                .connections_of(peer.address)
                .iter()
                .filter(|it| it.leads_to_hub())
                .for_each(|it| it.reset());
        }
        Fault::CutConnection => {
            fastrand::choice(world.network.connections_of(peer.address))
                .inspect(|it| it.cut(fastrand::usize(..2)));
        }
        Fault::FillPeerDisk => peer.disk.fill(until),
        Fault::FillHubDisk => world.hub_disk.fill(until),
        Fault::DamageCachedBlob | Fault::DamageHubBlob => {
            let blob =
                if fault == Fault::DamageHubBlob { &world.hub_disk } else { &peer.disk }.damage_a_blob();
            tracing::info!(?blob, "damaged");
        }
        Fault::DamageLedger => {
            crash_hub(grid, crash);
            let key = world.ledger.damage_an_entry();
            tracing::info!(key, "damaged");
        }
        Fault::LedgerOutage => world.ledger.fail(until),
        Fault::ChangeTopology => world
            .cluster
            .edit_group(|group| group.topology = TOPOLOGIES[fastrand::usize(..TOPOLOGIES.len())].into()),
        Fault::ChangeGroup => world.cluster.edit_group(|group| match fastrand::bool() {
            true => group.dispatchers = group.dispatchers.xor(Some(Scenario::DISPATCHERS)),
            false => group.matches_among_peers ^= true,
        }),
        Fault::RestartForwarders => {
            let (segment, hub) =
                (network::segment(peer.address), world.cluster.leader().map(|leader| leader.hub));
            let role = if fastrand::u8(..3) == 0 { DispatchRole::Monitor } else { DispatchRole::Dispatcher };
            for peer in grid.peers.iter_mut().filter(|it| network::segment(it.address) == segment) {
                if hub.as_ref().and_then(|hub| hub.peer(peer.key)?.role) == Some(role) {
                    peer.stop(crash);
                    peer.start(up_to(LONGEST));
                }
            }
        }
        Fault::CutUplink => {
            let office =
                grid.peers.iter().filter(|it| network::segment(it.address) == network::segment(peer.address));
            for (peer, hub) in
                office.flat_map(|peer| replica::addresses().map(|hub| (peer.address, hub.ip())))
            {
                [(peer, hub), (hub, peer)]
                    .into_iter()
                    .for_each(|(from, to)| world.network.partition(from, to, now() + length * 4));
            }
        }
        Fault::SuspendJob => world.cluster.suspend(fastrand::usize(..world.scenario.jobs.len()), until),
    }
}

fn crash_hub(grid: &mut Grid, exit: Exit) {
    grid.leader.stop(exit);
    grid.fail_over(up_to(LONGEST_RESTART));
}

fn drain(world: &Arc<World>, peer: &Peer) {
    // A peer that is already cordoned must stay so.
    if world.cluster.set_cordoned(peer.key, true) {
        return;
    }
    // A drain that lets tasks finish must not wait for those that have died.
    if fastrand::bool() {
        world.cluster.let_finish(peer.key);
    }
    peer.machine.crash_all_workers();
    peer.machine.freeze(now() + check::progress::DRAIN);
    *world.history().worker_faults.entry(Host::Peer(peer.id)).or_default() += 1;
    let (world, id, key) = (world.clone(), peer.id, peer.key);
    runtime::spawn_on("operator", async move {
        sleep(check::progress::DRAIN - Duration::from_millis(1)).await;
        world.require(check::progress::drained(&world, id, key));
        if !world.history().catches.iter().any(|catch| catch.peer == id) {
            world.cluster.set_cordoned(key, false);
        }
    });
}
