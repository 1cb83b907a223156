//! Starting a whole grid on this machine: Kubernetes, the control plane and nodelets, as background processes.
//!
//! Starting converges: on a grid that runs, it starts only what is missing or has changed.

mod flags;
mod install;

use std::{
    ffi::OsString,
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use covey_api::{Peer, PeerState, access::HubInfo};
use covey_client::{Access, portal, tokens::Tokens};
use covey_cluster::{
    Cluster,
    tools::{Tool, Toolbox},
};
use covey_controllers::daemon::{EtcdFiles, own_addresses};
use covey_hub::Members;
use covey_link::Identity;
use covey_nodelet::Folder;
use kube::{Api, Client};
use tokio::time::{Instant, sleep, timeout};

pub use self::flags::Flags;
use self::install::{check_admission, install};
use crate::{flags::HubOptions, machine::membership, process};

const CONTROL_PLANE: &str = "control-plane";
const NODELET: &str = "nodelet-";
/// How long each part may take to become ready.
const READY_TIMEOUT: Duration = Duration::from_secs(120);

/// Starts the grid, and returns where the hub listens.
pub async fn start(cluster: &mut Cluster, toolbox: &Toolbox, given: &Flags) -> Result<SocketAddr> {
    cluster.start_api_server(toolbox)?;
    let client = Access::through(Cluster::kubeconfig_in(cluster.folder())).client().await?;
    let [authority, certificate, key] = cluster.etcd_files();
    covey_link::install_crypto();
    let etcd =
        Members::new(&[cluster.etcd_url()], &EtcdFiles { authority, certificate, key }.read()?).await?;
    wait_for(cluster, &[Tool::Etcd.name(), Tool::ApiServer.name()], async || {
        // On a full etcd the API server never gets ready, so the control plane would not be there to make room.
        covey_hub::reclaim_if_full(&etcd).await?;
        install(&client).await
    })
    .await?;
    cluster.start_controller_manager(toolbox)?;

    let mut listen = given.listen.unwrap_or((Ipv4Addr::LOCALHOST, 0).into());
    if listen.port() == 0 {
        listen.set_port(cluster.hub_port());
    }
    let advertise = &given.hub.advertise;
    let own = own_addresses(listen, &covey_host::host_name())?;
    let addresses = if advertise.is_empty() { own.clone() } else { advertise.clone() };
    let mut flags = vec!["control-plane".into(), format!("--listen={listen}").into(), "--blobs=blobs".into()];
    flags.extend(cluster.access_flags());
    flags.extend(
        HubOptions { advertise: addresses.clone(), ..given.hub.clone() }.words().into_iter().map(Into::into),
    );

    // Nodelets outlive a control plane that died, and keep their workers, unless its address changes.
    let wanted: Vec<_> = (1..=given.peers()).map(|number| format!("{NODELET}{number}")).collect();
    let moving = !cluster.was_started_with(CONTROL_PLANE, &flags[1]);
    for name in cluster.running().iter().filter(|name| name.starts_with(NODELET)) {
        if moving || !wanted.contains(name) {
            cluster.stop(name)?;
        }
    }
    cluster.ensure(CONTROL_PLANE, &process::program()?, &flags)?;
    wait_for(cluster, &[CONTROL_PLANE, Tool::ControllerManager.name()], async || {
        let info = portal::hub_info(&client).await?;
        ensure!(
            addresses.iter().all(|address| info.addresses.contains(address)),
            "the hub has not published its addresses"
        );
        portal::dial(&HubInfo { addresses: own.clone(), ..info }, &Identity::generate()?).await
    })
    .await?;
    cluster.set_hub_port(listen.port())?;
    start_nodelets(cluster, &client, &wanted, own).await?;
    wait_for(cluster, &[Tool::ApiServer.name()], async || check_admission(&client).await).await?;
    Ok(listen)
}

/// `hub` is where this machine reaches the hub, which an advertised address need not be.
async fn start_nodelets(
    cluster: &mut Cluster,
    client: &Client,
    names: &[String],
    hub: Vec<String>,
) -> Result<()> {
    let tokens = Tokens::open(client).await?;
    let mut token = tokens.issue(READY_TIMEOUT * 5, None, Default::default()).await?;
    token.addresses = hub;
    let threads = (process::cores() / names.len().max(1)).max(1);
    let mut peers = Vec::new();
    for (name, number) in names.iter().zip(1..) {
        let flags: [OsString; 4] = [
            "nodelet".into(),
            "--dedicated".into(),
            format!("--threads={threads}").into(),
            format!("--dir={name}").into(),
        ];
        if !cluster.runs(name, &flags) {
            cluster.stop(name)?;
            let path = cluster.folder().join(name);
            let peer = membership::enrol(&Folder::open(&path)?, &path, &token, &format!("local-{number}"))
                .await?
                .name;
            // After a reboot the Peer still says Ready. A nodelet's new port shows that the status is new.
            let stale = Api::<Peer>::all(client.clone()).get(&peer).await?.status.unwrap_or_default().address;
            peers.push((name, peer, stale));
            cluster.ensure(name, &process::program()?, &flags)?;
        }
    }
    tokens.revoke(&token.id).await?;
    for (name, peer, stale) in peers {
        wait_for(cluster, &[name], async || {
            let status = Api::<Peer>::all(client.clone()).get(&peer).await?.status.unwrap_or_default();
            ensure!(
                status.state != PeerState::Offline && status.address != stale,
                "the Peer {peer} is offline"
            );
            Ok(())
        })
        .await?;
    }
    Ok(())
}

/// Tries `ready` until it succeeds, and gives up at once if one of the processes stops.
async fn wait_for<T>(cluster: &Cluster, processes: &[&str], ready: impl AsyncFn() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        processes.iter().try_for_each(|name| cluster.require(name))?;
        match timeout(Duration::from_secs(15), ready()).await.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Err(_) if start.elapsed() < READY_TIMEOUT => sleep(Duration::from_millis(100)).await,
            outcome => {
                let logs = cluster.folder().join("logs");
                return outcome.with_context(|| {
                    format!("{} did not get ready; see {}", processes.join(" or "), logs.display())
                });
            }
        }
    }
}
