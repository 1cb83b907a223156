//! An isolation plan as the page shows it: with its modules' states, the rules behind it, and its peers.

use std::collections::{BTreeMap, BTreeSet};

use covey_api::{IsolationConstraint, IsolationPlan, Module, Placement};
use covey_client::overview::Overview;
use covey_core::isolation::{Labels, NAME_LABEL, NAMESPACE_LABEL, WORKER_LABEL};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};
use serde_json::{Value, json};

/// A module or a job of a plan.
struct Member<'a> {
    placement: &'a Placement,
    /// `None` for a job, and for a module that the user may not see.
    module: Option<&'a Module>,
    labels: Labels,
}

pub(super) fn show_all(overview: &Overview, solver: &str) -> Vec<Value> {
    let (modules, constraints, peers) =
        (overview.modules.all(), overview.constraints.all(), overview.peers.all());
    let modules =
        BTreeMap::from_iter(modules.iter().map(|module| (module.uid().unwrap_or_default(), &**module)));
    let of_solvers = overview.solvers.all().into_iter().map(|job| (job.uid(), job.labels().clone(), solver));
    let of_runners =
        overview.runners.all().into_iter().map(|job| (job.uid(), job.labels().clone(), covey_proto::RUNNER));
    let job_labels = BTreeMap::from_iter(of_solvers.chain(of_runners).map(|(uid, mut labels, worker)| {
        labels.insert(WORKER_LABEL.into(), worker.into());
        (uid.unwrap_or_default(), labels)
    }));
    let show = |plan: &IsolationPlan| {
        let members = Vec::from_iter(plan.spec.placements.iter().map(|placement| {
            let module = modules.get(&placement.uid).copied();
            let mut labels = module
                .map(ResourceExt::labels)
                .or(job_labels.get(&placement.uid))
                .cloned()
                .unwrap_or_default();
            labels.extend([
                (NAMESPACE_LABEL.into(), placement.namespace.clone()),
                (NAME_LABEL.into(), placement.name.clone()),
            ]);
            Member { placement, module, labels }
        }));
        let followers = peers.iter().filter_map(|peer| Some((peer.name_any(), peer.status.as_ref()?)));
        let followers = Vec::from_iter(followers.filter(|(_, status)| status.plan == plan.name_any()));
        json!({
            "name": plan.name_any(), "minimal": plan.spec.minimal,
            "peers": Vec::from_iter(followers.iter().map(|(name, _)| name)),
            "hasMachines": followers.iter().any(|(_, status)| status.virtual_machines),
            "rules": rules(&members, constraints.iter().map(|it| &**it)),
            "placements": Vec::from_iter(members.iter().map(Member::show)),
        })
    };
    overview.plans.all().iter().map(|plan| show(plan)).collect()
}

impl Member<'_> {
    fn show(&self) -> Value {
        let Placement { namespace, name, location, .. } = self.placement;
        let state = self.module.map(|module| {
            let status = module.status.clone().unwrap_or_default();
            let (reason, message) =
                status.conditions.first().map_or(("Pending", ""), |it| (&it.reason, &it.message));
            json!({"reason": reason, "message": message, "running": status.running, "peers": status.peers})
        });
        json!({"namespace": namespace, "name": name, "location": location, "state": state})
    }
}

/// A sentence for each rule that chooses members of the plan.
fn rules<'a>(members: &[Member], constraints: impl Iterator<Item = &'a IsolationConstraint>) -> Vec<String> {
    let chosen = |selector: &LabelSelector| {
        let selector = Selector::try_from(selector.clone()).ok()?;
        let words = if selector.selects_all() { "everything".into() } else { selector.to_string() };
        members.iter().any(|member| selector.matches(&member.labels)).then_some(words)
    };
    let mut rules = Vec::new();
    if BTreeSet::from_iter(members.iter().map(|member| &member.placement.namespace)).len() > 1 {
        rules.push("Namespaces are always kept in different sandboxes.".into());
    }
    for constraint in
        constraints.filter(|it| it.status.iter().flat_map(|it| &it.conditions).any(|it| it.status == "True"))
    {
        let (name, spec) = (
            format!("{}/{}", constraint.namespace().unwrap_or_default(), constraint.name_any()),
            &constraint.spec,
        );
        rules.extend(chosen(&spec.first).zip(chosen(&spec.second)).map(|(first, second)| {
            format!("The constraint {name} keeps {first} apart from {second}, at the level {:?}.", spec.level)
        }));
    }
    for (placement, module) in members.iter().filter_map(|member| Some((member.placement, member.module?))) {
        let name = format!("The module {}/{}", placement.namespace, placement.name);
        for apart in &module.spec.apart_from {
            rules.extend(chosen(&apart.selector).map(|others| {
                format!("{name} is kept apart from {others}, at the level {:?}.", apart.level)
            }));
        }
        rules.extend(
            module
                .spec
                .singleton
                .iter()
                .map(|kind| format!("{name} shares no sandbox with another singleton {kind}.")),
        );
    }
    rules
}
