//! What is left of a formula while its symmetries are broken.

use super::Code;

/// The comparisons that one search for subsumed clauses may take, for each clause.
const SUBSUMPTION_STEPS: usize = 50;

pub(super) struct Residue {
    codes: usize,
    /// Each is sorted. After [`Self::simplify`], so is the list, and it has no clause twice.
    clauses: Vec<Vec<Code>>,
    /// The clauses that do not follow from the formula, and are not yet part of `clauses` if `pending` counts them.
    added: Vec<Vec<Code>>,
    pending: usize,
}

impl Residue {
    pub fn new(variables: u32, literals: &[i32]) -> Self {
        let clause = |literals: &[i32]| {
            let codes = literals
                .iter()
                .take_while(|it| **it != 0)
                .map(|it| it.unsigned_abs() << 1 | Code::from(*it < 0));
            let mut clause = Vec::from_iter(codes);
            clause.sort_unstable();
            clause.dedup();
            clause.windows(2).all(|pair| pair[0] ^ 1 != pair[1]).then_some(clause)
        };
        let clauses = literals.split_inclusive(|literal| *literal == 0).filter_map(clause).collect();
        Self { codes: 2 * (variables as usize + 1), clauses, added: Vec::new(), pending: 0 }
    }

    /// One more than the highest code.
    pub fn codes(&self) -> usize {
        self.codes
    }

    pub fn clauses(&self) -> &[Vec<Code>] {
        &self.clauses
    }

    pub fn contains(&self, clause: &mut [Code]) -> bool {
        clause.sort_unstable();
        self.clauses.binary_search_by(|other| other[..].cmp(clause)).is_ok()
    }

    /// The clause takes effect with the next [`Self::simplify`].
    pub fn add(&mut self, mut clause: Vec<Code>) {
        clause.sort_unstable();
        self.added.push(clause);
        self.pending += 1;
    }

    pub fn added(&self) -> Vec<Vec<i32>> {
        let literal = |code: &Code| (code >> 1) as i32 * if code & 1 == 1 { -1 } else { 1 };
        self.added.iter().map(|clause| clause.iter().map(literal).collect()).collect()
    }

    pub fn occurrences(&self) -> Vec<Vec<u32>> {
        let mut occurrences = vec![Vec::new(); self.codes];
        for (index, clause) in self.clauses.iter().enumerate() {
            clause.iter().for_each(|code| occurrences[*code as usize].push(index as u32));
        }
        occurrences
    }

    /// Removes what could hide a symmetry. Returns false once the formula is decided.
    pub fn simplify(&mut self) -> bool {
        self.clauses.extend_from_slice(&self.added[self.added.len() - std::mem::take(&mut self.pending)..]);
        let Some(is_true) = self.propagate() else { return false };
        self.clauses.retain(|clause| !clause.iter().any(|code| is_true[*code as usize]));
        self.clauses.iter_mut().for_each(|clause| clause.retain(|code| !is_true[*code as usize ^ 1]));
        self.clauses.sort_unstable();
        self.clauses.dedup();
        self.remove_subsumed();
        !self.clauses.is_empty()
    }

    /// Assigns units and pure literals. Returns which literals are then true, or `None` after a conflict.
    fn propagate(&mut self) -> Option<Vec<bool>> {
        let (occurrences, mut is_true) = (self.occurrences(), vec![false; self.codes]);
        // For each clause, its literals that are not false, or `None` once it is true.
        let mut open = Vec::from_iter(self.clauses.iter().map(|clause| Some(clause.len())));
        let mut counts = Vec::from_iter(occurrences.iter().map(Vec::len));
        let units =
            self.clauses.iter().filter(|clause| clause.len() < 2).map(|clause| clause.first().copied());
        let mut units = units.collect::<Option<Vec<_>>>()?;
        let mut pure = Vec::from_iter((0..self.codes as Code).filter(|code| counts[*code as usize ^ 1] == 0));
        while let Some((code, is_pure)) =
            units.pop().map(|it| (it, false)).or_else(|| Some((pure.pop()?, true)))
        {
            let at = code as usize;
            if is_true[at] || (is_pure && (is_true[at ^ 1] || counts[at] == 0)) {
                continue;
            }
            is_true[at] = true;
            self.added.extend(is_pure.then(|| vec![code]));
            for index in occurrences[at].iter().filter(|index| open[**index as usize].take().is_some()) {
                for other in &self.clauses[*index as usize] {
                    counts[*other as usize] -= 1;
                    pure.extend((counts[*other as usize] == 0).then_some(other ^ 1));
                }
            }
            for &index in &occurrences[at ^ 1] {
                let Some(left) = &mut open[index as usize] else { continue };
                *left = left.checked_sub(1).filter(|left| *left > 0)?;
                if *left == 1 {
                    units.extend(
                        self.clauses[index as usize].iter().find(|other| !is_true[**other as usize ^ 1]),
                    );
                }
            }
        }
        Some(is_true)
    }

    fn remove_subsumed(&mut self) {
        let (mut occurrences, clauses) = (self.occurrences(), &self.clauses);
        occurrences
            .iter_mut()
            .for_each(|list| list.sort_by_key(|index| std::cmp::Reverse(clauses[*index as usize].len())));
        let (mut is_subsumed, mut steps) = (vec![false; clauses.len()], 0);
        for clause in clauses {
            let rarest = clause.iter().map(|code| &occurrences[*code as usize]).min_by_key(|list| list.len());
            for &index in
                rarest.into_iter().flatten().take_while(|it| clauses[**it as usize].len() > clause.len())
            {
                is_subsumed[index as usize] |=
                    clause.iter().all(|code| clauses[index as usize].binary_search(code).is_ok());
                steps += 1;
            }
            // Removing only some could itself hide a symmetry.
            if steps > SUBSUMPTION_STEPS * clauses.len() {
                return;
            }
        }
        let mut is_subsumed = is_subsumed.into_iter();
        self.clauses.retain(|_| is_subsumed.next() == Some(false));
    }
}
