//! `covey up` and `covey down`. `up` converges: run again, it starts only what is missing or changed.

use std::{
    ffi::OsString,
    fmt::Debug,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use covey_api::{
    Peer, PeerState,
    access::{DEFAULT_NAMESPACE, HubInfo, TokenRecord},
};
use covey_cluster::{
    Cluster,
    tools::{Tool, Toolbox},
};
use covey_link::Identity;
use covey_nodelet::Folder;
use k8s_openapi::api::{
    admissionregistration::v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding},
    core::v1::Namespace,
    rbac::v1::{ClusterRole, Role, RoleBinding},
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, Patch, PatchParams},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{from_value, json};
use tokio::time::{Instant, sleep, timeout};

use crate::{
    control_plane::{Options, own_addresses},
    join,
    kubernetes::{self, Access, explain},
    output, process, token,
};

const CONTROL_PLANE: &str = "control-plane";
const POLICIES: &str = include_str!("../../charts/covey/templates/admission.yaml");
const ROLES: &str = include_str!("../../charts/covey/templates/user-roles.yaml");
const NODELET: &str = "nodelet-";
/// How long each part may take to become ready.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct DownArgs {
    /// Holds the cluster's state [default: ~/.local/state/covey/cluster]
    #[arg(long, value_name = "D")]
    dir: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct UpArgs {
    #[command(flatten)]
    place: DownArgs,
    /// Nodelets to run on this machine. They share its cores
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(..=256))]
    peers: u16,
    /// Open the hub to other machines, on IP or IP:PORT, such as 0.0.0.0:7447
    #[arg(long, value_name = "ADDR", value_parser = listen_address)]
    listen: Option<SocketAddr>,
    #[command(flatten)]
    options: Options,
}

/// Port 0 stands for the cluster's own.
fn listen_address(text: &str) -> Result<SocketAddr> {
    let bare = || text.parse::<IpAddr>().map(|ip| (ip, 0).into());
    text.parse().or_else(|_| bare()).ok().context("write IP or IP:PORT, such as 0.0.0.0:7447")
}

pub fn default_folder() -> Result<PathBuf> {
    Ok(covey_store::folder::state_home()?.join("cluster"))
}

/// For the project's scripts.
pub fn print_tool(name: &str) -> Result<()> {
    let tools = [Tool::Etcd, Tool::ApiServer, Tool::ControllerManager, Tool::Kubectl, Tool::Helm];
    let path = Toolbox::from_environment()?
        .find(tools.into_iter().find(|it| it.name() == name).context("no such tool")?)?;
    output::print(|output| writeln!(output, "{}", path.display()))
}

pub fn down(args: DownArgs) -> Result<()> {
    let folder = args.dir.map_or_else(default_folder, Ok)?;
    ensure!(Cluster::exists(&folder), "there is no cluster in {}; --dir names its folder", folder.display());
    Cluster::open(&folder)?.stop_all()?;
    output::note(&format!("Covey is down. Its state stays in {}.", folder.display()));
    Ok(())
}

pub async fn up(args: UpArgs) -> Result<()> {
    let mut cluster = Cluster::open(&args.place.dir.clone().map_or_else(default_folder, Ok)?)?;
    // Installing can take minutes, and until the handler below is set Ctrl-C still ends it at once.
    let toolbox = Toolbox::from_environment()?;
    for tool in [Tool::Etcd, Tool::ApiServer, Tool::ControllerManager] {
        toolbox.find(tool)?;
    }
    let kubectl = toolbox.find(Tool::Kubectl)?;

    let (was_down, interrupted) = (cluster.running().is_empty(), process::interrupted()?);
    let started = tokio::select! {
        started = start(&args, &mut cluster, &toolbox) => started,
        () = interrupted => Err(anyhow::anyhow!("interrupted")),
    };
    if started.is_err() && was_down {
        cluster.stop_all()?;
    }
    let (hub, logs) = (started?, cluster.folder().join("logs"));
    let reach = if hub.ip().is_loopback() { "this machine only" } else { "open to other machines" };
    output::note(&format!(
        "Covey is up. Local peers: {}. Hub: {hub}, {reach}. Logs: {}",
        args.peers,
        logs.display()
    ));
    let quoted = |path: &std::path::Path| format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"));
    output::print(|output| {
        writeln!(output, "export KUBECONFIG={}", quoted(&Cluster::kubeconfig_in(cluster.folder())))?;
        let cached = kubectl.parent().filter(|folder| folder.starts_with(&toolbox.cache));
        cached.map_or(Ok(()), |folder| writeln!(output, "export PATH=\"$PATH\":{}", quoted(folder)))
    })
}

