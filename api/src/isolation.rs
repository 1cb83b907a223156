//! `IsolationConstraint`, and the `IsolationPlan`s that meet them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector};
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
pub enum IsolationLevel {
    Cgroup,
    Sandbox,
    Machine,
}

/// Who is kept apart, and how far.
#[derive(Clone, Debug, CustomResource, KubeSchema, Serialize, Deserialize)]
#[kube(
    group = "covey.grid",
    version = "v1",
    kind = "IsolationConstraint",
    namespaced,
    status = "IsolationConstraintStatus",
    category = "covey",
    doc = "Keeps modules and jobs apart on every peer. A constraint outside the operator's namespace applies only to pairs of which at least one is in the constraint's namespace.",
    printcolumn = r#"{"name": "Level", "type": "string", "jsonPath": ".spec.level"}"#,
    printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.conditions[0].reason"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.conditions[0].message", "priority": 1}"#
)]
#[non_exhaustive]
pub struct IsolationConstraintSpec {
    /// Chooses modules and jobs by their labels. {} chooses all. Each also has the labels
    /// covey.grid/namespace and covey.grid/name, and a job has covey.grid/worker.
    pub first: LabelSelector,
    /// Chooses modules and jobs in the same way. Each of them is kept apart from every other one that first chooses.
    pub second: LabelSelector,
    /// How far they are kept apart: in different cgroups (Cgroup), sandboxes (Sandbox) or machines (Machine).
    pub level: IsolationLevel,
}

/// The constraint's current state. The control plane writes it.
#[derive(Clone, Debug, Default, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct IsolationConstraintStatus {
    /// InEffect is true while the constraint keeps at least one pair apart.
    pub conditions: Vec<Condition>,
}

/// Where everything goes. The control plane writes it.
#[derive(Clone, Debug, Default, PartialEq, CustomResource, KubeSchema, Serialize, Deserialize)]
#[kube(
    group = "covey.grid",
    version = "v1",
    kind = "IsolationPlan",
    status = "IsolationPlanStatus",
    category = "covey",
    doc = "Modules and jobs placed in nested environments, for all peers that have the same ones. Deleting it has them planned afresh.",
    printcolumn = r#"{"name": "Machines", "type": "integer", "jsonPath": ".spec.counts.machines"}"#,
    printcolumn = r#"{"name": "Sandboxes", "type": "integer", "jsonPath": ".spec.counts.sandboxes"}"#,
    printcolumn = r#"{"name": "Cgroups", "type": "integer", "jsonPath": ".spec.counts.cgroups"}"#,
    printcolumn = r#"{"name": "Minimal", "type": "boolean", "jsonPath": ".spec.minimal"}"#,
    printcolumn = r#"{"name": "Moves", "type": "integer", "jsonPath": ".spec.moves"}"#,
    printcolumn = r#"{"name": "Peers", "type": "integer", "jsonPath": ".status.peers"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[x_kube(validation = Rule::new("self.minimal == (self.counts.machines == self.lowerBound.machines && self.counts.sandboxes == self.lowerBound.sandboxes && self.counts.cgroups == self.lowerBound.cgroups)").message("a plan is minimal exactly if it meets its bound"))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct IsolationPlanSpec {
    /// Where each module and each job runs.
    pub placements: Vec<Placement>,
    /// The environments that the plan uses. The peer itself counts as a machine.
    pub counts: Environments,
    /// No plan can have fewer environments than this, comparing machines first, then sandboxes, then cgroups.
    pub lower_bound: Environments,
    /// Whether it is proven that no plan has fewer environments.
    pub minimal: bool,
    /// How many modules and jobs are in another place than in the previous plan.
    pub moves: i32,
}

#[derive(Clone, Debug, Default, PartialEq, JsonSchema, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Placement {
    /// The namespace of the module or the job.
    pub namespace: String,
    /// The name of the module or the job.
    pub name: String,
    /// The UID of the module or the job.
    pub uid: String,
    /// Three numbers: the machine, the sandbox in that machine, and the cgroup in that sandbox. Machine 0 is the peer itself.
    #[schemars(length(min = 3, max = 3))]
    pub location: Vec<i32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
pub struct Environments {
    /// Machines.
    pub machines: i32,
    /// Sandboxes, in all machines.
    pub sandboxes: i32,
    /// Cgroups, in all sandboxes.
    pub cgroups: i32,
}

/// The plan's current state. The control plane writes it.
#[derive(Clone, Debug, Default, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct IsolationPlanStatus {
    /// The connected peers that follow the plan.
    pub peers: i32,
    /// Enacted is true while all connected peers that were given it follow it.
    pub conditions: Vec<Condition>,
}
