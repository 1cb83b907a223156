//! What the hub is told about peers and groups, and what it tells.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use covey_core::{PeerKey, aggregation::Method, segments::Segment, topology::Shape};
use covey_proto::v1::{NodeStatus, Terms};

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
}

#[derive(Clone, Debug, PartialEq)]
pub struct PeerReport {
    pub threads: usize,
    pub busy_threads: usize,
    /// A job can be finishing tasks there without any threads.
    pub has_jobs: bool,
    /// Why it is kept from jobs that it could otherwise run.
    pub troubles: Vec<String>,
    /// Empty if the peer takes no calls.
    pub address: String,
    pub segment: Segment,
    pub version: String,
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