/// Returns where the hub listens.
async fn start(args: &UpArgs, cluster: &mut Cluster, toolbox: &Toolbox) -> Result<SocketAddr> {
    cluster.start_api_server(toolbox)?;
    let client = Access::through(Cluster::kubeconfig_in(cluster.folder())).client().await?;
    wait_for(cluster, &[Tool::Etcd.name(), Tool::ApiServer.name()], async || install(&client).await).await?;
    cluster.start_controller_manager(toolbox)?;

    let mut listen = args.listen.unwrap_or((Ipv4Addr::LOCALHOST, 0).into());
    if listen.port() == 0 {
        listen.set_port(cluster.hub_port());
    }
    let Options { advertise, allow_host, keep_blobs, proof_quota } = &args.options;
    let addresses = if advertise.is_empty() { own_addresses(listen)? } else { advertise.clone() };
    let mut flags = vec!["control-plane".into(), format!("--listen={listen}").into(), "--blobs=blobs".into()];
    flags.push(format!("--keep-blobs={}", keep_blobs.as_secs_f64()).into());
    flags.extend(proof_quota.map(|bytes| format!("--proof-quota={}Ki", bytes.div_ceil(1024)).into()));
    flags.extend(cluster.access_flags());
    flags.extend(addresses.iter().map(|address| format!("--advertise={address}").into()));
    flags.extend(allow_host.iter().map(|host| format!("--allow-host={host}").into()));

    // Nodelets outlive a control plane that died, and keep their workers, unless its address changes.
    let wanted: Vec<_> = (1..=args.peers).map(|number| format!("{NODELET}{number}")).collect();
    let moving = !cluster.was_started_with(CONTROL_PLANE, &flags[1]);
    for name in cluster.running().iter().filter(|name| name.starts_with(NODELET)) {
        if moving || !wanted.contains(name) {
            cluster.stop(name)?;
        }
    }
    cluster.ensure(CONTROL_PLANE, &process::launcher()?.program, &flags)?;
    let own = own_addresses(listen)?;
    wait_for(cluster, &[CONTROL_PLANE, Tool::ControllerManager.name()], async || {
        let info = kubernetes::hub_info(&client).await?;
        ensure!(
            addresses.iter().all(|address| info.addresses.contains(address)),
            "the hub has not published its addresses"
        );
        kubernetes::portal(&HubInfo { addresses: own.clone(), ..info }, &Identity::generate()?).await
    })
    .await?;
    cluster.set_hub_port(listen.port())?;
    start_nodelets(cluster, &client, &wanted, own).await?;
    Ok(listen)
}

/// `hub` is where this machine reaches the hub, which an advertised address need not be.
async fn start_nodelets(
    cluster: &mut Cluster,
    client: &Client,
    names: &[String],
    hub: Vec<String>,
) -> Result<()> {
    let (mut token, secrets) = token::issue(client, &token::Terms::lasting(PATIENCE * 5)).await?;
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
            let peer =
                join::enrol(&Folder::open(&path)?, &path, &token, &format!("local-{number}")).await?.name;
            // After a reboot the Peer still says Ready. A nodelet's new port shows that the status is new.
            let stale = Api::<Peer>::all(client.clone()).get(&peer).await?.status.unwrap_or_default().address;
            peers.push((name, peer, stale));
            cluster.ensure(name, &process::launcher()?.program, &flags)?;
        }
    }
    secrets
        .delete(&TokenRecord::secret_name(&token.id).unwrap_or_default(), &DeleteParams::default())
        .await?;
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
            Err(_) if start.elapsed() < PATIENCE => sleep(Duration::from_millis(100)).await,
            outcome => {
                let logs = cluster.folder().join("logs");
                return outcome.with_context(|| {
                    format!("{} did not get ready; see {}", processes.join(" or "), logs.display())
                });
            }
        }
    }
}

/// What a control plane needs in the cluster. It succeeds once the API server serves all of it.
async fn install(client: &Client) -> Result<()> {
    let namespaces = Api::<Namespace>::all(client.clone());
    namespaces.get("default").await.map_err(explain)?;
    apply(&namespaces, from_value(json!({"metadata": {"name": DEFAULT_NAMESPACE}}))?).await?;
    for crd in covey_api::crds() {
        apply(&Api::all(client.clone()), crd).await?;
    }
    for role in covey_api::from_yaml(ROLES).map_err(anyhow::Error::msg)? {
        apply(&Api::<ClusterRole>::all(client.clone()), from_value(role)?).await?;
    }
    for object in covey_api::from_yaml(POLICIES).map_err(anyhow::Error::msg)? {
        if object["kind"] == "ValidatingAdmissionPolicy" {
            apply(&Api::<ValidatingAdmissionPolicy>::all(client.clone()), from_value(object)?).await?;
        } else {
            apply(&Api::<ValidatingAdmissionPolicyBinding>::all(client.clone()), from_value(object)?).await?;
        }
    }
    // Every signed-in user may learn where the hub is.
    let (metadata, group) = (json!({"name": HubInfo::NAME}), "rbac.authorization.k8s.io");
    let rule = json!({"apiGroups": [""], "resources": ["configmaps"], "resourceNames": [HubInfo::NAME], "verbs": ["get"]});
    let role: Role = from_value(json!({"metadata": metadata, "rules": [rule]}))?;
    let binding: RoleBinding = from_value(json!({
        "metadata": metadata,
        "roleRef": {"apiGroup": group, "kind": "Role", "name": HubInfo::NAME},
        "subjects": [{"apiGroup": group, "kind": "Group", "name": "system:authenticated"}],
    }))?;
    apply(&Api::namespaced(client.clone(), HubInfo::NAMESPACE), role).await?;
    apply(&Api::namespaced(client.clone(), HubInfo::NAMESPACE), binding).await?;
    covey_controllers::load_roster(client).await?;
    client.request_text(tonic::codegen::http::Request::get("/readyz").body(Vec::new())?).await?;
    Ok(())
}

async fn apply<K: Resource + Clone + Debug + Serialize + DeserializeOwned>(
    api: &Api<K>,
    object: K,
) -> Result<K> {
    api.patch(&object.name_any(), &PatchParams::apply("covey").force(), &Patch::Apply(&object))
        .await
        .map_err(explain)
}
