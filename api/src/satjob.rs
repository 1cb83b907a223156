//! `SatJob`: a formula to decide.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What to decide, and how.
#[derive(Clone, Debug, Default, CustomResource, KubeSchema, Serialize, Deserialize)]
#[kube(
    group = "covey.grid",
    version = "v1",
    kind = "SatJob",
    namespaced,
    status = "SatJobStatus",
    category = "covey",
    doc = "A propositional formula for the grid to decide.",
    printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#,
    printcolumn = r#"{"name": "Result", "type": "string", "jsonPath": ".status.result"}"#,
    printcolumn = r#"{"name": "Peers", "type": "integer", "jsonPath": ".status.peers"}"#,
    printcolumn = r#"{"name": "Progress", "type": "string", "jsonPath": ".status.progress"}"#,
    printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.reason"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.message", "priority": 1}"#
)]
#[x_kube(
    validation = Rule::new("has(self.cubes) == has(oldSelf.cubes)").message("the cubes cannot be changed"),
    validation = Rule::new("has(self.sample) == has(oldSelf.sample)").message("sample cannot be changed"),
    validation = Rule::new("(!has(self.sharing) || self.sharing) == (!has(oldSelf.sharing) || oldSelf.sharing)")
        .message("sharing cannot be changed"),
    validation = Rule::new("(has(self.incremental) && self.incremental) == (has(oldSelf.incremental) && oldSelf.incremental)")
        .message("incremental cannot be changed"),
    validation = Rule::new("(has(self.certify) && self.certify) == (has(oldSelf.certify) && oldSelf.certify)")
        .message("certify cannot be changed"),
    validation = Rule::new("self.proof || !self.proofByCubes").message("proofByCubes needs proof"),
    validation = Rule::new("!(self.proof || has(self.certify) && self.certify) || !has(self.sample) && !self.onlyCubes")
        .message("a proof is of the whole formula, so proof and certify go with neither sample nor onlyCubes"),
    validation = Rule::new("!self.onlyCubes || !self.wholeFormula").message("set onlyCubes or wholeFormula, and not both")
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SatJobSpec {
    /// The formula, in DIMACS CNF or iCNF, plain or compressed. It cannot be changed.
    #[x_kube(
        validation = Rule::new("self == oldSelf").message("the formula cannot be changed: create another job")
    )]
    pub formula: Formula,

    /// A file of cubes that divide the search. A cube is a set of literals, on a line such as "a 1 -2 0". These replace
    /// any cubes in the formula. What they leave out is searched too, unless onlyCubes is set. They cannot be changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[x_kube(validation = Rule::new("self == oldSelf").message("the cubes cannot be changed"))]
    pub cubes: Option<Formula>,

    /// Searches only inside the cubes. SAT then means that some cube has a model, and UNSAT that no cube has one.
    /// It cannot be changed.
    #[serde(default)]
    #[x_kube(validation = Rule::new("self == oldSelf").message("onlyCubes cannot be changed"))]
    pub only_cubes: bool,

    /// Counts a model outside the cubes of an iCNF formula as SAT too. If neither this nor onlyCubes is set, the job
    /// fails when the formula has models only outside its cubes. It cannot be changed.
    #[serde(default)]
    #[x_kube(validation = Rule::new("self == oldSelf").message("wholeFormula cannot be changed"))]
    pub whole_formula: bool,

    /// Solves only so many random cubes, from which `covey results` estimates the time for all. The result
    /// is then UNKNOWN, unless they happen to decide the formula. It cannot be changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 2, max = 10000000))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("sample cannot be changed"))]
    pub sample: Option<i32>,

    /// Literals that a model must make true. An UNSAT answer then lists a subset of them that already has no model.
    /// They cannot be changed.
    #[serde(default)]
    #[schemars(length(max = 100000))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("the assumptions cannot be changed"))]
    pub assumptions: Vec<i32>,

    /// Reports UNSAT only with a proof that the control plane has checked, which `covey results --proof` fetches.
    /// It cannot be changed.
    #[serde(default)]
    #[x_kube(validation = Rule::new("self == oldSelf").message("proof cannot be changed"))]
    pub proof: bool,

    /// As proof, but the proof is not kept once it has been checked. It cannot be changed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub certify: bool,

    /// For a proof too large to keep: each cube is refuted without shared lemmas and checked on its peer, and the
    /// proof shows only that the cubes cover everything. It cannot be changed.
    #[serde(default)]
    #[x_kube(validation = Rule::new("self == oldSelf").message("proofByCubes cannot be changed"))]
    pub proof_by_cubes: bool,

    /// Set by Covey's library, which then sends the job its clauses and its calls. Such a job has an empty formula and no
    /// result, and the library deletes it. It cannot be changed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub incremental: bool,

    /// The PeerGroup whose peers run the job. It cannot be changed.
    #[serde(default = "default_group")]
    #[schemars(length(min = 1, max = 253))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("peerGroup cannot be changed"))]
    pub peer_group: String,

    /// With Portfolio, every thread works on the whole formula. With Split, every thread works on a part of it (a cube),
    /// and idle peers take parts from busy ones. Auto mixes the two. It cannot be changed.
    #[serde(default)]
    #[x_kube(validation = Rule::new("self == oldSelf").message("strategy cannot be changed"))]
    pub strategy: Strategy,

    /// Varies the solvers' random choices. It cannot be changed.
    #[serde(default)]
    #[schemars(range(min = 0, max = 2147483647))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("seed cannot be changed"))]
    pub seed: i32,

    /// With false, each thread searches alone: threads and peers pass on no lemmas and no simplified formulas, and
    /// no symmetries are broken. Unset: true. It cannot be changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sharing: Option<bool>,

    /// Accepts a missing or wrong header, and a last clause without its 0. It cannot be changed.
    #[serde(default)]
    #[x_kube(validation = Rule::new("self == oldSelf").message("relaxed cannot be changed"))]
    pub relaxed: bool,

    /// Among one user's jobs in a namespace, a job of higher priority gets threads before a job of lower priority.
    #[serde(default)]
    #[schemars(range(min = -1000000000, max = 1000000000))]
    pub priority: i32,

    /// The most peers that work on the job at once. Unset: no cap.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1000000))]
    pub max_peers: Option<i32>,

    /// Stops the work until it is false again.
    #[serde(default)]
    pub suspend: bool,

    /// A limit on running time. Waiting and suspension do not count. Past it the job is Failed, with
    /// the result UNKNOWN, and it goes on if the limit is raised. Unset: none.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 2147483647))]
    pub active_deadline_seconds: Option<i64>,

    /// Deletes the job this long after it has succeeded or failed. Unset: it is kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 2147483647))]
    pub ttl_seconds_after_finished: Option<i64>,
}

