//! The remainder, which is what the user's cubes leave out: the formula with all those cubes negated.

use covey_cores::Formula;

use super::Shared;

pub(super) struct Remainder<'a>(pub &'a Shared);

impl Remainder<'_> {
    /// Whether the cubes plainly cover everything.
    pub fn is_empty(&self) -> bool {
        self.0.guide.negations().first() == Some(&0)
    }
}

impl Formula for Remainder<'_> {
    fn variables(&self) -> u32 {
        self.0.formula.variables()
    }

    fn read(&self, take: &mut dyn FnMut(&[i32])) {
        self.0.formula.read(take);
        take(self.0.guide.negations());
    }
}
