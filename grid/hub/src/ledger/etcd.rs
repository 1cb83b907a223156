//! The ledger in etcd, under a prefix of our own.
//!
//! A leader's epoch is the revision at which it wrote the leader key. Every commit is conditional on
//! that revision, so etcd itself refuses a leader whose lease has run out.
//!
//! A member that was frozen can carry out a commit long after it was given up and sent to another member. So
//! commits are numbered, and etcd also refuses one whose successor it has seen.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use async_trait::async_trait;
use etcd_client::{Compare, CompareOp, GetOptions, Txn, TxnOp};

use super::{Ledger, LedgerError, Members, Writes};

pub(super) const LEADER: &str = "/covey/leader";
/// The number of the leader's last commit. It is big-endian, since etcd compares bytes.
pub(super) const LAST_COMMIT: &str = "/covey/commit";
const PREFIX: &str = "/covey/ledger/";
/// The first key after all those with the prefix.
const PREFIX_END: &str = "/covey/ledger0";
const PAGE: i64 = 100;
/// A page of nothing but pieces of large jobs.
const PAGE_BYTES: usize = 64 << 20;

pub(super) struct EtcdLedger {
    etcd: Members,
    epoch: i64,
    commits: AtomicU64,
}

impl EtcdLedger {
    pub fn new(etcd: Members, epoch: i64) -> Self {
        Self { etcd, epoch, commits: 0.into() }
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
            let read = |client: etcd_client::Client| {
                let (from, options) =
                    (from.clone(), GetOptions::new().with_range(PREFIX_END).with_limit(PAGE));
                async move {
                    client.kv_client().max_decoding_message_size(PAGE_BYTES).get(from, Some(options)).await
                }
            };
            let page = self.etcd.call_patiently(read).await?;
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
        let number = self.commits.fetch_add(1, Relaxed) + 1;
        let fenced = Txn::new()
            .when([
                Compare::mod_revision(LEADER, CompareOp::Equal, self.epoch),
                Compare::value(LAST_COMMIT, CompareOp::Less, (number + 1).to_be_bytes()),
            ])
            .and_then(Vec::from_iter(operations.chain([TxnOp::put(
                LAST_COMMIT,
                number.to_be_bytes(),
                None,
            )])));
        let answer = self.etcd.transact(fenced).await?;
        if answer.succeeded() { Ok(()) } else { Err(LedgerError::Deposed) }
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