pub(crate) fn default_group() -> String {
    "default".into()
}

impl SatJobSpec {
    pub fn new(formula: Formula) -> Self {
        Self { formula, peer_group: default_group(), ..Self::default() }
    }

    /// Whether an UNSAT answer must have a proof, which may or may not be kept.
    pub fn is_proved(&self) -> bool {
        self.proof || self.certify
    }
}

#[derive(Clone, Debug, Default, KubeSchema, Serialize, Deserialize)]
#[x_kube(
    validation = Rule::new("[has(self.inline), has(self.configMap), has(self.url), has(self.blob)].exists_one(x, x)")
        .message("set exactly one of inline, configMap, url and blob"),
    validation = Rule::new("has(self.url) == has(self.sha256)").message("url and sha256 go together")
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Formula {
    /// The file's text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inline: Option<String>,
    /// An entry of a ConfigMap in the job's namespace, from its data or its binaryData. It is read once.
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
    /// The digest of a file that `covey solve --grid` uploaded to this namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = "^blake3:[0-9a-f]{64}$"))]
    pub blob: Option<String>,
}

#[derive(Clone, Debug, JsonSchema, Serialize, Deserialize)]
pub struct ConfigMapKey {
    /// The ConfigMap's name.
    #[schemars(length(max = 253), regex(pattern = "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// The entry's key.
    #[schemars(length(min = 1, max = 253))]
    pub key: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Strategy {
    #[default]
    Auto,
    Portfolio,
    Split,
}

/// The job's current state. The control plane writes it.
#[derive(Clone, Debug, Default, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct SatJobStatus {
    /// Pending, Running, Suspended, Succeeded or Failed.
    pub phase: JobPhase,
    /// SAT or UNSAT once the job has succeeded, and UNKNOWN if it failed or was a sample.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<SatResult>,
    /// How the result was verified: "model checked", "proof checked", "cubes checked" or "unchecked".
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backing: Option<String>,
    /// The release of Covey whose control plane has taken the result.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<String>,
    /// Why the job is in its phase, in a word.
    pub reason: JobReason,
    /// Why the job is in its phase, and what to do about it.
    pub message: String,
    /// The flaws in the formula that were accepted because spec.relaxed is set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mended: Option<String>,
    /// The peers that work on the job, or that did when it ended.
    pub peers: i32,
    /// The share of the search space that refuted cubes have closed. A job can end at any share.
    pub progress: String,
    /// The search space in equal parts, with one digit for each: 0 if none of that part is closed, and 9 if all is.
    /// Empty once the job has ended.
    pub search_space: String,
    /// The time that counts towards activeDeadlineSeconds.
    pub running_seconds: i64,
    /// Totals over all peers.
    pub statistics: Statistics,
    /// The digest of the formula as it was read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub formula_digest: Option<String>,
    /// The digest of spec.cubes as it was read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cubes_digest: Option<String>,
    /// Lets whoever can read this job fetch its model, its proof and the state of its cubes from the hub, as `covey results` does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result_key: Option<String>,
    /// When the job first ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_time: Option<Time>,
    /// When the job succeeded or failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completion_time: Option<Time>,
    /// When this status was written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub update_time: Option<Time>,
    /// Scheduled says whether peers work on the job. Suspended, Complete and Failed appear when true.
    pub conditions: Vec<Condition>,
}

