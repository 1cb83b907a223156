//! What a solver's pointer points to. No error and no panic gets past it to the host.

use std::{
    cell::RefCell,
    ffi::{CString, c_char, c_int, c_void},
    panic::{self, AssertUnwindSafe},
    ptr,
    sync::{Once, atomic::AtomicBool},
};

use covey_solver::incremental::{Failure, Incremental, Limits, Listener};

pub type Terminate = extern "C" fn(*mut c_void) -> c_int;
pub type Learn = extern "C" fn(*mut c_void, *mut i32);

pub struct Handle {
    /// Any thread may set it, also during a search.
    pub is_interrupted: AtomicBool,
    session: RefCell<Session>,
}

pub struct Session {
    pub solver: Incremental,
    /// The clause that is being written.
    clause: Vec<i32>,
    pub assumptions: Vec<i32>,
    pub terminate: Option<(Terminate, *mut c_void)>,
    /// With the length of the longest clause that it wants.
    pub learn: Option<(Learn, *mut c_void, usize)>,
    error: Option<CString>,
    /// A clause is lost, or the solver is unsound, so no later answer could be trusted.
    is_broken: bool,
    /// What the host was last given a pointer to.
    pub trouble: Option<CString>,
    pub literals: Vec<i64>,
}

impl Handle {
    /// Null if the solver cannot be made.
    pub fn open(make: impl FnOnce() -> Result<Incremental, Failure>) -> *mut Self {
        // The library has its own copy of Rust's runtime, so this does not touch the host's hook.
        static SILENCE: Once = Once::new();
        SILENCE.call_once(|| panic::set_hook(Box::new(|_| {})));
        let Ok(Ok(solver)) = panic::catch_unwind(AssertUnwindSafe(make)) else { return ptr::null_mut() };
        let (clause, assumptions, terminate, learn, error, is_broken, trouble, literals) = Default::default();
        let session =
            Session { solver, clause, assumptions, terminate, learn, error, is_broken, trouble, literals };
        Box::into_raw(Box::new(Self { is_interrupted: false.into(), session: session.into() }))
    }

    pub fn close(self: Box<Self>) {
        panic::catch_unwind(AssertUnwindSafe(|| drop(self))).ok();
    }
}

/// Returns `None` for a null solver, inside one of the solver's callbacks, and after a failure, which is kept.
#[inline]
pub fn with<T>(handle: Option<&Handle>, act: impl FnOnce(&mut Session) -> Result<T, Failure>) -> Option<T> {
    let session = &mut *handle?.session.try_borrow_mut().ok().filter(|session| !session.is_broken)?;
    match panic::catch_unwind(AssertUnwindSafe(|| act(session))) {
        Ok(Ok(value)) => return Some(value),
        Ok(Err(failure)) => {
            session.is_broken |= !matches!(failure, Failure::NoLiteral(_));
            session.error = CString::new(failure.to_string()).ok();
        }
        Err(_) => {
            (session.is_broken, session.error) = (true, Some(c"the solver has met a bug of its own".into()))
        }
    }
    None
}

pub fn error(handle: Option<&Handle>) -> *const c_char {
    let error = handle.and_then(|it| Some(it.session.try_borrow().ok()?.error.as_ref()?.as_ptr()));
    error.unwrap_or(ptr::null())
}

impl Session {
    #[inline]
    pub fn add(&mut self, literal: i32) -> Result<(), Failure> {
        if literal != 0 {
            self.clause.push(literal);
            return Ok(());
        }
        let added = self.solver.add_clause(&self.clause);
        self.clause.clear();
        added.inspect_err(|_| self.is_broken = true)
    }

    /// Returns IPASIR's code. The assumptions are used up.
    pub fn solve(&mut self, limits: Limits) -> Result<c_int, Failure> {
        let (learn, mut clause) = (self.learn, Vec::new());
        let mut learnt = |literals: &[i32]| {
            clause.clear();
            clause.extend(literals.iter().chain(&[0]));
            learn.into_iter().for_each(|(learn, data, _)| learn(data, clause.as_mut_ptr()));
        };
        let listener = learn.map(|(.., longest)| Listener { longest, learnt: &mut learnt });
        let solved = self.solver.solve(&self.assumptions, limits, listener);
        self.assumptions.clear();
        self.error = None;
        Ok(solved?.map_or(0, |has_model| if has_model { 10 } else { 20 }))
    }
}
