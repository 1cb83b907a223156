//! A task's input in an update: whole, or as its difference from the input before.

use bytes::Bytes;

use crate::Digest;

/// What naming a base costs. A difference that saves less is not worth it.
const DELTA_OVERHEAD: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Input {
    Whole(Bytes),
    /// The first `shared` bytes of the input with the fingerprint `base`, and then `tail`.
    Delta {
        base: u64,
        shared: usize,
        tail: Bytes,
    },
}

fn fingerprint(input: &[u8]) -> u64 {
    Digest::of(input).0.first_chunk().copied().map_or(0, u64::from_le_bytes)
}

impl Input {
    pub(crate) fn shrink(&mut self, base: &[u8]) {
        let Self::Whole(input) = self else { return };
        let shared = input.iter().zip(base).take_while(|(new, old)| new == old).count();
        if shared > DELTA_OVERHEAD {
            *self = Self::Delta { base: fingerprint(base), shared, tail: input.slice(shared..) };
        }
    }

    /// Returns `None` if this is a difference from something other than `known`.
    pub(crate) fn resolve(self, known: Option<&Bytes>) -> Option<Bytes> {
        match self {
            // A copy, since a slice would keep the whole buffer that the message came in.
            Self::Whole(input) => Some(Bytes::copy_from_slice(&input)),
            Self::Delta { base, shared, tail } => Some(
                [known.filter(|known| fingerprint(known) == base)?.get(..shared)?, &tail].concat().into(),
            ),
        }
    }
}
