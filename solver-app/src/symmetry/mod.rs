//! Symmetry breaking by unit and binary clauses.
//!
//! A symmetry permutes the literals and leaves the set of clauses as it is, so it turns models into models. Each
//! round finds the symmetries of what is left of the formula, rules out some models of which a symmetric one stays,
//! and simplifies. The formula with the added clauses is then satisfiable exactly if the formula is.

mod colours;
mod group;
mod residue;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;

use self::{group::Group, residue::Residue};

/// Twice the variable, plus one if it is negated.
type Code = u32;

#[derive(Debug, Default)]
pub(crate) struct Breaking {
    pub clauses: Vec<Vec<i32>>,
    /// By about how many halvings those clauses shrink the search space.
    pub bits: f64,
}

/// One way to break symmetries. Later variants are stronger.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rule {
    /// If any literal of an orbit is true, a symmetric model makes the chosen one true.
    Cut,
    /// A literal that is symmetric to its negation can be made true. So can any literal of a clause whose literals
    /// are all in one orbit, which is the same for a clause of two. It holds the clause's length.
    Fix(usize),
}

/// Takes clauses that each end with 0. It stops early once `goes_on` returns false. It breaks nothing unless the
/// symmetries move the share `least_reach` of the variables.
pub(crate) fn break_symmetries(
    variables: u32,
    literals: &[i32],
    mut least_reach: f64,
    goes_on: &mut dyn FnMut() -> bool,
) -> Breaking {
    let (mut residue, mut breaking) = (Residue::new(variables, literals), Breaking::default());
    // These literals have had their cuts, so later symmetries must leave them in place.
    let mut leaders = Vec::new();
    while residue.simplify() && goes_on() {
        let group = Group::of(&residue, &leaders, least_reach, goes_on);
        let choices = choose(&residue, &group);
        if choices.is_empty() || group.reach < std::mem::take(&mut least_reach) {
            break;
        }
        for (rule, leader) in choices {
            let orbit = group.orbit(leader);
            if let Rule::Fix(length) = rule {
                breaking.bits += (length as f64).log2();
                residue.add(vec![leader]);
                continue;
            }
            breaking.bits += (orbit.len() as f64).log2() / 2.0;
            leaders.push(leader);
            for &other in orbit.iter().filter(|other| **other != leader) {
                let excludes = residue.contains(&mut [leader ^ 1, other ^ 1]);
                residue.add(if excludes { vec![other ^ 1] } else { vec![leader, other ^ 1] });
            }
        }
    }
    Breaking { clauses: residue.added(), ..breaking }
}

/// The best rule and literal for each set of symmetries that moves other variables than the rest do.
fn choose(residue: &Residue, group: &Group) -> Vec<(Rule, Code)> {
    let mut occurrences = vec![0usize; residue.codes()];
    residue.clauses().iter().flatten().for_each(|code| occurrences[*code as usize] += 1);
    let in_one_orbit = |clause: &&Vec<Code>| clause.iter().all(|code| group.are_symmetric(*code, clause[0]));
    let of_clauses =
        residue.clauses().iter().filter(in_one_orbit).map(|clause| (Rule::Fix(clause.len()), clause[0]));
    let of_orbits = group.moved().map(|code| match group.are_symmetric(code, code ^ 1) {
        true => (Rule::Fix(2), code),
        false => (Rule::Cut, code),
    });
    // A literal whose negation occurs often propagates much.
    let rank = |&(rule, code): &(Rule, Code)| {
        (
            group.component(code),
            Reverse((rule, occurrences[code as usize ^ 1], group.orbit(code).len())),
            code,
        )
    };
    let mut choices = Vec::from_iter(of_clauses.chain(of_orbits));
    choices.sort_by_cached_key(rank);
    choices.dedup_by_key(|(_, code)| group.component(*code));
    choices
}