impl SatJobStatus {
    /// The end of the message of a job whose failure is final.
    pub const DELETE_TO_RETRY: &str = " To try again, delete the job first.";
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
#[non_exhaustive]
pub enum JobPhase {
    #[default]
    Pending,
    Running,
    Suspended,
    Succeeded,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum SatResult {
    Sat,
    Unsat,
    Unknown,
}

impl fmt::Display for SatResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Sat => "SAT",
            Self::Unsat => "UNSAT",
            Self::Unknown => "UNKNOWN",
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
#[non_exhaustive]
pub enum JobReason {
    #[default]
    Preparing,
    Downloading,
    WaitingForUpload,
    WaitingForConfigMap,
    PeerGroupNotFound,
    NamespaceNotAllowed,
    NoPeers,
    PeersCordoned,
    PeersPaused,
    NotEnoughMemory,
    PeersBarred,
    PeersUnfit,
    PeersBusy,
    ProofQuotaReached,
    Solving,
    Checking,
    Suspended,
    Solved,
    Sampled,
    ModelOutsideCubes,
    DeadlineExceeded,
    BadFormula,
    HostNotAllowed,
    DownloadFailed,
    WorkerFailed,
    WaitingForModule,
    NoPeerFits,
    Stalled,
    Running,
    Completed,
    StoppedEarly,
    TasksFailed,
    BadSpec,
    /// A reason that only a later release knows.
    #[serde(other)]
    #[schemars(skip)]
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Statistics {
    /// The most solver threads that have worked on the job at once.
    pub threads: i64,
    /// The conflicts of all solver threads.
    pub conflicts: i64,
    /// Lemmas (learnt clauses) that solver threads passed on, to other threads or other peers.
    pub lemmas_shared: i64,
    /// Lemmas that a peer turned down: those that it had already, and other peers' that were too long.
    pub lemmas_filtered: i64,
    /// Lemmas that were handed to a solver thread. Each counts once for every thread that got it.
    pub lemmas_imported: i64,
    /// The imported lemmas that a thread dropped, since they were true already or had a variable that it has eliminated.
    pub lemmas_dropped: i64,
    /// The imported lemmas that took part in a conflict. Only Kissat counts them, and only those of three literals or more.
    pub lemmas_used: i64,
    /// How often a thread moved to a simplified formula, or to one with its symmetries broken.
    pub threads_moved: i64,
    /// The clauses that were added to break the formula's symmetries.
    pub symmetry_clauses: i64,
    /// Lemmas that peers received from other peers, duplicates left out.
    pub lemmas_received: i64,
    /// The received lemmas that came from another network segment.
    pub lemmas_across_segments: i64,
    /// Lemmas that new workers started with, from those that the hub keeps for the job.
    pub lemmas_recalled: i64,
    /// Lemmas that a job with a proof has checked and kept, when a faulty peer made it start over.
    pub lemmas_salvaged: i64,
    /// Cubes that peers stole from other peers.
    pub steals: i64,
    /// The bytes that peers sent each other over direct links.
    pub bytes_direct: i64,
    /// The bytes that peers sent each other through the hub.
    pub bytes_relayed: i64,
    /// How often workers dropped lemmas to stay within their memory.
    pub memory_reductions: i64,
    /// How often workers stopped a thread to stay within their memory.
    pub threads_shed: i64,
    /// The time that assembling and checking the proof took.
    pub proof_milliseconds: i64,
}
