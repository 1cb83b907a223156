//! libcovey: the incremental solver for programs in other languages. The headers in `include/` describe its functions.
//!
//! A solver's pointer arrives as `Option<&Handle>`, which has the layout of a pointer that may be null.

mod handle;
mod python;

use std::{
    ffi::{CString, c_char, c_int, c_void},
    ptr,
};

use covey_solver::incremental::{Help, Incremental, Limits};

use crate::handle::{Handle, Learn, Terminate, with};

#[unsafe(no_mangle)]
extern "C" fn ipasir_signature() -> *const c_char {
    concat!("covey-", env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[unsafe(no_mangle)]
extern "C" fn ipasir_init() -> *mut Handle {
    Handle::open(|| Incremental::new(Help::from_environment()))
}

#[unsafe(no_mangle)]
extern "C" fn ipasir_release(solver: Option<Box<Handle>>) {
    solver.into_iter().for_each(Handle::close);
}

#[unsafe(no_mangle)]
extern "C" fn ipasir_add(solver: Option<&Handle>, literal: i32) {
    with(solver, |session| session.add(literal));
}

#[unsafe(no_mangle)]
extern "C" fn ipasir_assume(solver: Option<&Handle>, literal: i32) {
    with(solver, |session| {
        session.assumptions.push(literal);
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn ipasir_solve(solver: Option<&Handle>) -> c_int {
    let solved = with(solver, |session| {
        let mut terminate = session.terminate.map(|(terminate, data)| move || terminate(data) != 0);
        session.solve(Limits { terminate: terminate.as_mut().map(|it| it as _), ..Limits::default() })
    });
    solved.unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn ipasir_val(solver: Option<&Handle>, literal: i32) -> i32 {
    let holds = with(solver, |session| Ok(session.solver.holds(literal))).flatten();
    holds.map_or(0, |holds| if holds { literal } else { literal.wrapping_neg() })
}

#[unsafe(no_mangle)]
extern "C" fn ipasir_failed(solver: Option<&Handle>, literal: i32) -> c_int {
    // Where the core cannot be had, every assumption counts as needed, which is never wrong.
    with(solver, |session| session.solver.has_failed(literal))
        .is_none_or(|failed| failed == Some(true))
        .into()
}

#[unsafe(no_mangle)]
extern "C" fn ipasir_set_terminate(solver: Option<&Handle>, data: *mut c_void, terminate: Option<Terminate>) {
    with(solver, |session| {
        session.terminate = terminate.zip(Some(data));
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn ipasir_set_learn(
    solver: Option<&Handle>,
    data: *mut c_void,
    longest: c_int,
    learn: Option<Learn>,
) {
    with(solver, |session| {
        session.learn = learn.zip(longest.try_into().ok()).map(|(learn, longest)| (learn, data, longest));
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn covey_error(solver: Option<&Handle>) -> *const c_char {
    handle::error(solver)
}

#[unsafe(no_mangle)]
extern "C" fn covey_trouble(solver: Option<&Handle>) -> *const c_char {
    let trouble = with(solver, |session| {
        session.trouble = session.solver.take_trouble().and_then(|text| CString::new(text).ok());
        Ok(session.trouble.as_ref().map(|text| text.as_ptr()))
    });
    trouble.flatten().unwrap_or(ptr::null())
}
