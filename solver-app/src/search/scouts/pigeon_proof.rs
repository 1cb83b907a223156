//! A proof that some demands have fewer resources than they need, by Cook's reduction.
//!
//! Each round drops a resource and one demand that could have it. Any other demand that has the resource takes over
//! what the dropped demand has, for which it gets new variables. In the end a demand has no resource left.

use std::collections::{BTreeMap, BTreeSet};

use super::{MAX_PROOF_STEPS, clauses::Code};
use crate::proof::Elaborator;

/// For each resource that could meet a demand, the literal which says that it does.
pub(super) type Options = BTreeMap<Code, i32>;

/// Returns false if the proof would be too long.
pub(super) fn refute(mut proof: Elaborator, mut demands: Vec<Options>) -> bool {
    let (mut takers, last) = (BTreeMap::<Code, BTreeSet<usize>>::new(), proof.last_id() + MAX_PROOF_STEPS);
    for (demand, options) in demands.iter().enumerate() {
        options.keys().for_each(|resource| _ = takers.entry(*resource).or_default().insert(demand));
    }
    // The choices with the fewest options need the fewest new variables.
    while let Some(&resource) = takers.iter().min_by_key(|(_, all)| all.len()).map(|(resource, _)| resource)
        && !proof.is_refuted()
    {
        let mut heirs = takers.remove(&resource).unwrap_or_default();
        let Some(&dropped) = heirs.iter().min_by_key(|demand| demands[**demand].len()) else { continue };
        heirs.remove(&dropped);
        let mut handed = std::mem::take(&mut demands[dropped]);
        handed.remove(&resource);
        let has_resource = Vec::from_iter(heirs.iter().filter_map(|heir| demands[*heir].remove(&resource)));
        for (other, dropped_has) in handed {
            let rivals = takers.entry(other).or_default();
            rivals.retain(|rival| *rival != dropped && !heirs.contains(rival));
            for (&heir, &has_resource) in heirs.iter().zip(&has_resource) {
                let before = demands[heir].get(&other).copied();
                let after = proof.define(|after| inheritance(after, before, [has_resource, dropped_has]));
                demands[heir].insert(other, after);
                let excludes = |rival: &usize| {
                    proof.derive_by_cases(&[-after, -demands[*rival][&other]], before.as_slice())
                };
                if !rivals.iter().all(excludes) || proof.last_id() > last {
                    return false;
                }
                rivals.insert(heir);
            }
        }
        if !heirs.iter().all(|heir| proof.derive(&Vec::from_iter(demands[*heir].values().copied()))) {
            return false;
        }
    }
    proof.derive(&[])
}

/// `after` is true if `before` is, or both `causes` are.
fn inheritance(after: i32, before: Option<i32>, causes: [i32; 2]) -> Vec<Vec<i32>> {
    let mut clauses = Vec::from_iter(causes.map(|cause| [-after, cause].into_iter().chain(before).collect()));
    clauses.push(vec![after, -causes[0], -causes[1]]);
    clauses.extend(before.map(|before| vec![after, -before]));
    clauses
}
