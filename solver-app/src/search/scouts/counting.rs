//! The pigeonhole principle, which resolution needs exponential time for.
//!
//! Clauses without a common literal are demands: each needs a true literal of its own. Literals that
//! binary clauses forbid in pairs are a resource, which meets one demand at most. If no matching gives
//! every demand a resource, the formula has no model.

use super::{
    NewProof,
    clauses::{Clauses, Code, literal},
    pigeon_proof,
};

/// About 10 ms.
const MAX_STEPS: usize = 4_000_000;

pub(super) fn refutes(clauses: &Clauses, new_proof: &NewProof) -> bool {
    let mut excluded = vec![Vec::new(); 2 * clauses.variables];
    for clause in clauses.iter() {
        if let [a, b] = *clause {
            excluded[a as usize ^ 1].push(b ^ 1);
            excluded[b as usize ^ 1].push(a ^ 1);
        }
    }
    for others in &mut excluded {
        others.sort_unstable();
        others.dedup();
    }
    sides(clauses, &excluded).iter().any(|demands| {
        let options = resources(demands, &excluded);
        let named = |demand: usize| {
            options[demand].iter().map(|&(resource, code)| (resource, literal(code))).collect()
        };
        shortage(&options, excluded.len()).is_some_and(|short| {
            new_proof()
                .is_none_or(|proof| pigeon_proof::refute(proof, short.into_iter().map(named).collect()))
        })
    })
}

/// Two choices of demands. Where both pigeons and holes have clauses, each kind is a side of a bipartite graph.
fn sides<'a>(clauses: &'a Clauses, excluded: &[Vec<Code>]) -> [Vec<&'a [Code]>; 2] {
    let is_contested = |clause: &&[Code]| clause.iter().all(|code| !excluded[*code as usize].is_empty());
    let contested = Vec::from_iter(clauses.iter().filter(is_contested));
    let mut occurrences = vec![Vec::new(); excluded.len()];
    for (index, clause) in contested.iter().enumerate() {
        clause.iter().for_each(|code| occurrences[*code as usize].push(index));
    }
    let (mut sides, mut seen) = ([Vec::new(), Vec::new()], vec![false; contested.len()]);
    let (mut taken, mut pending) = (vec![[false; 2]; excluded.len()], Vec::new());
    for root in 0..contested.len() {
        pending.push((root, 0));
        while let Some((index, side)) = pending.pop() {
            if std::mem::replace(&mut seen[index], true) {
                continue;
            }
            let clause = contested[index];
            if clause.iter().all(|code| !taken[*code as usize][side]) {
                clause.iter().for_each(|code| taken[*code as usize][side] = true);
                sides[side].push(clause);
            }
            for code in clause {
                pending.extend(occurrences[*code as usize].drain(..).map(|other| (other, 1 - side)));
            }
        }
    }
    sides
}

/// The resources that could meet each demand, each with the demand's literal in it.
/// A resource is a greedy clique, named after its first literal.
fn resources(demands: &[&[Code]], excluded: &[Vec<Code>]) -> Vec<Vec<(Code, Code)>> {
    // The demand of each literal that is in no resource yet.
    let mut open = vec![None; excluded.len()];
    for (demand, clause) in demands.iter().enumerate() {
        clause.iter().for_each(|code| open[*code as usize] = Some(demand));
    }
    let mut options = vec![Vec::<(Code, Code)>::new(); demands.len()];
    // For each literal, the last resource that met it, and how many of its members exclude it.
    let mut met = vec![(Code::MAX, 0); excluded.len()];
    for &first in demands.iter().copied().flatten() {
        let mut members = 0;
        for &code in [first].iter().chain(&excluded[first as usize]) {
            let fits = code == first || met[code as usize] == (first, members);
            let is_new = |demand: &mut usize| fits && options[*demand].last().is_none_or(|it| it.0 != first);
            match open[code as usize].take_if(is_new) {
                Some(demand) => options[demand].push((first, code)),
                None if members == 0 => break,
                None => continue,
            }
            members += 1;
            for other in &excluded[code as usize] {
                let (resource, count) = met[*other as usize];
                met[*other as usize] = (first, if resource == first { count + 1 } else { 1 });
            }
        }
    }
    options
}

/// Demands that together have fewer resources than they need: those that a search for an augmenting path has
/// reached in vain. It gives up after [`MAX_STEPS`].
fn shortage(options: &[Vec<(Code, Code)>], resources: usize) -> Option<Vec<usize>> {
    let (mut holder, mut held) = (vec![None; resources], vec![None; options.len()]);
    // For each resource, the search that last reached it, and from which demand.
    let (mut reached, mut steps) = (vec![(usize::MAX, 0); resources], 0);
    for root in 0..options.len() {
        let (mut pending, mut free) = (vec![root], None);
        while free.is_none() {
            let Some(demand) = pending.pop() else {
                let holders = holder.iter().zip(&reached).filter(|(_, by)| by.0 == root);
                return Some(holders.filter_map(|(holder, _)| *holder).chain([root]).collect());
            };
            steps += options[demand].len();
            if steps > MAX_STEPS {
                return None;
            }
            for resource in options[demand].iter().map(|(resource, _)| *resource as usize) {
                if reached[resource].0 != root {
                    reached[resource] = (root, demand);
                    match holder[resource] {
                        Some(other) => pending.push(other),
                        None => free = Some(resource),
                    }
                }
            }
        }
        while let Some(resource) = free {
            let demand = reached[resource].1;
            holder[resource] = Some(demand);
            free = held[demand].replace(resource);
        }
    }
    None
}
