//! The messages of `covey.v1`, and their conversions to and from the types of `covey-core`.

mod convert;
mod flow;
mod matchmaking;
mod module;
mod overlay;
mod saved;
mod usage;

use std::ops::RangeInclusive;

pub use convert::{Malformed, digest, peer_key};
pub use flow::{
    FILES_VERSION, INLINE_BYTES, MAX_STREAMED_TASK_BYTES, MAX_STREAMED_TASKS, PREFETCH_PATIENCE,
    RESULT_LOG_VERSION,
};
pub use overlay::method;
pub use usage::{AttemptTime, WorkerClock};

pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/covey.v1.rs"));
}

/// The names of the totals that nodelets keep for every job, whatever its application.
pub mod counters {
    /// Tasks that came from another peer.
    pub const STEALS: &str = "steals";
    /// Gossiped items that came from another peer, and were new.
    pub const ITEMS_RECEIVED: &str = "itemsReceived";
    /// Items that workers started with, from the job's bank.
    pub const ITEMS_RECALLED: &str = "itemsRecalled";
    /// The most threads that have worked on the job at once.
    pub const MOST_THREADS: &str = "mostThreads";
    /// The items that the job has kept when it started over.
    pub const ITEMS_SALVAGED: &str = "itemsSalvaged";
    /// The time that the hub took to check the job's proof log.
    pub const AUDIT_MILLIS: &str = "auditMillis";
    /// Those of the received items that came from another segment.
    pub const ITEMS_FROM_AFAR: &str = "itemsFromAfar";
    /// The job's messages between peers, by the way that they took.
    pub const BYTES_DIRECT: &str = "bytesDirect";
    pub const BYTES_RELAYED: &str = "bytesRelayed";
    pub const INPUT_BYTES_FROM_HUB: &str = "inputBytesFromHub";
}

/// Where a task that has GPUs finds the driver's libraries, and its programs.
pub const GPU_LIBRARIES: &str = "/covey/gpu/lib";
pub const GPU_PROGRAMS: &str = "/covey/gpu/bin";

/// The protocols that this release speaks. The newest rises only for a change that older peers cannot ignore.
pub const PROTOCOLS: RangeInclusive<u32> = 7..=7;
/// The header in which the hub names a session's protocol.
pub const PROTOCOL_HEADER: &str = "covey-protocol";
/// The release of Covey that this is, as answers record it.
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");
/// The most that a peer says of an operation.
pub const MAX_OUTPUT_BYTES: usize = 16 << 10;
/// Blobs travel in pieces of this size.
pub const CHUNK_BYTES: usize = 256 << 10;
/// The largest answer that a worker may give.
pub const MAX_ANSWER_BYTES: usize = 256 << 20;
/// A worker holds its auxiliary input in memory.
pub const MAX_AUXILIARY_BYTES: u64 = 1 << 30;
/// A job has at most one derived input of each kind, and the kinds are the numbers below this.
pub const DERIVED_KINDS: u32 = 4;
/// The increments of a job whose input grows are stored as derived inputs too, with the kinds that follow.
pub const MAX_INCREMENTS: u32 = 1024;
/// The most that one frame of a tunnel carries.
pub const MAX_RELAY_BYTES: usize = 16 << 10;
/// The longest name of a sensor.
pub const MAX_NAME_BYTES: usize = 128;
/// The application that runs the steps of flows.
pub const RUNNER: &str = "run";
/// The same for a step that runs one of Covey's own applications, and no code of a user's.
pub const BATCHER: &str = "batch";
/// The worker that is a `Module` whose code is WebAssembly.
pub const WASI_MODULE: &str = "wasi";
/// The platform of WebAssembly programs, which every peer has.
pub const WASI: &str = "wasi";
/// The file in which a step that searches leaves its `Results`.
pub const SEARCH_RESULTS: &str = ".covey/results";
/// How long a task that checkpoints has between its notice of an eviction and its end.
pub const GRACE: std::time::Duration = std::time::Duration::from_secs(10);
/// The environment variables that name a task's checkpoint folder, and the folder of its calls.
pub const CHECKPOINT_VARIABLE: &str = "COVEY_CHECKPOINT";
pub const CALLS_VARIABLE: &str = "COVEY_CALLS";
/// The names of a task's private object space, and of that of the task which started it.
pub const OWN_SPACE_VARIABLE: &str = "COVEY_OWN_SPACE";
pub const PARENT_SPACE_VARIABLE: &str = "COVEY_PARENT_SPACE";
/// Describes its sandbox to a worker that runs commands.
pub const SANDBOX_VARIABLE: &str = "COVEY_SANDBOX";
/// Tells a module to search, with "later", or else to print its result from [`SEARCH_RESULTS`].
pub const CONCLUDE_VARIABLE: &str = "COVEY_CONCLUDE";

/// The exit code of an application in a batch whose own check has refused its result.
pub const WRONG_RESULT_CODE: i32 = 3;

/// The newest protocol that both ends speak.
pub fn agree(ours: &RangeInclusive<u32>, theirs: &RangeInclusive<u32>) -> Option<u32> {
    Some(*ours.end().min(theirs.end())).filter(|newest| ours.contains(newest) && theirs.contains(newest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn either_end_may_be_the_newer_while_they_share_a_protocol() {
        assert_eq!(
            [1..=1, 1..=2, 3..=9, 4..=9].map(|theirs| agree(&(2..=3), &theirs)),
            [None, Some(2), Some(3), None]
        );
    }
}
