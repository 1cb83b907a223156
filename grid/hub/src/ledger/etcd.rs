//! The ledger in etcd, under a prefix of our own.
//!
//! A leader's epoch is the revision at which it wrote the leader key. Every commit is conditional on
//! that revision, so etcd itself refuses a leader whose lease has run out.

use async_trait::async_trait;
use etcd_client::{Compare, CompareOp, GetOptions, KvClient, Txn, TxnOp};

use super::{Ledger, LedgerError, Writes};

pub(super) const LEADER: &str = "/covey/leader";
const PREFIX: &str = "/covey/ledger/";
/// The first key after all those with the prefix.
const PREFIX_END: &str = "/covey/ledger0";
const PAGE: i64 = 100;
/// A page of nothing but pieces of large jobs.
const PAGE_BYTES: usize = 64 << 20;

pub(super) struct EtcdLedger {
    pub client: KvClient,
    pub epoch: i64,
}

impl From<etcd_client::Error> for LedgerError {
    fn from(error: etcd_client::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}

#[async_trait]
impl Ledger for EtcdLedger {
    fn epoch(&self) -> u64 {
        self.epoch.unsigned_abs()
    }

    async fn load(&self) -> Result<Vec<(String, Vec<u8>)>, LedgerError> {
        let (mut entries, mut from) = (Vec::new(), Vec::from(PREFIX));
        loop {
            let options = GetOptions::new().with_range(PREFIX_END).with_limit(PAGE);
            let page = self
                .client
                .clone()
                .max_decoding_message_size(PAGE_BYTES)
                .get(from.clone(), Some(options))
                .await?;
            for entry in page.kvs() {
                entries.push((key_as_text(&entry.key()[PREFIX.len()..]), entry.value().to_vec()));
                from = [entry.key(), b"\0"].concat();
            }
            if !page.more() {
                return Ok(entries);
            }
        }
    }

    async fn commit(&self, writes: &Writes) -> Result<(), LedgerError> {
        let operations = writes.iter().map(|(key, value)| match value {
            Some(value) => TxnOp::put(format!("{PREFIX}{key}"), value.clone(), None),
            None => TxnOp::delete([PREFIX.as_bytes(), &key_as_bytes(key)].concat(), None),
        });
        let fenced = Txn::new()
            .when([Compare::mod_revision(LEADER, CompareOp::Equal, self.epoch)])
            .and_then(operations.collect::<Vec<_>>());
        if self.client.clone().txn(fenced).await?.succeeded() { Ok(()) } else { Err(LedgerError::Deposed) }
    }
}

/// A damaged key may be no text. It then fails its checksum under this mark, and can still be deleted.
const HEX_MARK: &str = "hex:";

fn key_as_text(key: &[u8]) -> String {
    let text = str::from_utf8(key).ok().filter(|text| !text.starts_with(HEX_MARK));
    text.map_or_else(|| format!("{HEX_MARK}{}", hex::encode(key)), Into::into)
}

fn key_as_bytes(key: &str) -> Vec<u8> {
    key.strip_prefix(HEX_MARK).and_then(|digits| hex::decode(digits).ok()).unwrap_or(key.into())
}
