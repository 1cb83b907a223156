//! Kissat: the faster core, which solves once and takes no assumptions.

use std::ffi::{c_char, c_int, c_void};

use crate::{
    Formula, MAX_VARIABLES, Outcome, Port, SATISFIABLE, Setting, UNSATISFIABLE, load,
    port::{self, RawPort},
};

unsafe extern "C" {
    safe fn kissat_init() -> *mut c_void;
    fn kissat_release(solver: *mut c_void);
    fn kissat_set_option(solver: *mut c_void, name: *const c_char, value: c_int) -> c_int;
    fn kissat_get_option(solver: *mut c_void, name: *const c_char) -> c_int;
    fn kissat_options_has(name: *const c_char) -> *const c_void;
    fn kissat_reserve(solver: *mut c_void, variables: c_int);
    fn kissat_add(solver: *mut c_void, literal: c_int);
    fn kissat_value(solver: *mut c_void, literal: c_int) -> c_int;
    fn covey_kissat_solve(solver: *mut c_void, port: &RawPort) -> c_int;
}

pub fn is_kissat_option(name: &str) -> bool {
    // SAFETY: the name outlives the call, which only looks it up in a constant table.
    std::ffi::CString::new(name).is_ok_and(|name| !unsafe { kissat_options_has(name.as_ptr()) }.is_null())
}

pub struct Kissat {
    solver: *mut c_void,
    variables: i32,
    used: bool,
}

impl Kissat {
    /// Panics on a setting that Kissat does not have.
    pub fn new(formula: &impl Formula, settings: &[Setting]) -> Self {
        let (solver, variables) = (kissat_init(), formula.variables().min(MAX_VARIABLES) as i32);
        // SAFETY: the solver is live, the names are C strings, and `load` keeps literals in range.
        unsafe {
            for &(name, value) in settings {
                kissat_set_option(solver, name.as_ptr(), value);
                assert_eq!(kissat_get_option(solver, name.as_ptr()), value, "Kissat option {name:?}");
            }
            kissat_reserve(solver, variables);
            load(formula, variables as u32, |block| block.iter().for_each(|&each| kissat_add(solver, each)));
        }
        Self { solver, variables, used: false }
    }

    /// Panics if called twice. It borrows, so that an answer can be sent before memory is freed.
    pub fn solve(&mut self, port: &mut impl Port) -> Outcome {
        assert!(!std::mem::replace(&mut self.used, true), "Kissat solves only once");
        // SAFETY: the solver is live, and the shim drops its pointer to the port before it returns.
        match port::lend(port, |port| unsafe { covey_kissat_solve(self.solver, port) }) {
            SATISFIABLE => {
                // SAFETY: the solver has a model, and the variable is in range.
                let is_true = |variable| unsafe { kissat_value(self.solver, variable) } > 0;
                Outcome::Model((1..=self.variables).map(is_true).collect())
            }
            UNSATISFIABLE => Outcome::Refuted(Vec::new()),
            _ => Outcome::Stopped,
        }
    }
}

impl Drop for Kissat {
    fn drop(&mut self) {
        // SAFETY: the solver is live, and nothing uses it afterwards.
        unsafe { kissat_release(self.solver) }
    }
}
