//! The whole problem as one integer program.
//!
//! An environment is named by its first member, its representative. So each plan has exactly one
//! solution, and no symmetry is left among environments. `member[r, v]` says that v is in r's.

use std::{collections::BTreeMap, time::Duration};

use covey_core::isolation::{Counts, Location};
use good_lp::{
    Constraint, Expression, ProblemVariables, Solution, SolutionStatus, SolverModel, Variable, WithTimeLimit,
    microlp, variable,
};

use crate::graph::Graph;

/// The most modules with one level, and with several. The program grows with their cube.
const MAX_MODULES: [usize; 2] = [64, 24];

type Members = BTreeMap<(usize, usize), Variable>;

pub(crate) fn is_tractable(graph: &Graph) -> bool {
    graph.size <= MAX_MODULES[usize::from((0..3).filter(|depth| graph.matters(*depth)).count() > 1)]
}

/// Returns the best plan found, and whether it is proven minimal. `bound` holds for each level by itself.
pub(crate) fn solve(graph: &Graph, bound: Counts, limit: Duration) -> Option<(Vec<Location>, bool)> {
    let (mut variables, mut rows) = (ProblemVariables::new(), Vec::new());
    let (mut objective, mut levels) = (Expression::default(), Vec::<(usize, Members)>::new());
    for depth in (0..3).rev().filter(|depth| graph.matters(*depth)) {
        let pairs = (0..graph.size).flat_map(|r| (r..graph.size).map(move |v| (r, v)));
        let member: Members = pairs
            .filter(|(r, v)| !graph.are_apart(depth, *r, *v))
            .map(|pair| (pair, variables.add(variable().binary())))
            .collect();
        let used: Expression = (0..graph.size).map(|r| member[&(r, r)]).sum();
        // One environment more outweighs all those of the levels inside it.
        objective += used.clone() * ((graph.size + 1) as f64).powi(levels.len() as i32);
        rows.push(used.geq(bound[depth] as f64));
        rows.extend(partition(graph, depth, &member));
        rows.extend(levels.last().into_iter().flat_map(|(_, inner)| nest(inner, &member)));
        levels.push((depth, member));
    }
    let solution = variables
        .minimise(objective)
        .using(microlp)
        .with_time_limit(limit.as_secs_f64())
        .with_all(rows)
        .solve()
        .ok()?;
    let mut locations = vec![[0; 3]; graph.size];
    for (depth, member) in levels {
        let chosen = member.into_iter().filter(|(_, variable)| solution.value(*variable) > 0.5);
        chosen.for_each(|((r, v), _)| locations[v][depth] = r as u32);
    }
    Some((locations, matches!(solution.status(), SolutionStatus::Optimal)))
}

/// The rows that put each module into exactly one used environment, and no two separated modules into the same.
fn partition(graph: &Graph, depth: usize, member: &Members) -> Vec<Constraint> {
    let once = |v| (0..=v).filter_map(|r| member.get(&(r, v))).sum::<Expression>().eq(1);
    let mut rows: Vec<_> = (0..graph.size).map(once).collect();
    for r in 0..graph.size {
        let candidates: Vec<_> = (r + 1..graph.size).filter(|v| member.contains_key(&(r, *v))).collect();
        let mut covered = vec![graph.set([]); graph.size];
        // A row for a whole clique is far stronger than one for each of its edges.
        for (a, b) in candidates.iter().flat_map(|a| candidates.iter().map(move |b| (*a, *b))) {
            if (a == b || graph.are_apart(depth, a, b)) && !crate::graph::contains(&covered[a], b) {
                let mut clique = if a == b { vec![a] } else { vec![a, b] };
                for v in &candidates {
                    clique
                        .extend(clique.iter().all(|other| graph.are_apart(depth, *v, *other)).then_some(*v));
                }
                clique
                    .iter()
                    .for_each(|v| crate::graph::unite(&mut covered[*v], &graph.set(clique.iter().copied())));
                rows.push(clique.iter().map(|v| member[&(r, *v)]).sum::<Expression>().leq(member[&(r, r)]));
            }
        }
    }
    rows
}

/// The rows that put a module into the same outer environment as its inner one's representative.
fn nest<'a>(inner: &'a Members, outer: &'a Members) -> impl Iterator<Item = Constraint> {
    inner.iter().filter(|((r, v), _)| r != v).flat_map(move |(&(r, v), together)| {
        (0..=r).filter_map(move |q| {
            let follows = outer.get(&(q, v)).into_iter().sum::<Expression>();
            Some((*outer.get(&(q, r))? + *together - follows).leq(1))
        })
    })
}
