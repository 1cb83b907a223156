//! Submitting a `SatJob` with its formula, following it, and downloading its result.

mod follow;
mod submit;

pub use self::{
    follow::{Deleted, Update, follow, result, snapshot},
    submit::{Connection, Inputs, Submitted},
};
