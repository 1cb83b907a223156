//! What a core calls during search.

use std::{
    ffi::{c_int, c_uint, c_void},
    ptr, slice,
};

/// The longest lemma that a core exports.
pub const MAX_LEMMA: usize = 64;

/// Declared in `shim/port.h`.
///
/// # Safety
/// The bytes from `end` to `allocated` must belong to one allocation, and hold nothing of use.
#[unsafe(no_mangle)]
unsafe extern "C" fn covey_release_pages(end: *mut c_void, allocated: *mut c_void) {
    // SAFETY: the caller vouches for the bytes.
    unsafe { covey_platform::process::release_pages(end.cast()..allocated.cast()) }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Continue = 0,
    /// Lemmas are waiting in [`Port::next_import`].
    Import = 1,
    Stop = 2,
    /// Reduce the clause database now, by the core's own rules.
    Reduce = 3,
    /// Keep only the best learnt clauses. Kissat restarts first, so that none is held as a reason.
    /// CaDiCaL does so when it is stopped.
    Purge = 4,
}

/// How a core stands. The first three are totals. Of the first five, CaDiCaL sets only two.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Progress {
    pub conflicts: u64,
    /// Imports that were true already, or had a variable that the core does not have.
    pub dropped: u64,
    /// Imports of three literals or more that took part in a conflict.
    pub used: u64,
    /// What is left of the formula.
    pub variables: u64,
    pub clauses: u64,
    /// A total too. Only CaDiCaL sets it.
    pub propagations: u64,
    /// A total of all work, which is the same in every run. Only Kissat sets it.
    pub ticks: u64,
}

/// By default a core shares nothing, and is never stopped.
pub trait Port {
    /// Asked before a lemma is translated for export. Units are exported without asking.
    fn wants(&mut self, _size: usize) -> bool {
        false
    }

    fn export(&mut self, _lemma: &[i32]) {}

    /// Called when search starts and then about once for each conflict.
    fn poll(&mut self, _progress: &Progress) -> Signal {
        Signal::Continue
    }

    /// The literals must be in strictly rising order of variable, or the lemma is skipped.
    fn next_import(&mut self) -> Option<&[i32]> {
        None
    }
}

/// The port of a core that searches alone, to its end.
pub struct NoSharing;

impl Port for NoSharing {}

/// Mirrors `covey_port` in shim/port.h.
#[repr(C)]
pub(crate) struct RawPort {
    context: *mut c_void,
    wants: unsafe extern "C-unwind" fn(*mut c_void, c_uint) -> bool,
    learnt: unsafe extern "C-unwind" fn(*mut c_void, *const c_int, c_uint),
    poll: unsafe extern "C-unwind" fn(*mut c_void, &Progress) -> c_int,
    next: unsafe extern "C-unwind" fn(*mut c_void, *mut c_uint) -> *const c_int,
}

/// Lends `port` to C for the length of `call`.
pub(crate) fn lend<P: Port, T>(port: &mut P, call: impl FnOnce(&RawPort) -> T) -> T {
    let context = ptr::from_mut(port).cast();
    call(&RawPort { context, wants: wants::<P>, learnt: learnt::<P>, poll: poll::<P>, next: next::<P> })
}

unsafe extern "C-unwind" fn wants<P: Port>(context: *mut c_void, size: c_uint) -> bool {
    // SAFETY: `context` is the port that `lend` holds borrowed, and the shims never nest calls.
    unsafe { &mut *context.cast::<P>() }.wants(size as usize)
}

unsafe extern "C-unwind" fn learnt<P: Port>(context: *mut c_void, literals: *const c_int, size: c_uint) {
    // SAFETY: as in `wants`, and the shims pass `size` literals that outlive this call.
    let (port, literals) =
        unsafe { (&mut *context.cast::<P>(), slice::from_raw_parts(literals, size as usize)) };
    port.export(literals);
}

unsafe extern "C-unwind" fn poll<P: Port>(context: *mut c_void, progress: &Progress) -> c_int {
    // SAFETY: as in `wants`.
    unsafe { &mut *context.cast::<P>() }.poll(progress) as c_int
}

unsafe extern "C-unwind" fn next<P: Port>(context: *mut c_void, size: *mut c_uint) -> *const c_int {
    // SAFETY: as in `wants`.
    let port = unsafe { &mut *context.cast::<P>() };
    while let Some(lemma) = port.next_import() {
        // A repeated or opposite literal would corrupt the core's watches.
        let mut previous = 0;
        let rising = lemma.iter().map(|literal| literal.unsigned_abs()).all(|variable| {
            std::mem::replace(&mut previous, variable) < variable && variable <= crate::MAX_VARIABLES
        });
        if rising {
            // SAFETY: the shims pass the address of a local, and copy the literals before
            // they call the port again.
            unsafe { *size = lemma.len() as c_uint };
            return lemma.as_ptr();
        }
    }
    ptr::null()
}
