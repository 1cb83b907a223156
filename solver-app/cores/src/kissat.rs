//! Kissat: the faster core. Its proof lacks some hints, and it does not keep a cube's variables from being eliminated.

use std::{
    ffi::{c_char, c_int, c_uint, c_void},
    ptr, slice,
};

use crate::{
    Formula, MAX_VARIABLES, Outcome, Port, SATISFIABLE, Setting, UNSATISFIABLE,
    drat::{Drat, LentDrat, RawDrat},
    load,
    port::{self, RawPort},
};

unsafe extern "C" {
    safe fn kissat_init() -> *mut c_void;
    fn kissat_set_option(solver: *mut c_void, name: *const c_char, value: c_int) -> c_int;
    fn kissat_get_option(solver: *mut c_void, name: *const c_char) -> c_int;
    fn kissat_options_has(name: *const c_char) -> *const c_void;
    fn kissat_reserve(solver: *mut c_void, variables: c_int);
    fn kissat_value(solver: *mut c_void, literal: c_int) -> c_int;
    fn covey_kissat_open(solver: *mut c_void, last_shared: c_uint);
    fn covey_kissat_trace(solver: *mut c_void, drat: RawDrat);
    fn covey_kissat_add(solver: *mut c_void, literals: *const c_int, count: usize);
    fn covey_kissat_finish_loading(solver: *mut c_void, variables: c_uint);
    fn covey_kissat_delete(solver: *mut c_void);
    fn covey_kissat_solve(
        solver: *mut c_void,
        cube: *const c_int,
        size: usize,
        is_new_cube: bool,
        port: &RawPort,
    ) -> c_int;
    fn covey_kissat_failed(solver: *mut c_void, size: &mut usize) -> *const c_int;
    fn covey_kissat_split_variable(
        solver: *mut c_void,
        cube: *const c_int,
        size: usize,
        last: c_int,
    ) -> c_int;
    fn covey_kissat_dump_formula(solver: *mut c_void, sink: &RawSink) -> c_uint;
    fn covey_kissat_dump_removed(solver: *mut c_void, sink: &RawSink);
    fn covey_kissat_dump_learnt(solver: *mut c_void, sink: &RawSink) -> u64;
    fn covey_kissat_dump_phases(solver: *mut c_void, sink: &RawSink);
    fn covey_kissat_adopt_phases(solver: *mut c_void, phases: *const c_int, count: usize, reductions: u64);
    fn covey_kissat_adopt_lemma(solver: *mut c_void, literals: *const c_int, size: c_uint, glue: c_uint);
}

/// Mirrors `covey_sink` in shim/dump.c.
#[repr(C)]
struct RawSink {
    context: *mut c_void,
    put: unsafe extern "C" fn(*mut c_void, *const c_int, usize, c_uint),
}

/// Lends `take` to C for the length of `call`. It gets each clause with its glue.
fn lend_sink<F: FnMut(&[i32], u32), T>(mut take: F, call: impl FnOnce(&RawSink) -> T) -> T {
    unsafe extern "C" fn put<F: FnMut(&[i32], u32)>(
        context: *mut c_void,
        literals: *const c_int,
        size: usize,
        glue: c_uint,
    ) {
        // SAFETY: `context` is the closure that `lend_sink` holds, and the shim passes `size` literals.
        unsafe {
            (*context.cast::<F>())(if size == 0 { &[] } else { slice::from_raw_parts(literals, size) }, glue)
        }
    }
    call(&RawSink { context: ptr::from_mut(&mut take).cast(), put: put::<F> })
}

pub fn is_kissat_option(name: &str) -> bool {
    // SAFETY: the name outlives the call, which only looks it up in a constant table.
    std::ffi::CString::new(name).is_ok_and(|name| !unsafe { kissat_options_has(name.as_ptr()) }.is_null())
}

