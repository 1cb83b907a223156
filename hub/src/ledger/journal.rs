//! The one writer of the ledger. It keeps writes in order, batches them, and outlasts outages.

use std::time::Duration;

use covey_core::{Digest, JobId};
use tokio::sync::{mpsc, oneshot};

use super::{Ledger, LedgerError, OUTCOMES, RIGHTS, Writes};
use crate::Outcome;

/// etcd takes 128 operations in a transaction.
const BATCH: usize = 100;
const RETRY: Duration = Duration::from_secs(1);

struct Entry {
    key: String,
    value: Option<Vec<u8>>,
    durable: oneshot::Sender<()>,
}

/// The queue holds at most an entry or two for each job, so it needs no bound of its own.
pub(crate) struct Journal(mpsc::UnboundedSender<Entry>);

impl Journal {
    pub fn start(ledger: Box<dyn Ledger>) -> Self {
        let (sender, entries) = mpsc::unbounded_channel();
        tokio::spawn(write_all(ledger, entries));
        Self(sender)
    }

    pub async fn deposed(&self) {
        self.0.closed().await;
    }

    pub fn record_outcome(
        &self,
        job: &JobId,
        outcome: &Outcome,
    ) -> impl Future<Output = Result<(), LedgerError>> + use<> {
        let value = serde_json::to_vec(outcome).expect("an outcome is plain data");
        self.write(format!("{OUTCOMES}{job}"), Some(value))
    }

    pub fn forget_outcome(&self, job: &JobId) {
        drop(self.write(format!("{OUTCOMES}{job}"), None));
    }

    pub async fn record_right(&self, namespace: &str, blob: Digest) -> Result<(), LedgerError> {
        self.write(format!("{RIGHTS}{namespace}/{blob}"), Some(Vec::new())).await
    }

    /// Queues the write at once. The future only waits for it to be durable.
    fn write(
        &self,
        key: String,
        value: Option<Vec<u8>>,
    ) -> impl Future<Output = Result<(), LedgerError>> + use<> {
        let (durable, confirmation) = oneshot::channel();
        self.0.send(Entry { key, value, durable }).ok();
        async { confirmation.await.map_err(|_| LedgerError::Deposed) }
    }
}

async fn write_all(ledger: Box<dyn Ledger>, mut entries: mpsc::UnboundedReceiver<Entry>) {
    let mut batch = Vec::new();
    while entries.recv_many(&mut batch, BATCH).await > 0 {
        let writes: Writes = batch.iter_mut().map(|entry| (entry.key.clone(), entry.value.take())).collect();
        while let Err(error) = ledger.commit(&writes).await {
            if matches!(error, LedgerError::Deposed) {
                return;
            }
            tracing::warn!(%error, "retrying a write to the ledger");
            tokio::time::sleep(RETRY).await;
        }
        for entry in batch.drain(..) {
            entry.durable.send(()).ok();
        }
    }
}
