//! The ledger in etcd, under a prefix of our own.
//!
//! Opening it writes the fence key, and the revision of that write is the hub's epoch. Every commit
//! is conditional on that revision, so etcd itself refuses a hub that has been replaced.

use std::time::Duration;

use async_trait::async_trait;
use etcd_client::{
    Certificate, Client, Compare, CompareOp, ConnectOptions, GetOptions, Identity, KvClient, TlsOptions, Txn,
    TxnOp,
};

use super::{Ledger, LedgerError, Writes};

const FENCE: &str = "/covey/fence";
const PREFIX: &str = "/covey/ledger/";
/// The first key after all those with the prefix.
const PREFIX_END: &str = "/covey/ledger0";
const PAGE: i64 = 500;
const TIMEOUT: Duration = Duration::from_secs(10);

/// Certificates and a key, in PEM.
pub struct EtcdTls {
    pub authority: Vec<u8>,
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

pub struct EtcdLedger {
    client: KvClient,
    epoch: i64,
}

impl From<etcd_client::Error> for LedgerError {
    fn from(error: etcd_client::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}

impl EtcdLedger {
    /// Takes the ledger over from any hub that has it.
    pub async fn open(endpoints: &[String], tls: &EtcdTls) -> Result<Self, LedgerError> {
        let tls = TlsOptions::new()
            .ca_certificate(Certificate::from_pem(&tls.authority))
            .identity(Identity::from_pem(&tls.certificate, &tls.key));
        let options = ConnectOptions::new().with_tls(tls).with_timeout(TIMEOUT).with_connect_timeout(TIMEOUT);
        let mut client = Client::connect(endpoints, Some(options)).await?.kv_client();
        let written = client.put(FENCE, "", None).await?;
        let epoch = written.header().map(|header| header.revision());
        Ok(Self { client, epoch: epoch.ok_or_else(|| LedgerError::Unreadable(FENCE.into()))? })
    }
}

#[async_trait]
impl Ledger for EtcdLedger {
    fn epoch(&self) -> u64 {
        self.epoch.unsigned_abs()
    }

    async fn load(&self) -> Result<Vec<(String, Vec<u8>)>, LedgerError> {
        let (mut entries, mut from) = (Vec::new(), PREFIX.to_owned());
        loop {
            let options = GetOptions::new().with_range(PREFIX_END).with_limit(PAGE);
            let page = self.client.clone().get(from.as_str(), Some(options)).await?;
            for entry in page.kvs() {
                entries.push((entry.key_str()?[PREFIX.len()..].to_owned(), entry.value().to_vec()));
                from = format!("{}\0", entry.key_str()?);
            }
            if !page.more() {
                return Ok(entries);
            }
        }
    }

    async fn commit(&self, writes: &Writes) -> Result<(), LedgerError> {
        let operations = writes.iter().map(|(key, value)| match value {
            Some(value) => TxnOp::put(format!("{PREFIX}{key}"), value.clone(), None),
            None => TxnOp::delete(format!("{PREFIX}{key}"), None),
        });
        let fenced = Txn::new()
            .when([Compare::mod_revision(FENCE, CompareOp::Equal, self.epoch)])
            .and_then(operations.collect::<Vec<_>>());
        if self.client.clone().txn(fenced).await?.succeeded() { Ok(()) } else { Err(LedgerError::Deposed) }
    }
}
