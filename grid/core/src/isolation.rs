//! Where modules are placed, what must keep them apart, and checking the one against the other.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// Labels that every module has, whatever its own say. A job's worker has the third too.
pub const NAMESPACE_LABEL: &str = "covey.grid/namespace";
pub const NAME_LABEL: &str = "covey.grid/name";
pub const WORKER_LABEL: &str = "covey.grid/worker";

pub type Labels = BTreeMap<String, String>;

/// The machine, the sandbox in it, and the cgroup in that. Machine 0 is the peer itself.
pub type Location = [u32; 3];

/// How many machines, sandboxes and cgroups there are. Less is better, in that order.
pub type Counts = [usize; 3];

/// The number is the level's place in a [`Location`]. Modules apart at one level are apart at those after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Level {
    Machine = 0,
    Sandbox = 1,
    Cgroup = 2,
}

impl Level {
    pub const ALL: [Self; 3] = [Self::Machine, Self::Sandbox, Self::Cgroup];
}

/// Keeps each module of `first` apart from each other module of `second`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Separation {
    pub level: Level,
    pub first: Vec<usize>,
    pub second: Vec<usize>,
}

impl Separation {
    /// Two modules that it keeps apart and the locations do not.
    pub fn breach(&self, locations: &[Location]) -> Option<[usize; 2]> {
        let environment = |module: usize| &locations[module][..=self.level as usize];
        let mut inside = BTreeMap::<_, Vec<_>>::new();
        self.first.iter().for_each(|module| inside.entry(environment(*module)).or_default().push(*module));
        self.second.iter().find_map(|module| {
            Some([*inside.get(environment(*module))?.iter().find(|other| *other != module)?, *module])
        })
    }
}

/// A constraint of a desktop's owner. Each side chooses the modules that have all of its labels.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub first: Labels,
    pub second: Labels,
    pub level: Level,
}

impl Rule {
    pub fn separation(&self, modules: &[&Labels]) -> Separation {
        let chosen = |wanted: &Labels| {
            let matches =
                |module: &usize| wanted.iter().all(|(key, value)| modules[*module].get(key) == Some(value));
            (0..modules.len()).filter(matches).collect()
        };
        Separation { level: self.level, first: chosen(&self.first), second: chosen(&self.second) }
    }
}

/// Modules of different namespaces never share a sandbox.
pub fn between_namespaces(modules: &[&Labels]) -> Vec<Separation> {
    let namespace = |module: &usize| modules[*module].get(NAMESPACE_LABEL);
    let mut rest: Vec<_> = (0..modules.len()).collect();
    let mut separations = Vec::new();
    while let Some(next) = rest.first().map(namespace) {
        let first = rest.extract_if(.., |module| namespace(module) == next).collect();
        separations.push(Separation { level: Level::Sandbox, first, second: rest.clone() });
    }
    separations
}

pub fn count(locations: &[Location]) -> Counts {
    [0, 1, 2].map(|depth| locations.iter().map(|location| &location[..=depth]).collect::<BTreeSet<_>>().len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modules_apart_at_one_level_are_apart_inside_it_and_none_is_kept_from_itself() {
        let all = |level| Separation { level, first: vec![0, 1], second: vec![0, 1] };
        let breaches = |second| Level::ALL.map(|level| all(level).breach(&[[0, 0, 0], second]).is_some());
        assert_eq!(
            [[1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 0, 0]].map(breaches),
            [[false; 3], [true, false, false], [true, true, false], [true; 3]]
        );
    }

    #[test]
    fn namespaces_may_not_share_a_sandbox() {
        let labels =
            ["a", "b", "a"].map(|namespace| Labels::from([(NAMESPACE_LABEL.into(), namespace.into())]));
        let breach = |locations: [Location; 3]| {
            between_namespaces(&labels.each_ref()).iter().find_map(|it| it.breach(&locations))
        };
        assert_eq!(
            (breach([[0, 0, 0], [0, 1, 0], [0, 0, 0]]), breach([[0, 0, 0], [0, 1, 0], [0, 1, 1]])),
            (None, Some([2, 1]))
        );
    }
}
