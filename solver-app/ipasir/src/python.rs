//! The functions that only the Python package calls. They take and give whole arrays, since each call from Python is dear.
//!
//! One that gives literals returns a pointer to their number, which they follow, or null after an error.

use std::{
    ffi::{CStr, c_char, c_int},
    ptr, slice,
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use covey_solver::incremental::{Effort, Failure, Help, Incremental, Limits};

use crate::handle::{Handle, Session, with};

/// How often a search lets Python handle its signals.
const SIGNAL_PERIOD: Duration = Duration::from_millis(50);
/// Reading the clock at every poll would show in the time of easy calls.
const POLLS_FOR_CLOCK: u32 = 8;

/// # Safety
/// Unless `count` is 0, `start` must point to so many literals, which stay as they are for `'a`.
unsafe fn array<'a>(start: *const i32, count: usize) -> &'a [i32] {
    // SAFETY: the caller vouches for the literals.
    if count == 0 { &[] } else { unsafe { slice::from_raw_parts(start, count) } }
}

fn give(
    solver: Option<&Handle>,
    literals: impl FnOnce(&mut Session) -> Result<Vec<i32>, Failure>,
) -> *const i64 {
    let given = with(solver, |session| {
        let given = literals(session)?;
        session.literals.clear();
        session.literals.extend([given.len() as i64].into_iter().chain(given.into_iter().map(i64::from)));
        Ok(session.literals.as_ptr())
    });
    given.unwrap_or(ptr::null())
}

/// 0 threads, and a negative `grid`, leave those to the environment.
///
/// # Safety
/// `program` must be null, or a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn covey_open(
    threads: usize,
    grid: c_int,
    has_proof: bool,
    program: *const c_char,
) -> *mut Handle {
    let mut help = Help::from_environment();
    (help.threads, help.grid) =
        ((threads > 0).then_some(threads).or(help.threads), if grid < 0 { help.grid } else { grid > 0 });
    if !program.is_null() {
        // SAFETY: the caller vouches for the string.
        help.program = covey_platform::names::from_bytes(unsafe { CStr::from_ptr(program) }.to_bytes());
    }
    Handle::open(|| if has_proof { Incremental::with_proof() } else { Incremental::new(help) })
}

/// Takes clauses that each end with a 0. Returns the highest variable so far, or -1 after an error.
///
/// # Safety
/// As for [`array`].
#[unsafe(no_mangle)]
unsafe extern "C" fn covey_add(solver: Option<&Handle>, literals: *const i32, count: usize) -> i32 {
    // SAFETY: the caller vouches for the literals.
    let literals = unsafe { array(literals, count) };
    let added = with(solver, |session| {
        literals.iter().try_for_each(|literal| session.add(*literal))?;
        Ok(session.solver.largest_variable() as i32)
    });
    added.unwrap_or(-1)
}

/// # Safety
/// As for [`array`].
#[unsafe(no_mangle)]
unsafe extern "C" fn covey_prefer(solver: Option<&Handle>, literals: *const i32, count: usize) -> bool {
    // SAFETY: the caller vouches for the literals.
    let literals = unsafe { array(literals, count) };
    with(solver, |session| literals.iter().try_for_each(|literal| session.solver.prefer(*literal))).is_some()
}

/// A limit that is not above 0 is none.
#[repr(C)]
struct CallLimits {
    conflicts: i64,
    propagations: i64,
    seconds: f64,
    obeys_interrupt: bool,
    /// Runs Python's signal handlers. Any result but 0 stops the search.
    handle_signals: extern "C" fn() -> c_int,
}

/// Returns what `ipasir_solve` does, plus 1 if `covey_trouble` has something to say, or -1 after an error.
///
/// # Safety
/// As for [`array`].
#[unsafe(no_mangle)]
unsafe extern "C" fn covey_solve(
    solver: Option<&Handle>,
    assumptions: *const i32,
    count: usize,
    limits: &CallLimits,
) -> c_int {
    let (start, mut polls, mut handled) = (Instant::now(), 0u32, Duration::ZERO);
    let mut terminate = || {
        polls = polls.wrapping_add(1);
        let elapsed = if polls.is_multiple_of(POLLS_FOR_CLOCK) { start.elapsed() } else { Duration::ZERO };
        let is_due = elapsed >= handled + SIGNAL_PERIOD;
        handled = if is_due { elapsed } else { handled };
        (limits.obeys_interrupt && solver.is_some_and(|it| it.is_interrupted.load(Relaxed)))
            || (limits.seconds > 0.0 && elapsed.as_secs_f64() >= limits.seconds)
            || (is_due && (limits.handle_signals)() != 0)
    };
    let [conflicts, propagations] =
        [limits.conflicts, limits.propagations].map(|budget| (budget > 0).then_some(budget as u64));
    let solved = with(solver, |session| {
        // SAFETY: the caller vouches for the literals.
        session.assumptions.extend(unsafe { array(assumptions, count) });
        let code = session.solve(Limits { conflicts, propagations, terminate: Some(&mut terminate) })?;
        Ok(code + c_int::from(session.solver.has_trouble()))
    });
    solved.unwrap_or(-1)
}

#[unsafe(no_mangle)]
extern "C" fn covey_interrupt(solver: Option<&Handle>, is_interrupted: bool) {
    solver.iter().for_each(|solver| solver.is_interrupted.store(is_interrupted, Relaxed));
}

#[unsafe(no_mangle)]
extern "C" fn covey_model(solver: Option<&Handle>) -> *const i64 {
    give(solver, |Session { solver, .. }| {
        let literal = |variable| if solver.holds(variable) == Some(true) { variable } else { -variable };
        Ok((1..=solver.largest_variable() as i32).map(literal).collect())
    })
}

/// Gives each of these assumptions that the last refutation needed, once.
///
/// # Safety
/// As for [`array`].
#[unsafe(no_mangle)]
unsafe extern "C" fn covey_core(
    solver: Option<&Handle>,
    assumptions: *const i32,
    count: usize,
) -> *const i64 {
    // SAFETY: the caller vouches for the literals.
    give(solver, |session| session.solver.core(unsafe { array(assumptions, count) }))
}

/// Gives the implied literals, or only a 0 after a conflict.
///
/// # Safety
/// As for [`array`].
#[unsafe(no_mangle)]
unsafe extern "C" fn covey_propagate(
    solver: Option<&Handle>,
    assumptions: *const i32,
    count: usize,
) -> *const i64 {
    // SAFETY: the caller vouches for the literals.
    give(solver, |session| {
        Ok(session.solver.propagate(unsafe { array(assumptions, count) })?.unwrap_or(vec![0]))
    })
}

#[unsafe(no_mangle)]
extern "C" fn covey_proof(solver: Option<&Handle>) -> *const i64 {
    give(solver, |session| Ok(session.solver.proof().unwrap_or_default()))
}

#[unsafe(no_mangle)]
extern "C" fn covey_effort(solver: Option<&Handle>, effort: &mut Effort) -> bool {
    with(solver, |session| Ok(session.solver.effort())).map(|read| *effort = read).is_some()
}
