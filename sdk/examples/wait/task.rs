//! A task that only waits. Work is a range of microseconds, and the result is how many were waited.

/// A task with less left than this is not worth a steal, which takes a few messages.
const SHORTEST_SPLIT: u64 = 150_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Wait {
    /// The end of the range. It comes first, so that a checkpoint shares its start with the one before.
    pub end: u64,
    pub next: u64,
    /// The partial result.
    pub waited: u64,
}

impl Wait {
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let ([end, next, waited], _) = bytes.as_chunks() else { return None };
        let [end, next, waited] = [end, next, waited].map(|word| u64::from_be_bytes(*word));
        (next <= end).then_some(Self { end, next, waited })
    }

    pub fn to_bytes(self) -> Vec<u8> {
        [self.end, self.next, self.waited].map(u64::to_be_bytes).concat()
    }

    pub fn left(&self) -> u64 {
        self.end - self.next
    }

    pub fn advance(&mut self, micros: u64) {
        let step = micros.min(self.left());
        self.next += step;
        self.waited += step;
    }

    /// Gives away what lies beyond a uniformly random point.
    pub fn split(&mut self, rng: &mut fastrand::Rng) -> Option<Self> {
        let point = (self.left() >= SHORTEST_SPLIT).then(|| rng.u64(self.next..self.end))?;
        Some(Self { end: std::mem::replace(&mut self.end, point), next: point, waited: 0 })
    }
}
