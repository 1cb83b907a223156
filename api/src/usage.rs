//! `Usage`: what a namespace has used of the grid.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// It has no settings. The control plane creates one named namespace in each namespace that has used the grid, and one
/// named all in its own.
#[derive(Clone, Debug, Default, CustomResource, KubeSchema, Serialize, Deserialize)]
#[kube(
    group = "covey.grid",
    version = "v1",
    kind = "Usage",
    namespaced,
    status = "UsageStatus",
    doc = "What a namespace, or the whole grid, has used in the last 30 days. `covey usage` tells more.",
    printcolumn = r#"{"name": "Core-hours", "type": "string", "jsonPath": ".status.coreHours"}"#,
    printcolumn = r#"{"name": "GPU-hours", "type": "string", "jsonPath": ".status.gpuHours"}"#,
    printcolumn = r#"{"name": "Lost", "type": "string", "jsonPath": ".status.lostCoreHours"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[non_exhaustive]
pub struct UsageSpec {}

impl Usage {
    pub const OF_NAMESPACE: &str = "namespace";
    pub const OF_ALL: &str = "all";
}

/// The sums of the last 30 days. The control plane writes them about once a minute.
#[derive(Clone, Debug, Default, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct UsageStatus {
    /// The running time of all attempts, times their cores.
    pub core_hours: f64,
    /// The same for their GPUs.
    pub gpu_hours: f64,
    /// The part of coreHours that evictions have undone.
    pub lost_core_hours: f64,
    /// The core-hours of each of the 100 heaviest users.
    pub users: std::collections::BTreeMap<String, f64>,
    /// Lets whoever can read this resource ask the hub for the details, as `covey usage` does. It changes every hour.
    pub key: String,
    /// Ready is false if the hub has lost a part of the accounts.
    pub conditions: Vec<Condition>,
}
