//! A CaDiCaL whose formula grows between solves.

use std::{
    ffi::{c_int, c_void},
    ptr, slice,
};

use crate::{
    MAX_VARIABLES, Port, SATISFIABLE, Setting, UNSATISFIABLE,
    cadical::{covey_cadical_delete, covey_cadical_set, covey_cadical_trace},
    port::{self, RawPort},
    trace::{Lent, Trace},
};

unsafe extern "C-unwind" {
    safe fn covey_incremental_new() -> *mut c_void;
    fn covey_incremental_add(core: *mut c_void, literals: *const c_int, count: usize) -> c_int;
    fn covey_incremental_prefer(core: *mut c_void, literal: c_int) -> c_int;
    fn covey_incremental_solve(
        core: *mut c_void,
        assumptions: *const c_int,
        size: usize,
        shares: bool,
        port: &RawPort,
        listener: Option<&RawListener>,
    ) -> c_int;
    fn covey_incremental_model(core: *mut c_void, values: *mut bool, count: usize) -> c_int;
    fn covey_incremental_failed(core: *mut c_void, literal: c_int) -> c_int;
    fn covey_incremental_propagate(
        core: *mut c_void,
        assumptions: *const c_int,
        size: usize,
        listener: &RawListener,
    ) -> c_int;
    fn covey_incremental_effort(core: *mut c_void) -> Effort;
}

/// After this error, the core fails every call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfMemory;

/// Totals over all solves.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Effort {
    pub restarts: u64,
    pub conflicts: u64,
    pub decisions: u64,
    pub propagations: u64,
}

/// Takes each learnt clause of up to `longest` literals.
pub struct Listener<'a> {
    pub longest: usize,
    pub learnt: &'a mut dyn FnMut(&[i32]),
}

/// Mirrors `covey_listener` in shim/incremental.cpp.
#[repr(C)]
struct RawListener {
    context: *mut c_void,
    longest: usize,
    learnt: unsafe extern "C-unwind" fn(*mut c_void, *const c_int, usize),
}

impl RawListener {
    /// It must not outlive the listener.
    fn new(listener: &mut Listener) -> Self {
        unsafe extern "C-unwind" fn learnt(context: *mut c_void, literals: *const c_int, size: usize) {
            // SAFETY: `context` is the listener, and the shim passes `size` literals.
            unsafe {
                let literals = if size == 0 { &[] } else { slice::from_raw_parts(literals, size) };
                ((*context.cast::<Listener>()).learnt)(literals);
            }
        }
        Self { longest: listener.longest, context: ptr::from_mut(listener).cast(), learnt }
    }
}

/// CaDiCaL aborts at a call that its state does not allow, so the state is followed here.
#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Ready,
    InClause,
    Satisfied,
    Refuted,
    /// A call was cut short, so the core's data may be unsound.
    Broken,
}

/// Its methods panic on a literal out of range, and on a call that comes out of turn.
pub struct IncrementalCadical {
    core: *mut c_void,
    state: State,
    _trace: Option<Lent<'static>>,
}

// SAFETY: CaDiCaL keeps nothing in a thread, and the trace is `Send`.
unsafe impl Send for IncrementalCadical {}

fn are_literals(literals: &[i32]) -> bool {
    literals.iter().all(|literal| (1..=MAX_VARIABLES).contains(&literal.unsigned_abs()))
}

impl IncrementalCadical {
    pub fn new(settings: &[Setting], trace: Option<Box<dyn Trace + Send>>) -> Result<Self, OutOfMemory> {
        let core = Some(covey_incremental_new()).filter(|core| !core.is_null()).ok_or(OutOfMemory)?;
        let (_trace, raw) = trace.map(|trace| Lent::new(trace)).unzip();
        // SAFETY: the core is live and new, the trace outlives it, and the names are C strings.
        unsafe {
            for &(name, value) in settings {
                assert!(covey_cadical_set(core, name.as_ptr(), value), "CaDiCaL option {name:?}");
            }
            raw.into_iter().for_each(|raw| covey_cadical_trace(core, raw, 0));
        }
        Ok(Self { core, state: State::Ready, _trace })
    }

    /// Makes a call of the shim's, which needs one of the `allowed` states and leads to the `next`.
    fn call(
        &mut self,
        allowed: &[State],
        call: impl FnOnce(*mut c_void) -> c_int,
        next: impl FnOnce(c_int) -> State,
    ) -> Result<c_int, OutOfMemory> {
        match std::mem::replace(&mut self.state, State::Broken) {
            State::Broken => return Err(OutOfMemory),
            state => assert!(allowed.contains(&state)),
        }
        let status = Some(call(self.core)).filter(|status| *status >= 0).ok_or(OutOfMemory)?;
        self.state = next(status);
        Ok(status)
    }

