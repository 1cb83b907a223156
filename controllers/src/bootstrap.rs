//! What a control plane needs from the cluster before it starts.

use covey_api::{
    Aggregation, GridJob, IsolationConstraint, IsolationPlan, Module, Peer, PeerGroup, PeerOperation, SatJob,
    Topology, Usage, access::authority,
};
use covey_hub::{DEFAULT_GROUP, Roster};
use covey_link::{Authority, BadKey};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Client,
    api::{ListParams, PostParams},
};

use crate::roster::Groups;

#[derive(Debug, thiserror::Error)]
pub enum BootstrapError {
    #[error("the cluster lacks Covey's resource definitions: run `kubectl apply -f crds/`")]
    NoCrds,
    #[error("the namespace {0} does not exist: run `kubectl create namespace {0}`")]
    NoNamespace(String),
    #[error("the Secret {name} holds no key", name = authority::NAME)]
    NoKey,
    #[error(transparent)]
    BadKey(#[from] BadKey),
    #[error(transparent)]
    Kubernetes(#[from] kube::Error),
}

/// Reads the peers and groups. The hub must have them before it listens, or it would turn peers away and stop their jobs.
pub async fn load_roster(client: &Client) -> Result<Roster, BootstrapError> {
    let listed = async {
        let one = ListParams::default().limit(1);
        Api::<GridJob>::all(client.clone()).list_metadata(&one).await?;
        Api::<SatJob>::all(client.clone()).list_metadata(&one).await?;
        Api::<Module>::all(client.clone()).list_metadata(&one).await?;
        Api::<IsolationConstraint>::all(client.clone()).list_metadata(&one).await?;
        Api::<IsolationPlan>::all(client.clone()).list_metadata(&one).await?;
        Api::<PeerOperation>::all(client.clone()).list_metadata(&one).await?;
        Api::<Usage>::all(client.clone()).list_metadata(&one).await?;
        let all = ListParams::default();
        let groups = Groups::new(
            &Api::<PeerGroup>::all(client.clone()).list(&all).await?,
            &Api::<Topology>::all(client.clone()).list(&all).await?,
            &Api::<Aggregation>::all(client.clone()).list(&all).await?,
        );
        Ok(groups.roster(&Api::<Peer>::all(client.clone()).list(&all).await?))
    };
    match listed.await {
        Err(kube::Error::Api(status)) if status.code == 404 => Err(BootstrapError::NoCrds),
        roster => Ok(roster?),
    }
}

/// Reads the grid's certificate authority. The first control plane to start creates it, and the default group too.
pub(crate) async fn load_authority(client: &Client, namespace: &str) -> Result<Authority, BootstrapError> {
    let secrets = Api::<Secret>::namespaced(client.clone(), namespace);
    // The default group is created only on the first start, so that it stays away if the operator deletes it.
    if secrets.get_metadata_opt(authority::NAME).await?.is_none() {
        let group = PeerGroup::new(DEFAULT_GROUP, Default::default());
        match Api::all(client.clone()).create(&PostParams::default(), &group).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => {}
            created => drop(created?),
        }
    }
    let fresh = authority::to_secret(Authority::generate()?.to_pem());
    let secret = match secrets.create(&PostParams::default(), &fresh).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() => secrets.get(authority::NAME).await?,
        Err(kube::Error::Api(status)) if status.is_not_found() => {
            return Err(BootstrapError::NoNamespace(namespace.into()));
        }
        created => created?,
    };
    Ok(Authority::from_pem(authority::from_secret(&secret).ok_or(BootstrapError::NoKey)?)?)
}
