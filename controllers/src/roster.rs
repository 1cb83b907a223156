//! From `Peer`s, `PeerGroup`s, `Topology`s and `Aggregation`s to the hub's roster.

use std::{collections::BTreeMap, time::Duration};

use covey_api::{Aggregation, Peer, PeerGroup, PeerSpec, Topology, TopologySpec, TopologyType, TreeMethod};
use covey_core::{
    PeerKey,
    aggregation::{Function, MAX_SENSORS, Method},
    topology::Shape,
};
use covey_hub::{Admission, DispatchRules, GroupSpec, Roster, Share};
use covey_proto::v1::Terms;
use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};

const RECLAIM_AFTER: Duration = Duration::from_secs(600);

pub(crate) fn key(peer: &Peer) -> Option<PeerKey> {
    peer.spec.key.parse().ok().map(PeerKey)
}

pub(crate) fn method(aggregation: &Aggregation) -> Method {
    if aggregation.spec.method == TreeMethod::Competition { Method::Competition } else { Method::Id }
}

pub(crate) fn function(aggregation: &Aggregation) -> Function {
    match aggregation.spec.function {
        covey_api::Function::Min => Function::Min,
        covey_api::Function::Max => Function::Max,
        covey_api::Function::Mean => Function::Mean,
        covey_api::Function::Count => Function::Count,
        _ => Function::Sum,
    }
}

/// Parses a quantity such as `4Gi`. The API server has already checked its form.
pub(crate) fn bytes(quantity: &Option<String>) -> Option<u64> {
    covey_core::quantity::parse(quantity.as_ref()?).ok()
}

fn counts(counts: &BTreeMap<String, u16>) -> BTreeMap<String, u64> {
    counts.iter().map(|(name, count)| (name.clone(), u64::from(*count))).collect()
}

fn share(share: &covey_api::Share) -> Share {
    let max_cores = share.max_cores.map(|cores| cores.unsigned_abs().into());
    Share { weight: share.weight.map_or(1, i32::unsigned_abs), max_cores }
}

fn dispatch_rules(spec: covey_api::Dispatchers) -> DispatchRules {
    let (usual, or) =
        (DispatchRules::default(), |given: Option<i32>, usual| given.map_or(usual, |it| it as usize));
    DispatchRules {
        above: or(spec.above_peers, usual.above),
        work_group_size: or(spec.work_group_size, usual.work_group_size),
        monitor_group_size: or(spec.monitor_group_size, usual.monitor_group_size),
        forwarders: or(spec.replicas, usual.forwarders),
    }
}

fn seconds(seconds: i64) -> Duration {
    Duration::from_secs(seconds.unsigned_abs())
}

fn terms(spec: &PeerSpec) -> Terms {
    Terms {
        only_when_idle: spec.only_when_idle,
        only_on_mains: spec.only_on_mains,
        hours: spec.hours.clone().unwrap_or_default(),
        cpu_percent: spec.max_cpu_percent.map(i32::unsigned_abs),
        memory: bytes(&spec.max_memory),
        disk: bytes(&spec.max_disk),
        bandwidth: bytes(&spec.max_bandwidth),
        gateway_port: spec.gateway_port.map(i32::unsigned_abs),
    }
}