    const BETWEEN_CLAUSES: &[State] = &[State::Ready, State::Satisfied, State::Refuted];

    /// Takes clauses that each end with a 0. The last may go on in the next call.
    pub fn add(&mut self, literals: &[i32]) -> Result<(), OutOfMemory> {
        let Some(&last) = literals.last() else { return Ok(()) };
        assert!(literals.iter().map(|literal| literal.unsigned_abs()).max() <= Some(MAX_VARIABLES));
        // SAFETY: the core is live, and the literals are in range.
        let add = |core| unsafe { covey_incremental_add(core, literals.as_ptr(), literals.len()) };
        let any = [State::Ready, State::InClause, State::Satisfied, State::Refuted];
        self.call(&any, add, |_| if last == 0 { State::Ready } else { State::InClause }).map(drop)
    }

    /// Makes all later decisions on this variable choose this literal.
    pub fn prefer(&mut self, literal: i32) -> Result<(), OutOfMemory> {
        assert!(are_literals(&[literal]));
        // SAFETY: the core is live, and the literal is in range.
        let prefer = |core| unsafe { covey_incremental_prefer(core, literal) };
        self.call(Self::BETWEEN_CLAUSES, prefer, |_| State::Ready).map(drop)
    }

    /// Returns whether there is a model, or `None` if the port has stopped the search.
    /// Unless the core `shares`, it only polls the port.
    pub fn solve(
        &mut self,
        assumptions: &[i32],
        shares: bool,
        port: &mut impl Port,
        listener: Option<&mut Listener>,
    ) -> Result<Option<bool>, OutOfMemory> {
        assert!(are_literals(assumptions));
        let (listener, start, size) =
            (listener.map(RawListener::new), assumptions.as_ptr(), assumptions.len());
        // SAFETY: the core is live, the literals are in range, and the shim drops its pointers before it returns.
        let solve = |core| {
            port::lend(port, |port| unsafe {
                covey_incremental_solve(core, start, size, shares, port, listener.as_ref())
            })
        };
        let next = |status| match status {
            SATISFIABLE => State::Satisfied,
            UNSATISFIABLE => State::Refuted,
            _ => State::Ready,
        };
        self.call(Self::BETWEEN_CLAUSES, solve, next)
            .map(|status| (status != 0).then_some(status == SATISFIABLE))
    }

    /// The model that the last solve found, for the variables from 1.
    pub fn read_model(&mut self, values: &mut [bool]) -> Result<(), OutOfMemory> {
        assert!(values.len() <= MAX_VARIABLES as usize);
        // SAFETY: the core has a model, and the shim writes only so many values.
        let read = |core| unsafe { covey_incremental_model(core, values.as_mut_ptr(), values.len()) };
        self.call(&[State::Satisfied], read, |_| State::Satisfied).map(drop)
    }

    /// Those of the last solve's assumptions that its refutation needed.
    pub fn failed(&mut self, assumptions: &[i32]) -> Result<Vec<i32>, OutOfMemory> {
        assert!(are_literals(assumptions));
        let mut failed = Vec::new();
        for &literal in assumptions {
            // SAFETY: the core has just refuted its assumptions, and the literal is in range.
            let ask = |core| unsafe { covey_incremental_failed(core, literal) };
            failed.extend((self.call(&[State::Refuted], ask, |_| State::Refuted)? != 0).then_some(literal));
        }
        Ok(failed)
    }

    /// The literals that unit propagation sets under these assumptions and not without. `None` for a conflict.
    pub fn propagate(&mut self, assumptions: &[i32]) -> Result<Option<Vec<i32>>, OutOfMemory> {
        assert!(are_literals(assumptions));
        let mut implied = None;
        let mut listener = Listener { longest: usize::MAX, learnt: &mut |all| implied = Some(all.to_vec()) };
        let listener = RawListener::new(&mut listener);
        // SAFETY: the core is live, the literals are in range, and the listener outlives the call.
        let propagate = |core| unsafe {
            covey_incremental_propagate(core, assumptions.as_ptr(), assumptions.len(), &listener)
        };
        self.call(Self::BETWEEN_CLAUSES, propagate, |_| State::Ready).map(|_| implied)
    }

    pub fn effort(&self) -> Effort {
        // SAFETY: the core is live, and the shim only reads counters.
        unsafe { covey_incremental_effort(self.core) }
    }
}

impl Drop for IncrementalCadical {
    /// A broken core is left where it is, since its destructor could crash.
    fn drop(&mut self) {
        if self.state == State::InClause {
            self.add(&[0]).ok();
        }
        if self.state != State::Broken {
            // SAFETY: the core is live and sound, and nothing uses it afterwards.
            unsafe { covey_cadical_delete(self.core) }
        }
    }
}
