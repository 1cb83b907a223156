//! A limit on the length of lemmas that adapts, so that their literals come to a given volume.

use std::time::Duration;

use covey_cores::MAX_LEMMA;

/// Units and binary lemmas are always worth their room.
const SHORTEST: usize = 2;
const INITIAL: usize = 8;
/// How long a surplus or a debt is remembered. Lemmas come in bursts, and those from other peers come late.
const MEMORY: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub(super) struct LengthLimit {
    length: usize,
    spent: usize,
    /// The literals that earlier rounds have left unused. It is negative after too many.
    balance: f64,
}

impl Default for LengthLimit {
    fn default() -> Self {
        Self { length: INITIAL, spent: 0, balance: 0.0 }
    }
}

impl LengthLimit {
    pub fn length(&self) -> usize {
        self.length
    }

    pub fn spend(&mut self, literals: usize) {
        self.spent += literals;
    }

    /// Ends a round. `volume` is in literals a second.
    pub fn adapt(&mut self, volume: usize, round: Duration) {
        let [budget, most] = [round, MEMORY].map(|time| volume as f64 * time.as_secs_f64());
        let left = budget - std::mem::take(&mut self.spent) as f64;
        self.balance = (self.balance + left).clamp(-most, most);
        if left > 0.0 && self.balance > 0.0 {
            self.length = MAX_LEMMA.min(self.length + 1);
        } else if left < 0.0 && self.balance < 0.0 {
            self.length = SHORTEST.max(self.length - self.length.div_ceil(8));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The literals in a second, when `rate` lemmas of each length are learnt in each of its 40 rounds.
    fn mean_spending(rate: usize, volume: usize) -> usize {
        let (mut limit, mut total) = (LengthLimit::default(), 0);
        for _ in 0..100 * 40 {
            let literals = (1..=limit.length()).map(|length| rate * length).sum();
            limit.spend(literals);
            limit.adapt(volume, Duration::from_millis(25));
            total += literals;
        }
        total / 100
    }

    #[test]
    fn spending_stays_near_the_volume_whatever_the_rate() {
        for rate in [5, 20, 100, 1000] {
            assert!((190_000..=210_000).contains(&mean_spending(rate, 200_000)), "{rate}");
        }
    }
}
