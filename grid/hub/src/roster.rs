//! What the hub is told about peers and groups, and what it tells.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use covey_core::{
    Digest, PeerKey,
    aggregation::{Function, Method, Summary},
    segments::Segment,
    topology::Shape,
};
pub use covey_dispatch::Rules as DispatchRules;
use covey_proto::v1::{DispatchRole, NodeStatus, OperationResult, PeerOperation, Plan, Terms};

use crate::{Hub, state::reports};

pub const DEFAULT_GROUP: &str = "default";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Roster {
    /// The enrolled keys.
    pub peers: BTreeMap<PeerKey, Admission>,
    pub groups: BTreeMap<String, GroupSpec>,
}

impl Roster {
    /// All the peers in the default group, which is open to every namespace.
    pub fn flat(keys: impl IntoIterator<Item = PeerKey>, topology: &[Shape], cordoned: bool) -> Self {
        let admission = Admission { cordoned, groups: [DEFAULT_GROUP.into()].into(), ..Admission::default() };
        Self {
            peers: keys.into_iter().map(|key| (key, admission.clone())).collect(),
            groups: [(DEFAULT_GROUP.into(), GroupSpec { topology: topology.into(), ..GroupSpec::default() })]
                .into(),
        }
    }
}

/// What the operator allows an enrolled peer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Admission {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    /// Counted resources, such as GPUs.
    pub resources: BTreeMap<String, u64>,
    pub cordoned: bool,
    /// Whether its running tasks may go on while it is cordoned.
    pub finishes_tasks: bool,
    pub max_threads: Option<usize>,
    pub terms: Terms,
    pub groups: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupSpec {
    pub topology: Vec<Shape>,
    /// Whose jobs may run. `None` for all.
    pub namespaces: Option<BTreeSet<String>>,
    /// What its tasks may use of each, all together.
    pub licences: BTreeMap<String, u64>,
    /// The sensors to reduce over each tree.
    pub sensors: BTreeMap<Method, BTreeSet<String>>,
    /// What workers can read of those, by name: a tree, a sensor and a function.
    pub aggregations: BTreeMap<String, (Method, String, Function)>,
    /// By namespace. Any other has the weight 1, and no cap.
    pub shares: BTreeMap<String, Share>,
    /// How soon past use counts half. `None` for a day.
    pub half_life: Option<Duration>,
    /// The namespaces that come first on its peers, and how long the tasks of others may go on when they want them.
    pub owners: BTreeSet<String>,
    pub reclaim_after: Duration,
    /// With `None`, each peer keeps a stream of its own to the hub.
    pub dispatchers: Option<DispatchRules>,
    /// Whether its peers find where tasks run, over a CAN.
    pub matches_among_peers: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    pub weight: u32,
    pub max_cores: Option<u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PeerReport {
    pub threads: usize,
    /// That of one thread, in percent of a reference core's.
    pub speed: u32,
    pub busy_threads: usize,
    /// A job can be finishing tasks there without any threads.
    pub has_jobs: bool,
    /// Why it is kept from jobs that it could otherwise run.
    pub troubles: Vec<String>,
    /// Empty if the peer takes no calls.
    pub address: String,
    pub segment: Segment,
    /// `None` while it has a stream of its own to the hub.
    pub role: Option<DispatchRole>,
    pub version: String,
    /// What its wall clock said when it was last heard.
    pub unix_seconds: Option<u64>,
    pub node_status: Arc<NodeStatus>,
}

/// A connected peer that takes plans.
pub struct Site {
    pub key: PeerKey,
    /// The groups whose modules and jobs it runs. None once it is cordoned and its tasks have ended.
    pub groups: BTreeSet<String>,
    pub node_status: Arc<NodeStatus>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GroupReport {
    pub enrolled: usize,
    pub connected: usize,
    pub segments: usize,
}

impl Hub {
    /// Sets which keys are enrolled, and which groups there are. Sessions of any other keys end.
    pub fn set_roster(&self, roster: Roster) {
        self.0.update(|state| state.peers.set_roster(&mut state.cx, roster));
    }

    /// Changes one key's line in the roster. `None` shuts it out.
    pub fn admit(&self, key: PeerKey, admission: Option<Admission>) {
        self.0.update(|state| state.peers.admit(&mut state.cx, key, admission));
    }

    /// Tells peers, now and when they connect, every address at which they can reach a hub.
    pub fn set_addresses(&self, addresses: Vec<String>) {
        self.0.update(|state| state.peers.set_hub_addresses(&mut state.cx, addresses));
    }

    pub fn group(&self, name: &str) -> Option<GroupReport> {
        self.0.read(|state| state.peers.group_report(name))
    }

    /// A sensor that the roster asks for, reduced over the group. `None` while no peer reports it.
    pub fn reading(&self, group: &str, method: Method, sensor: &str) -> Option<Summary> {
        self.0.update(|state| state.peers.reading(state.cx.now, group, method, sensor))
    }

    /// `None` unless the peer is connected.
    pub fn peer(&self, key: PeerKey) -> Option<PeerReport> {
        self.0.read(|state| reports::peer(state, key))
    }

    pub fn connected_peers(&self) -> usize {
        self.0.read(|state| state.peers.sessions().len())
    }

    pub fn sites(&self) -> Vec<Site> {
        self.0.read(|state| reports::sites(&state.peers, &state.jobs))
    }

    /// Sends the plan to those of the peers whose session does not have it yet.
    pub fn set_plan(&self, peers: &[PeerKey], plan: &Arc<Plan>) {
        self.0.update(|state| state.peers.set_plan(&mut state.cx, peers, plan));
    }

    /// Sets which blobs are the code of modules. They are kept, and served to the peers whose plans name them.
    pub fn set_code(&self, lengths: BTreeMap<Digest, u64>) {
        self.0.update(|state| state.blobs.set_code(lengths));
    }

    /// Sends the operation, once in each session, as soon as the peer can carry it out.
    pub fn operate(&self, peer: PeerKey, operation: &PeerOperation) -> Option<OperationResult> {
        self.0.update(|state| state.peers.operate(&mut state.cx, peer, operation))
    }

    /// Cancels all other operations, and forgets their results.
    pub fn keep_operations(&self, ids: &BTreeSet<String>) {
        self.0.update(|state| state.peers.keep_operations(&mut state.cx, ids));
    }
}
