//! Submitting a `GridJob` with its files, and reading its results as they arrive.

pub mod bundle;
mod feed;
mod reader;
mod remote;
mod source;
mod space;
mod submit;

pub use self::{
    feed::Feed,
    reader::{Observer, Reader},
    remote::RemoteJob,
    source::{Outage, Source},
    space::SpaceContent,
    submit::Submitted,
};
