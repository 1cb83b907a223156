//! A proof that some XORs add up to a contradiction.
//!
//! Each XOR gets a new variable for the parity of its first two variables, its first three, and so on. Two XORs are
//! added along the order of the variables: at each point, the parities of both and of their sum add up to zero.

use std::collections::VecDeque;

use super::MAX_PROOF_STEPS;
use crate::proof::Elaborator;

/// The variables in rising order, and whether an odd number of them is true.
pub(super) type Xor = (Vec<i32>, bool);

/// An XOR whose whole parity the proof has as a unit.
struct Chain {
    /// Each variable, with the parity up to it.
    links: Vec<(i32, i32)>,
    is_odd: bool,
}

/// The clauses that make an even number of these literals true.
fn even(literals: &[i32]) -> Vec<Vec<i32>> {
    let forbid = |signs: u32| {
        literals.iter().enumerate().map(|(at, it)| if signs >> at & 1 == 1 { -it } else { *it }).collect()
    };
    (0..1u32 << literals.len()).filter(|signs| signs.count_ones() % 2 == 1).map(forbid).collect()
}

impl Chain {
    fn define(proof: &mut Elaborator, (variables, is_odd): &Xor) -> Self {
        let mut links = Vec::<(i32, i32)>::new();
        for &variable in variables {
            let extend = |&(_, before): &(i32, i32)| proof.define(|after| even(&[after, before, variable]));
            links.push((variable, links.last().map_or(variable, extend)));
        }
        Self { links, is_odd: *is_odd }
    }

    /// Derives its whole parity, which must follow under each choice of values for `cases`.
    fn establish(self, proof: &mut Elaborator, cases: &[i32]) -> Option<Self> {
        let unit = self.links.last().map(|&(_, parity)| if self.is_odd { parity } else { -parity });
        ((unit.is_none() && !self.is_odd) || proof.derive_by_cases(unit.as_slice(), cases)).then_some(self)
    }

    fn add(&self, other: &Self, proof: &mut Elaborator) -> Option<Self> {
        let mut all = Vec::from_iter(self.links.iter().chain(&other.links).map(|(variable, _)| *variable));
        all.sort_unstable();
        let single = all.chunk_by(i32::eq).filter(|same| same.len() == 1).map(|same| same[0]);
        let sum = Self::define(proof, &(single.collect(), self.is_odd != other.is_odd));
        let (mut rests, mut parities) = ([self, other, &sum].map(|chain| &chain.links[..]), [None; 3]);
        let mut before = Vec::<Vec<i32>>::new();
        all.dedup();
        for variable in all {
            for (rest, parity) in rests.iter_mut().zip(&mut parities) {
                if rest.first().is_some_and(|(next, _)| *next == variable) {
                    *parity = rest.split_off_first().map(|(_, parity)| *parity);
                }
            }
            let balance = even(&Vec::from_iter(parities.into_iter().flatten()));
            balance.iter().all(|clause| proof.derive_by_cases(clause, &[variable])).then_some(())?;
            std::mem::replace(&mut before, balance).iter().for_each(|clause| proof.discard(clause));
        }
        sum.establish(proof, &[])
    }
}

/// The formula must have the clauses of each XOR. Returns false if the proof would be too long.
pub(super) fn refute(mut proof: Elaborator, xors: &[Xor]) -> bool {
    let (proof, mut chains) = (&mut proof, VecDeque::new());
    let last = proof.last_id() + MAX_PROOF_STEPS;
    for xor in xors {
        chains.extend(Chain::define(proof, xor).establish(proof, &xor.0[1..]));
    }
    while let Some((first, second)) = chains.pop_front().zip(chains.pop_front())
        && proof.last_id() < last
        && !proof.is_refuted()
    {
        chains.extend(first.add(&second, proof));
    }
    proof.is_refuted()
}
