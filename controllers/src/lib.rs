//! The control plane: one reconciler for each kind of resource, and the [daemon] that runs them beside the hub.
//!
//! A reconciler works out a status in a pure function, and writes it only if it has changed.

mod aggregation;
mod authorizer;
mod bootstrap;
pub mod daemon;
mod gridjob;
mod group;
mod hub_info;
mod isolation;
mod lease;
mod lifetime;
mod operation;
mod peer;
mod rate_limit;
mod reason;
mod reconcilers;
mod registry;
mod roster;
mod satjob;
mod stager;
mod summary;
mod tokens;
mod usage;
mod waiting;
mod watch;
mod writer;

pub use bootstrap::{BootstrapError, load_roster};
pub use gridjob::summarise;
pub use isolation::{Problem, Unit};
pub use satjob::{MODEL_OUTSIDE_CUBES, SatApplication, SatVerdict};
pub use stager::AllowedHosts;
