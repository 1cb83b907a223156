//! `Peer`: one enrolled machine.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Which machine this is, and what it may do.
#[derive(Clone, Debug, Default, CustomResource, KubeSchema, Serialize, Deserialize)]
#[kube(
    group = "covey.grid",
    version = "v1",
    kind = "Peer",
    status = "PeerStatus",
    category = "covey",
    selectable = ".spec.key",
    doc = "A machine that joined the grid with `covey join`. Deleting it shuts the machine out.",
    printcolumn = r#"{"name": "State", "type": "string", "jsonPath": ".status.state"}"#,
    printcolumn = r#"{"name": "Threads", "type": "integer", "jsonPath": ".status.threads"}"#,
    printcolumn = r#"{"name": "Busy", "type": "integer", "jsonPath": ".status.busyThreads"}"#,
    printcolumn = r#"{"name": "Segment", "type": "string", "jsonPath": ".status.segment"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Address", "type": "string", "jsonPath": ".status.address", "priority": 1}"#,
    printcolumn = r#"{"name": "Version", "type": "string", "jsonPath": ".status.version", "priority": 1}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.message", "priority": 1}"#
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PeerSpec {
    /// The digest of the machine's public key, which is its identity. It cannot be changed.
    #[schemars(length(max = 71), regex(pattern = "^blake3:[0-9a-f]{64}$"))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("the key cannot be changed"))]
    pub key: String,

    /// Takes the machine's work away, and gives it no more.
    #[serde(default)]
    pub cordoned: bool,

    /// Uses fewer threads than the machine offers. It never uses more. Unset: all that it offers.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1024))]
    pub max_threads: Option<i32>,
}

/// How the machine stands. The control plane writes it.
#[derive(Clone, Debug, Default, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct PeerStatus {
    /// Ready, Cordoned or Offline.
    pub state: PeerState,
    /// Why the machine is in its state.
    pub message: String,
    /// The threads that the machine offered when it last connected.
    pub threads: i32,
    /// The threads that jobs have.
    pub busy_threads: i32,
    /// Where other peers dial the machine.
    pub address: String,
    /// Peers of one segment can all dial each other. It is found by probing, and empty while offline.
    pub segment: String,
    /// The release of Covey that it runs.
    pub version: String,
    /// Ready is true while the machine is connected and not cordoned.
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
#[non_exhaustive]
pub enum PeerState {
    Ready,
    Cordoned,
    #[default]
    Offline,
}
