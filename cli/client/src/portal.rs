//! The hub's portal: the service through which clients upload inputs and download results.

use anyhow::{Context, Result};
use covey_api::access::HubInfo;
use covey_core::Digest;
use covey_link::{
    Identity,
    proxy::{Proxied, Proxies},
};
use covey_proto::v1::{Resource, UploadPart, portal_client::PortalClient};
use covey_store::BlobStream;
use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use tonic::transport::Channel;

use crate::error::{explain, hub_error};

pub type Portal = PortalClient<Channel>;

/// Reads where the hub is from the cluster.
pub async fn hub_info(client: &Client) -> Result<HubInfo> {
    read_hub_info(client).await.map_err(explain)?.context(
        "no Covey control plane has run on this cluster, or none could write the ConfigMap covey-hub into this namespace; \
         install the Helm chart, or start a local one with `covey up`",
    )
}

pub(crate) async fn read_hub_info(client: &Client) -> Result<Option<HubInfo>, kube::Error> {
    let maps = |namespace| Api::<ConfigMap>::namespaced(client.clone(), namespace);
    // A role that is bound in one namespace opens only that namespace's copy.
    let map = match maps(HubInfo::NAMESPACE).get_opt(HubInfo::NAME).await {
        Err(kube::Error::Api(status)) if status.code == 403 => {
            maps(client.default_namespace()).get_opt(HubInfo::NAME).await
        }
        original => original,
    };
    Ok(map?.as_ref().and_then(HubInfo::from_config_map))
}

pub async fn dial(info: &HubInfo, identity: &Identity) -> Result<Portal> {
    let link = covey_link::dial_hub(
        &Proxied(Proxies::from_environment()),
        &info.addresses,
        identity,
        info.authority,
        covey_link::PATIENT,
    )
    .await;
    Ok(PortalClient::new(link.context("the hub is out of reach")?.channel))
}

/// Dials the hub with a new key. That is enough for reading, since the right to read comes with each request.
pub async fn connect(client: &Client) -> Result<Portal> {
    dial(&hub_info(client).await?, &Identity::generate()?).await
}

/// Names an object of the client's namespace to the hub.
pub(crate) fn resource<K: kube::Resource<DynamicType = ()>>(client: &Client, name: &str) -> Option<Resource> {
    Some(Resource {
        kind: K::kind(&()).into(),
        namespace: client.default_namespace().into(),
        name: name.into(),
    })
}

/// Uploads a blob for a job or a module. If the content cannot be read, the upload ends early, and the hub refuses it by its digest.
pub(crate) async fn upload(
    portal: &mut Portal,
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
