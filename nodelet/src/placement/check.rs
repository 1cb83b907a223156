//! Checking a plan. The owner's rules and this machine's files must not depend on the planner being right.

use std::collections::BTreeSet;

use covey_core::isolation::{Location, NAME_LABEL, NAMESPACE_LABEL, Rule, between_namespaces};
use covey_proto::v1::{Placed, Plan};

/// Whether the text is a name that is safe to use in a path.
fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
}

pub(super) fn label<'a>(placed: &'a Placed, label: &str) -> &'a str {
    placed.labels.get(label).map_or("", String::as_str)
}

/// `NAMESPACE/NAME`, for messages.
pub(super) fn title(placed: &Placed) -> String {
    format!("{}/{}", label(placed, NAMESPACE_LABEL), label(placed, NAME_LABEL))
}

/// Returns the location of each of the plan's entries, or why the plan must not be followed.
pub(super) fn check(plan: &Plan, rules: &[Rule]) -> Result<Vec<Location>, String> {
    let locations: Vec<_> = plan
        .placed
        .iter()
        .map(Placed::location)
        .collect::<Result<_, _>>()
        .map_err(|error| error.to_string())?;
    let mut ids = BTreeSet::new();
    for placed in &plan.placed {
        let module = placed.module.iter();
        let services =
            module.flat_map(|it| it.provides.keys().chain(it.needs.iter().flat_map(|needs| &needs.uses)));
        let mut names =
            services.map(String::as_str).chain([NAMESPACE_LABEL, NAME_LABEL].map(|name| label(placed, name)));
        if !names.all(is_name) || !ids.insert(&placed.id) {
            return Err(format!("{:?} has a bad name, or is listed twice", title(placed)));
        }
    }
    let labels: Vec<_> = plan.placed.iter().map(|placed| &placed.labels).collect();
    let given = plan
        .separations
        .iter()
        .map(|it| it.open(labels.len()))
        .collect::<Result<Vec<_>, _>>()
        .map_err(|error| error.to_string())?;
    for separation in given
        .into_iter()
        .chain(between_namespaces(&labels))
        .chain(rules.iter().map(|rule| rule.separation(&labels)))
    {
        if let Some([first, second]) =
            separation.breach(&locations).map(|pair| pair.map(|it| title(&plan.placed[it])))
        {
            return Err(format!(
                "it does not keep {first} and {second} apart at the level {:?}",
                separation.level
            ));
        }
    }
    Ok(locations)
}

#[cfg(test)]
mod tests {
    use covey_core::isolation::{Labels, Level, Separation};

    use super::*;

    #[test]
    fn a_plan_that_breaks_any_rule_is_refused() {
        let plan = |namespace: &str, location: &[u32], level: Level| {
            let placed = [("a", "team", &[0, 0, 0][..]), ("b", namespace, location)].map(
                |(name, namespace, location)| Placed {
                    id: name.into(),
                    labels: [(NAMESPACE_LABEL.into(), namespace.into()), (NAME_LABEL.into(), name.into())]
                        .into(),
                    location: location.into(),
                    module: None,
                },
            );
            Plan {
                name: String::new(),
                placed: placed.into(),
                separations: vec![(&Separation { level, first: vec![0], second: vec![1] }).into()],
            }
        };
        assert_eq!(check(&plan("team", &[0, 0, 1], Level::Cgroup), &[]), Ok(vec![[0, 0, 0], [0, 0, 1]]));
        let owners = [Rule { first: Labels::new(), second: Labels::new(), level: Level::Machine }];
        for (plan, rules, cause) in [
            (plan("team", &[0, 0, 1], Level::Sandbox), &[][..], "level Sandbox"),
            (plan("other", &[0, 0, 1], Level::Cgroup), &[], "team/a and other/b"),
            (plan("team", &[0, 1, 0], Level::Cgroup), &owners, "level Machine"),
            (plan("../x", &[0, 1, 0], Level::Cgroup), &[], "bad name"),
            (plan("team", &[1], Level::Cgroup), &[], "location"),
        ] {
            assert!(check(&plan, rules).unwrap_err().contains(cause), "{cause}");
        }
    }
}