fn shapes(spec: &TopologySpec) -> Vec<Shape> {
    let parts = spec.parts.iter().flatten().map(|part| (part.kind, part.view_size));
    let shape = |(kind, view_size): (TopologyType, Option<i32>)| match kind {
        TopologyType::Complete => Some(Shape::Complete),
        TopologyType::Ring => Some(Shape::Ring),
        TopologyType::Tree => Some(Shape::Tree { view_size: view_size.unwrap_or(3) as usize }),
        TopologyType::Random => Some(Shape::Random { view_size: view_size.unwrap_or(8) as usize }),
        TopologyType::Chord => Some(Shape::Chord),
        TopologyType::SegmentAware => Some(Shape::SegmentAware),
        TopologyType::CAN => Some(Shape::Can),
        _ => None,
    };
    parts.chain([(spec.kind, spec.view_size)]).filter_map(shape).collect()
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Group {
    /// An invalid selector chooses nobody.
    pub selector: Result<Selector, String>,
    /// `None` if the group names a `Topology` that does not exist.
    pub topology: Option<TopologyType>,
    pub spec: GroupSpec,
}

/// All groups by name, each with its selector and its settings.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Groups(pub BTreeMap<String, Group>);

impl Groups {
    pub fn new<'a>(
        groups: impl IntoIterator<Item = &'a PeerGroup>,
        topologies: impl IntoIterator<Item = &'a Topology>,
        aggregations: impl IntoIterator<Item = &'a Aggregation>,
    ) -> Self {
        let topologies: BTreeMap<_, _> = topologies.into_iter().map(|it| (it.name_any(), &it.spec)).collect();
        let fallback = TopologySpec::default();
        let group = |group: &PeerGroup| {
            let topology =
                group.spec.topology.as_ref().map_or(Some(&fallback), |name| topologies.get(name).copied());
            let namespaces = group.spec.namespaces.clone().map(FromIterator::from_iter);
            let spec = GroupSpec {
                topology: shapes(topology.unwrap_or(&fallback)),
                namespaces,
                licences: counts(&group.spec.licences),
                shares: group
                    .spec
                    .shares
                    .iter()
                    .map(|(namespace, it)| (namespace.clone(), share(it)))
                    .collect(),
                half_life: group.spec.half_life_seconds.map(seconds),
                owners: group.spec.owners.iter().cloned().collect(),
                reclaim_after: group.spec.reclaim_after_seconds.map_or(RECLAIM_AFTER, seconds),
                dispatchers: group.spec.dispatchers.map(dispatch_rules),
                matches_among_peers: group.spec.matchmaking == Some(covey_api::Matchmaking::Peers),
                ..Default::default()
            };
            let selector = Selector::try_from(group.spec.selector.clone()).map_err(|error| error.to_string());
            (group.name_any(), Group { selector, topology: topology.map(|it| it.kind), spec })
        };
        let mut groups: BTreeMap<_, _> = groups.into_iter().map(group).collect();
        // If a group has too many sensors, the oldest aggregations keep theirs.
        let mut aggregations: Vec<_> = aggregations.into_iter().collect();
        aggregations.sort_by_key(|it| (it.creation_timestamp(), it.name_any()));
        for aggregation in aggregations {
            if let Some(group) = groups.get_mut(&aggregation.spec.peer_group) {
                let sensors = group.spec.sensors.entry(method(aggregation)).or_default();
                sensors.extend((sensors.len() < MAX_SENSORS).then(|| aggregation.spec.sensor.clone()));
                let parts = (method(aggregation), aggregation.spec.sensor.clone(), function(aggregation));
                group.spec.aggregations.insert(aggregation.name_any(), parts);
            }
        }
        Self(groups)
    }

    pub fn admits(&self, group: &str, namespace: &str) -> bool {
        self.0
            .get(group)
            .is_some_and(|group| group.spec.namespaces.as_ref().is_none_or(|all| all.contains(namespace)))
    }

    /// `None` for a peer that is being deleted.
    pub fn admission(&self, peer: &Peer) -> Option<Admission> {
        let chooses =
            |group: &Group| group.selector.as_ref().is_ok_and(|selector| selector.matches(peer.labels()));
        peer.metadata.deletion_timestamp.is_none().then(|| Admission {
            name: peer.name_any(),
            labels: peer.labels().clone(),
            resources: counts(&peer.spec.resources),
            cordoned: peer.spec.cordoned,
            finishes_tasks: peer.spec.finishes_tasks,
            max_threads: peer.spec.max_threads.map(|threads| threads as usize),
            terms: terms(&peer.spec),
            groups: self.0.iter().filter(|(_, group)| chooses(group)).map(|(name, _)| name.clone()).collect(),
        })
    }

    pub fn roster<'a>(&self, peers: impl IntoIterator<Item = &'a Peer>) -> Roster {
        Roster {
            peers: peers.into_iter().filter_map(|peer| key(peer).zip(self.admission(peer))).collect(),
            groups: self.0.iter().map(|(name, group)| (name.clone(), group.spec.clone())).collect(),
        }
    }
}
