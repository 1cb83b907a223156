//! Cubes and lemmas as bytes. Those that come in are checked, since their sender may be faulty.

use covey_cores::MAX_LEMMA;
use covey_sdk::{Digest, Item};
use prost::encoding::{decode_varint, encode_varint};

/// The empty cube fits every formula, so it alone names no digest.
pub(crate) const ROOT_CUBE: &[u8] = &[];

fn code(literal: i32) -> u64 {
    u64::from(literal.unsigned_abs()) << 1 | u64::from(literal < 0)
}

fn literal(code: u64, variables: u32) -> Option<i32> {
    let variable = (1..=u64::from(variables)).contains(&(code >> 1)).then_some((code >> 1) as i32)?;
    Some(if code & 1 == 1 { -variable } else { variable })
}

const SPARSE: u8 = 0;
const DENSE: u8 = 1;

/// The formula's digest, then the smaller of two encodings. The sparse one has a varint for each
/// literal. The dense one has the lowest variable, then two bits for it and each variable after it.
pub(crate) fn encode_cube(cube: &[i32], formula: Digest) -> Vec<u8> {
    let (mut sparse, mut dense) = (vec![SPARSE], vec![DENSE]);
    cube.iter().for_each(|&literal| encode_varint(code(literal), &mut sparse));
    let variables = cube.iter().map(|literal| literal.unsigned_abs() as usize);
    let (lowest, highest) = (variables.clone().min().unwrap_or(0), variables.max().unwrap_or(0));
    encode_varint(lowest as u64, &mut dense);
    let (start, end) = (dense.len(), dense.len() + (highest - lowest) / 4 + 1);
    if end >= sparse.len() {
        return [&formula[..], &sparse].concat();
    }
    dense.resize(end, 0);
    for bit in cube.iter().map(|&literal| code(literal) as usize - 2 * lowest) {
        dense[start + bit / 8] |= 1 << (bit % 8);
    }
    [&formula[..], &dense].concat()
}

pub(crate) fn decode_cube(bytes: &[u8], formula: Digest, variables: u32) -> Option<Vec<i32>> {
    let mut cube = Vec::new();
    if bytes == ROOT_CUBE {
        return Some(cube);
    }
    match bytes.strip_prefix(&formula)?.split_first()? {
        (&SPARSE, mut rest) => {
            while !rest.is_empty() {
                cube.push(literal(decode_varint(&mut rest).ok()?, variables)?);
            }
        }
        (&DENSE, mut rest) => {
            let lowest = u32::try_from(decode_varint(&mut rest).ok()?).ok()?;
            for bit in (0..rest.len() * 8).filter(|bit| rest[bit / 8] >> (bit % 8) & 1 == 1) {
                cube.push(literal(2 * u64::from(lowest) + bit as u64, variables)?);
            }
        }
        _ => return None,
    }
    Some(cube)
}

/// A lemma's key, which is the same on every peer, and never 0. `formula` is the id of the derived formula for which
/// the lemma holds, or 0 if it follows from the job's own.
pub(crate) fn key(formula: u64, sorted: &[i32]) -> u64 {
    let mix = |hash: u64, &literal: &i32| {
        let product = (hash ^ code(literal)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        product ^ product >> 29
    };
    sorted.iter().fold(0x243f_6a88_85a3_08d3 ^ formula, mix).max(1)
}

/// A byte that is ignored, then the differences between the codes of the literals, which must be sorted by variable.
/// Units get rank 0, which the job's bank always keeps.
pub(crate) fn encode_lemma(lemma: &[i32], key: u64) -> Item {
    let (mut body, mut previous) = (vec![0], 0);
    for code in lemma.iter().copied().map(code) {
        encode_varint(code - std::mem::replace(&mut previous, code), &mut body);
    }
    Item { key, rank: lemma.len() as u32 - 1, body }
}

/// The caller must check that the literals are those that the key names.
pub(super) fn decode_lemma<'a>(body: &[u8], variables: u32, literals: &'a mut Vec<i32>) -> Option<&'a [i32]> {
    let mut rest = body.get(1..)?;
    let mut code = 0u64;
    literals.clear();
    while !rest.is_empty() && literals.len() < MAX_LEMMA {
        code = code.checked_add(decode_varint(&mut rest).ok()?)?;
        literals.push(literal(code, variables)?);
    }
    let sound = rest.is_empty() && !literals.is_empty();
    sound.then_some(&literals[..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cube_is_read_only_for_its_own_formula() {
        let bytes = encode_cube(&[300, -2], [1; 32]);
        assert_eq!(decode_cube(&bytes, [1; 32], 300), Some(vec![300, -2]));
        assert_eq!(decode_cube(&bytes, [2; 32], 300), None);
        assert_eq!(decode_cube(&bytes, [1; 32], 299), None);
    }

    #[test]
    fn a_cube_takes_the_smaller_encoding() {
        let close: Vec<_> =
            (1000..1040).map(|variable| if variable % 3 == 0 { -variable } else { variable }).collect();
        for (cube, size) in [(close, 13), (vec![1, -9000], 5)] {
            let bytes = encode_cube(&cube, [1; 32]);
            assert_eq!((bytes.len() - 32, decode_cube(&bytes, [1; 32], 9000)), (size, Some(cube)));
        }
    }

    #[test]
    fn random_bytes_never_panic_or_name_a_variable_outside_the_formula() {
        let (mut rng, mut read) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..100_000 {
            let byte = |rng: &mut fastrand::Rng| [0, 1, 0xff, rng.u8(..)][rng.usize(..4)];
            let body: Vec<_> = (0..rng.u8(..14)).map(|_| byte(&mut rng)).collect();
            let mut literals = decode_cube(&[&[1; 32], &body[..]].concat(), [1; 32], 300).unwrap_or_default();
            read += literals.len();
            assert!(literals.iter().all(|literal| (1..=300).contains(&literal.abs())));
            let lemma = decode_lemma(&body, 300, &mut literals);
            assert!(lemma.is_none_or(|lemma| lemma.iter().all(|it| (1..=300).contains(&it.abs()))));
        }
        assert!(read > 1000);
    }

    #[test]
    fn a_lemma_that_lost_or_changed_a_literal_is_dropped() {
        let literals = [-1, 2, -300];
        let item = encode_lemma(&literals, key(0, &literals));
        let decode = |body: &[u8]| {
            decode_lemma(body, 300, &mut Vec::new())
                .filter(|lemma| key(0, lemma) == item.key)
                .map(<[_]>::to_vec)
        };
        assert_eq!(decode(&item.body), Some(literals.into()));
        for at in 1..item.body.len() {
            let mut changed = item.body.clone();
            changed[at] ^= 1;
            assert_eq!((decode(&item.body[..at]), decode(&changed)), (None, None));
        }
    }
}
