//! One round of the isolation controller: work out what each peer is to run, plan it, and send the plans.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use covey_api::{IsolationConstraint, Module};
use covey_core::{PeerKey, isolation::Rule};
use covey_hub::{Hub, Site};
use covey_planner::MAX_MODULES;
use covey_proto::v1;
use kube::ResourceExt;

use super::{
    catalogue::Catalogue,
    plan_cache::{self, PlanCache},
    problem::{Problem, Unit},
    status::{self, Findings, ModuleHealth, version},
};
use crate::roster::Groups;

/// An unfinished job.
pub(super) struct Worker {
    pub unit: Unit,
    pub group: String,
    pub is_running: bool,
}

/// The peers of one class run the same things under the same rules.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Class {
    groups: BTreeSet<String>,
    platform: String,
    has_sandbox: bool,
    has_machines: bool,
    rules: Vec<Rule>,
}

impl Class {
    fn of(site: &Site) -> Self {
        let capabilities = site.node_status.capabilities.clone().unwrap_or_default();
        let has_sandbox = capabilities.sandbox() != v1::SandboxLevel::None;
        let rules = capabilities.rules.into_iter().flat_map(Rule::try_from).collect();
        Self {
            groups: site.groups.clone(),
            platform: capabilities.platform,
            has_sandbox,
            has_machines: capabilities.machines,
            rules,
        }
    }
}

pub(super) struct Round<'a> {
    pub hub: &'a Hub,
    pub operator: &'a str,
    pub groups: &'a Groups,
    pub names: &'a BTreeMap<PeerKey, String>,
    pub catalogue: &'a Catalogue,
    pub modules: &'a [Arc<Module>],
    pub constraints: &'a [Arc<IsolationConstraint>],
    pub workers: &'a [Worker],
    /// The namespaces and names of the modules that operations want to run.
    pub called: &'a BTreeSet<(String, String)>,
    /// Whether peers may still be reconnecting after a failover.
    pub is_new_leader: bool,
}

