use std::sync::{Arc, Mutex};

use super::*;

/// Remembers each transaction, so that a test can stop the world after any of them.
#[derive(Clone, Default)]
struct History(Arc<Mutex<Vec<Writes>>>);

#[async_trait]
impl Ledger for History {
    fn epoch(&self) -> u64 {
        1
    }

    async fn load(&self) -> Result<Vec<(String, Vec<u8>)>, LedgerError> {
        let latest: Writes = self.0.lock().unwrap().iter().flat_map(Clone::clone).collect();
        Ok(latest.into_iter().filter_map(|(key, value)| Some((key, value?))).collect())
    }

    async fn commit(&self, writes: &Writes) -> Result<(), LedgerError> {
        let bytes: usize =
            writes.iter().map(|(key, value)| key.len() + value.as_ref().map_or(0, Vec::len)).sum();
        assert!(writes.len() <= 128 && bytes < 1_500_000, "etcd would refuse this");
        self.0.lock().unwrap().push(writes.clone());
        Ok(())
    }
}

#[tokio::test]
async fn a_crash_after_any_transaction_leaves_a_whole_job_and_no_litter_for_long() {
    let (history, id) = (History::default(), JobId::new("job"));
    let journal = Journal::start(Box::new(history.clone()), &mut Recalled::default());
    let versions = [1, 2].map(|n| SavedJob { params: vec![n; 3 << 20].into(), ..SavedJob::default() });
    for job in &versions {
        journal.record_job(&id, job).await.unwrap();
    }
    journal.forget_job(&id);
    let rights = (0..=255).map(|n| journal.record_right("team", Digest([n; 32])));
    futures::future::try_join_all(rights).await.unwrap();

    let (transactions, mut seen) = (history.0.lock().unwrap().clone(), Vec::new());
    for count in 0..=transactions.len() {
        let crashed = History(Arc::new(transactions[..count].to_vec().into()));
        let mut recalled = recall(&crashed).await.unwrap();
        seen.push(
            recalled.jobs.get(&id).map(|job| versions.iter().position(|version| version == job).unwrap()),
        );

        let successor = Journal::start(Box::new(crashed.clone()), &mut recalled);
        successor.forget_job(&id);
        successor.record_right("team", Digest([0; 32])).await.unwrap();
        assert!(crashed.load().await.unwrap().iter().all(|(key, _)| key.starts_with(RIGHTS)));
    }
    seen.dedup();
    assert_eq!(seen, [None, Some(0), Some(1), None]);
}

#[tokio::test]
async fn a_file_ledger_keeps_its_entries_and_never_repeats_an_epoch() {
    let folder = tempfile::tempdir().unwrap();
    let open = || FileLedger::open(folder.path().join("ledger.json")).unwrap();
    open().commit(&[("key".into(), Some(vec![0, 255]))].into()).await.unwrap();
    let again = open();
    assert_eq!((again.epoch(), again.load().await.unwrap()), (2, vec![("key".into(), vec![0, 255])]));
}
