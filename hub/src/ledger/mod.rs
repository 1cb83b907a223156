//! What the hub must not forget: jobs' outcomes, and namespaces' rights to blobs.
//!
//! Keys start with the version of the format. `v1/outcomes/JOB` holds an [`Outcome`] as JSON, and
//! `v1/rights/NAMESPACE/DIGEST` is empty.

mod etcd;
mod journal;

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use covey_core::{Digest, JobId};
pub use etcd::{EtcdLedger, EtcdTls};
pub(crate) use journal::Journal;

use crate::Outcome;

const OUTCOMES: &str = "v1/outcomes/";
const RIGHTS: &str = "v1/rights/";

#[derive(Debug, thiserror::Error)]
pub enum LedgerError {
    #[error("another control plane has taken over the ledger")]
    Deposed,
    #[error("cannot reach the ledger: {0}")]
    Unavailable(String),
    #[error("the ledger's entry {0} is damaged, or a newer Covey wrote it")]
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

#[derive(Default)]
pub(crate) struct Recalled {
    pub outcomes: BTreeMap<JobId, Outcome>,
    pub rights: BTreeSet<(String, Digest)>,
}

pub(crate) async fn recall(ledger: &dyn Ledger) -> Result<Recalled, LedgerError> {
    let mut recalled = Recalled::default();
    for (key, value) in ledger.load().await? {
        let unreadable = || LedgerError::Unreadable(key.clone());
        if let Some(job) = key.strip_prefix(OUTCOMES) {
            recalled
                .outcomes
                .insert(JobId::new(job), serde_json::from_slice(&value).map_err(|_| unreadable())?);
        } else {
            let right = key.strip_prefix(RIGHTS).and_then(|rest| rest.split_once('/'));
            let (namespace, digest) = right.ok_or_else(unreadable)?;
            recalled.rights.insert((namespace.into(), digest.parse().map_err(|_| unreadable())?));
        }
    }
    Ok(recalled)
}
