//! Join tokens. The cluster keeps a Secret for each, in the operator's namespace.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, bail};
use covey_api::access::{HubInfo, TokenRecord};
use covey_link::Token;
use k8s_openapi::{api::core::v1::Secret, jiff::Timestamp};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, PostParams},
};

use crate::{error::explain, portal::hub_info};

pub struct Tokens {
    secrets: Api<Secret>,
    hub: HubInfo,
}

impl Tokens {
    pub async fn open(client: &Client) -> Result<Self> {
        let hub = hub_info(client).await?;
        Ok(Self { secrets: Api::namespaced(client.clone(), &hub.namespace), hub })
    }

    /// Machines that join with the new token get `labels` on their Peers.
    pub async fn issue(
        &self,
        ttl: Duration,
        max_uses: Option<u32>,
        labels: BTreeMap<String, String>,
    ) -> Result<Token> {
        let token = Token::generate(self.hub.authority, self.hub.addresses.clone());
        let record =
            TokenRecord { max_uses, labels, ..TokenRecord::new(&token.secret, Timestamp::now() + ttl) };
        self.secrets.create(&PostParams::default(), &record.to_secret(&token.id)).await.map_err(explain)?;
        Ok(token)
    }

    /// Returns each token's id and record.
    pub async fn list(&self) -> Result<Vec<(String, TokenRecord)>> {
        let tokens = ListParams::default().fields(&format!("type={}", TokenRecord::TYPE));
        let entry = |secret: Secret| {
            let id = secret.name_any().strip_prefix(TokenRecord::PREFIX)?.to_owned();
            Some((id, TokenRecord::from_secret(&secret)?))
        };
        Ok(self.secrets.list(&tokens).await.map_err(explain)?.into_iter().filter_map(entry).collect())
    }

    pub async fn revoke(&self, id: &str) -> Result<()> {
        let name =
            TokenRecord::secret_name(id).context("give a whole token, or an id from `covey token list`")?;
        match self.secrets.delete(&name, &DeleteParams::default()).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => {
                bail!("there is no token {id}: see `covey token list`")
            }
            deleted => deleted.map(drop).map_err(explain),
        }
    }
}
