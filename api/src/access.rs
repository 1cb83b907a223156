//! The plain Kubernetes objects through which commands and the control plane find and trust each other.
//!
//! Rights at the hub are always shown by writing or reading such an object, so RBAC alone decides them,
//! whatever credentials a kubeconfig holds.

use std::collections::BTreeMap;

use covey_core::Digest;
use k8s_openapi::{
    api::core::v1::{ConfigMap, Secret},
    jiff::Timestamp,
};
use kube::api::ObjectMeta;

/// On a job: the key that may upload its blob. Setting it takes the right to create the job.
pub const UPLOADER_ANNOTATION: &str = "covey.grid/uploader";
/// On a module: the digest of the blob that this key may upload.
pub const UPLOAD_ANNOTATION: &str = "covey.grid/upload";
pub const DEFAULT_NAMESPACE: &str = "covey-system";

const VERSION: (&str, &str) = ("version", "1");

fn entries<const N: usize>(entries: [(&str, String); N]) -> BTreeMap<String, String> {
    entries
        .into_iter()
        .chain([(VERSION.0, VERSION.1.into())])
        .map(|(key, value)| (key.into(), value))
        .collect()
}

fn named(name: &str) -> ObjectMeta {
    ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() }
}

/// What the cluster publishes about its hub, for every signed-in user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HubInfo {
    pub addresses: Vec<String>,
    /// The pin of the grid's authority.
    pub authority: Digest,
    /// Where join tokens are kept.
    pub namespace: String,
}

impl HubInfo {
    pub const NAMESPACE: &str = "kube-public";
    pub const NAME: &str = "covey-hub";

    pub fn to_config_map(&self) -> ConfigMap {
        let data = entries([
            ("addresses", self.addresses.join(",")),
            ("authority", self.authority.to_string()),
            ("namespace", self.namespace.clone()),
        ]);
        ConfigMap { metadata: named(Self::NAME), data: Some(data), ..ConfigMap::default() }
    }

    pub fn from_config_map(map: &ConfigMap) -> Option<Self> {
        let data = map.data.as_ref()?;
        Some(Self {
            addresses: data.get("addresses")?.split(',').map(Into::into).collect(),
            authority: data.get("authority")?.parse().ok()?,
            namespace: data.get("namespace")?.clone(),
        })
    }
}

/// What the cluster keeps of a join token. The secret itself is not in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TokenRecord {
    pub secret_digest: Digest,
    pub expires: Timestamp,
    /// How many machines have joined with it, and how many may.
    pub uses: u32,
    pub max_uses: Option<u32>,
    /// What their Peers start with.
    pub labels: BTreeMap<String, String>,
}

impl TokenRecord {
    pub const TYPE: &str = "covey.grid/join-token";
    pub const PREFIX: &str = "covey-token-";

    pub fn new(secret: &str, expires: Timestamp) -> Self {
        let secret_digest = Digest::of(secret.as_bytes());
        Self { secret_digest, expires, uses: 0, max_uses: None, labels: BTreeMap::new() }
    }

    /// The name of the token's Secret. `None` for an id that no token has.
    pub fn secret_name(id: &str) -> Option<String> {
        let valid = (1..=32).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        valid.then(|| format!("{}{id}", Self::PREFIX))
    }

    /// The peers' labels are the Secret's too, so that the API server checks them now.
    pub fn to_secret(&self, id: &str) -> Secret {
        let mut data = entries([
            ("secretDigest", self.secret_digest.to_string()),
            ("expires", self.expires.to_string()),
            ("uses", self.uses.to_string()),
            ("labels", serde_json::json!(self.labels).to_string()),
        ]);
        data.extend(self.max_uses.map(|most| ("maxUses".into(), most.to_string())));
        let labels = Some(self.labels.clone());
        let metadata = ObjectMeta { name: Self::secret_name(id), labels, ..ObjectMeta::default() };
        Secret { metadata, type_: Some(Self::TYPE.into()), string_data: Some(data), ..Secret::default() }
    }

    pub fn from_secret(secret: &Secret) -> Option<Self> {
        let data = secret.data.as_ref().filter(|_| secret.type_.as_deref() == Some(Self::TYPE))?;
        let text = |key| str::from_utf8(&data.get(key)?.0).ok();
        Some(Self {
            secret_digest: text("secretDigest")?.parse().ok()?,
            expires: text("expires")?.parse().ok()?,
            uses: text("uses").unwrap_or("0").parse().ok()?,
            max_uses: text("maxUses").map(str::parse).transpose().ok()?,
            labels: serde_json::from_str(text("labels").unwrap_or("{}")).ok()?,
        })
    }
}

/// The Secret that holds the private key of the grid's authority.
pub mod authority {
    use super::{Secret, entries, named};

    pub const NAME: &str = "covey-authority";

    pub fn to_secret(pem: String) -> Secret {
        Secret { metadata: named(NAME), string_data: Some(entries([("key", pem)])), ..Secret::default() }
    }

    pub fn from_secret(secret: &Secret) -> Option<&str> {
        str::from_utf8(&secret.data.as_ref()?.get("key")?.0).ok()
    }
}
