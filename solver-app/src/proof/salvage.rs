//! Keeping what is sound of a proof log that has failed its check.
//!
//! The job starts over with its old log and with a bank of lemmas whose derivations in that log have been checked.
//! So it loses only what rests on a false step.

use std::io::{self, Read};

use covey_cores::MAX_LEMMA;
use covey_sdk::{Error, Item, Trail};

use super::{
    Premises,
    record::Kind,
    replay::Replay,
    trim::{self, Purpose},
};
use crate::{Params, formula::Packed, search::wire};

/// Of the refuted cubes, and of the other lemmas, about as many literals as a bank holds.
const LITERALS: usize = 300_000;
const LONGEST_LEMMA: usize = 8;

/// Chooses what is worth checking, from the newest to the oldest.
#[derive(Default)]
pub(super) struct Choice {
    of_cubes: usize,
    of_lemmas: usize,
}

impl Choice {
    pub fn takes(&mut self, kind: Kind, size: usize) -> bool {
        let spent = match (kind, size) {
            (_, 1) => return true,
            (Kind::Concluded, 2..=MAX_LEMMA) => &mut self.of_cubes,
            (_, 2..=LONGEST_LEMMA) => &mut self.of_lemmas,
            _ => return false,
        };
        *spent += size;
        *spent <= LITERALS
    }
}

/// `formula` is the prepared one, whose numbers the lemmas get.
pub(crate) fn salvage(
    params: &Params,
    formula: &Packed,
    input: &mut dyn Read,
    proof_log: &mut Trail,
) -> Result<Vec<Item>, Error> {
    let Premises { checker, .. } = Premises::read(params, input)?;
    let mut trimmed = trim::trim(proof_log, Purpose::Salvage(Choice::default()))?;
    let ids = Replay::new(checker, io::sink()).follow_sound(&mut trimmed)?;
    let sound = trimmed.conclusions.into_iter().zip(ids).filter(|(_, id)| *id != 0);
    let item = |(mut lemma, _): (trim::Conclusion, _)| {
        lemma.literals.sort_unstable_by_key(|literal| literal.unsigned_abs());
        lemma.literals.iter().all(|literal| formula.has(*literal)).then_some(())?;
        lemma.literals.iter_mut().for_each(|literal| formula.renumber(literal));
        let mut item = wire::encode_lemma(&lemma.literals, wire::key(0, &lemma.literals));
        item.body.extend(lemma.mark.to_le_bytes());
        // The bank keeps the lowest ranks, and a refuted cube saves more work than a lemma of its length.
        item.rank = if lemma.is_cube { item.rank.min(1) } else { item.rank };
        Some(item)
    };
    Ok(sound.filter_map(item).collect())
}
