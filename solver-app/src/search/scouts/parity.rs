//! Gaussian elimination on the XOR constraints among the clauses. Resolution needs exponential time for those.

use std::collections::HashMap;

use super::{NewProof, Verdict, clauses::Clauses, parity_proof};

/// An XOR of this many variables takes 128 clauses, and the signs of each fit a byte.
const WIDEST: usize = 8;
const MAX_MATRIX_WORDS: usize = 1 << 19;
/// About 20 ms.
const MAX_STEPS: usize = 40_000_000;

/// The variables of each XOR, and whether an odd number of them is true.
fn constraints(clauses: &Clauses) -> Vec<(Vec<u32>, bool)> {
    let entry = |clause: &[u32]| {
        let variables: [u32; WIDEST] =
            std::array::from_fn(|at| clause.get(at).map_or(u32::MAX, |code| code / 2));
        (variables, clause.iter().fold(0u8, |signs, code| signs << 1 | (code & 1) as u8))
    };
    let mut entries: Vec<_> =
        clauses.iter().filter(|clause| (1..=WIDEST).contains(&clause.len())).map(entry).collect();
    entries.sort_unstable();
    entries.dedup();
    let mut found = Vec::new();
    for group in entries.chunk_by(|a, b| a.0 == b.0) {
        let variables = group[0].0.iter().copied().take_while(|variable| *variable != u32::MAX);
        // A clause forbids the one assignment in which just its negated variables are true.
        for odd in [false, true] {
            let forbidden = group.iter().filter(|(_, signs)| (signs.count_ones() % 2 == 1) != odd).count();
            found.extend(
                (forbidden == 1 << (variables.clone().count() - 1))
                    .then(|| (variables.clone().collect(), odd)),
            );
        }
    }
    found
}

/// The constraints that add up to the last row.
fn summands(constraints: &[(Vec<u32>, bool)], sums: &[Vec<u32>]) -> Vec<parity_proof::Xor> {
    let (mut is_needed, mut found) = (vec![false; sums.len() - 1], Vec::new());
    is_needed.push(true);
    for (index, (variables, odd)) in constraints[..sums.len()].iter().enumerate().rev() {
        if is_needed[index] {
            sums[index].iter().for_each(|earlier| is_needed[*earlier as usize] ^= true);
            found.push((variables.iter().map(|variable| *variable as i32 + 1).collect(), *odd));
        }
    }
    found
}

/// Decides the formula if its XORs contradict each other, or if their simplest solution is a model.
pub(super) fn eliminate(clauses: &Clauses, new_proof: &NewProof) -> Option<Verdict> {
    let (constraints, mut columns, mut names) = (constraints(clauses), HashMap::new(), Vec::new());
    for variable in constraints.iter().flat_map(|(variables, _)| variables) {
        columns.entry(*variable).or_insert_with(|| {
            names.push(*variable);
            names.len() - 1
        });
    }
    // The bit after the variables' is the right-hand side.
    let (side, words) = (names.len(), names.len() / 64 + 1);
    if constraints.len() * words > MAX_MATRIX_WORDS {
        return None;
    }
    let (mut pivots, mut steps) = (vec![None::<Vec<u64>>; side], 0);
    // For each row, the earlier rows that were added to it. For each column, the row that is its pivot.
    let (mut sums, mut owners) = (Vec::<Vec<u32>>::new(), vec![0; side]);
    for (index, (variables, odd)) in constraints.iter().enumerate() {
        let mut row = vec![0u64; words];
        variables
            .iter()
            .map(|variable| columns[variable])
            .chain(odd.then_some(side))
            .for_each(|bit| row[bit / 64] |= 1 << (bit % 64));
        sums.push(Vec::new());
        while let Some(word) = row.iter().position(|word| *word != 0) {
            let column = word * 64 + row[word].trailing_zeros() as usize;
            match pivots.get_mut(column) {
                None => {
                    let proves = |proof| parity_proof::refute(proof, &summands(&constraints, &sums));
                    return new_proof().is_none_or(proves).then_some(Verdict::Refuted);
                }
                Some(Some(pivot)) => {
                    row.iter_mut().zip(pivot).skip(word).for_each(|(ours, theirs)| *ours ^= *theirs);
                    sums[index].push(owners[column]);
                }
                Some(free) => {
                    (*free, owners[column]) = (Some(row), index as u32);
                    break;
                }
            }
            steps += words + 8;
            if steps > MAX_STEPS {
                return None;
            }
        }
    }
    let (mut solution, mut values) = (vec![0u64; words], vec![false; clauses.variables]);
    solution[side / 64] = 1 << (side % 64);
    for (column, row) in
        pivots.iter().enumerate().rev().filter_map(|(column, row)| Some((column, row.as_ref()?)))
    {
        let value = row.iter().zip(&solution).fold(0, |sum, (a, b)| sum ^ (a & b)).count_ones() % 2;
        solution[column / 64] |= u64::from(value) << (column % 64);
        values[names[column] as usize] = value == 1;
    }
    clauses.hold_under(&values).then_some(Verdict::Model(values))
}
