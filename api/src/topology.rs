//! `Topology`: who sees whom in a group.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The topology's shape.
#[derive(Clone, Debug, Default, CustomResource, KubeSchema, Serialize, Deserialize)]
#[kube(
    group = "covey.grid",
    version = "v1",
    kind = "Topology",
    status = "TopologyStatus",
    category = "covey",
    doc = "Which peers are neighbours, in the groups that name it. Neighbours steal tasks from each other and exchange lemmas.",
    printcolumn = r#"{"name": "Type", "type": "string", "jsonPath": ".spec.type"}"#,
    printcolumn = r#"{"name": "Groups", "type": "integer", "jsonPath": ".status.groups"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[x_kube(
    validation = Rule::new("(self.type == 'Composite') == has(self.parts)")
        .message("the type Composite and parts go together"),
    validation = Rule::new("!has(self.viewSize) || self.type in ['Tree', 'Random']")
        .message("only Tree and Random have a viewSize")
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TopologySpec {
    /// Complete, Blind, Ring, Tree, Random, Chord, CAN, SegmentAware, or Composite for several at once.
    #[serde(rename = "type")]
    pub kind: TopologyType,

    /// The most neighbours of a peer in a Tree or a Random graph. Unset: 3 and 8.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 3, max = 32))]
    pub view_size: Option<i32>,

    /// The shapes of a Composite. A peer sees its neighbours in all of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 8))]
    pub parts: Option<Vec<TopologyPart>>,
}

#[derive(Clone, Debug, Default, KubeSchema, Serialize, Deserialize)]
#[x_kube(
    validation = Rule::new("self.type != 'Composite'").message("list its parts here instead"),
    validation = Rule::new("!has(self.viewSize) || self.type in ['Tree', 'Random']")
        .message("only Tree and Random have a viewSize")
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TopologyPart {
    /// Any type but Composite.
    #[serde(rename = "type")]
    pub kind: TopologyType,

    /// As spec.viewSize, for this part.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 3, max = 32))]
    pub view_size: Option<i32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
#[non_exhaustive]
pub enum TopologyType {
    Complete,
    Blind,
    Ring,
    Tree,
    Random,
    Chord,
    CAN,
    #[default]
    SegmentAware,
    Composite,
}

/// The topology's current state. The control plane writes it.
#[derive(Clone, Debug, Default, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct TopologyStatus {
    /// How many PeerGroups name this topology.
    pub groups: i32,
    /// InUse is true while any PeerGroup names this topology.
    pub conditions: Vec<Condition>,
}
