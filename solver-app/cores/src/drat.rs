//! What Kissat tells of its proof. Every clause that it adds follows from those that it holds by unit propagation,
//! provided that the option `factor` is off.

use std::{
    ffi::{c_int, c_void},
    slice,
};

/// Names a clause whatever the order of its literals. Mirrors `key_of` in shim/proof.c.
#[inline]
pub fn clause_key(clause: &[i32]) -> u64 {
    let mix = |literal: &i32| {
        let code = u64::from(literal.unsigned_abs()) << 1 | u64::from(*literal < 0);
        let product = code.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let product = (product ^ product >> 32).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        product ^ product >> 29
    };
    clause.iter().map(mix).fold(0, u64::wrapping_add)
}

/// Clauses count as often as they were added. Those of the loaded formula are not reported.
pub trait Drat {
    /// `reasons` is empty, or has the [keys](clause_key) of clauses: once `clause` is false, they become units in turn,
    /// and the last one is false too.
    fn add(&mut self, clause: &[i32], reasons: &[u64]);

    /// The lemma that the core was given last.
    fn import(&mut self, clause: &[i32]);

    fn delete(&mut self, clause: &[i32]);
}

/// Mirrors `covey_drat` in shim/session.h.
#[repr(C)]
pub(crate) struct RawDrat {
    context: *mut c_void,
    step: unsafe extern "C" fn(*mut c_void, c_int, *const c_int, usize, *const u64, usize),
}

/// Keeps a receiver of steps at one address, for as long as its core lives.
pub(crate) struct LentDrat<'a>(*mut Box<dyn Drat + 'a>);

impl<'a> LentDrat<'a> {
    pub fn new(drat: Box<dyn Drat + 'a>) -> (Self, RawDrat) {
        let pointer = Box::into_raw(Box::new(drat));
        (Self(pointer), RawDrat { context: pointer.cast(), step })
    }
}

impl Drop for LentDrat<'_> {
    fn drop(&mut self) {
        // SAFETY: the pointer is from `Box::into_raw`, and the core is gone.
        drop(unsafe { Box::from_raw(self.0) });
    }
}

unsafe extern "C" fn step(
    context: *mut c_void,
    event: c_int,
    literals: *const c_int,
    size: usize,
    reasons: *const u64,
    count: usize,
) {
    // SAFETY: `context` is a live `LentDrat`'s, the shim never nests calls, and both arrays outlast this one.
    // An empty one may have a null pointer.
    let (drat, clause, reasons) = unsafe {
        (
            &mut *context.cast::<Box<dyn Drat>>(),
            if size == 0 { &[] } else { slice::from_raw_parts(literals, size) },
            if count == 0 { &[] } else { slice::from_raw_parts(reasons, count) },
        )
    };
    match event {
        0 => drat.add(clause, reasons),
        1 => drat.import(clause),
        _ => drat.delete(clause),
    }
}
