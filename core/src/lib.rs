//! Covey's protocols as pure state machines.
//!
//! Nothing here reads a clock, draws entropy or touches the network. Input arrives through
//! `handle_*` methods, output leaves through `poll_*` methods, and time and seeds are passed in.

pub mod allot;
pub mod gossip;
mod ids;
mod interval;
pub mod pool;
mod spectra;
mod task;
pub mod tracker;

pub use ids::{BadDigest, Digest, JobId, PeerKey, SpectrumId};
pub use interval::Interval;
pub use task::{Holding, Task, TaskId, Update};

/// A point on the driver's monotonic clock, as the time since that clock started.
pub type Moment = std::time::Duration;
