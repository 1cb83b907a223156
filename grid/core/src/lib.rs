//! Covey's protocols as pure state machines.
//!
//! Nothing here reads a clock, draws entropy or touches the network. Input arrives through
//! `handle_*` methods, output leaves through `poll_*` methods, and time and seeds are passed in.

pub mod aggregation;
mod bank;
pub mod cast;
mod damage;
pub mod gossip;
mod ids;
mod input;
mod interval;
pub mod isolation;
pub mod links;
pub mod matchmaking;
mod outbox;
pub mod owner;
pub mod pool;
pub mod quantity;
mod ranges;
mod resources;
pub mod scheduler;
mod seen;
pub mod segments;
pub mod space;
mod spectra;
pub mod swarm;
pub mod tally;
mod task;
pub mod topology;
mod totals;
pub mod tracker;
mod view;

pub use bank::Bank;
pub use damage::damage;
pub use ids::{BadDigest, Digest, JobId, PeerKey, SpectrumId};
pub use input::Input;
pub use interval::Interval;
pub use outbox::Outbox;
pub use ranges::Ranges;
pub use resources::Resources;
pub use spectra::SavedSpectrum;
pub use task::{Holding, Task, TaskId, Update};
pub use totals::Totals;
pub use view::{Neighbour, Role, Side, View, ViewChange};

/// A point on the driver's monotonic clock, as the time since that clock started.
pub type Moment = std::time::Duration;