/// What one Kissat has learnt, for another on a formula with the same variables.
#[derive(Default)]
pub struct Experience {
    /// Each clause as its glue, its size and its literals.
    lemmas: Vec<i32>,
    phases: Vec<i32>,
    reductions: u64,
}

impl Experience {
    pub fn lemmas(&self) -> impl Iterator<Item = &[i32]> {
        self.lemmas_with_glue().map(|(lemma, _)| lemma)
    }

    fn lemmas_with_glue(&self) -> impl Iterator<Item = (&[i32], c_uint)> {
        let mut rest = &self.lemmas[..];
        std::iter::from_fn(move || {
            let &[glue, size] = rest.split_off(..2)? else { return None };
            Some((rest.split_off(..size as usize)?, glue as c_uint))
        })
    }
}

pub struct Kissat<'a> {
    solver: *mut c_void,
    variables: u32,
    /// The cube of the last solve.
    cube: Vec<i32>,
    has_model: bool,
    _drat: Option<LentDrat<'a>>,
}

impl<'a> Kissat<'a> {
    /// Panics on a setting that Kissat does not have.
    pub fn new(formula: &dyn Formula, settings: &[Setting]) -> Self {
        Self::load(formula, settings, formula.variables(), None)
    }

    /// The settings must turn `factor` off, and should turn `jumpreasons` off.
    pub fn traced(formula: &dyn Formula, settings: &[Setting], drat: Box<dyn Drat + 'a>) -> Self {
        Self::load(formula, settings, formula.variables(), Some(drat))
    }

    /// This core also exports and imports clauses over the variables that it adds, which it numbers after the
    /// formula's. Those are sound only for cores that started from its [simplified formula](Self::read_clauses).
    pub fn sharing_added_variables(formula: &dyn Formula, settings: &[Setting]) -> Self {
        Self::load(formula, settings, MAX_VARIABLES, None)
    }

    fn load(
        formula: &dyn Formula,
        settings: &[Setting],
        last_shared: u32,
        drat: Option<Box<dyn Drat + 'a>>,
    ) -> Self {
        let (_drat, raw) = drat.map(LentDrat::new).unzip();
        let (solver, variables) = (kissat_init(), formula.variables().min(MAX_VARIABLES));
        let mut core = Self { solver, variables, cube: Vec::new(), has_model: false, _drat };
        core.set(settings);
        // SAFETY: the solver is live, the receiver of its proof outlives it, and `load` keeps literals in range.
        unsafe {
            covey_kissat_open(solver, last_shared);
            raw.into_iter().for_each(|raw| covey_kissat_trace(solver, raw));
            kissat_reserve(solver, formula.occurring().min(variables) as c_int);
            load(formula, variables, |block| covey_kissat_add(solver, block.as_ptr(), block.len()));
            covey_kissat_finish_loading(solver, variables);
        }
        core
    }

    /// Panics on a setting that Kissat does not have. Between two solves, change only efforts and intervals.
    pub fn set(&mut self, settings: &[Setting]) {
        for &(name, value) in settings {
            // SAFETY: the solver is live, and the name is a C string.
            let set = unsafe {
                kissat_set_option(self.solver, name.as_ptr(), value);
                kissat_get_option(self.solver, name.as_ptr())
            };
            assert_eq!(set, value, "Kissat option {name:?}");
        }
    }

