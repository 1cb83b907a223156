//! Reading the whole ledger when a hub starts. A damaged entry is reported and dropped, with all that rests on it.

use std::collections::{BTreeMap, BTreeSet};

use covey_core::{Digest, JobId};
use covey_proto::v1::{SavedFlow, SavedHead, SavedJob, SavedUsage};
use covey_store::DAMAGE;
use prost::Message;

use super::{
    FLOWS, JOBS, Ledger, LedgerError, OUTCOMES, PIECES, PROOF_LOGS, RIGHTS, TOMBSTONES, USAGE, Writes,
    format::{self, Stored},
    journal::{BATCH_BYTES, BATCH_WRITES},
};
use crate::Outcome;

type Entries = BTreeMap<String, Vec<u8>>;

#[derive(Debug, Default)]
pub(crate) struct Recalled {
    pub jobs: BTreeMap<JobId, SavedJob>,
    pub proof_logs: BTreeMap<JobId, Vec<Digest>>,
    pub flows: BTreeMap<JobId, SavedFlow>,
    pub outcomes: BTreeMap<JobId, Outcome>,
    pub rights: BTreeSet<(String, Digest)>,
    pub usage: Option<SavedUsage>,
    /// The keys of each job's pieces.
    pub(super) pieces: BTreeMap<JobId, Vec<String>>,
    /// The same for the pages of its proof log.
    pub(super) pages: BTreeMap<JobId, BTreeSet<String>>,
    /// What an earlier hub had no time to delete, and what makes no sense.
    pub(super) stale_keys: Vec<String>,
}

pub(crate) async fn recall(ledger: &dyn Ledger) -> Result<Recalled, LedgerError> {
    let (mut entries, mut outdated, mut damaged) = (Entries::new(), Vec::new(), Vec::new());
    for (stored_key, stored) in ledger.load().await? {
        match format::open(&stored_key, &stored)? {
            Stored::Sound(key, value) => _ = entries.insert(key, value),
            Stored::Outdated(key, value) => outdated.push((stored_key, key, value)),
            Stored::Damaged => damaged.push(stored_key),
        }
    }
    let rewrites =
        outdated.iter().map(|(old, key, value)| [format::seal(key, Some(value)), (old.clone(), None)]);
    commit_all(ledger, rewrites.map(Vec::from)).await?;
    entries.extend(outdated.into_iter().map(|(_, key, value)| (key, value)));

    // A gap in a proof log would look like the fault of a peer, and a damaged key may be that of any job's page.
    let is_no_page = |key: &String| {
        [JOBS, PIECES, FLOWS, OUTCOMES, RIGHTS, USAGE].iter().any(|it| format::is_of_kind(key, it))
    };
    let (mut recalled, are_proof_logs_whole) = (Recalled::default(), damaged.iter().all(is_no_page));
    for (key, value) in &entries {
        if recalled.read(key, value, &entries, are_proof_logs_whole).is_none() {
            tracing::warn!(target: DAMAGE, "the ledger's entry {key} cannot be used, so its work is done again");
            recalled.stale_keys.push(key.clone());
        }
    }
    let named: BTreeSet<_> = recalled.pieces.values().flatten().collect();
    recalled
        .stale_keys
        .extend(entries.into_keys().filter(|key| key.starts_with(PIECES) && !named.contains(key)));
    for key in &damaged {
        tracing::warn!(target: DAMAGE, "the ledger's entry {key:?} is damaged, so its work is done again");
    }
    // The signs of damage go last, or a crash in between would leave a proof log with a gap, and no sign of it.
    let stale_keys = std::mem::take(&mut recalled.stale_keys).into_iter().map(|key| format::seal(&key, None));
    commit_all(ledger, stale_keys.chain(damaged.into_iter().map(|key| (key, None))).map(|write| vec![write]))
        .await?;
    Ok(recalled)
}

/// Commits the groups in order, and each of them whole.
async fn commit_all(
    ledger: &dyn Ledger,
    groups: impl Iterator<Item = Vec<(String, Option<Vec<u8>>)>>,
) -> Result<(), LedgerError> {
    let (mut writes, mut bytes, mut groups) = (Writes::new(), 0, groups.peekable());
    while let Some(group) = groups.next() {
        bytes += group.iter().flat_map(|(_, value)| value).map(Vec::len).sum::<usize>();
        writes.extend(group);
        if writes.len() >= BATCH_WRITES || bytes >= BATCH_BYTES || groups.peek().is_none() {
            ledger.commit(&std::mem::take(&mut writes)).await?;
            bytes = 0;
        }
    }
    Ok(())
}

impl Recalled {
    fn read(&mut self, key: &str, value: &[u8], entries: &Entries, are_proof_logs_whole: bool) -> Option<()> {
        if let Some(job) = key.strip_prefix(OUTCOMES) {
            self.outcomes.insert(JobId::new(job), serde_json::from_slice(value).ok()?);
        } else if let Some(job) = key.strip_prefix(FLOWS) {
            self.flows.insert(JobId::new(job), SavedFlow::decode(value).ok()?);
        } else if key == USAGE {
            self.usage = Some(SavedUsage::decode(value).ok()?);
        } else if let Some(right) = key.strip_prefix(RIGHTS) {
            let (namespace, digest) = right.split_once('/')?;
            self.rights.insert((namespace.into(), digest.parse().ok()?));
        } else if let Some(job) =
            key.strip_prefix(JOBS).filter(|job| !entries.contains_key(&format!("{OUTCOMES}{job}")))
        {
            let SavedHead { first, more } = SavedHead::decode(value).ok()?;
            let pieces =
                more.iter().map(|key| entries.get(key).map(Vec::as_slice)).collect::<Option<Vec<_>>>()?;
            let saved = SavedJob::decode(&[&first[..], &pieces.concat()].concat()[..]).ok();
            let mut saved = saved.filter(|it| are_proof_logs_whole || !it.keeps_proof_log)?;
            // Version 1 left out a generation that was the prepared input's digest.
            if saved.generation.is_empty() {
                saved.generation = saved.prepared.clone();
            }
            self.jobs.insert(JobId::new(job), saved);
            self.pieces.insert(JobId::new(job), more);
        } else if let Some(page) = key.strip_prefix(PROOF_LOGS) {
            self.read_page(key, page.rsplit_once('/')?.0.rsplit_once('/')?, value);
        } else if key.starts_with(JOBS) || key.starts_with(TOMBSTONES) {
            self.stale_keys.push(key.into());
        } else if !key.starts_with(PIECES) {
            return None;
        }
        Some(())
    }

    /// Keys come in order: the jobs first, and then the pages from the oldest.
    fn read_page(&mut self, key: &str, (job, generation): (&str, &str), digests: &[u8]) {
        let id = JobId::new(job);
        if self.jobs.get(&id).is_none_or(|job| hex::encode(&job.generation) != generation) {
            return self.stale_keys.push(key.into());
        }
        self.proof_logs
            .entry(id.clone())
            .or_default()
            .extend(digests.as_chunks().0.iter().copied().map(Digest));
        self.pages.entry(id).or_default().insert(key.into());
    }
}
