//! What etcd is to the hub: a store that refuses a deposed leader. It can be slow, fail, and damage entries.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use async_trait::async_trait;
use covey_core::Moment;
use covey_hub::{Ledger, LedgerError};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::runtime::{now, up_to};

#[derive(Clone, Default)]
pub(crate) struct LedgerStore(Arc<Mutex<Entries>>);

#[derive(Default)]
struct Entries {
    values: BTreeMap<String, Vec<u8>>,
    epoch: u64,
    /// The most that a request takes on its way in, and again on its way out.
    longest_wait: Duration,
    down_until: Moment,
}

impl LedgerStore {
    /// Deposes the leader. The new one's requests go nowhere once `life` is cancelled.
    pub fn take_over(&self, life: CancellationToken) -> Term {
        let mut entries = self.entries();
        entries.epoch += 1;
        Term { store: self.clone(), epoch: entries.epoch, life }
    }

    pub fn set_longest_wait(&self, wait: Duration) {
        self.entries().longest_wait = wait;
    }

    pub fn fail(&self, until: Moment) {
        self.entries().down_until = until;
    }

    /// Flips, cuts or deletes bytes of one entry, and returns its key. Longer entries are hit more often.
    pub fn damage_an_entry(&self) -> Option<String> {
        let values = &mut self.entries().values;
        let mut offset = fastrand::choice(0..values.values().map(Vec::len).sum())?;
        let (key, value) = values.iter_mut().find(|(_, value)| {
            let is_hit = offset < value.len();
            offset = offset.saturating_sub(value.len());
            is_hit
        })?;
        *value = covey_core::damage(value, fastrand::u64(..));
        Some(key.clone())
    }

    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().unwrap()
    }
}

/// One leader's access to the store.
pub(crate) struct Term {
    store: LedgerStore,
    epoch: u64,
    life: CancellationToken,
}

impl Term {
    /// One way of a request. It can fail on the way back too, when it has taken effect.
    async fn travel(&self) -> Result<(), LedgerError> {
        let wait = up_to(self.store.entries().longest_wait);
        sleep(wait + Duration::from_millis(1)).await;
        if self.life.is_cancelled() {
            std::future::pending().await
        } else if now() < self.store.entries().down_until {
            Err(LedgerError::Unavailable("the simulated ledger is down".into()))
        } else {
            Ok(())
        }
    }
}

#[async_trait]
impl Ledger for Term {
    fn epoch(&self) -> u64 {
        self.epoch
    }

    async fn load(&self) -> Result<Vec<(String, Vec<u8>)>, LedgerError> {
        self.travel().await?;
        let values = Vec::from_iter(self.store.entries().values.clone());
        self.travel().await.map(|()| values)
    }

    async fn commit(&self, writes: &BTreeMap<String, Option<Vec<u8>>>) -> Result<(), LedgerError> {
        self.travel().await?;
        {
            let mut entries = self.store.entries();
            if entries.epoch != self.epoch {
                return Err(LedgerError::Deposed);
            }
            for (key, value) in writes {
                match value {
                    Some(value) => entries.values.insert(key.clone(), value.clone()),
                    None => entries.values.remove(key),
                };
            }
        }
        self.travel().await
    }
}
