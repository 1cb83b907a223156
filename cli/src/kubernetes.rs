//! Reaching a cluster, and through it the hub.

use std::{
    env,
    ffi::OsString,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use covey_api::access::HubInfo;
use covey_cluster::Cluster;
use covey_core::Digest;
use covey_link::Identity;
use covey_proto::v1::{Resource, UploadPart, portal_client::PortalClient};
use covey_store::BlobStream;
use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, Config, ResourceExt,
    api::{DeleteParams, Preconditions},
    config::{KubeConfigOptions, Kubeconfig},
};
use tonic::transport::Channel;

/// Even under a shorter timeout, a cluster has this long to answer before it counts as out of reach.
pub const LEAST_PATIENCE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
#[group(id = "cluster")]
#[command(next_help_heading = "Cluster")]
pub struct Access {
    /// By default $KUBECONFIG, then ~/.kube/config, then the one that `covey up` wrote in its default folder
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The namespace
    #[arg(long, short, value_name = "NAME")]
    pub namespace: Option<String>,
}

impl Access {
    pub fn through(kubeconfig: PathBuf) -> Self {
        Self { kubeconfig: Some(kubeconfig), context: None, namespace: None }
    }

    /// Keeps to the context that is current now, whichever the user chooses later.
    pub fn pinned(self) -> Self {
        let config = self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from);
        Self { context: self.context.or(config.ok().and_then(|it| it.current_context)), ..self }
    }

    /// What makes another `covey` reach the same cluster.
    pub fn flags(&self) -> Vec<OsString> {
        let kubeconfig = self.kubeconfig.iter().flat_map(|path| ["--kubeconfig".into(), path.into()]);
        kubeconfig.chain(self.context.iter().map(|name| format!("--context={name}").into())).collect()
    }

    pub async fn client(&self) -> Result<Client> {
        self.client_in(None).await
    }

    /// `namespace` is a manifest's, which the flag overrides.
    pub async fn client_in(&self, namespace: Option<String>) -> Result<Client> {
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        let usual = env::home_dir().is_some_and(|home| home.join(".kube/config").exists())
            || env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty());
        let mut config = match &self.kubeconfig {
            Some(path) => read(path, &options).await?,
            None if usual => Config::from_kubeconfig(&options).await.context("cannot use the kubeconfig")?,
            None if env::var_os("KUBERNETES_SERVICE_HOST").is_some() => Config::incluster()?,
            None => {
                let local =
                    Some(Cluster::kubeconfig_in(&crate::up::default_folder()?)).filter(|path| path.exists());
                read(
                    &local.context(
                        "there is no kubeconfig: set KUBECONFIG, or start a cluster with `covey up`",
                    )?,
                    &options,
                )
                .await?
            }
        };
        config.connect_timeout = Some(Duration::from_secs(10));
        config.default_namespace = self.namespace.clone().or(namespace).unwrap_or(config.default_namespace);
        Ok(config.try_into()?)
    }
}

async fn read(path: &Path, options: &KubeConfigOptions) -> Result<Config> {
    let config = async { Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, options).await };
    config.await.with_context(|| format!("cannot use the kubeconfig {}", path.display()))
}

/// The API server's own words, or why it was not reached.
pub fn explain(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) if status.is_already_exists() => {
            anyhow!("{}: delete it with kubectl, or choose another --name", status.message.trim())
        }
        kube::Error::Api(status) => anyhow!("{}", status.message.trim()),
        other => {
            let cause = anyhow!(other).root_cause().to_string();
            anyhow!(
                "cannot reach Kubernetes ({cause}); check the kubeconfig, or start the cluster with `covey up`"
            )
        }
    }
}

pub async fn hub_info(client: &Client) -> Result<HubInfo> {
    let maps = Api::<ConfigMap>::namespaced(client.clone(), HubInfo::NAMESPACE);
    let map = maps.get_opt(HubInfo::NAME).await.map_err(explain)?;
    map.as_ref()
        .and_then(HubInfo::from_config_map)
        .context("no Covey control plane has run on this cluster; install the Helm chart, or start a local one with `covey up`")
}

pub async fn portal(info: &HubInfo, identity: &Identity) -> Result<PortalClient<Channel>> {
    let link = covey_link::dial_hub(
        &covey_link::Tcp,
        &info.addresses,
        identity,
        info.authority,
        covey_link::PATIENT,
    )
    .await;
    Ok(PortalClient::new(link.context("the hub is out of reach")?.channel))
}

pub fn resource(client: &Client, kind: &str, name: &str) -> Option<Resource> {
    Some(Resource { kind: kind.into(), namespace: client.default_namespace().into(), name: name.into() })
}

/// If the content cannot be read, the upload ends early, and the hub refuses it by its digest.
pub async fn upload(
    portal: &mut PortalClient<Channel>,
    job: Option<Resource>,
    digest: Digest,
    content: BlobStream,
) -> Result<()> {
    let rest = content.filter_map(async |data| Some(UploadPart { data: data.ok()?, ..Default::default() }));
    let parts =
        futures::stream::iter([UploadPart { job, digest: digest.0.to_vec().into(), ..Default::default() }])
            .chain(rest);
    portal.upload(parts).await.map(drop).map_err(hub_error)
}

/// Deletes a job that this command made. Returns what became of it.
pub async fn withdraw<K>(jobs: &Api<K>, job: &K, why: &str) -> String
where
    K: kube::Resource<DynamicType = ()> + Clone + std::fmt::Debug + serde::de::DeserializeOwned,
{
    let (kind, name) = (K::kind(&()).to_lowercase(), job.name_any());
    let preconditions = Some(Preconditions { uid: job.uid(), resource_version: None });
    let params = DeleteParams { preconditions, ..DeleteParams::default() };
    match tokio::time::timeout(Duration::from_secs(3), jobs.delete(&name, &params)).await {
        Ok(Ok(_)) => format!("{kind}/{name} was deleted, since {why}"),
        _ => format!("{kind}/{name} is left though {why}: delete it with `kubectl delete {kind} {name}`"),
    }
}

pub fn hub_error(status: tonic::Status) -> anyhow::Error {
    anyhow!("the hub says: {}", status.message())
}
