use std::sync::{Arc, Mutex};

use covey_core::{Digest, JobId, damage};
use covey_proto::v1::{SavedFlow, SavedHead, SavedJob};
use prost::Message;

use super::*;
use crate::{Ending, Outcome};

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
async fn a_crash_after_any_transaction_leaves_a_whole_job_and_no_stale_keys_for_long() {
    let (history, id) = (History::default(), JobId::new("job"));
    let journal = Journal::start(Box::new(history.clone()), &mut Recalled::default(), &Default::default());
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

        let successor = Journal::start(Box::new(crashed.clone()), &mut recalled, &Default::default());
        successor.forget_job(&id);
        successor.record_right("team", Digest([0; 32])).await.unwrap();
        assert!(crashed.load().await.unwrap().iter().all(|(key, _)| key.contains(RIGHTS)));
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

/// A ledger with every kind of entry, and a proof log of two pages.
async fn full_ledger() -> Writes {
    let (history, generation) = (History::default(), Digest([5; 32]));
    let journal = Journal::start(Box::new(history.clone()), &mut Recalled::default(), &Default::default());
    let proving =
        SavedJob { generation: generation.0.to_vec().into(), keeps_proof_log: true, ..SavedJob::default() };
    let ending = Ending::Succeeded { verdict: "SAT".into(), result: generation, snapshot: None };
    let blobs = Vec::from_iter((0..300).map(|n: u32| Digest::of(&n.to_le_bytes())));
    let writes = [
        journal.record_job(
            &JobId::new("plain"),
            &SavedJob { params: vec![3; 40].into(), ..SavedJob::default() },
        ),
        journal.record_job(&JobId::new("proving"), &proving),
        journal.record_proof_log(&JobId::new("proving"), generation, &blobs[..256]),
        journal.record_proof_log(&JobId::new("proving"), generation, &blobs),
        journal.record_flow(&JobId::new("sweep"), &SavedFlow { running_millis: 9, ..SavedFlow::default() }),
        journal.record_outcome(
            &JobId::new("done"),
            &Outcome { input: generation, ending, progress: Default::default(), remark: String::new() },
        ),
        journal.record_right("team", generation),
    ];
    futures::future::try_join_all(writes).await.unwrap();
    history.load().await.unwrap().into_iter().map(|(key, value)| (key, Some(value))).collect()
}

fn holding(entries: Writes) -> History {
    History(Arc::new(vec![entries].into()))
}

#[tokio::test]
async fn damage_to_an_entry_drops_what_rests_on_it_and_changes_nothing_else() {
    fn is_within<V: PartialEq>(some: &BTreeMap<JobId, V>, all: &BTreeMap<JobId, V>) -> bool {
        some.iter().all(|(id, value)| all.get(id) == Some(value))
    }
    let whole = full_ledger().await;
    let sound = recall(&holding(whole.clone())).await.unwrap();
    for seed in 0..4000 {
        let mut entries = whole.clone();
        let key = whole.keys().nth(seed as usize % whole.len()).unwrap();
        let value = entries.remove(key).flatten().unwrap();
        match seed % 3 {
            0 => entries.insert(String::from_utf8_lossy(&damage(key.as_bytes(), seed)).into(), Some(value)),
            _ => entries.insert(key.clone(), Some(damage(&value, seed))),
        };
        let ledger = holding(entries);
        // The second hub finds what the first has left.
        for read in [recall(&ledger).await.unwrap(), recall(&ledger).await.unwrap()] {
            assert!(
                is_within(&read.jobs, &sound.jobs) && is_within(&read.flows, &sound.flows),
                "seed {seed}"
            );
            assert!(is_within(&read.outcomes, &sound.outcomes) && read.rights.is_subset(&sound.rights));
            assert!(
                read.jobs.keys().all(|id| read.proof_logs.get(id) == sound.proof_logs.get(id)),
                "seed {seed}"
            );
            assert!(read.jobs.len() + read.flows.len() + read.outcomes.len() + read.rights.len() >= 3);
        }
    }
}

#[tokio::test]
async fn version_1_is_rewritten_and_a_later_version_is_refused() {
    let prepared = bytes::Bytes::from(vec![4; 32]);
    let job = SavedJob { prepared: prepared.clone(), ..SavedJob::default() };
    let (bytes, piece) = (job.encode_to_vec(), String::from("v1/pieces/job/1-0"));
    let head = SavedHead { first: bytes[..9].to_vec().into(), more: vec![piece.clone()] };
    let ledger = holding(
        [("v1/jobs/job".into(), Some(head.encode_to_vec())), (piece, Some(bytes[9..].into()))].into(),
    );
    for _ in 0..2 {
        assert_eq!(
            recall(&ledger).await.unwrap().jobs[&JobId::new("job")],
            SavedJob { generation: prepared.clone(), ..job.clone() }
        );
        assert!(ledger.load().await.unwrap().iter().all(|(key, _)| key.starts_with("v2/")));
    }
    let later =
        holding([("v3/jobs/job".into(), Some(blake3::hash(b"v3/jobs/job\0").as_bytes().into()))].into());
    assert!(matches!(recall(&later).await, Err(LedgerError::Unreadable(_))));
}
