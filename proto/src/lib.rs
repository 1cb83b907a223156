//! The messages of `covey.v1`, and their conversions to and from the types of `covey-core`.

mod convert;
mod saved;

pub use convert::{Malformed, digest, peer_key};

pub mod v1 {
    tonic::include_proto!("covey.v1");
}

/// The names of the totals that nodelets keep for every job, whatever its application.
pub mod counters {
    /// Tasks that came straight from another peer.
    pub const STEALS: &str = "steals";
    /// Gossiped items that came straight from another peer, and were new.
    pub const ITEMS_RECEIVED: &str = "itemsReceived";
    /// Items that workers started with, from the job's bank.
    pub const ITEMS_RECALLED: &str = "itemsRecalled";
}

/// Hub and nodelet must agree on this. It rises only for a change that older peers cannot ignore.
pub const PROTOCOL: u32 = 1;
/// Blobs travel in pieces of this size.
pub const CHUNK_BYTES: usize = 256 << 10;
/// The largest answer that a worker may give.
pub const MAX_ANSWER_BYTES: usize = 256 << 20;
