//! The edges of all of an overlay's parts, and what their ends have been told of them.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Neighbour, PeerKey, Role, ViewChange};

#[derive(Default)]
struct Edge {
    /// How many parts want each role.
    counts: [u8; Role::COUNT],
    told: Option<Neighbour>,
}

#[derive(Default)]
pub(super) struct Edges {
    by_viewer: BTreeMap<PeerKey, BTreeMap<PeerKey, Edge>>,
    changed: BTreeSet<(PeerKey, PeerKey)>,
}

impl Edges {
    /// Makes `seen` the `role` of `viewer`. Every edge is seen from both ends.
    pub fn add(&mut self, viewer: PeerKey, seen: PeerKey, role: Role) {
        self.count(viewer, seen, role, 1);
    }

    pub fn remove(&mut self, viewer: PeerKey, seen: PeerKey, role: Role) {
        self.count(viewer, seen, role, -1);
    }

    pub fn count(&mut self, viewer: PeerKey, seen: PeerKey, role: Role, step: i8) {
        for (viewer, seen, role) in [(viewer, seen, role), (seen, viewer, role.inverse())] {
            if viewer != seen {
                let count = &mut self.edge(viewer, seen).counts[role as usize];
                *count = count.saturating_add_signed(step);
            }
        }
    }

    /// The pairs that work together, each once.
    pub fn pairs(&self) -> impl Iterator<Item = [PeerKey; 2]> {
        self.by_viewer.iter().flat_map(|(viewer, seen)| {
            let neighbours =
                seen.range(viewer..).filter(|(_, edge)| edge.told.is_some_and(|it| it.carries_work()));
            neighbours.map(|(other, _)| [*viewer, *other])
        })
    }

    /// Has a peer's edges looked at again, since its traits changed.
    pub fn touch(&mut self, key: PeerKey) {
        for other in self.by_viewer.get(&key).into_iter().flat_map(BTreeMap::keys) {
            self.changed.extend([(key, *other), (*other, key)]);
        }
    }

    pub fn cut(&mut self, key: PeerKey) {
        for other in self.by_viewer.remove(&key).unwrap_or_default().into_keys() {
            if self.by_viewer.contains_key(&other) {
                self.edge(other, key).counts = Default::default();
            }
        }
    }

    pub fn clear(&mut self) {
        for (viewer, edges) in &mut self.by_viewer {
            for (seen, edge) in edges {
                edge.counts = Default::default();
                self.changed.insert((*viewer, *seen));
            }
        }
    }

    pub fn poll_changes(
        &mut self,
        describe: impl Fn(PeerKey, PeerKey, u32) -> Option<Neighbour>,
    ) -> Vec<(PeerKey, Vec<ViewChange>)> {
        let mut changes: Vec<(PeerKey, Vec<ViewChange>)> = Vec::new();
        for (viewer, seen) in std::mem::take(&mut self.changed) {
            let Some(edges) = self.by_viewer.get_mut(&viewer) else { continue };
            let Some(edge) = edges.get_mut(&seen) else { continue };
            let roles = edge.counts.iter().rev().fold(0, |roles, count| roles << 1 | u32::from(*count > 0));
            let neighbour = describe(viewer, seen, roles).filter(|_| roles != 0);
            if std::mem::replace(&mut edge.told, neighbour) != neighbour {
                match changes.last_mut().filter(|(last, _)| *last == viewer) {
                    Some((_, list)) => list.push((seen, neighbour)),
                    None => changes.push((viewer, vec![(seen, neighbour)])),
                }
            }
            if neighbour.is_none() {
                edges.remove(&seen);
            }
        }
        changes
    }

    fn edge(&mut self, viewer: PeerKey, seen: PeerKey) -> &mut Edge {
        self.changed.insert((viewer, seen));
        self.by_viewer.entry(viewer).or_default().entry(seen).or_default()
    }
}
