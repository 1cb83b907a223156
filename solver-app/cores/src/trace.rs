//! What CaDiCaL tells of its proof: LRAT, in which the formula's clauses have the ids from 1.

use std::{
    ffi::{c_int, c_void},
    ptr, slice,
};

/// Mirrors the events in shim/port.h.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// A derived clause that stays in the core.
    Private = 0,
    /// One that is exported next.
    Shared = 1,
    /// The empty clause, or the negation of what a refutation needed of its cube.
    Concluded = 2,
    /// The lemma that the port gave last. It has no hints.
    Imported = 3,
    /// It has only its id.
    Deleted = 4,
    /// A clause of the definition of a new variable, which is its first. It has no hints, and CaDiCaL makes none.
    Defined = 5,
}

pub trait Trace {
    fn step(&mut self, event: Event, id: u64, literals: &[i32], hints: &[i64]);
}

/// Mirrors `covey_trace` in shim/port.h.
#[repr(C)]
pub(crate) struct RawTrace {
    context: *mut c_void,
    step: unsafe extern "C-unwind" fn(*mut c_void, c_int, i64, *const c_int, usize, *const i64, usize),
}

/// Keeps a trace at one address, for as long as its core lives.
pub(crate) struct Lent<'a>(*mut Box<dyn Trace + 'a>);

impl<'a> Lent<'a> {
    pub fn new(trace: Box<dyn Trace + 'a>) -> (Self, RawTrace) {
        let pointer = Box::into_raw(Box::new(trace));
        (Self(pointer), RawTrace { context: pointer.cast(), step })
    }
}

impl Drop for Lent<'_> {
    fn drop(&mut self) {
        // SAFETY: the pointer is from `Box::into_raw`, and the core is gone.
        drop(unsafe { Box::from_raw(self.0) });
    }
}

unsafe extern "C-unwind" fn step(
    context: *mut c_void,
    event: c_int,
    id: i64,
    literals: *const c_int,
    size: usize,
    hints: *const i64,
    count: usize,
) {
    // An empty vector of C++ has a null pointer, which a slice may not have.
    let (literals, hints) = (
        if size == 0 { ptr::dangling() } else { literals },
        if count == 0 { ptr::dangling() } else { hints },
    );
    let event =
        [Event::Private, Event::Shared, Event::Concluded, Event::Imported, Event::Deleted][event as usize];
    // SAFETY: `context` is a live `Lent`'s, the shim never nests calls, and both arrays outlast this one.
    unsafe {
        let trace = &mut *context.cast::<Box<dyn Trace>>();
        trace.step(
            event,
            id as u64,
            slice::from_raw_parts(literals, size),
            slice::from_raw_parts(hints, count),
        );
    }
}
