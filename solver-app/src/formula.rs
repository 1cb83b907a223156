//! The formula as a worker holds it: still compressed, since each core reads it only once.
//!
//! Variables are renumbered, so that the cores' memory follows the variables used and not the largest
//! number. That keeps their order, and depends only on the formula, so all peers agree on it.

use covey_cores::{Formula, MAX_VARIABLES};
use covey_sdk::Error;

use crate::{Model, binary, refused};

#[derive(Clone)]
pub(crate) struct Packed {
    bytes: Vec<u8>,
    /// The number of literals, with the 0 after each clause.
    length: usize,
    /// The input's number for each variable.
    names: Vec<u32>,
    /// A bit for each variable that the input uses, and for each word of them, how many bits are set before it.
    /// Both are written only where variables are, so sparse numbering costs address space and not memory.
    used: Vec<u64>,
    used_before: Vec<u32>,
}

impl Packed {
    /// Fails unless the bytes are a whole formula in binary CNF. The variables of `more` get numbers too.
    pub fn new(bytes: Vec<u8>, more: &[&[i32]]) -> Result<Self, Error> {
        let (mut used, mut length, mut last) = (vec![0u64], 0, 0);
        let mut mark = |block: &[i32]| {
            for variable in block.iter().map(|literal| literal.unsigned_abs() as usize) {
                if variable / 64 >= used.len() {
                    used = widen(&used, (variable / 64 + 1).next_power_of_two());
                }
                used[variable / 64] |= 1 << (variable % 64);
            }
        };
        binary::read(&bytes, |block| {
            mark(block);
            length += block.len();
            last = block.last().copied().unwrap_or(last);
        })?;
        more.iter().for_each(|literals| mark(literals));
        used[0] &= !1;
        let (mut names, mut used_before) = (Vec::new(), vec![0u32; used.len()]);
        for (index, &word) in used.iter().enumerate().filter(|(_, word)| **word != 0) {
            used_before[index] = names.len() as u32;
            names.extend((0..64).filter(|bit| word >> bit & 1 == 1).map(|bit| index as u32 * 64 + bit));
        }
        let packed = Self { bytes, length, names, used, used_before };
        let is_whole = last == 0 && packed.largest_name() <= MAX_VARIABLES;
        is_whole.then_some(packed).ok_or_else(|| refused("the formula is damaged"))
    }

    pub fn length(&self) -> usize {
        self.length
    }

    pub fn literals(&self) -> Vec<i32> {
        let mut literals = Vec::with_capacity(self.length);
        self.read(&mut |block| literals.extend(block));
        literals
    }

    pub fn is_model(&self, values: &[bool]) -> bool {
        let (mut holds, mut clause_holds) = (true, false);
        self.read(&mut |block| {
            for &literal in block {
                match literal.unsigned_abs() as usize {
                    0 => holds &= std::mem::take(&mut clause_holds),
                    variable => clause_holds |= values[variable - 1] == (literal > 0),
                }
            }
        });
        holds
    }

    /// Turns the values of the cores' variables into a model over the input's.
    pub fn restore(&self, values: &[bool]) -> Model {
        let true_names = self.names.iter().zip(values).filter(|(_, value)| **value).map(|(name, _)| *name);
        Model::new(self.largest_name(), true_names)
    }

    /// The input's literal for one of the cores'. Variables that were added to the formula's come after its largest.
    #[inline]
    pub fn name(&self, literal: i32) -> i32 {
        let added = || self.largest_name() + literal.unsigned_abs() - self.variables();
        literal.signum()
            * self.names.get(literal.unsigned_abs() as usize - 1).copied().unwrap_or_else(added) as i32
    }

    /// Whether one of the input's literals has a number.
    pub fn has(&self, literal: i32) -> bool {
        self.names.binary_search(&literal.unsigned_abs()).is_ok()
    }

    pub fn largest_name(&self) -> u32 {
        self.names.last().copied().unwrap_or(0)
    }

    /// Turns one of the input's literals into the cores' literal.
    pub fn renumber(&self, literal: &mut i32) {
        let (index, bit) = (literal.unsigned_abs() as usize / 64, literal.unsigned_abs() % 64);
        let number = self.used_before[index] + (self.used[index] << (63 - bit)).count_ones();
        *literal = literal.signum() * number as i32;
    }
}

fn widen(words: &[u64], length: usize) -> Vec<u64> {
    let mut wider = vec![0; length];
    wider.iter_mut().zip(words).filter(|(_, word)| **word != 0).for_each(|(copy, word)| *copy = *word);
    wider
}

impl Formula for Packed {
    fn variables(&self) -> u32 {
        self.names.len() as u32
    }

    fn read(&self, take: &mut dyn FnMut(&[i32])) {
        let has_gaps = self.variables() < self.largest_name();
        let pass_on = |block: &mut [i32]| {
            if has_gaps {
                block.iter_mut().for_each(|literal| self.renumber(literal));
            }
            take(block);
        };
        binary::read(&self.bytes, pass_on).expect("these bytes were read before");
    }
}

#[cfg(test)]
impl Packed {
    pub fn of(clauses: &[Vec<i32>]) -> Option<Self> {
        let mut bytes = Vec::new();
        let mut writer = binary::Writer::new(&mut bytes).unwrap();
        clauses.iter().for_each(|clause| writer.push(clause));
        writer.finish().unwrap();
        Self::new(bytes, &[]).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gaps_are_closed_and_a_model_gets_its_names_back() {
        let formula = Packed::of(&[vec![-63, 200_000_000], vec![64, 5]]).unwrap();
        assert_eq!((formula.variables(), formula.literals()), (4, vec![-2, 4, 0, 3, 1, 0]));
        assert!(formula.restore(&[false, true, false, true]) == Model::new(200_000_000, [63, 200_000_000]));
    }

    #[test]
    fn a_later_version_is_refused_as_such() {
        let error = Packed::new(b"CVYCNF\0\x02".into(), &[]).err().unwrap();
        assert!(error.to_string().contains("known version"), "{error}");
    }

    #[test]
    fn a_variable_past_the_limit_is_refused() {
        assert!(Packed::of(&[vec![MAX_VARIABLES as i32]]).is_some());
        assert!(Packed::of(&[vec![MAX_VARIABLES as i32 + 1]]).is_none());
    }
}