    /// Searches, or goes on searching, within a cube. A model is one of the formula, but may lie outside the cube.
    /// Panics if a model has been found before.
    pub fn solve(&mut self, cube: &[i32], port: &mut impl Port) -> Outcome {
        assert!(
            !self.has_model
                && cube.iter().all(|literal| (1..=MAX_VARIABLES).contains(&literal.unsigned_abs()))
        );
        let (solver, is_new) = (self.solver, std::mem::replace(&mut self.cube, cube.into()) != cube);
        // SAFETY: the solver is live, and the shim drops its pointers to the cube and the port before it returns.
        match port::lend(port, |port| unsafe {
            covey_kissat_solve(solver, cube.as_ptr(), cube.len(), is_new, port)
        }) {
            SATISFIABLE => {
                self.has_model = true;
                // SAFETY: the solver has a model, and the variable is in range.
                let is_true = |variable| unsafe { kissat_value(solver, variable) } > 0;
                Outcome::Model((1..=self.variables as i32).map(is_true).collect())
            }
            UNSATISFIABLE => {
                let mut size = 0;
                // SAFETY: the solver is live, and the shim returns `size` literals that last until the next solve.
                let failed = unsafe { covey_kissat_failed(solver, &mut size) };
                // SAFETY: as above. The pointer is null only if there are none.
                Outcome::Refuted(if size == 0 {
                    Vec::new()
                } else {
                    unsafe { slice::from_raw_parts(failed, size) }.into()
                })
            }
            _ => Outcome::Stopped,
        }
    }

    /// The most active variable up to `last` that the cube of the last solve leaves open.
    pub fn split_variable(&mut self, last: u32) -> Option<i32> {
        let cube = &self.cube;
        // SAFETY: the solver is live, and the shim only compares the cube's literals.
        let variable =
            unsafe { covey_kissat_split_variable(self.solver, cube.as_ptr(), cube.len(), last as c_int) };
        (variable != 0).then_some(variable)
    }

    /// Hands over the formula as it has been simplified so far, and returns its highest variable.
    /// Every model of the loaded formula satisfies it, with the right values for any added variables.
    pub fn read_clauses(&self, mut take: impl FnMut(&[i32])) -> u32 {
        // SAFETY: the solver is live, and is not searching.
        lend_sink(|clause, _| take(clause), |sink| unsafe { covey_kissat_dump_formula(self.solver, sink) })
    }

    /// Hands over the way back from a model of [`Self::read_clauses`] to one of the loaded formula: go through
    /// these clauses from the last, and make the first literal of each false one true.
    pub fn read_removed(&self, mut take: impl FnMut(&[i32])) {
        // SAFETY: the solver is live, and is not searching.
        lend_sink(|clause, _| take(clause), |sink| unsafe { covey_kissat_dump_removed(self.solver, sink) });
    }

    /// Leaves out the clauses that have a variable above `last`.
    pub fn experience(&self, last: u32) -> Experience {
        let (mut lemmas, mut phases) = (Vec::new(), Vec::new());
        let keep = |clause: &[i32], glue| {
            if clause.iter().all(|literal| literal.unsigned_abs() <= last) {
                lemmas.extend([glue as i32, clause.len() as i32].iter().chain(clause));
            }
        };
        // SAFETY: the solver is live, and is not searching.
        let reductions = lend_sink(keep, |sink| unsafe { covey_kissat_dump_learnt(self.solver, sink) });
        // SAFETY: as above.
        lend_sink(
            |unit, _| phases.extend(unit),
            |sink| unsafe { covey_kissat_dump_phases(self.solver, sink) },
        );
        Experience { lemmas, phases, reductions }
    }

    /// Call it before the first solve.
    pub fn adopt(&mut self, experience @ Experience { phases, reductions, .. }: &Experience) {
        for (clause, glue) in experience.lemmas_with_glue() {
            // SAFETY: the solver is live, and the clause came from a core, so its variables are distinct.
            unsafe { covey_kissat_adopt_lemma(self.solver, clause.as_ptr(), clause.len() as c_uint, glue) };
        }
        // SAFETY: the solver is live, and the shim skips variables that it does not have.
        unsafe { covey_kissat_adopt_phases(self.solver, phases.as_ptr(), phases.len(), *reductions) };
    }
}

impl Drop for Kissat<'_> {
    fn drop(&mut self) {
        // SAFETY: the solver is live, and nothing uses it afterwards.
        unsafe { covey_kissat_delete(self.solver) }
    }
}
