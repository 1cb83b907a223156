//! Checking join tokens, and counting their uses.

use std::collections::BTreeMap;

use covey_api::access::{HubInfo, TokenRecord};
use covey_core::Digest;
use covey_hub::{Denied, Enrolment};
use covey_link::Token;
use k8s_openapi::{api::core::v1::Secret, jiff::Timestamp};
use kube::{
    Api, Client,
    api::{ObjectMeta, Patch, PatchParams, PostParams},
};
use serde_json::json;

/// The Secret from which the chart's nodelets take their token, and the label that they get.
const POD_TOKEN: &str = "covey-nodelet-token";
const POD_LABEL: &str = "covey.grid/in-cluster";

pub(crate) struct Tokens {
    secrets: Api<Secret>,
    /// Lets one join at a time update a token's count of uses, since concurrent updates would conflict.
    spending: tokio::sync::Mutex<()>,
}

pub(crate) fn unavailable(error: kube::Error) -> Denied {
    Denied::Unavailable(format!("the hub cannot reach Kubernetes: {error}"))
}

fn refused(why: &str) -> Denied {
    Denied::Refused(format!("{why}; get a new one with `covey token create`"))
}

impl Tokens {
    pub fn new(client: Client, namespace: &str) -> Self {
        Self { secrets: Api::namespaced(client, namespace), spending: Default::default() }
    }

    pub async fn check(&self, request: &Enrolment) -> Result<(TokenRecord, ObjectMeta), Denied> {
        let unknown = || refused("the join token is unknown or was revoked");
        let name = TokenRecord::secret_name(&request.token_id).ok_or_else(unknown)?;
        let secret = self.secrets.get_opt(&name).await.map_err(unavailable)?.ok_or_else(unknown)?;
        match TokenRecord::from_secret(&secret)
            .filter(|it| it.secret_digest == Digest::of(request.token_secret.as_bytes()))
        {
            Some(record) if record.expires > Timestamp::now() => Ok((record, secret.metadata)),
            Some(record) => Err(refused(&format!("the join token expired at {:.0}", record.expires))),
            None => Err(unknown()),
        }
    }

    /// Counts one use of the token, and returns the labels that it gives the new peer.
    pub async fn spend(&self, request: &Enrolment) -> Result<BTreeMap<String, String>, Denied> {
        let _alone = self.spending.lock().await;
        let (record, ObjectMeta { name, resource_version, .. }) = self.check(request).await?;
        if record.max_uses.is_some_and(|most| record.uses >= most) {
            return Err(refused("the join token is used up"));
        }
        let uses = record.uses.saturating_add(1).to_string();
        let patch = Patch::Merge(
            json!({"metadata": {"resourceVersion": resource_version}, "stringData": {"uses": uses}}),
        );
        self.secrets
            .patch(&name.unwrap_or_default(), &PatchParams::default(), &patch)
            .await
            .map_err(unavailable)?;
        Ok(record.labels)
    }
}

/// Makes the token of the cluster's own nodelets, unless it has been made. So a revoked one stays revoked.
pub(crate) async fn keep_pod_token(client: &Client, info: HubInfo) -> Result<(), kube::Error> {
    let secrets = Api::<Secret>::namespaced(client.clone(), &info.namespace);
    if secrets.get_metadata_opt(POD_TOKEN).await?.is_none() {
        let token = Token::generate(info.authority, info.addresses);
        let labels = [(POD_LABEL.into(), "true".into())].into();
        let record = TokenRecord { labels, ..TokenRecord::new(&token.secret, Timestamp::MAX) };
        secrets.create(&PostParams::default(), &record.to_secret(&token.id)).await?;
        let metadata = ObjectMeta { name: Some(POD_TOKEN.into()), ..ObjectMeta::default() };
        let string_data = Some([("token".into(), token.to_string())].into());
        secrets
            .create(&PostParams::default(), &Secret { metadata, string_data, ..Secret::default() })
            .await?;
    }
    Ok(())
}
