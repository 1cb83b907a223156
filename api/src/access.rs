//! The plain Kubernetes objects through which commands and the control plane find and trust each other.
//!
//! A user proves a right to the hub by writing or reading one of these objects. So Kubernetes RBAC alone
//! decides who may do what, whatever kind of credentials the user's kubeconfig holds.

use std::{collections::BTreeMap, time::Duration};

use covey_core::Digest;
use k8s_openapi::{
    api::core::v1::{ConfigMap, Secret},
    jiff::Timestamp,
};
use kube::api::ObjectMeta;

/// On a job: the key that may upload its blob. Setting it takes the right to create the job.
pub const UPLOADER_ANNOTATION: &str = "covey.grid/uploader";
/// On a job: the user who created it. An admission policy holds it to the API server's word.
pub const SUBMITTER_ANNOTATION: &str = "covey.grid/submitter";
/// On a module: the digest of the blob that this key may upload.
pub const UPLOAD_ANNOTATION: &str = "covey.grid/upload";
/// On a job that must not outlive the command that waits for it. The command keeps changing the value, and
/// the controller deletes the unfinished job once the value has stayed the same for a [`LEASE`].
pub const LEASE_ANNOTATION: &str = "covey.grid/lease";
pub const LEASE: Duration = Duration::from_secs(20);
/// The operator's namespace, unless the operator chooses another.
pub const DEFAULT_NAMESPACE: &str = "covey-system";

/// Leaves room for a suffix within the 63 characters of a label's value.
const MAX_NAME_CHARS: usize = 50;
const VERSION: (&str, &str) = ("version", "1");

/// Turns any text into a valid name, such as "Ann's PC" into "ann-s-pc".
pub fn resource_name(text: &str, fallback: &str) -> String {
    let words: Vec<_> =
        text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let name: String = words.join("-").to_ascii_lowercase().chars().take(MAX_NAME_CHARS).collect();
    if name.is_empty() { fallback.into() } else { name.trim_end_matches('-').into() }
}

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

/// What the cluster publishes about its hub. The original is in [`Self::NAMESPACE`], and every namespace has a copy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HubInfo {
    pub addresses: Vec<String>,
    /// The digest by which clients recognise the grid's certificate authority.
    pub authority: Digest,
    /// The namespace that holds the join tokens.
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
    /// The labels that the Peers of those machines get.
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

    /// The Secret carries the peers' labels too, so that the API server refuses a bad label at once.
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
