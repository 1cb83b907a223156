//! CaDiCaL: takes a cube as assumptions, and keeps what it learnt for the next cube.

use std::ffi::{c_char, c_int, c_void};

use crate::{
    Formula, MAX_VARIABLES, Outcome, Port, SATISFIABLE, Setting, UNSATISFIABLE, load,
    port::{self, RawPort},
    trace::{Lent, RawTrace, Trace},
};

unsafe extern "C" {
    safe fn covey_cadical_new() -> *mut c_void;
    pub(crate) fn covey_cadical_delete(core: *mut c_void);
    pub(crate) fn covey_cadical_set(core: *mut c_void, option: *const c_char, value: c_int) -> bool;
    pub(crate) fn covey_cadical_trace(core: *mut c_void, trace: RawTrace, clauses: i64);
    fn covey_cadical_reserve(core: *mut c_void, variables: c_int);
    fn covey_cadical_add(core: *mut c_void, literals: *const c_int, count: usize);
    fn covey_cadical_connect(core: *mut c_void);
    fn covey_cadical_solve(core: *mut c_void, cube: *const c_int, size: usize, port: &RawPort) -> c_int;
    fn covey_cadical_is_true(core: *mut c_void, variable: c_int) -> bool;
    fn covey_cadical_failed(core: *mut c_void, literal: c_int) -> bool;
    fn covey_cadical_split_variable(core: *mut c_void, cube: *const c_int, size: usize) -> c_int;
}

pub struct Cadical<'a> {
    core: *mut c_void,
    variables: u32,
    _trace: Option<Lent<'a>>,
}

impl<'a> Cadical<'a> {
    /// Panics on a setting that CaDiCaL does not have.
    pub fn new(formula: &impl Formula, settings: &[Setting]) -> Self {
        Self::traced(formula, settings, None)
    }

    /// The settings must not turn on a technique that adds variables.
    pub fn traced(formula: &impl Formula, settings: &[Setting], trace: Option<Box<dyn Trace + 'a>>) -> Self {
        let (_trace, raw) = trace.map(Lent::new).unzip();
        let (core, variables) = (covey_cadical_new(), formula.variables().min(MAX_VARIABLES));
        // SAFETY: the core is live, the trace outlives it, the names are C strings, and `load` keeps literals in range.
        unsafe {
            for &(name, value) in settings {
                assert!(covey_cadical_set(core, name.as_ptr(), value), "CaDiCaL option {name:?}");
            }
            if let Some(raw) = raw {
                let mut clauses = 0;
                formula.read(&mut |block| clauses += block.iter().filter(|literal| **literal == 0).count());
                covey_cadical_trace(core, raw, clauses as i64);
            }
            covey_cadical_reserve(core, variables as c_int);
            load(formula, variables, |block| covey_cadical_add(core, block.as_ptr(), block.len()));
            covey_cadical_connect(core);
        }
        Self { core, variables, _trace }
    }

    /// Panics if the cube names a variable that the formula lacks.
    pub fn solve(&mut self, cube: &[i32], port: &mut impl Port) -> Outcome {
        assert!(cube.iter().all(|literal| (1..=self.variables).contains(&literal.unsigned_abs())));
        let core = self.core;
        // SAFETY: the core is live, the cube is in range, and the shim drops its pointer to the port.
        match port::lend(port, |port| unsafe { covey_cadical_solve(core, cube.as_ptr(), cube.len(), port) }) {
            SATISFIABLE => {
                // SAFETY: the core has a model, and the variable is in range.
                let is_true = |variable| unsafe { covey_cadical_is_true(core, variable) };
                Outcome::Model((1..=self.variables as i32).map(is_true).collect())
            }
            UNSATISFIABLE => {
                // SAFETY: the core has just refuted these assumptions.
                let failed = |literal: &i32| unsafe { covey_cadical_failed(core, *literal) };
                Outcome::Refuted(cube.iter().copied().filter(failed).collect())
            }
            _ => Outcome::Stopped,
        }
    }

    /// The most active variable that the cube leaves open.
    pub fn split_variable(&mut self, cube: &[i32]) -> Option<i32> {
        // SAFETY: the core is live, and the shim only compares the cube's literals.
        let variable = unsafe { covey_cadical_split_variable(self.core, cube.as_ptr(), cube.len()) };
        (variable != 0).then_some(variable)
    }
}

impl Drop for Cadical<'_> {
    fn drop(&mut self) {
        // SAFETY: the core is live, and nothing uses it afterwards.
        unsafe { covey_cadical_delete(self.core) }
    }
}
