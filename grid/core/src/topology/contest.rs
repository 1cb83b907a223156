//! The hub's part in the competition for places in an aggregation tree: it only introduces peers.
//!
//! A peer without a parent meets a few others of its segment, drawn at random from all and from those
//! that also lack one. Who adopts whom is up to the [`Reducer`](crate::aggregation::Reducer)s.

use std::collections::{BTreeMap, BTreeSet};

use super::{Edges, Part, Traits};
use crate::{Digest, PeerKey, Role, aggregation::FANOUT, segments::Segment};

/// How many are drawn from each of the two kinds.
const DRAWS: usize = 3;

#[derive(Default)]
pub(super) struct Contest {
    members: BTreeMap<Segment, BTreeSet<PeerKey>>,
    orphans: BTreeMap<Segment, BTreeSet<PeerKey>>,
    candidates: BTreeMap<PeerKey, BTreeSet<PeerKey>>,
    applicants: BTreeMap<PeerKey, BTreeSet<PeerKey>>,
}

/// Keys are hashes, so the one after a random point is a fair enough draw.
fn draw(keys: &BTreeSet<PeerKey>, rng: &mut fastrand::Rng) -> Option<PeerKey> {
    let mut point = [0; 32];
    rng.fill(&mut point[..8]);
    keys.range(PeerKey(Digest(point))..).next().or(keys.first()).copied()
}

impl Contest {
    pub fn handle_orphan(
        &mut self,
        edges: &mut Edges,
        (key, segment): (PeerKey, Segment),
        orphaned: bool,
        is_stronger: impl Fn(PeerKey) -> bool,
        rng: &mut fastrand::Rng,
    ) {
        let orphans = self.orphans.entry(segment).or_default();
        if orphaned {
            orphans.insert(key)
        } else {
            orphans.remove(&key)
        };
        // The hub is the tree's root, and keeps the strongest as any peer does. If they tried their luck
        // elsewhere, each refusal would drop a large subtree from the total.
        if !orphaned || orphans.iter().filter(|other| is_stronger(**other)).nth(FANOUT - 1).is_none() {
            return;
        }
        let kinds = [&*orphans, &self.members[&segment]];
        let drawn = kinds.into_iter().cycle().take(2 * DRAWS).filter_map(|keys| draw(keys, rng));
        let stronger: BTreeSet<_> = drawn.filter(|other| is_stronger(*other)).collect();
        self.withdraw(edges, key);
        for candidate in &stronger {
            edges.add(key, *candidate, Role::Candidate);
            self.applicants.entry(*candidate).or_default().insert(key);
        }
        self.candidates.insert(key, stronger);
    }

    fn withdraw(&mut self, edges: &mut Edges, key: PeerKey) {
        for candidate in self.candidates.remove(&key).unwrap_or_default() {
            edges.remove(key, candidate, Role::Candidate);
            self.applicants.entry(candidate).and_modify(|applicants| _ = applicants.remove(&key));
        }
    }
}

impl Part for Contest {
    fn join(&mut self, _: &mut Edges, key: PeerKey, traits: Traits) {
        self.members.entry(traits.segment).or_default().insert(key);
    }

    fn leave(&mut self, edges: &mut Edges, key: PeerKey, traits: Traits) {
        for by_segment in [&mut self.members, &mut self.orphans] {
            let keys = by_segment.entry(traits.segment).or_default();
            keys.remove(&key);
            if keys.is_empty() {
                by_segment.remove(&traits.segment);
            }
        }
        self.withdraw(edges, key);
        for applicant in self.applicants.remove(&key).unwrap_or_default() {
            edges.remove(applicant, key, Role::Candidate);
            self.candidates.entry(applicant).and_modify(|candidates| _ = candidates.remove(&key));
        }
    }

    fn update(&mut self, edges: &mut Edges, key: PeerKey, old: Traits, new: Traits) {
        if old.segment != new.segment {
            self.leave(edges, key, old);
            self.join(edges, key, new);
        }
    }
}
