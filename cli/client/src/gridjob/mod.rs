//! Submitting a `GridJob` with its files, and reading its results as they arrive.

pub mod bundle;
mod reader;
mod remote;
mod source;
mod submit;

pub use self::{
    reader::{Observer, Reader},
    remote::RemoteJob,
    source::{Outage, Source},
    submit::Submitted,
};
