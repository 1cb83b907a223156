//! From modules, jobs and constraints to the separations that a plan must keep.

use std::collections::{BTreeMap, BTreeSet};

use covey_api::{IsolationConstraint, IsolationLevel, Module, Platform};
use covey_core::isolation::{
    Labels, Level, NAME_LABEL, NAMESPACE_LABEL, Separation, WORKER_LABEL, between_namespaces,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};

fn level(level: IsolationLevel) -> Level {
    match level {
        IsolationLevel::Cgroup => Level::Cgroup,
        IsolationLevel::Sandbox => Level::Sandbox,
        IsolationLevel::Machine => Level::Machine,
    }
}

fn selector(selector: &LabelSelector) -> Result<Selector, String> {
    Selector::try_from(selector.clone()).map_err(|error| format!("a selector makes no sense ({error}); In and NotIn take values, and Exists and DoesNotExist take none"))
}

/// What gets placed: a module, or a job's worker.
#[derive(Clone, Debug)]
pub struct Unit {
    pub id: String,
    pub labels: Labels,
    singleton: Option<String>,
    /// Empty if it runs on any platform.
    platforms: BTreeSet<Platform>,
    directives: Vec<(Selector, Level)>,
}

impl Unit {
    fn new(object: &impl ResourceExt, application: Option<&str>) -> Self {
        let mut labels = object.labels().clone();
        labels.remove(WORKER_LABEL);
        labels.extend(application.map(|name| (WORKER_LABEL.into(), name.into())));
        labels.insert(NAMESPACE_LABEL.into(), object.namespace().unwrap_or_else(|| "default".into()));
        labels.insert(NAME_LABEL.into(), object.name_any());
        Self {
            id: object.uid().unwrap_or_default(),
            labels,
            singleton: None,
            platforms: BTreeSet::new(),
            directives: Vec::new(),
        }
    }

    pub fn worker(job: &impl ResourceExt, application: &str) -> Self {
        Self::new(job, Some(application))
    }

    pub fn module(module: &Module) -> Result<Self, String> {
        let platforms: BTreeSet<_> = module.spec.code.iter().map(|code| code.platform).collect();
        let directives =
            module.spec.apart_from.iter().map(|it| Ok((selector(&it.selector)?, level(it.level))));
        Ok(Self {
            singleton: module.spec.singleton.clone(),
            platforms: if platforms.contains(&Platform::Any) || platforms.contains(&Platform::Wasi) {
                BTreeSet::new()
            } else {
                platforms
            },
            directives: directives.collect::<Result<_, String>>()?,
            ..Self::new(module, None)
        })
    }

    pub fn namespace(&self) -> &str {
        &self.labels[NAMESPACE_LABEL]
    }

    pub fn name(&self) -> &str {
        &self.labels[NAME_LABEL]
    }
}

pub struct Problem<'a> {
    pub units: Vec<&'a Unit>,
    separations: BTreeSet<Separation>,
    /// The units that a constraint of their own namespace keeps off the machines of other namespaces.
    pub exclusive: BTreeSet<usize>,
}

impl<'a> Problem<'a> {
    /// Starts with the separations that need no `IsolationConstraint`: those between namespaces, between singletons
    /// and between platforms, and those of each module's `apartFrom`.
    pub fn new(units: Vec<&'a Unit>) -> Self {
        let mut problem = Self { units, separations: BTreeSet::new(), exclusive: BTreeSet::new() };
        let (mut singletons, mut platforms) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        let mut separations = between_namespaces(&problem.labels());
        for (index, unit) in problem.units.iter().enumerate() {
            unit.singleton.iter().for_each(|name| singletons.entry(name).or_default().push(index));
            platforms
                .entry(&unit.platforms)
                .or_default()
                .extend((!unit.platforms.is_empty()).then_some(index));
            let directive = |(selector, level): &(_, _)| Separation {
                level: *level,
                first: vec![index],
                second: problem.chosen(selector, None),
            };
            for separation in unit.directives.iter().map(directive).collect::<Vec<_>>() {
                problem.exclusive.extend(problem.excluded_from_others(&separation, unit.namespace()));
                separations.push(separation);
            }
        }
        separations.extend(singletons.into_values().map(|all| Separation {
            level: Level::Sandbox,
            first: all.clone(),
            second: all,
        }));
        for (these, first) in &platforms {
            let foreign = platforms.iter().filter(|(those, _)| these < *those && these.is_disjoint(those));
            separations.extend(foreign.map(|(_, second)| Separation {
                level: Level::Machine,
                first: first.clone(),
                second: second.clone(),
            }));
        }
        separations.into_iter().for_each(|separation| _ = problem.separate(separation));
        problem
    }

