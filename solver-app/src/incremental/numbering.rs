//! The cores' numbers for the caller's variables. A number never changes, so all helpers agree on it.
//!
//! A core's memory follows its highest variable. So variables keep their own numbers only while those are dense.

use covey_cores::MAX_VARIABLES;
use rustc_hash::FxHashMap;

use super::Failure;

/// The most unused variables that get numbers because a higher one is used.
const LARGEST_GAP: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Numbering {
    /// The numbers of the variables from 1.
    dense: Vec<i32>,
    /// Those of the variables far above them.
    sparse: FxHashMap<u32, i32>,
    /// The caller's variable for each number, from 1.
    names: Vec<u32>,
    largest_name: u32,
}

impl Numbering {
    pub fn variables(&self) -> u32 {
        self.names.len() as u32
    }

    pub fn largest_name(&self) -> u32 {
        self.largest_name
    }

    #[inline]
    pub fn find(&self, variable: u32) -> Option<i32> {
        self.dense.get((variable as usize).wrapping_sub(1)).or_else(|| self.sparse.get(&variable)).copied()
    }

    /// The cores' literal for one of the caller's.
    #[inline]
    pub fn number(&mut self, literal: i32) -> Result<i32, Failure> {
        let known = self.find(literal.unsigned_abs());
        known.map_or_else(|| self.introduce(literal), Ok).map(|number| number * literal.signum())
    }

    fn introduce(&mut self, literal: i32) -> Result<i32, Failure> {
        let variable = literal.unsigned_abs();
        if !(1..=MAX_VARIABLES).contains(&variable) {
            return Err(Failure::NoLiteral(literal));
        }
        self.largest_name = self.largest_name.max(variable);
        let Self { dense, sparse, names, .. } = self;
        let gap = variable as usize - dense.len();
        let room = if gap > LARGEST_GAP { 1 } else { gap };
        names.try_reserve(room).and(dense.try_reserve(room)).map_err(|_| Failure::OutOfMemory)?;
        let mut next = |variable| (names.push(variable), names.len() as i32).1;
        if gap > LARGEST_GAP {
            return Ok(*sparse.entry(variable).or_insert(next(variable)));
        }
        let skipped = dense.len() as u32 + 1..=variable;
        dense.extend(skipped.map(|variable| sparse.remove(&variable).unwrap_or_else(|| next(variable))));
        Ok(dense[variable as usize - 1])
    }

    /// The caller's literal for one of the cores'. 0 stays 0.
    pub fn name(&self, literal: i32) -> i32 {
        let name = self.names.get((literal.unsigned_abs() as usize).wrapping_sub(1));
        name.map_or(0, |name| *name as i32 * literal.signum())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dense_variables_keep_their_numbers_and_a_far_one_keeps_the_one_that_it_got() {
        let (mut numbering, far) = (Numbering::default(), LARGEST_GAP as i32 + 10);
        assert_eq!([3, -2, -far, 4].map(|it| numbering.number(it).unwrap()), [3, -2, -4, 5]);
        numbering.number(far - 9).and(numbering.number(far + 1)).unwrap();
        assert_eq!((numbering.number(far), numbering.name(-4)), (Ok(4), -far));
        assert_eq!(numbering.variables(), far as u32 + 1);
        for slip in [0, i32::MIN, MAX_VARIABLES as i32 + 1] {
            assert_eq!(numbering.number(slip), Err(Failure::NoLiteral(slip)));
        }
    }
}
