//! The formula with all the user's cubes negated.

use covey_cores::Formula;

use super::Shared;

pub(super) struct Rest<'a>(pub &'a Shared);

impl Rest<'_> {
    /// Whether the cubes plainly cover everything.
    pub fn is_empty(&self) -> bool {
        self.0.guide.negations().first() == Some(&0)
    }
}

impl Formula for Rest<'_> {
    fn variables(&self) -> u32 {
        self.0.formula.variables()
    }

    fn read(&self, take: &mut dyn FnMut(&[i32])) {
        self.0.formula.read(take);
        take(self.0.guide.negations());
    }
}
