//! A limit on lemma length that adapts to hold a byte budget: additive increase, multiplicative decrease.

use covey_cores::MAX_LEMMA;

/// Units and binary lemmas are always worth their bytes.
const SHORTEST: usize = 2;
const INITIAL: usize = 8;

#[derive(Debug)]
pub(super) struct LengthLimit {
    length: usize,
    spent: usize,
}

impl Default for LengthLimit {
    fn default() -> Self {
        Self { length: INITIAL, spent: 0 }
    }
}

impl LengthLimit {
    pub fn length(&self) -> usize {
        self.length
    }

    pub fn spend(&mut self, bytes: usize) {
        self.spent += bytes;
    }

    /// Ends a round in which `budget` bytes could be spent.
    pub fn adapt(&mut self, budget: usize) {
        let over = std::mem::take(&mut self.spent) > budget;
        self.length = if over { self.length * 3 / 4 } else { self.length + 1 }.clamp(SHORTEST, MAX_LEMMA);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The mean bytes of a round, when `rate` lemmas of each length are learnt in it.
    fn mean_spending(rate: usize, budget: usize) -> usize {
        let (mut limit, mut total) = (LengthLimit::default(), 0);
        for _ in 0..1000 {
            let bytes = (1..=limit.length()).map(|length| rate * 4 * length).sum();
            limit.spend(bytes);
            limit.adapt(budget);
            total += bytes;
        }
        total / 1000
    }

    #[test]
    fn spending_stays_near_and_under_the_budget_whatever_the_rate() {
        for rate in [5, 20, 100] {
            assert!((14_000..=20_000).contains(&mean_spending(rate, 20_000)), "{rate}");
        }
    }
}
