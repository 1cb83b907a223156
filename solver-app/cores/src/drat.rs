//! What Kissat tells of its proof. Every clause that it adds follows from those that it holds by unit propagation,
//! provided that the option `factor` is off.

use std::{
    ffi::{c_int, c_void},
    slice,
};

/// Clauses count as often as they were added. Those of the loaded formula are not reported.
pub trait Drat {
    /// `reasons` is empty, or has clauses that each end with 0: once `clause` is false, they become units in turn,
    /// and the last one is false too.
    fn add(&mut self, clause: &[i32], reasons: &[i32]);

    /// The lemma that the core was given last.
    fn import(&mut self, clause: &[i32]);

    fn delete(&mut self, clause: &[i32]);
}

/// Mirrors `covey_drat` in shim/session.h.
#[repr(C)]
pub(crate) struct RawDrat {
    context: *mut c_void,
    step: unsafe extern "C" fn(*mut c_void, c_int, *const c_int, usize, *const c_int, usize),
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
    reasons: *const c_int,
    length: usize,
) {
    // SAFETY: both arrays outlast this call. An empty one may have a null pointer.
    let view = |start, size| if size == 0 { &[] } else { unsafe { slice::from_raw_parts(start, size) } };
    // SAFETY: `context` is a live `LentDrat`'s, and the shim never nests calls.
    let (drat, clause) = (unsafe { &mut *context.cast::<Box<dyn Drat>>() }, view(literals, size));
    match event {
        0 => drat.add(clause, view(reasons, length)),
        1 => drat.import(clause),
        _ => drat.delete(clause),
    }
}
