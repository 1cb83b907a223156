//! Reading the accounts, as far as the user may see them.

use anyhow::{Context, Result, bail};
use covey_api::Usage;
use covey_proto::v1;
use kube::{Api, Client, ResourceExt};

use crate::{
    error::{explain, hub_error},
    portal,
};

pub struct Accounts {
    /// Set if they are only of this namespace.
    pub namespace: Option<String>,
    pub rows: Vec<v1::UsageRow>,
    /// How many of the days the hub has lost.
    pub lost_days: u32,
}

/// Those of all namespaces if the user may see them, and otherwise those of the client's own.
/// With `only_own`, always the latter.
pub async fn read(client: &Client, only_own: bool, query: v1::UsageQuery) -> Result<Accounts> {
    let (hub, own) = (portal::hub_info(client).await?, client.default_namespace());
    let usages = |namespace| Api::<Usage>::namespaced(client.clone(), namespace);
    let (usage, sees_all) = match usages(&hub.namespace).get_opt(Usage::OF_ALL).await {
        Ok(None) => {
            bail!("the control plane keeps no accounts yet: wait until it has started, or upgrade it")
        }
        Err(kube::Error::Api(status)) if status.code == 403 => {
            (usages(own).get_opt(Usage::OF_NAMESPACE).await.map_err(explain)?, false)
        }
        all => (all.map_err(explain)?, true),
    };
    let namespace = (only_own || !sees_all).then(|| own.to_owned());
    let mut accounts = Accounts { namespace, rows: Vec::new(), lost_days: 0 };
    let Some(usage) = usage else { return Ok(accounts) };
    let name = v1::Resource {
        kind: "Usage".into(),
        namespace: usage.namespace().unwrap_or_default(),
        name: usage.name_any(),
    };
    let key = usage.status.context("the accounts are being opened: try again")?.key;
    let query = v1::UsageQuery { namespace: accounts.namespace.clone(), ..query };
    let request = v1::UsageRequest { usage: Some(name), key, query: Some(query) };
    let mut parts = portal::connect(client).await?.read_usage(request).await.map_err(hub_error)?.into_inner();
    while let Some(part) = parts.message().await.map_err(hub_error)? {
        accounts.rows.extend(part.rows);
        accounts.lost_days += part.lost_days;
    }
    Ok(accounts)
}
