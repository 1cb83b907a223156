//! The statuses of `Module`s, `IsolationConstraint`s and `IsolationPlan`s.

use std::collections::BTreeMap;

use covey_api::{
    IsolationConstraint, IsolationConstraintStatus, IsolationPlan, IsolationPlanStatus, Module, ModuleStatus,
};
use covey_proto::v1::{ModuleState, module_state::Phase};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{Api, Client, ResourceExt};

use super::catalogue::Catalogue;
use crate::{
    roster::Groups,
    summary::{Finding, Summarised},
};

/// What the last round found. Modules and constraints go by UID and generation, and plans by name.
#[derive(Default)]
pub(super) struct Findings {
    pub modules: BTreeMap<(String, Option<i64>), Finding<ModuleStatus>>,
    /// Whether each keeps a pair apart.
    pub constraints: BTreeMap<(String, Option<i64>), Result<bool, String>>,
    /// How many peers were given each, and how many follow it.
    pub plans: BTreeMap<String, (i32, i32)>,
}

pub(super) fn version(object: &impl ResourceExt) -> (String, Option<i64>) {
    (object.uid().unwrap_or_default(), object.meta().generation)
}

/// How a module fares on the peers that should run it.
#[derive(Default)]
pub(super) struct Tally {
    peers: i32,
    running: i32,
    restarts: i32,
    /// The worst of the others: its phase, the peer's name, and why.
    worst: Option<(Phase, String, String)>,
}

impl Tally {
    /// `state` is the peer's word on this revision, or why it was not given the module.
    pub fn add(&mut self, peer: &str, state: Result<Option<&ModuleState>, &str>) {
        let (phase, why) = match state {
            Ok(Some(state)) => (state.phase(), &*state.message),
            Ok(None) => (Phase::Starting, "it has not started this version yet"),
            Err(why) => (Phase::Refused, why),
        };
        self.peers += 1;
        self.restarts =
            self.restarts.saturating_add_unsigned(state.ok().flatten().map_or(0, |state| state.restarts));
        if phase == Phase::Running {
            self.running += 1;
        } else if self.worst.as_ref().is_none_or(|(worst, ..)| phase > *worst) {
            self.worst = Some((phase, peer.into(), why.into()));
        }
    }
}

pub(super) fn module(
    module: &Module,
    catalogue: &Catalogue,
    groups: &Groups,
    tally: Tally,
) -> Finding<ModuleStatus> {
    let (mut status, group) = (ModuleStatus::default(), &module.spec.peer_group);
    let (edition, obstacle) =
        (catalogue.editions.get(&version(module).0), catalogue.obstacles.get(&version(module)));
    if let Some(edition) = edition.filter(|_| obstacle.is_none()) {
        (status.running, status.restarts) = (tally.running, tally.restarts);
        status.digests = edition.digests.iter().map(|(digest, _)| digest.to_string()).collect();
    }
    status.peers = tally.peers;
    let (reason, message) = match (obstacle, tally.worst) {
        (Some(it), _) if edition.is_some() => {
            (it.reason.clone(), format!("{} The version before stays.", it.message))
        }
        (Some(it), _) => (it.reason.clone(), it.message.clone()),
        _ if module.spec.application => {
            ("Ready".into(), "It is stored, for GridJobs and PeerOperations to run.".into())
        }
        _ if !groups.0.contains_key(group) => {
            ("PeerGroupNotFound".into(), format!("There is no peer group {group:?}."))
        }
        _ if !groups.admits(group, &module.namespace().unwrap_or_default()) => (
            "NamespaceNotAllowed".into(),
            format!("The module's namespace is not in spec.namespaces of the peer group {group:?}."),
        ),
        (None, Some((phase, peer, why))) => {
            (format!("{phase:?}"), format!("On {peer}, {}.", why.trim_end_matches('.')))
        }
        _ if tally.peers == 0 => {
            ("NoPeers".into(), "Every peer of the group is offline, cordoned or paused.".into())
        }
        _ => ("Ready".into(), "It runs on every available peer of the group.".into()),
    };
    Finding { status, holds: reason == "Ready", reason, message }
}

impl Findings {
    pub fn constraint(&self, constraint: &IsolationConstraint) -> Option<Finding<IsolationConstraintStatus>> {
        let (reason, message) = match self.constraints.get(&version(constraint))? {
            Ok(true) => ("InEffect", "It keeps modules or jobs apart.".into()),
            Ok(false) => (
                "NoPairs",
                "No peer has two modules or jobs that it chooses, and that its namespace may constrain."
                    .into(),
            ),
            Err(why) => ("BadSelector", format!("It has no effect, since {why}.")),
        };
        Some(Finding {
            status: Default::default(),
            holds: reason == "InEffect",
            reason: reason.into(),
            message,
        })
    }

    pub fn plan(&self, plan: &IsolationPlan) -> Finding<IsolationPlanStatus> {
        let ((given, following), mut status) =
            (self.plans.get(&plan.name_any()).copied().unwrap_or_default(), IsolationPlanStatus::default());
        status.peers = following;
        let (reason, message) = match given - following {
            _ if given == 0 => ("Unused", "No connected peer has it."),
            0 => ("Enacted", "Its peers have checked it, and follow it."),
            _ => ("Pending", "Some of its peers do not follow it yet."),
        };
        Finding { status, holds: reason == "Enacted", reason: reason.into(), message: message.into() }
    }
}

impl Summarised for Module {
    const CONDITION: &str = "Ready";

    fn conditions(status: &mut ModuleStatus) -> &mut Vec<Condition> {
        &mut status.conditions
    }

    fn api(&self, client: Client) -> Api<Self> {
        Api::namespaced(client, &self.namespace().unwrap_or_default())
    }
}

impl Summarised for IsolationConstraint {
    const CONDITION: &str = "InEffect";

    fn conditions(status: &mut IsolationConstraintStatus) -> &mut Vec<Condition> {
        &mut status.conditions
    }

    fn api(&self, client: Client) -> Api<Self> {
        Api::namespaced(client, &self.namespace().unwrap_or_default())
    }
}

impl Summarised for IsolationPlan {
    const CONDITION: &str = "Enacted";

    fn conditions(status: &mut IsolationPlanStatus) -> &mut Vec<Condition> {
        &mut status.conditions
    }
}