    pub fn labels(&self) -> Vec<&'a Labels> {
        self.units.iter().map(|unit| &unit.labels).collect()
    }

    /// Adds a constraint, and returns whether it keeps any pair apart. `operator` is the operator's namespace.
    pub fn constrain(&mut self, constraint: &IsolationConstraint, operator: &str) -> Result<bool, String> {
        let (first, second, level) = (
            selector(&constraint.spec.first)?,
            selector(&constraint.spec.second)?,
            level(constraint.spec.level),
        );
        let own = Some(constraint.metadata.namespace.as_deref().unwrap_or("default"))
            .filter(|own| *own != operator);
        let halves = [(own, None), (None, own)].map(|(one, other)| Separation {
            level,
            first: self.chosen(&first, one),
            second: self.chosen(&second, other),
        });
        let exclusive: Vec<_> = own
            .iter()
            .flat_map(|own| halves.iter().flat_map(|half| self.excluded_from_others(half, own)))
            .collect();
        self.exclusive.extend(exclusive);
        Ok(halves.map(|half| self.separate(half)).contains(&true))
    }

    /// Adds a separation, and returns whether it keeps any pair apart.
    pub fn separate(&mut self, separation: Separation) -> bool {
        let binds = separation.first.iter().any(|one| separation.second.iter().any(|other| one != other));
        self.separations.extend(binds.then_some(separation));
        binds
    }

    pub fn separations(&self) -> Vec<Separation> {
        self.separations.iter().cloned().collect()
    }

    /// The namespace's units that a separation keeps off the machines of other namespaces' units.
    fn excluded_from_others(
        &self,
        Separation { level, first, second }: &Separation,
        namespace: &str,
    ) -> Vec<usize> {
        let is_own = |unit: &&usize| self.units[**unit].namespace() == namespace;
        let sides = [(first, second), (second, first)]
            .into_iter()
            .filter(|(_, other)| *level == Level::Machine && !other.iter().all(|it| is_own(&it)));
        sides.flat_map(|(side, _)| side.iter().filter(is_own).copied()).collect()
    }

    fn chosen(&self, selector: &Selector, namespace: Option<&str>) -> Vec<usize> {
        let chooses =
            |unit: &Unit| namespace.is_none_or(|it| it == unit.namespace()) && selector.matches(&unit.labels);
        (0..self.units.len()).filter(|index| chooses(self.units[*index])).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn unit(namespace: &str, spec: Value) -> Unit {
        let labels = json!({NAMESPACE_LABEL: "forged", WORKER_LABEL: "sat"});
        Unit::module(
            &from_value(
                json!({"metadata": {"name": "m", "namespace": namespace, "labels": labels}, "spec": spec}),
            )
            .unwrap(),
        )
        .unwrap()
    }

    /// The outermost level at which two are kept apart.
    fn apart(problem: &Problem, a: usize, b: usize) -> Option<Level> {
        let pairs = |it: &&Separation| {
            [(a, b), (b, a)].iter().any(|(a, b)| it.first.contains(a) && it.second.contains(b))
        };
        problem.separations.iter().filter(pairs).map(|it| it.level).min()
    }

    #[test]
    fn only_the_operator_constrains_pairs_of_other_namespaces() {
        let units = ["a", "b", "b"].map(|namespace| unit(namespace, json!({})));
        assert_eq!((units[0].namespace(), units[0].labels.get(WORKER_LABEL)), ("a", None));
        for (namespace, own, theirs) in [
            ("a", Level::Machine, None),
            ("c", Level::Sandbox, None),
            ("operator", Level::Machine, Some(Level::Machine)),
        ] {
            let constraint = json!({"metadata": {"namespace": namespace}, "spec": {"first": {}, "second": {}, "level": "Machine"}});
            let mut problem = Problem::new(units.iter().collect());
            assert_eq!(problem.constrain(&from_value(constraint).unwrap(), "operator"), Ok(namespace != "c"));
            assert_eq!((apart(&problem, 0, 1), apart(&problem, 1, 2)), (Some(own), theirs), "{namespace}");
            assert_eq!(Vec::from_iter(problem.exclusive), Vec::from_iter((namespace == "a").then_some(0)));
        }
    }

    #[test]
    fn singletons_platforms_and_directives_keep_modules_apart() {
        let units = [
            json!({"singleton": "db", "code": [{"platform": "linux/amd64"}]}),
            json!({"singleton": "db", "code": [{"platform": "any"}]}),
            json!({"singleton": "web", "code": [{"platform": "linux/arm64"}]}),
            json!({"apartFrom": [{"selector": {}, "level": "Cgroup"}]}),
        ]
        .map(|spec| unit("a", spec));
        let problem = Problem::new(units.iter().collect());
        let levels = [(0, 1), (0, 2), (1, 2), (1, 3)].map(|(a, b)| apart(&problem, a, b));
        assert_eq!(levels, [Some(Level::Sandbox), Some(Level::Machine), None, Some(Level::Cgroup)]);
    }
}