impl Round<'_> {
    /// `sent` holds the plan that each class got last. An unchanged plan is passed again as the same `Arc`, so
    /// that the hub can skip it.
    pub async fn run(&self, cache: &mut PlanCache, sent: &mut BTreeMap<Class, Arc<v1::Plan>>) -> Findings {
        let (sites, mut classes) = (self.hub.sites(), BTreeMap::<_, Vec<_>>::new());
        sites.iter().for_each(|site| classes.entry(Class::of(site)).or_default().push(site));
        let (mut findings, mut healths, mut before) =
            (Findings::default(), BTreeMap::new(), std::mem::take(sent));
        self.problem(Vec::new(), &mut findings);
        for (class, sites) in classes {
            let members = self.members(&class, &sites, cache, &mut healths);
            let plan = self.plan(&class, &sites, members, cache, &mut findings).await;
            let plan = before.remove(&class).filter(|old| **old == plan).unwrap_or_else(|| plan.into());
            self.hub.set_plan(&Vec::from_iter(sites.iter().map(|site| site.key)), &plan);
            let (given, following) = findings.plans.entry(plan.name.clone()).or_default();
            *given += sites.len() as i32;
            *following += sites.iter().filter(|site| site.node_status.plan == plan.name).count() as i32;
            sent.insert(class, plan);
        }
        cache.prune();
        for module in self.modules {
            let health = healths.remove(&version(&**module).0).unwrap_or_default();
            findings
                .modules
                .insert(version(&**module), status::module(module, self.catalogue, self.groups, health));
        }
        findings
    }

    /// The jobs and modules that a class runs. It also adds each peer's state of each module to `healths`.
    fn members(
        &self,
        class: &Class,
        sites: &[&Site],
        cache: &PlanCache,
        healths: &mut BTreeMap<String, ModuleHealth>,
    ) -> Vec<(&Unit, Option<v1::Module>)> {
        let belongs = |group: &String, unit: &Unit| {
            class.groups.contains(group) && self.groups.admits(group, unit.namespace())
        };
        // A new leader sees no job running at first, and must not take their places away.
        let previous = sites.iter().find_map(|site| cache.previous(site)).filter(|_| self.is_new_leader);
        let placed: BTreeSet<_> =
            previous.iter().flat_map(|plan| &plan.placements).map(|it| &it.uid).collect();
        let workers = self
            .workers
            .iter()
            .filter(|it| belongs(&it.group, &it.unit) && (it.is_running || placed.contains(&it.unit.id)));
        let mut members: Vec<_> = workers.map(|worker| (&worker.unit, None)).take(MAX_MODULES).collect();
        for (uid, stored) in self.catalogue.versions.iter().filter(|(_, it)| {
            let is_called = || self.called.contains(&(it.unit.namespace().into(), it.module.name_any()));
            (!it.module.spec.application || is_called()) && belongs(&it.module.spec.peer_group, &it.unit)
        }) {
            let module = match stored.for_platform(&class.platform, class.has_sandbox) {
                _ if members.len() == MAX_MODULES => {
                    Err(format!("there are {MAX_MODULES} modules and jobs, which is the limit"))
                }
                module => module.ok_or_else(|| format!("it needs code for {}", class.platform)),
            };
            for site in sites.iter().filter(|site| !site.node_status.away && !stored.module.spec.application)
            {
                let state = |module: &v1::Module| {
                    site.node_status.modules.get(uid).filter(|state| state.revision == module.revision)
                };
                let name = self.names.get(&site.key).map_or("a peer", String::as_str);
                healths
                    .entry(uid.clone())
                    .or_default()
                    .add(name, module.as_ref().map(state).map_err(String::as_str));
            }
            members.extend(module.map(|module| (&stored.unit, Some(module))));
        }
        members
    }

    fn problem<'u>(&self, units: Vec<&'u Unit>, findings: &mut Findings) -> Problem<'u> {
        let mut problem = Problem::new(units);
        for constraint in self.constraints {
            let found = findings.constraints.entry(version(&**constraint)).or_insert(Ok(false));
            *found = problem.constrain(constraint, self.operator).map(|binds| binds || *found == Ok(true));
        }
        problem
    }

    async fn plan(
        &self,
        class: &Class,
        sites: &[&Site],
        members: Vec<(&Unit, Option<v1::Module>)>,
        cache: &mut PlanCache,
        findings: &mut Findings,
    ) -> v1::Plan {
        let mut problem = self.problem(members.iter().map(|(unit, _)| *unit).collect(), findings);
        class.rules.iter().for_each(|rule| _ = problem.separate(rule.separation(&problem.labels())));
        // A higher anchor keeps a unit on the peer itself. Workers come first, since a virtual machine has little
        // memory. Then come modules that need the network, and then all modules of a peer without virtual machines.
        let anchor = |module: &Option<v1::Module>| match module {
            None => 3,
            Some(module) if module.needs.as_ref().is_some_and(|needs| needs.network) => 2,
            Some(_) => u8::from(!class.has_machines),
        };
        // A namespace that wants a machine to itself is the one to move, so that it cannot evict others.
        let precedence =
            |index| 4 * u8::from(!problem.exclusive.is_empty() && !problem.exclusive.contains(&index));
        let units = members
            .iter()
            .enumerate()
            .map(|(index, (unit, module))| (*unit, anchor(module) + precedence(index)));
        let (units, separations) = (Vec::from_iter(units), problem.separations());
        let name = plan_cache::name(&units, &separations);
        let solved = cache.solve(&name, &units, &separations, sites).await;
        let placed =
            members.into_iter().zip(&solved.placements).map(|((unit, module), placement)| v1::Placed {
                id: unit.id.clone(),
                labels: unit.labels.clone(),
                location: plan_cache::location(placement).into(),
                module,
            });
        v1::Plan { name, placed: placed.collect(), separations: separations.iter().map(Into::into).collect() }
    }
}
