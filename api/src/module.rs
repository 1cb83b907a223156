//! `Module`: code that runs on every peer of a group.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector};
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ConfigMapKey, IsolationLevel};

pub(crate) const QUANTITY: &str = "^[1-9][0-9]{0,5}(k|M|G|T|Ki|Mi|Gi|Ti)$";
pub(crate) const NAME: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";

/// What to run, and what it needs. A change of how it runs restarts it on every peer.
#[derive(Clone, Debug, Default, CustomResource, KubeSchema, Serialize, Deserialize)]
#[kube(
    group = "covey.grid",
    version = "v1",
    kind = "Module",
    namespaced,
    status = "ModuleStatus",
    category = "covey",
    doc = "A program that every peer of a group keeps running, or that GridJobs run. IsolationConstraints choose it by its labels.",
    printcolumn = r#"{"name": "Group", "type": "string", "jsonPath": ".spec.peerGroup"}"#,
    printcolumn = r#"{"name": "Peers", "type": "integer", "jsonPath": ".status.peers"}"#,
    printcolumn = r#"{"name": "Running", "type": "integer", "jsonPath": ".status.running"}"#,
    printcolumn = r#"{"name": "Restarts", "type": "integer", "jsonPath": ".status.restarts"}"#,
    printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.conditions[0].reason"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.conditions[0].message", "priority": 1}"#
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ModuleSpec {
    /// The PeerGroup whose peers run it.
    #[serde(default = "crate::satjob::default_group")]
    #[schemars(length(min = 1, max = 253))]
    pub peer_group: String,

    /// If true, the module is not kept running. It runs only when a PeerOperation or a step of a GridJob names it. For a step, only spec.code counts.
    #[serde(default)]
    pub application: bool,

    /// The program, for each platform. `covey module upload` adds an entry.
    #[serde(default)]
    #[schemars(length(max = 7))]
    #[x_kube(validation = Rule::new("self.all(a, self.exists_one(b, a.platform == b.platform))").message("each platform may have one entry"))]
    pub code: Vec<Code>,

    /// The program's arguments. No shell reads them.
    #[serde(default)]
    #[schemars(length(max = 256), inner(length(max = 4096)))]
    pub args: Vec<String>,

    /// The program's environment variables, in addition to PATH, HOME and TMPDIR.
    #[serde(default)]
    #[schemars(extend("maxProperties" = 256))]
    pub env: BTreeMap<String, String>,

    /// The services that the module offers. It listens for each on the Unix socket provides/NAME in its working folder.
    #[serde(default)]
    #[schemars(length(max = 32))]
    pub provides: Vec<Service>,

    /// The services that the module calls on the same peer, as NAME or NAME.NAMESPACE. It connects to each at
    /// the Unix socket of that name in the folder uses/.
    #[serde(default)]
    #[schemars(
        length(max = 32),
        inner(length(max = 80), regex(pattern = "^[a-z0-9][-a-z0-9]*([.][a-z0-9][-a-z0-9]*)?$"))
    )]
    #[x_kube(validation = Rule::new("self.all(a, self.exists_one(b, a == b))").message("list each service once"))]
    pub uses: Vec<String>,

    /// Modules with the same singleton name never share a sandbox, and so may listen on the same port.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub singleton: Option<String>,

    /// Keeps this module apart from others, as an IsolationConstraint would.
    #[serde(default)]
    #[schemars(length(max = 32))]
    pub apart_from: Vec<Directive>,

    /// Asks for access to the peer's network. The module then runs only where the owner allows that.
    #[serde(default)]
    pub network: bool,

    /// A module that exceeds one of these limits is killed and restarted.
    #[serde(default)]
    pub limits: Limits,
}

#[derive(Clone, Debug, Default, KubeSchema, Serialize, Deserialize)]
#[x_kube(
    validation = Rule::new("[has(self.inline), has(self.configMap), has(self.url), has(self.blob)].exists_one(x, x)")
        .message("set exactly one of inline, configMap, url and blob"),
    validation = Rule::new("has(self.url) == has(self.sha256)").message("url and sha256 go together")
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Code {
    /// linux/amd64, linux/arm64, windows/amd64, darwin/amd64, darwin/arm64, wasi for WebAssembly, or any for a script.
    #[serde(default)]
    pub platform: Platform,
    /// A script's text, starting with #!.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inline: Option<String>,
    /// An entry of a ConfigMap in the module's namespace. It is read when the spec changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_map: Option<ConfigMapKey>,
    /// An http or https address on a host that the operator allows. Needs sha256.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 8192), regex(pattern = "^https?://"))]
    pub url: Option<String>,
    /// The SHA-256 of the file at url, as sha256sum prints it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = "^[0-9a-fA-F]{64}$"))]
    pub sha256: Option<String>,
    /// The digest of a file that `covey module upload` uploaded to this namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = "^blake3:[0-9a-f]{64}$"))]
    pub blob: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, JsonSchema, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Platform {
    #[serde(rename = "linux/amd64")]
    LinuxAmd64,
    #[serde(rename = "linux/arm64")]
    LinuxArm64,
    #[serde(rename = "windows/amd64")]
    WindowsAmd64,
    #[serde(rename = "darwin/amd64")]
    DarwinAmd64,
    #[serde(rename = "darwin/arm64")]
    DarwinArm64,
    #[serde(rename = "wasi")]
    Wasi,
    #[default]
    #[serde(rename = "any")]
    Any,
}

impl Platform {
    /// As a manifest spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::LinuxAmd64 => "linux/amd64",
            Self::LinuxArm64 => "linux/arm64",
            Self::WindowsAmd64 => "windows/amd64",
            Self::DarwinAmd64 => "darwin/amd64",
            Self::DarwinArm64 => "darwin/arm64",
            Self::Wasi => "wasi",
            Self::Any => "any",
        }
    }

    /// `Any` for a name that is not known.
    pub fn named(name: &str) -> Self {
        serde_json::from_value(name.into()).unwrap_or_default()
    }
}

#[derive(Clone, Debug, Default, JsonSchema, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Service {
    /// The name that calling modules list in spec.uses.
    #[schemars(length(max = 40), regex(pattern = NAME))]
    pub name: String,
    /// Lets modules of other namespaces call it.
    #[serde(default)]
    pub public: bool,
}

#[derive(Clone, Debug, JsonSchema, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Directive {
    /// Chooses modules and jobs by their labels. {} chooses all.
    pub selector: LabelSelector,
    /// How far they are kept apart from this module: Cgroup, Sandbox or Machine.
    pub level: IsolationLevel,
}

#[derive(Clone, Debug, Default, JsonSchema, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Limits {
    /// The most memory, such as 200Mi. Unset: only the peer's cap on all work.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = QUANTITY))]
    pub memory: Option<String>,
    /// The most processes and threads together. Unset: 1024.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 65536))]
    pub processes: Option<i32>,
    /// The most disk space, such as 1Gi. Unset: only the peer's cap on all work.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = QUANTITY))]
    pub disk: Option<String>,
}

/// The module's current state. The control plane writes it.
#[derive(Clone, Debug, Default, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct ModuleStatus {
    /// The group's connected peers, less those that are cordoned or paused for their owners.
    pub peers: i32,
    /// How many of those peers run the current version of the module.
    pub running: i32,
    /// How often the current version has ended and been restarted, on all those peers together.
    pub restarts: i32,
    /// The digest of each entry of spec.code, once all are stored.
    pub digests: Vec<String>,
    /// Ready is true while all those peers run it.
    pub conditions: Vec<Condition>,
}
