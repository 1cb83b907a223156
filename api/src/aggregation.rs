//! `Aggregation`: a sensor reduced over a group.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What to measure, and where.
#[derive(Clone, Debug, CustomResource, KubeSchema, Serialize, Deserialize)]
#[kube(
    group = "covey.grid",
    version = "v1",
    kind = "Aggregation",
    status = "AggregationStatus",
    category = "covey",
    doc = "One number that sums up a sensor on all the connected peers of a group.",
    printcolumn = r#"{"name": "Group", "type": "string", "jsonPath": ".spec.peerGroup"}"#,
    printcolumn = r#"{"name": "Sensor", "type": "string", "jsonPath": ".spec.sensor"}"#,
    printcolumn = r#"{"name": "Function", "type": "string", "jsonPath": ".spec.function"}"#,
    printcolumn = r#"{"name": "Value", "type": "string", "jsonPath": ".status.value"}"#,
    printcolumn = r#"{"name": "Peers", "type": "integer", "jsonPath": ".status.peers"}"#,
    printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.conditions[0].reason"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.conditions[0].message", "priority": 1}"#
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct AggregationSpec {
    /// The group whose peers measure.
    #[serde(default = "crate::satjob::default_group")]
    #[schemars(length(min = 1, max = 253))]
    pub peer_group: String,

    /// What each peer measures: threads, busyThreads, load, memoryTotal, memoryAvailable, or an application's sensor as
    /// APPLICATION/NAME, such as sat/conflictsPerSecond.
    #[schemars(length(max = 128), regex(pattern = "^[-._/a-zA-Z0-9]+$"))]
    #[x_kube(
        validation = Rule::new("self.contains('/') || self in ['threads', 'busyThreads', 'load', 'memoryTotal', 'memoryAvailable']")
            .message("the sensors are threads, busyThreads, load, memoryTotal, memoryAvailable and APPLICATION/NAME")
    )]
    pub sensor: String,

    /// Sum, Min, Max, Mean, or Count for the number of peers that have the sensor.
    pub function: Function,

    /// Measurements are combined along a tree of peers. With ID the hub builds that tree from what each peer is
    /// capable of. With Competition the peers compete for the places in it.
    #[serde(default)]
    pub method: TreeMethod,

    /// The least time between two changes of the value. Peers measure every second.
    #[serde(default = "default_period")]
    #[schemars(range(min = 1, max = 86400))]
    pub period_seconds: i32,
}

fn default_period() -> i32 {
    5
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Function {
    Sum,
    Min,
    Max,
    Mean,
    Count,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
#[non_exhaustive]
pub enum TreeMethod {
    #[default]
    #[serde(rename = "ID")]
    Id,
    Competition,
}

/// The result. The control plane writes it.
#[derive(Clone, Debug, Default, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct AggregationStatus {
    /// The result, to three decimals. Unset while no peer has the sensor.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<f64>,
    /// The peers whose measurements are in the value.
    pub peers: i32,
    /// Ready is true while there is a value.
    pub conditions: Vec<Condition>,
}
