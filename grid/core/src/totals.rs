//! A job's named totals, or amounts on their way to them.

use std::collections::BTreeMap;

const MAX_TOTALS: usize = 32;
const MAX_NAME_BYTES: usize = 64;

/// Names beyond the limits are ignored, since a faulty peer could send any number of them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Totals(BTreeMap<String, u64>);

impl Totals {
    pub fn add(&mut self, name: &str, amount: u64) {
        let fits = amount > 0 && self.0.len() < MAX_TOTALS && name.len() <= MAX_NAME_BYTES;
        match self.0.get_mut(name) {
            Some(total) => *total = total.saturating_add(amount),
            None if fits => _ = self.0.insert(name.into(), amount),
            None => {}
        }
    }

    pub fn merge(&mut self, amounts: &BTreeMap<String, u64>) {
        amounts.iter().for_each(|(name, amount)| self.add(name, *amount));
    }

    pub fn amounts(&self) -> &BTreeMap<String, u64> {
        &self.0
    }
}
