//! `PeerGroup`: peers that work together.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector};
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Which peers are in the group, and who may use them.
#[derive(Clone, Debug, Default, CustomResource, KubeSchema, Serialize, Deserialize)]
#[kube(
    group = "covey.grid",
    version = "v1",
    kind = "PeerGroup",
    status = "PeerGroupStatus",
    category = "covey",
    doc = "Peers chosen by their labels. A job's tasks, lemmas and formula stay inside its group.",
    printcolumn = r#"{"name": "Peers", "type": "integer", "jsonPath": ".status.peers"}"#,
    printcolumn = r#"{"name": "Connected", "type": "integer", "jsonPath": ".status.connectedPeers"}"#,
    printcolumn = r#"{"name": "Segments", "type": "integer", "jsonPath": ".status.segments"}"#,
    printcolumn = r#"{"name": "Topology", "type": "string", "jsonPath": ".status.topologyType"}"#,
    printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.conditions[0].reason"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.conditions[0].message", "priority": 1}"#
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PeerGroupSpec {
    /// Chooses Peers by their labels. {} chooses all. A peer can be in several groups.
    pub selector: LabelSelector,

    /// The name of a Topology. It can be changed while jobs run. Unset: a SegmentAware one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub topology: Option<String>,

    /// The namespaces whose jobs may run here. Unset: all. An empty list: none.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(
        length(max = 1000),
        inner(length(max = 63), regex(pattern = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))
    )]
    pub namespaces: Option<Vec<String>>,

    /// How many licences of each name the group's tasks may hold at once, such as matlab: 4. A step asks for them in
    /// needs.licences.
    #[serde(default)]
    pub licences: BTreeMap<String, u16>,
}

/// The group's current state. The control plane writes it.
#[derive(Clone, Debug, Default, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct PeerGroupStatus {
    /// The Peers that the selector chooses.
    pub peers: i32,
    /// The chosen Peers that are connected.
    pub connected_peers: i32,
    /// The network segments that the connected peers are in. Peers of one segment can all dial each other.
    pub segments: i32,
    /// The type of the topology in use.
    pub topology_type: String,
    /// Lets whoever can read this group ask the hub for its links, as `covey dashboard` does.
    pub survey_key: String,
    /// Ready is true while the spec is in effect and a peer is connected.
    pub conditions: Vec<Condition>,
}
