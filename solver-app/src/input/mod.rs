//! Reading formulas as people really have them: compressed, in odd encodings, and loosely formatted.

mod cubes;
mod dimacs;
mod error;
mod foreign;
mod scanner;
#[cfg(test)]
mod tests;
mod unpack;

pub(crate) use cubes::read_cubes;
pub use dimacs::{Shape, check_start, is_interleaved, read_clauses};
pub(crate) use dimacs::{read_clauses_and_cubes, read_interleaved};
pub use error::InputError;
pub(crate) use scanner::{Scanner, Token};
pub use unpack::unpack_proof;

/// The most literals that a formula may have, counting the 0 that ends each clause.
pub(crate) const MAX_LITERALS: u64 = 4_000_000_000;
const MAX_CUBES: u64 = 10_000_000;
/// Counting the 0 that ends each cube.
pub(crate) const MAX_CUBE_LITERALS: u64 = 250_000_000;
pub const MAX_TEXT_BYTES: u64 = 64 << 30;
/// The most text between the ends of two clauses. It stops an archive of endless blanks early.
const MAX_GAP_BYTES: u64 = 256 << 20;
