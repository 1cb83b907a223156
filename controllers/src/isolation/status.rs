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
    reason::{ConditionType, Reason},
    roster::Groups,
    summary::{Finding, SummaryStatus},
};

/// What the last round found. Modules and constraints are keyed by UID and generation, and plans by name.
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

/// The state of a module on the peers that should run it.
#[derive(Default)]
pub(super) struct ModuleHealth {
    peers: i32,
    running: i32,
    restarts: i32,
    /// The worst case among the peers that do not run it: the phase, the peer's name, and why.
    worst: Option<(Phase, String, String)>,
}

impl ModuleHealth {
    /// `state` is what the peer reports about this revision, or else why the peer was not given the module.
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
    health: ModuleHealth,
) -> Finding<ModuleStatus> {
    let (mut status, group) = (ModuleStatus::default(), &module.spec.peer_group);
    let (stored, obstacle) =
        (catalogue.versions.get(&version(module).0), catalogue.obstacles.get(&version(module)));
    if let Some(stored) = stored.filter(|_| obstacle.is_none()) {
        (status.running, status.restarts) = (health.running, health.restarts);
        status.digests = stored.digests.iter().map(|(digest, _)| digest.to_string()).collect();
    }
    status.peers = health.peers;
    let (reason, message) = match (obstacle, health.worst) {
        (Some(it), _) if stored.is_some() => {
            (it.reason.clone(), format!("{} The version before stays.", it.message))
        }
        (Some(it), _) => (it.reason.clone(), it.message.clone()),
        _ if module.spec.application => {
            (Reason::Ready, "It is stored, for GridJobs and PeerOperations to run.".into())
        }
        _ if !groups.0.contains_key(group) => {
            (Reason::PeerGroupNotFound, format!("There is no peer group {group:?}."))
        }
        _ if !groups.admits(group, &module.namespace().unwrap_or_default()) => (
            Reason::NamespaceNotAllowed,
            format!("The module's namespace is not in spec.namespaces of the peer group {group:?}."),
        ),
        (None, Some((phase, peer, why))) => {
            (Reason::Module(phase), format!("On {peer}, {}.", why.trim_end_matches('.')))
        }
        _ if health.peers == 0 => {
            (Reason::NoPeers, "Every peer of the group is offline, cordoned or paused.".into())
        }
        _ => (Reason::Ready, "It runs on every available peer of the group.".into()),
    };
    Finding { status, holds: reason == Reason::Ready, reason, message }
}

impl Findings {
    pub fn constraint(&self, constraint: &IsolationConstraint) -> Option<Finding<IsolationConstraintStatus>> {
        let (reason, message) = match self.constraints.get(&version(constraint))? {
            Ok(true) => (Reason::InEffect, "It keeps modules or jobs apart.".into()),
            Ok(false) => (
                Reason::NoPairs,
                "No peer has two modules or jobs that it chooses, and that its namespace may constrain."
                    .into(),
            ),
            Err(why) => (Reason::BadSelector, format!("It has no effect, since {why}.")),
        };
        Some(Finding { status: Default::default(), holds: reason == Reason::InEffect, reason, message })
    }

    pub fn plan(&self, plan: &IsolationPlan) -> Finding<IsolationPlanStatus> {
        let ((given, following), mut status) =
            (self.plans.get(&plan.name_any()).copied().unwrap_or_default(), IsolationPlanStatus::default());
        status.peers = following;
        let (reason, message) = match given - following {
            _ if given == 0 => (Reason::Unused, "No connected peer has it."),
            0 => (Reason::Enacted, "Its peers have checked it, and follow it."),
            _ => (Reason::Pending, "Some of its peers do not follow it yet."),
        };
        Finding { status, holds: reason == Reason::Enacted, reason, message: message.into() }
    }
}

impl SummaryStatus for Module {
    const CONDITION: ConditionType = ConditionType::Ready;

    fn conditions(status: &mut ModuleStatus) -> &mut Vec<Condition> {
        &mut status.conditions
    }

    fn api(&self, client: Client) -> Api<Self> {
        Api::namespaced(client, &self.namespace().unwrap_or_default())
    }
}

impl SummaryStatus for IsolationConstraint {
    const CONDITION: ConditionType = ConditionType::InEffect;

    fn conditions(status: &mut IsolationConstraintStatus) -> &mut Vec<Condition> {
        &mut status.conditions
    }

    fn api(&self, client: Client) -> Api<Self> {
        Api::namespaced(client, &self.namespace().unwrap_or_default())
    }
}

impl SummaryStatus for IsolationPlan {
    const CONDITION: ConditionType = ConditionType::Enacted;

    fn conditions(status: &mut IsolationPlanStatus) -> &mut Vec<Condition> {
        &mut status.conditions
    }
}
