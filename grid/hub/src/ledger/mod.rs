//! What the hub must not forget. It may lag, but is always a consistent earlier state.
//!
//! [`format`] adds the version to each key, and a checksum to each value.
//!
//! | Key | Value |
//! |---|---|
//! | `jobs/JOB` | A `SavedHead`, with the first piece of an unfinished job's `SavedJob` |
//! | `pieces/JOB/...` | The other pieces, which the head names |
//! | `trails/JOB/GENERATION/PAGE` | The digests of some blobs of the job's proof log, end to end |
//! | `flows/JOB` | A `SavedFlow`, which names the blobs of its result log |
//! | `outcomes/JOB` | An `Outcome`, as JSON |
//! | `rights/NAMESPACE/DIGEST` | Empty |
//! | `tombstones/DIGEST` | Empty. The blob is being deleted |
//! | `usage` | A `SavedUsage` |

mod etcd;
mod file;
mod format;
mod journal;
mod members;
mod recall;
mod replica;
#[cfg(test)]
mod tests;
mod upkeep;

use std::collections::BTreeMap;

use async_trait::async_trait;
pub use file::FileLedger;
pub(crate) use journal::Journal;
pub use members::{EtcdTls, Members};
pub(crate) use recall::{Recalled, recall};
pub use replica::{Campaign, Replica};
pub use upkeep::{keep_within_quota, reclaim_if_full};

const JOBS: &str = "jobs/";
const PIECES: &str = "pieces/";
const PROOF_LOGS: &str = "trails/";
const FLOWS: &str = "flows/";
const OUTCOMES: &str = "outcomes/";
const RIGHTS: &str = "rights/";
const USAGE: &str = "usage";
const TOMBSTONES: &str = "tombstones/";

#[derive(Debug, thiserror::Error)]
pub enum LedgerError {
    #[error("another control plane has taken over the ledger")]
    Deposed,
    #[error("cannot reach the ledger: {0}")]
    Unavailable(String),
    #[error("the ledger's entry {0} is from a newer Covey: upgrade")]
    Unreadable(String),
}

/// New values by key. `None` deletes.
pub type Writes = BTreeMap<String, Option<Vec<u8>>>;

#[async_trait]
pub trait Ledger: Send + Sync {
    /// Higher than that of every hub that had this ledger before.
    fn epoch(&self) -> u64;
    async fn load(&self) -> Result<Vec<(String, Vec<u8>)>, LedgerError>;
    /// Makes all the writes durable, or none.
    async fn commit(&self, writes: &Writes) -> Result<(), LedgerError>;
}

/// For a hub that lives no longer than its one job.
pub struct NoLedger;

#[async_trait]
impl Ledger for NoLedger {
    fn epoch(&self) -> u64 {
        1
    }

    async fn load(&self) -> Result<Vec<(String, Vec<u8>)>, LedgerError> {
        Ok(Vec::new())
    }

    async fn commit(&self, _: &Writes) -> Result<(), LedgerError> {
        Ok(())
    }
}
