//! Renumbering, so that the cores' memory follows the variables used and not the largest number.
//!
//! It keeps the order, and depends only on the formula, so all peers agree on it.

use covey_cores::{Formula, MAX_VARIABLES};

use crate::Model;

/// The way back from the cores' variables to the input's.
pub(crate) struct Names(Vec<u32>);

impl Names {
    pub fn restore(&self, values: &[bool]) -> Model {
        let true_names = self.0.iter().zip(values).filter(|(_, value)| **value).map(|(name, _)| *name);
        Model::new(self.0.last().copied().unwrap_or(0), true_names)
    }
}

/// Numbers the variables from 1 without gaps. Returns `None` if the literals are no formula.
pub(crate) fn renumber(mut literals: Vec<i32>) -> Option<(Formula, Names)> {
    let largest = literals.iter().map(|literal| literal.unsigned_abs()).max().unwrap_or(0);
    if largest > MAX_VARIABLES {
        return None;
    }
    // Both tables are written only where variables are, and the kernel backs only those pages.
    let mut used = vec![0u64; largest as usize / 64 + 1];
    let mut used_before = vec![0u32; used.len()];
    for variable in literals.iter().map(|literal| literal.unsigned_abs() as usize) {
        used[variable / 64] |= u64::from(variable != 0) << (variable % 64);
    }
    let mut names = Vec::new();
    for (index, &word) in used.iter().enumerate().filter(|(_, word)| **word != 0) {
        used_before[index] = names.len() as u32;
        names.extend((0..64).filter(|bit| word >> bit & 1 == 1).map(|bit| index as u32 * 64 + bit));
    }
    if names.len() < largest as usize {
        for literal in &mut literals {
            let variable = literal.unsigned_abs() as usize;
            let number =
                used_before[variable / 64] + (used[variable / 64] << (63 - variable % 64)).count_ones();
            *literal = literal.signum() * number as i32;
        }
    }
    Some((Formula::new(names.len() as u32, literals)?, Names(names)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gaps_are_closed_and_a_model_gets_its_names_back() {
        let (formula, names) = renumber(vec![200_000_000, -63, 0, 64, 5, 0]).unwrap();
        assert_eq!(Some(formula), Formula::new(4, vec![4, -2, 0, 3, 1, 0]));
        assert!(names.restore(&[false, true, false, true]) == Model::new(200_000_000, [63, 200_000_000]));
    }
}
