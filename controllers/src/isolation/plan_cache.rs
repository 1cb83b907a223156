//! The plans in use: one for each distinct problem, each made from the one that its peers had before.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use covey_api::{Environments, IsolationPlanSpec, Placement};
use covey_core::{
    Digest, PeerKey,
    isolation::{Counts, Location, Separation},
};
use covey_hub::Site;
use tokio::time::Instant;

use super::problem::Unit;

/// How long the plan of a peer that has gone is kept, so that nothing moves if it comes back.
const RETENTION: Duration = Duration::from_secs(120);

pub(super) type Plans = BTreeMap<String, Arc<IsolationPlanSpec>>;

pub(super) struct PlanCache {
    pub plans: Plans,
    /// Each peer's plan, and when the peer was last seen.
    given: BTreeMap<PeerKey, (String, Instant)>,
    /// The names of an earlier leader's plans, and until when they are kept even if no peer has them.
    inherited: (BTreeSet<String>, Instant),
}

pub(super) fn location(placement: &Placement) -> Location {
    [0, 1, 2].map(|depth| placement.location.get(depth).map_or(0, |index| index.unsigned_abs()))
}

fn environments([machines, sandboxes, cgroups]: Counts) -> Environments {
    Environments { machines: machines as i32, sandboxes: sandboxes as i32, cgroups: cgroups as i32 }
}

/// A plan's name is a digest of its problem, so equal problems share a plan. With no units, the name is empty.
pub(super) fn name(units: &[(&Unit, u8)], separations: &[Separation]) -> String {
    let ids: Vec<_> = units.iter().map(|(unit, anchor)| (&unit.id, anchor)).collect();
    let separations: Vec<_> = separations.iter().map(|it| (it.level, &it.first, &it.second)).collect();
    let digest = Digest::of(&serde_json::to_vec(&(ids, separations)).unwrap_or_default());
    if units.is_empty() { String::new() } else { format!("plan-{}", &digest.hex()[..12]) }
}

impl PlanCache {
    pub fn new(plans: Plans) -> Self {
        Self {
            inherited: (plans.keys().cloned().collect(), Instant::now() + RETENTION),
            plans,
            given: BTreeMap::new(),
        }
    }

    pub fn previous(&self, site: &Site) -> Option<&Arc<IsolationPlanSpec>> {
        self.plans.get(self.given.get(&site.key).map_or(&site.node_status.plan, |(name, _)| name))
    }

    /// Returns the cached plan of this name, or makes it, and notes that the peers in `sites` have it.
    /// Each unit comes with its [anchor](covey_planner::Module::anchor).
    pub async fn solve(
        &mut self,
        name: &str,
        units: &[(&Unit, u8)],
        separations: &[Separation],
        sites: &[&Site],
    ) -> Arc<IsolationPlanSpec> {
        // A stored plan may have been edited.
        let is_sound = |plan: &&Arc<IsolationPlanSpec>| {
            let locations: Vec<_> = plan.placements.iter().map(location).collect();
            plan.placements.iter().map(|it| &it.uid).eq(units.iter().map(|(unit, _)| &unit.id))
                && separations.iter().all(|it| it.breach(&locations).is_none())
        };
        let plan = match self.plans.get(name).filter(is_sound) {
            Some(plan) => plan.clone(),
            None if units.is_empty() => Arc::default(),
            None => {
                let previous = sites.iter().find_map(|site| self.previous(site)).cloned().unwrap_or_default();
                let plan = Arc::new(make(units, separations.into(), &previous).await);
                self.plans.insert(name.into(), plan.clone());
                plan
            }
        };
        self.given.extend(sites.iter().map(|site| (site.key, (name.into(), Instant::now()))));
        plan
    }

    pub fn prune(&mut self) {
        self.given.retain(|_, (_, seen)| seen.elapsed() < RETENTION);
        let used: BTreeSet<_> = self.given.values().map(|(name, _)| name).collect();
        let (inherited, until) = &mut self.inherited;
        inherited.retain(|name| Instant::now() < *until && !used.contains(name));
        self.plans.retain(|name, _| used.contains(name) || inherited.contains(name));
    }
}

async fn make(
    units: &[(&Unit, u8)],
    separations: Vec<Separation>,
    previous: &IsolationPlanSpec,
) -> IsolationPlanSpec {
    let before: BTreeMap<_, _> = previous.placements.iter().map(|it| (&it.uid, location(it))).collect();
    let module = |(unit, anchor): &(&Unit, u8)| covey_planner::Module {
        previous: before.get(&unit.id).copied(),
        anchor: *anchor,
    };
    let modules: Vec<_> = units.iter().map(module).collect();
    let planning = tokio::task::spawn_blocking(move || {
        covey_planner::plan(&modules, &separations, covey_planner::GRID_LIMIT, 0)
    });
    let plan = planning.await.expect("a panic ends the process");
    let placement = |((unit, _), location): (&(&Unit, u8), &Location)| {
        let mut placement = Placement::default();
        (placement.namespace, placement.name, placement.uid) =
            (unit.namespace().into(), unit.name().into(), unit.id.clone());
        placement.location = location.map(|index| index as i32).into();
        placement
    };
    let mut spec = IsolationPlanSpec::default();
    spec.placements = units.iter().zip(&plan.locations).map(placement).collect();
    (spec.counts, spec.lower_bound) = (environments(plan.counts), environments(plan.lower_bound));
    (spec.minimal, spec.moves) = (plan.is_minimal(), plan.moves as i32);
    spec
}
