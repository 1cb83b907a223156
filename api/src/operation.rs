//! `PeerOperation`: one action on many peers.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector, Time};
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What to do, and where. It cannot be changed.
#[derive(Clone, Debug, CustomResource, KubeSchema, Serialize, Deserialize)]
#[kube(
    group = "covey.grid",
    version = "v1",
    kind = "PeerOperation",
    status = "PeerOperationStatus",
    category = "covey",
    doc = "One action that each chosen peer carries out once. An offline peer does so when it returns.",
    printcolumn = r#"{"name": "Action", "type": "string", "jsonPath": ".spec.action"}"#,
    printcolumn = r#"{"name": "Peers", "type": "integer", "jsonPath": ".status.peers"}"#,
    printcolumn = r#"{"name": "Succeeded", "type": "integer", "jsonPath": ".status.succeeded"}"#,
    printcolumn = r#"{"name": "Failed", "type": "integer", "jsonPath": ".status.failed"}"#,
    printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.conditions[0].reason"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.conditions[0].message", "priority": 1}"#
)]
#[x_kube(
    validation = Rule::new("self == oldSelf").message("an operation cannot be changed: create another"),
    validation = Rule::new("(self.action == 'SetLogLevel') == has(self.logLevel)").message("set logLevel for the action SetLogLevel, and for no other"),
    validation = Rule::new("!has(self.graceSeconds) || self.action == 'Drain' && self.graceSeconds < self.deadlineSeconds")
        .message("graceSeconds is for the action Drain, and must be below deadlineSeconds"),
    validation = Rule::new("(self.action == 'RunModule') == has(self.module)").message("set module for the action RunModule, and for no other")
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PeerOperationSpec {
    /// Chooses among the Peers that exist when the operation is created. {} chooses all.
    pub selector: LabelSelector,

    /// Narrows the choice to these Peers. A name that is not among the chosen counts as a failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 5000), inner(length(max = 253)))]
    pub names: Option<Vec<String>>,

    /// Drain, Resume, SetLogLevel, ClearCache, CollectDiagnostics or RunModule.
    pub action: PeerAction,

    /// For Drain: running tasks may finish until this long after the operation's creation. Unset: they are evicted at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 2147483647))]
    pub grace_seconds: Option<i64>,

    /// For SetLogLevel: error, warn, info, debug or trace.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = "^(error|warn|info|debug|trace)$"))]
    pub log_level: Option<String>,

    /// For RunModule: the Module whose program runs once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub module: Option<ModuleCall>,

    /// A peer that has given no result this long after the operation's creation counts as failed.
    #[serde(default = "a_day")]
    #[schemars(range(min = 1, max = 2147483647))]
    pub deadline_seconds: i64,
}

fn a_day() -> i64 {
    86_400
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
#[non_exhaustive]
pub enum PeerAction {
    Drain,
    Resume,
    SetLogLevel,
    ClearCache,
    CollectDiagnostics,
    RunModule,
}

#[derive(Clone, Debug, JsonSchema, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ModuleCall {
    /// The module's namespace.
    #[schemars(length(max = 63), regex(pattern = crate::module::NAME))]
    pub namespace: String,
    /// The module's name.
    #[schemars(length(max = 253), regex(pattern = "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// The program's arguments, in place of the module's own. No shell reads them.
    #[serde(default)]
    #[schemars(length(max = 32), inner(length(max = 512)))]
    pub args: Vec<String>,
}

/// The operation's current state. The control plane writes it.
#[derive(Clone, Debug, Default, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct PeerOperationStatus {
    /// The chosen peers.
    pub peers: i32,
    /// The peers on which the operation succeeded.
    pub succeeded: i32,
    /// The peers on which the operation failed or expired.
    pub failed: i32,
    /// The result of each chosen peer.
    pub results: Vec<PeerResult>,
    /// When the last peer had its result.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completion_time: Option<Time>,
    /// Complete is true once it has succeeded on every peer. Failed appears if it ends otherwise.
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct PeerResult {
    /// The Peer's name.
    pub peer: String,
    /// The Peer's key, so that another machine of the same name is not taken for it.
    pub key: String,
    /// Pending, Draining, Succeeded, Failed or Expired.
    pub state: OperationState,
    /// What the peer answered, or why it has not.
    pub output: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
#[non_exhaustive]
pub enum OperationState {
    #[default]
    Pending,
    Draining,
    Succeeded,
    Failed,
    Expired,
}
