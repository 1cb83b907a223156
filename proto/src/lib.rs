//! The messages of `covey.v1`, and their conversions to and from the types of `covey-core`.

mod convert;
mod module;
mod overlay;
mod saved;

pub use convert::{Malformed, digest, peer_key};
pub use overlay::method;

pub mod v1 {
    tonic::include_proto!("covey.v1");
}

/// The names of the totals that nodelets keep for every job, whatever its application.
pub mod counters {
    /// Tasks that came from another peer.
    pub const STEALS: &str = "steals";
    /// Gossiped items that came from another peer, and were new.
    pub const ITEMS_RECEIVED: &str = "itemsReceived";
    /// Items that workers started with, from the job's bank.
    pub const ITEMS_RECALLED: &str = "itemsRecalled";
    /// Those of the received items that came from another segment.
    pub const ITEMS_FROM_AFAR: &str = "itemsFromAfar";
    /// The job's messages between peers, by the way that they took.
    pub const BYTES_DIRECT: &str = "bytesDirect";
    pub const BYTES_RELAYED: &str = "bytesRelayed";
    pub const INPUT_BYTES_FROM_HUB: &str = "inputBytesFromHub";
}

/// Hub and nodelet must agree on this. It rises only for a change that older peers cannot ignore.
pub const PROTOCOL: u32 = 1;
/// Blobs travel in pieces of this size.
pub const CHUNK_BYTES: usize = 256 << 10;
/// The largest answer that a worker may give.
pub const MAX_ANSWER_BYTES: usize = 256 << 20;
/// The most that one frame of a tunnel carries.
pub const MAX_RELAY_BYTES: usize = 16 << 10;
/// The longest name of a sensor.
pub const MAX_NAME_BYTES: usize = 128;
