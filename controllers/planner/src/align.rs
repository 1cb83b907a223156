//! Renumbering a fresh plan's environments, by Hungarian matching, so that the fewest modules move.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use covey_core::isolation::Location;
use pathfinding::{kuhn_munkres::kuhn_munkres, matrix::Matrix};

use crate::Module;

/// A module's number, its fresh location, and its previous one if the outer environments still match.
type Member = (usize, Location, Option<Location>);

pub(crate) fn align(fresh: &[Location], modules: &[Module]) -> Vec<Location> {
    let members: Vec<_> =
        (0..fresh.len()).map(|module| (module, fresh[module], modules[module].previous)).collect();
    let mut aligned = fresh.to_vec();
    renumber(&members, 0, modules, &mut aligned);
    aligned
}

fn renumber(members: &[Member], depth: usize, modules: &[Module], aligned: &mut [Location]) {
    if depth == 3 {
        return;
    }
    let ((_, matched), mut groups) = (matching(members, depth), BTreeMap::<_, Vec<_>>::new());
    members.iter().for_each(|member| groups.entry(member.1[depth]).or_default().push(*member));
    let mut groups = Vec::from_iter(groups);
    // Machine 0 is the peer itself and costs nothing, so it goes to the group with the highest anchor, or else the largest.
    groups
        .sort_by_key(|(_, group)| Reverse((group.iter().map(|it| modules[it.0].anchor).max(), group.len())));
    let taken: BTreeSet<_> = matched.values().copied().collect();
    let mut unused = (0..).filter(|index| !taken.contains(index));
    for (fresh, mut group) in groups {
        let index = matched.get(&fresh).copied().or_else(|| unused.next()).unwrap_or_default();
        for (module, _, previous) in &mut group {
            aligned[*module][depth] = index;
            *previous = previous.filter(|previous| previous[depth] == index);
        }
        renumber(&group, depth + 1, modules, aligned);
    }
}

/// Returns how many members can keep their places at best, and the mapping from fresh to previous indices that does it.
fn matching(members: &[Member], depth: usize) -> (i64, BTreeMap<u32, u32>) {
    if depth == 3 {
        return (members.len() as i64, BTreeMap::new());
    }
    let mut overlaps = BTreeMap::<_, Vec<_>>::new();
    for (member, previous) in members.iter().filter_map(|member| Some((member, member.2?))) {
        overlaps.entry([member.1[depth], previous[depth]]).or_default().push(*member);
    }
    let [fresh, previous] =
        [0, 1].map(|side| Vec::from_iter(overlaps.keys().map(|pair| pair[side]).collect::<BTreeSet<_>>()));
    if fresh.is_empty() {
        return (0, BTreeMap::new());
    }
    let mut weights = Matrix::new(fresh.len(), previous.len().max(fresh.len()), 0);
    for ([new, old], overlap) in &overlaps {
        let cell = (fresh.partition_point(|it| it < new), previous.partition_point(|it| it < old));
        weights[cell] = matching(overlap, depth + 1).0;
    }
    let (total, columns) = kuhn_munkres(&weights);
    let pairs = columns.into_iter().enumerate().filter(|cell| weights[*cell] > 0);
    (total, pairs.map(|(row, column)| (fresh[row], previous[column])).collect())
}
