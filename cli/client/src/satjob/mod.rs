//! Submitting a `SatJob` with its formula, following it, and downloading its result.

mod follow;
mod incremental;
mod submit;

pub use self::{
    follow::{Deleted, Update, follow, result, snapshot},
    incremental::{Asked, Heard, IncrementalJob},
    submit::{Connection, Inputs, Submitted},
};
