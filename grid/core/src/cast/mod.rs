//! Groupcast among a job's peers: [`ordered`] through the hub, and [`bimodal`] from peer to peer.

pub mod bimodal;
pub mod ordered;

/// The largest message of either kind.
pub const MAX_BYTES: usize = 64 << 10;
