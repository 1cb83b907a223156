//! Sessions that reach the hub through other peers, as state machines with no clock and no network.
//!
//! In a large segment the hub promotes some peers to *forwarders*: dispatchers, and above those monitors. It then
//! *redirects* the other peers, whose sessions go on as packets over *trunks*: from a worker to a dispatcher, perhaps to
//! a monitor, and to the hub. A trunk's heartbeat stands for all the sessions that it carries.
//!
//! Packets are numbered, and sealed with a key that only their peer and the hub have. So a forwarder can neither read,
//! forge nor drop one unnoticed, and a session can move to another path without losing a message.
//!
//! [`Hierarchy`] decides the roles. [`Root`] is the hub's end of all redirected sessions, and [`Node`] is a peer's.

mod channel;
mod hierarchy;
mod keys;
mod node;
mod repeats;
mod root;
#[cfg(test)]
mod tests;
mod trunks;

use std::time::Duration;

pub use hierarchy::{Appointment, Hierarchy, Member, Order, Rules};
pub use keys::{is_valid_ticket, seal_result};
pub use node::Node;
pub use root::Root;
pub use trunks::{TrunkAction, TrunkId};

/// How often to call `tick` on a [`Node`] or a [`Root`].
pub const TICK: Duration = Duration::from_millis(500);
/// A peer checks its path from end to end this often, even if it has nothing to say.
const REFRESH: Duration = Duration::from_secs(300);
