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

    /// Weights and caps, by namespace. One that is not listed has the weight 1, and no cap.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub shares: BTreeMap<String, Share>,

    /// Past use counts half after this long, when cores are shared out. Unset: a day.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 10, max = 2147483647))]
    pub half_life_seconds: Option<i64>,

    /// The namespaces that own these peers. They come first on them, in whichever group their jobs run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = 100),
        inner(length(max = 63), regex(pattern = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))
    )]
    pub owners: Vec<String>,

    /// How long an owner's job waits for the tasks of others on these peers, before they are evicted. Unset: 600.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 2147483647))]
    pub reclaim_after_seconds: Option<i64>,

    /// Lets some peers of each large segment carry the others' sessions to the hub. {} takes the defaults. Unset: each
    /// peer keeps a connection of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dispatchers: Option<Dispatchers>,

    /// Who finds the peers for a GridJob's tasks: Hub, or Peers, which search a CAN among themselves. Unset: Hub.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub matchmaking: Option<Matchmaking>,
}

#[derive(Clone, Copy, Debug, Default, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Dispatchers {
    /// A segment gets dispatchers once it has more of the group's peers than this. Unset: 50.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 2, max = 1000000))]
    pub above_peers: Option<i32>,
    /// The most peers that share their dispatchers. Unset: 256.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 8, max = 512))]
    pub work_group_size: Option<i32>,
    /// The most work groups that share their monitors. A segment with more gets monitors. Unset: 16.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 2, max = 64))]
    pub monitor_group_size: Option<i32>,
    /// How many dispatchers each work group has, and how many monitors each group of those. Unset: 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 2, max = 3))]
    pub replicas: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Matchmaking {
    Hub,
    Peers,
}

#[derive(Clone, Copy, Debug, Default, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Share {
    /// Namespaces that compete get cores in proportion to their weights. Unset: 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1000000))]
    pub weight: Option<i32>,
    /// The most cores that the namespace's jobs in this group have at once, even if others are idle. Unset: no cap.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 2147483647))]
    pub max_cores: Option<i32>,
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
