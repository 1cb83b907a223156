//! What the hub must not forget. It may lag, but is always a consistent earlier state.
//!
//! | Key | Value |
//! |---|---|
//! | `v1/jobs/JOB` | A `SavedHead`, with the first piece of an unfinished job's `SavedJob` |
//! | `v1/pieces/JOB/...` | The other pieces, which the head names |
//! | `v1/trails/JOB/TOPIC/PAGE` | The digests of some blobs of the job's trail, end to end |
//! | `v1/flows/JOB` | A `SavedFlow`, which names the blobs of its book |
//! | `v1/outcomes/JOB` | An [`Outcome`], as JSON |
//! | `v1/rights/NAMESPACE/DIGEST` | Empty |
//! | `v1/tombstones/DIGEST` | Empty. The blob is being deleted |

mod etcd;
mod file;
mod journal;
mod replica;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use covey_core::{Digest, JobId};
use covey_proto::v1::{SavedFlow, SavedHead, SavedJob};
pub use file::FileLedger;
pub(crate) use journal::Journal;
use prost::Message;
pub use replica::{Campaign, EtcdTls, Replica};

use crate::Outcome;

const JOBS: &str = "v1/jobs/";
const PIECES: &str = "v1/pieces/";
const TRAILS: &str = "v1/trails/";
const FLOWS: &str = "v1/flows/";
const OUTCOMES: &str = "v1/outcomes/";
const RIGHTS: &str = "v1/rights/";
const TOMBSTONES: &str = "v1/tombstones/";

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
    pub jobs: BTreeMap<JobId, SavedJob>,
    pub trails: BTreeMap<JobId, Vec<Digest>>,
    pub flows: BTreeMap<JobId, SavedFlow>,
    pub outcomes: BTreeMap<JobId, Outcome>,
    pub rights: BTreeSet<(String, Digest)>,
    /// The keys of each job's pieces.
    pieces: BTreeMap<JobId, Vec<String>>,
    /// The same for the pages of its trail.
    pages: BTreeMap<JobId, BTreeSet<String>>,
    /// What an earlier hub had no time to delete.
    litter: Vec<String>,
}

pub(crate) async fn recall(ledger: &dyn Ledger) -> Result<Recalled, LedgerError> {
    let entries: BTreeMap<_, _> = ledger.load().await?.into_iter().collect();
    let mut recalled = Recalled::default();
    for (key, value) in &entries {
        recalled.read(key, value, &entries).ok_or_else(|| LedgerError::Unreadable(key.clone()))?;
    }
    let named: BTreeSet<_> = recalled.pieces.values().flatten().collect();
    recalled.litter.extend(entries.into_keys().filter(|key| key.starts_with(PIECES) && !named.contains(key)));
    Ok(recalled)
}

impl Recalled {
    fn read(&mut self, key: &str, value: &[u8], entries: &BTreeMap<String, Vec<u8>>) -> Option<()> {
        if let Some(job) = key.strip_prefix(OUTCOMES) {
            self.outcomes.insert(JobId::new(job), serde_json::from_slice(value).ok()?);
        } else if let Some(job) = key.strip_prefix(FLOWS) {
            self.flows.insert(JobId::new(job), SavedFlow::decode(value).ok()?);
        } else if let Some(right) = key.strip_prefix(RIGHTS) {
            let (namespace, digest) = right.split_once('/')?;
            self.rights.insert((namespace.into(), digest.parse().ok()?));
        } else if let Some(job) =
            key.strip_prefix(JOBS).filter(|job| !entries.contains_key(&format!("{OUTCOMES}{job}")))
        {
            let SavedHead { first, more } = SavedHead::decode(value).ok()?;
            let pieces =
                more.iter().map(|key| entries.get(key).map(Vec::as_slice)).collect::<Option<Vec<_>>>()?;
            self.jobs.insert(
                JobId::new(job),
                SavedJob::decode(&[&first[..], &pieces.concat()].concat()[..]).ok()?,
            );
            self.pieces.insert(JobId::new(job), more);
        } else if let Some(page) = key.strip_prefix(TRAILS) {
            self.read_page(key, page.rsplit_once('/')?.0.rsplit_once('/')?, value);
        } else if key.starts_with(JOBS) || key.starts_with(TOMBSTONES) {
            self.litter.push(key.into());
        } else if !key.starts_with(PIECES) {
            return None;
        }
        Some(())
    }

    /// Keys come in order: the jobs first, and then the pages from the oldest.
    fn read_page(&mut self, key: &str, (job, topic): (&str, &str), digests: &[u8]) {
        let id = JobId::new(job);
        if self.jobs.get(&id).is_none_or(|job| hex::encode(&job.topic) != topic) {
            return self.litter.push(key.into());
        }
        self.trails.entry(id.clone()).or_default().extend(digests.as_chunks().0.iter().copied().map(Digest));
        self.pages.entry(id).or_default().insert(key.into());
    }
}
