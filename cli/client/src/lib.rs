//! The client of a grid. It prints nothing: the `covey` program and the dashboard show what it returns.
//!
//! A client talks to two servers. Kubernetes holds the resources and their statuses, and decides who may do what.
//! The hub's [portal] takes the files that a job needs, and gives its results.

mod access;
pub mod doctor;
pub mod drain;
mod error;
pub mod gridjob;
pub mod jobs;
mod kubeconfig;
pub mod modules;
pub mod overview;
pub mod portal;
pub mod satjob;
pub mod tokens;
mod transport;
pub mod usage;

pub use access::{Access, MIN_CONNECT_TIMEOUT};
pub use error::{describe, explain, hub_error};
