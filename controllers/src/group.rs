//! The statuses of `PeerGroup`s and `Topology`s.

use covey_api::{PeerGroup, PeerGroupStatus, Topology, TopologyStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;

use crate::{
    reason::{ConditionType, Reason},
    registry::Registry,
    roster::{Group, Groups},
    summary::{Finding, SummaryStatus},
};

pub(crate) fn decide_group(
    object: &PeerGroup,
    groups: &Groups,
    registry: &Registry,
) -> Finding<PeerGroupStatus> {
    let (group, report) =
        (groups.0.get(&object.name_any()), registry.hub.group(&object.name_any()).unwrap_or_default());
    let mut status = PeerGroupStatus::default();
    (status.peers, status.connected_peers) = (report.enrolled as i32, report.connected as i32);
    let key = object.status.as_ref().map(|old| old.survey_key.clone()).filter(|key| !key.is_empty());
    status.survey_key = key.unwrap_or_else(covey_link::random_secret);
    status.segments = report.segments as i32;
    status.topology_type = format!("{:?}", group.and_then(|group| group.topology).unwrap_or_default());
    let (reason, message) = match group {
        Some(Group { selector: Err(why), .. }) => {
            (Reason::BadSelector, format!("The selector chooses nobody: {why}."))
        }
        Some(Group { topology: None, .. }) => {
            let name = object.spec.topology.as_deref().unwrap_or_default();
            (
                Reason::TopologyNotFound,
                format!("There is no Topology {name:?}, so the group is SegmentAware."),
            )
        }
        _ if report.enrolled == 0 => (Reason::NoPeers, "The selector matches no Peer's labels.".into()),
        _ if report.connected == 0 => {
            (Reason::PeersOffline, "None of the group's peers is connected.".into())
        }
        _ => (Reason::Ready, "The group has connected peers.".into()),
    };
    Finding { status, holds: reason == Reason::Ready, reason, message }
}

impl SummaryStatus for PeerGroup {
    const CONDITION: ConditionType = ConditionType::Ready;

    fn conditions(status: &mut PeerGroupStatus) -> &mut Vec<Condition> {
        &mut status.conditions
    }
}

pub(crate) fn decide_topology(object: &Topology, registry: &Registry) -> Finding<TopologyStatus> {
    let mut status = TopologyStatus::default();
    status.groups =
        registry.groups.state().iter().filter(|it| it.spec.topology == object.metadata.name).count() as i32;
    let (reason, message) = match status.groups {
        0 => (Reason::Unused, "No PeerGroup names it in spec.topology."),
        _ => (Reason::InUse, "A PeerGroup names it in spec.topology."),
    };
    Finding { holds: status.groups > 0, status, reason, message: message.into() }
}

impl SummaryStatus for Topology {
    const CONDITION: ConditionType = ConditionType::InUse;

    fn conditions(status: &mut TopologyStatus) -> &mut Vec<Condition> {
        &mut status.conditions
    }
}
