//! Seeded damage to stored bytes, for the tests of every stored format.

/// A copy with one bit flipped, one byte replaced, its end cut off, or some bytes taken out.
pub fn damage(whole: &[u8], seed: u64) -> Vec<u8> {
    let (mut bytes, mut rng) = (whole.to_vec(), fastrand::Rng::with_seed(seed));
    if bytes.is_empty() {
        return vec![rng.u8(..)];
    }
    let at = rng.usize(..bytes.len());
    match rng.u8(..5) {
        0 | 1 => bytes[at] ^= 1 << rng.u8(..8),
        2 => bytes[at] ^= rng.u8(1..),
        3 => bytes.truncate(at),
        _ => drop(bytes.drain(at..(at + rng.usize(1..=16)).min(whole.len()))),
    }
    bytes
}
