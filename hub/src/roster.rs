//! What the hub is told about peers and groups, and what it tells.

use std::collections::{BTreeMap, BTreeSet};

use covey_core::{PeerKey, aggregation::Method, segments::Segment, topology::Shape};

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
        let admission = Admission { cordoned, max_threads: None, groups: [DEFAULT_GROUP.into()].into() };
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
    pub cordoned: bool,
    pub max_threads: Option<usize>,
    pub groups: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupSpec {
    pub topology: Vec<Shape>,
    /// Whose jobs may run. `None` for all.
    pub namespaces: Option<BTreeSet<String>>,
    /// The sensors to reduce over each tree.
    pub sensors: BTreeMap<Method, BTreeSet<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PeerReport {
    pub threads: usize,
    pub busy_threads: usize,
    /// Empty if the peer takes no calls.
    pub address: String,
    pub segment: Segment,
    pub version: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GroupReport {
    pub enrolled: usize,
    pub connected: usize,
    pub segments: usize,
}
