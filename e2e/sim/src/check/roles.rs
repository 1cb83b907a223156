//! Once the faults stop, each large segment has its dispatchers again, and no peer that may not be one is.

use std::{collections::BTreeMap, time::Duration};

use covey_hub::{DEFAULT_GROUP, Hub, Roster};
use covey_proto::v1::DispatchRole;
use tokio::time::{sleep, timeout};

use super::Violation;
use crate::world::World;

const RECOVERY: Duration = Duration::from_secs(120);
const LOOK: Duration = Duration::from_millis(500);

pub(crate) async fn are_restored(world: &World) -> Result<(), Violation> {
    let restored = async {
        while !hold(&world.cluster.await_leader().await.hub, &world.cluster.roster()) {
            sleep(LOOK).await;
        }
    };
    timeout(RECOVERY, restored).await.map_err(|_| Violation::WrongRoles)
}

fn hold(hub: &Hub, roster: &Roster) -> bool {
    let (rules, mut segments) = (roster.groups[DEFAULT_GROUP].dispatchers, BTreeMap::<_, Vec<_>>::new());
    for (key, admission) in &roster.peers {
        if let Some(report) = hub.peer(*key) {
            segments.entry(report.segment).or_default().push((report.role, admission.cordoned));
        }
    }
    segments.values().all(|peers| {
        let forwards = |role: Option<_>| role.is_some_and(|it| it != DispatchRole::Worker);
        let dispatchers = peers.iter().filter(|(role, _)| *role == Some(DispatchRole::Dispatcher)).count();
        let fit = peers.iter().filter(|(_, cordoned)| !cordoned).count();
        let is_served = |forwarders: usize| {
            dispatchers >= forwarders.min(fit) && (fit < peers.len() || peers.iter().all(|it| it.0.is_some()))
        };
        peers.iter().all(|(role, cordoned)| !forwards(*role) || !cordoned && rules.is_some())
            && rules.is_none_or(|rules| peers.len() <= rules.above || is_served(rules.forwarders))
    })
}
