//! The ledger in one file, for the embedded mode, where it holds a single job.

use std::{collections::BTreeMap, io, path::PathBuf};

use async_trait::async_trait;
use covey_store::record::{self, Record};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::{Ledger, LedgerError, Writes};

#[derive(Clone, Default, Serialize, Deserialize)]
struct Content {
    epoch: u64,
    /// The values are in hex.
    entries: BTreeMap<String, String>,
}

impl Record for Content {
    const VERSION: u32 = 2;
    const REMEDY: &str = "the search starts again";
}

/// The caller must keep other processes away from the file.
pub struct FileLedger {
    path: PathBuf,
    epoch: u64,
    content: Mutex<Content>,
}

impl FileLedger {
    pub fn open(path: PathBuf) -> io::Result<Self> {
        let mut content: Content = match record::load(&path) {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                tracing::warn!(target: covey_store::DAMAGE, "{error}");
                Content::default()
            }
            content => content?.unwrap_or_default(),
        };
        content.epoch += 1;
        record::save(&path, &content)?;
        Ok(Self { path, epoch: content.epoch, content: content.into() })
    }
}

#[async_trait]
impl Ledger for FileLedger {
    fn epoch(&self) -> u64 {
        self.epoch
    }

    async fn load(&self) -> Result<Vec<(String, Vec<u8>)>, LedgerError> {
        let entry = |(key, value): (&String, &String)| (key.clone(), hex::decode(value).unwrap_or_default());
        Ok(self.content.lock().await.entries.iter().map(entry).collect())
    }

    async fn commit(&self, writes: &Writes) -> Result<(), LedgerError> {
        let mut content = self.content.lock().await;
        for (key, value) in writes {
            match value {
                Some(value) => content.entries.insert(key.clone(), hex::encode(value)),
                None => content.entries.remove(key),
            };
        }
        let (path, copy) = (self.path.clone(), content.clone());
        let saved = tokio::task::spawn_blocking(move || record::save(&path, &copy)).await;
        saved
            .unwrap_or_else(|error| Err(error.into()))
            .map_err(|error| LedgerError::Unavailable(error.to_string()))
    }
}
