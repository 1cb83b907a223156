//! `Peer`: one enrolled machine.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::module::QUANTITY;

const HOURS: &str = "^((Mon|Tue|Wed|Thu|Fri|Sat|Sun)(-(Mon|Tue|Wed|Thu|Fri|Sat|Sun))?($| \\b))?(([01]?[0-9]|2[0-3]):[0-5][0-9]-(([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00))?$";

/// Which machine this is, and what it may do. The limits add to its owner's, and never loosen them.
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
    printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.reason"}"#,
    printcolumn = r#"{"name": "Threads", "type": "integer", "jsonPath": ".status.threads"}"#,
    printcolumn = r#"{"name": "Busy", "type": "integer", "jsonPath": ".status.busyThreads"}"#,
    printcolumn = r#"{"name": "Segment", "type": "string", "jsonPath": ".status.segment"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Role", "type": "string", "jsonPath": ".status.role", "priority": 1}"#,
    printcolumn = r#"{"name": "Sandbox", "type": "string", "jsonPath": ".status.sandbox", "priority": 1}"#,
    printcolumn = r#"{"name": "Address", "type": "string", "jsonPath": ".status.address", "priority": 1}"#,
    printcolumn = r#"{"name": "Version", "type": "string", "jsonPath": ".status.version", "priority": 1}"#,
    printcolumn = r#"{"name": "Skew", "type": "integer", "jsonPath": ".status.clockSkewSeconds", "priority": 1}"#,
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

    /// While the machine is cordoned, the tasks that it runs may still finish. A Drain sets this for its graceSeconds,
    /// and the control plane clears it when there is none.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub finishes_tasks: bool,

    /// Uses fewer threads than the machine offers. It never uses more. Unset: all that it offers.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1024))]
    pub max_threads: Option<i32>,

    /// Countable resources of the machine, such as dongle: 2. A task holds some while it runs, and a step asks for them
    /// in needs.resources.
    #[serde(default)]
    pub resources: BTreeMap<String, u16>,

    /// A cap on the processor, as a share of all its cores.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100))]
    pub max_cpu_percent: Option<i32>,

    /// A cap on the memory of all work, such as 4Gi.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = QUANTITY))]
    pub max_memory: Option<String>,

    /// A cap on disk space, such as 10Gi.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = QUANTITY))]
    pub max_disk: Option<String>,

    /// A cap on the bytes a second, in and out together, such as 2M.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = QUANTITY))]
    pub max_bandwidth: Option<String>,

    /// When work may run, in the machine's own time, such as "Mon-Fri 19:00-07:00" and "Sat-Sun".
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32), inner(length(min = 3, max = 32), regex(pattern = HOURS)))]
    pub hours: Option<Vec<String>>,

    /// Work runs only while nobody uses the machine.
    #[serde(default)]
    pub only_when_idle: bool,

    /// Work does not run on battery.
    #[serde(default)]
    pub only_on_mains: bool,

    /// The nodelet listens on this port of 127.0.0.1, as an HTTP proxy that leads through the hub to the API server.
    /// Whoever uses it still needs credentials of their own.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1024, max = 65535))]
    pub gateway_port: Option<i32>,
}

/// The machine's current state. The control plane writes it.
#[derive(Clone, Debug, Default, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct PeerStatus {
    /// Ready, Paused, Cordoned or Offline.
    pub state: PeerState,
    /// Why the machine is paused: PausedByOwner, OwnerActive, OnBattery, OutsideHours, LowMemory, NoSignal, BadConfig or
    /// NoSandbox.
    pub reason: String,
    /// Why the machine is in its state.
    pub message: String,
    /// The threads that the machine offered when it last connected.
    pub threads: i32,
    /// The measured speed of one thread, in percent of a reference core's.
    pub speed: i32,
    /// The threads that are given to jobs.
    pub busy_threads: i32,
    /// Where other peers dial the machine.
    pub address: String,
    /// The machine's network segment, whose peers can all dial each other. It is found by probing, and is empty while
    /// the machine is offline.
    pub segment: String,
    /// Dispatcher or Monitor, while it carries other peers' sessions to the hub. Otherwise empty.
    pub role: String,
    /// The release of Covey that it runs.
    pub version: String,
    /// By how many seconds its clock is ahead of the control plane's, or behind if negative. 0 if they agree within 30 s.
    pub clock_skew_seconds: i64,
    /// The operating system and processor, such as linux/amd64.
    pub platform: String,
    /// The sandbox that the machine can give: Full, Landlock for Landlock and seccomp without namespaces, AppContainer
    /// on Windows, Seatbelt on macOS, or None. Unsandboxed is none, where the owner lets commands run all the same.
    pub sandbox: String,
    /// Whether it can run virtual machines.
    pub virtual_machines: bool,
    /// The model and the memory of each GPU that its owner lends.
    pub gpus: Vec<String>,
    /// Each limit, signal or level of isolation that does not work there, and why.
    pub shortcomings: Vec<String>,
    /// The IsolationPlan that it follows. Empty while it has nothing to run.
    pub plan: String,
    /// Ready is true while the state is Ready.
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
#[non_exhaustive]
pub enum PeerState {
    Ready,
    Paused,
    Cordoned,
    #[default]
    Offline,
}
