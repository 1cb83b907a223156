//! Installing what the Helm chart would: the resource definitions, roles and admission policies.

use std::fmt::Debug;

use anyhow::Result;
use covey_api::{GridJob, SatJob, access::DEFAULT_NAMESPACE};
use covey_client::explain;
use k8s_openapi::api::{
    admissionregistration::{
        v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding},
        v1beta1::{MutatingAdmissionPolicy, MutatingAdmissionPolicyBinding},
    },
    core::v1::Namespace,
    rbac::v1::ClusterRole,
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{Patch, PatchParams, PostParams},
    core::NamespaceResourceScope,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, from_value, json};
use tonic::codegen::http;

const POLICIES: &str = include_str!("../../../charts/covey/templates/admission.yaml");
const SUBMITTER: &str = include_str!("../../../charts/covey/submitter.yaml");
const ROLES: &str = include_str!("../../../charts/covey/templates/user-roles.yaml");

/// Succeeds once the API server serves all that a control plane needs.
pub(super) async fn install(client: &Client) -> Result<()> {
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
    for object in covey_api::from_yaml(SUBMITTER).map_err(anyhow::Error::msg)? {
        if object["kind"] == "MutatingAdmissionPolicy" {
            apply(&Api::<MutatingAdmissionPolicy>::all(client.clone()), from_value(object)?).await?;
        } else {
            apply(&Api::<MutatingAdmissionPolicyBinding>::all(client.clone()), from_value(object)?).await?;
        }
    }
    covey_controllers::load_roster(client).await?;
    client.request_text(http::Request::get("/readyz").body(Vec::new())?).await?;
    Ok(())
}

/// Succeeds once jobs can be created. The policy that records submitters refuses them until the API server has
/// loaded their schemas, which it does only every five seconds.
pub(super) async fn check_admission(client: &Client) -> Result<()> {
    dry_run::<SatJob>(client, json!({"formula": {"inline": "p cnf 0 0"}})).await?;
    dry_run::<GridJob>(client, json!({"steps": [{"command": ["true"]}]})).await
}

async fn dry_run<K>(client: &Client, spec: Value) -> Result<()>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>
        + Clone
        + Debug
        + Serialize
        + DeserializeOwned,
{
    let job = from_value(json!({"metadata": {"generateName": "ready-"}, "spec": spec}))?;
    let params = PostParams { dry_run: true, ..Default::default() };
    match Api::<K>::namespaced(client.clone(), "default").create(&params, &job).await {
        // A quota or an operator's own policy may refuse this job, and waiting would not change that.
        Err(kube::Error::Api(status)) if status.code != 503 => Ok(()),
        outcome => outcome.map(drop).map_err(explain),
    }
}

async fn apply<K: Resource + Clone + Debug + Serialize + DeserializeOwned>(
    api: &Api<K>,
    object: K,
) -> Result<K> {
    api.patch(&object.name_any(), &PatchParams::apply("covey").force(), &Patch::Apply(&object))
        .await
        .map_err(explain)
}
