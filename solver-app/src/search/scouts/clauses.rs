//! The formula as scouts read it.

/// Twice the variable less two, plus one if it is negated. So `code ^ 1` is its negation.
pub(super) type Code = u32;

/// Clauses without repeated literals or tautologies, each sorted.
pub(super) struct Clauses {
    pub variables: usize,
    codes: Vec<Code>,
    ends: Vec<u32>,
}

impl Clauses {
    pub fn new(variables: u32, literals: &[i32]) -> Self {
        let (mut codes, mut ends, mut clause) = (Vec::with_capacity(literals.len()), vec![0], Vec::new());
        for &literal in literals {
            if literal != 0 {
                clause.push((literal.unsigned_abs() - 1) << 1 | Code::from(literal < 0));
                continue;
            }
            clause.sort_unstable();
            clause.dedup();
            if clause.windows(2).all(|pair| pair[0] ^ 1 != pair[1]) {
                codes.extend(&clause);
                ends.push(codes.len() as u32);
            }
            clause.clear();
        }
        Self { variables: variables as usize, codes, ends }
    }

    pub fn len(&self) -> usize {
        self.ends.len() - 1
    }

    pub fn get(&self, index: usize) -> &[Code] {
        &self.codes[self.ends[index] as usize..self.ends[index + 1] as usize]
    }

    pub fn iter(&self) -> impl Iterator<Item = &[Code]> {
        (0..self.len()).map(|index| self.get(index))
    }

    pub fn hold_under(&self, values: &[bool]) -> bool {
        self.iter().all(|clause| clause.iter().any(|code| is_true(values, *code)))
    }
}

pub(super) fn literal(code: Code) -> i32 {
    (code as i32 / 2 + 1) * if code & 1 == 1 { -1 } else { 1 }
}

pub(super) fn is_true(values: &[bool], code: Code) -> bool {
    values[code as usize / 2] == (code & 1 == 0)
}
