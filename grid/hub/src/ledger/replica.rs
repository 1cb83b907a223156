//! One replica of the control plane: its lease in etcd, and its bid to lead.

use std::{collections::BTreeSet, time::Duration};

use etcd_client::{Compare, CompareOp, GetOptions, PutOptions, Txn, TxnOp};
use tokio::time::{Instant, sleep, timeout};

use super::{
    Ledger, LedgerError, Members,
    etcd::{EtcdLedger, LAST_COMMIT, LEADER},
};

const REPLICAS: &str = "/covey/replicas/";
/// A leader that dies is replaced after this long.
const LEASE: Duration = Duration::from_secs(4);
const RENEWAL: Duration = Duration::from_millis(500);
/// A replica that cannot reach etcd for this long stops serving, since another may lead by now.
const ISOLATION: Duration = Duration::from_secs(15);

pub enum Campaign {
    Won(Box<dyn Ledger>),
    /// Another replica leads, at these addresses.
    Lost(Vec<String>),
}

#[derive(Clone)]
pub struct Replica {
    etcd: Members,
    lease: i64,
}

fn split(addresses: &[u8]) -> Vec<String> {
    String::from_utf8_lossy(addresses).split(',').map(Into::into).collect()
}

impl Replica {
    /// Takes a lease, which [`Self::keep_alive`] must renew. `advertised` is where peers reach this replica.
    pub async fn register(etcd: Members, advertised: &[String]) -> Result<Self, LedgerError> {
        let register = |mut client: etcd_client::Client| async move {
            let lease = client.lease_grant(LEASE.as_secs() as i64, None).await?.id();
            let leased = Some(PutOptions::new().with_lease(lease));
            client.put(format!("{REPLICAS}{lease:x}"), advertised.join(","), leased).await.map(|_| lease)
        };
        Ok(Self { lease: etcd.call_patiently(register).await?, etcd })
    }

    /// Returns once the lease is lost, or may be.
    pub async fn keep_alive(&self) {
        let renew = |mut client: etcd_client::Client| async move {
            match client.lease_keep_alive(self.lease).await {
                Err(etcd_client::Error::LeaseKeepAliveError(why)) if why.contains("lease not found") => {
                    Ok(false)
                }
                renewed => renewed.map(|_| true),
            }
        };
        let mut renewed = Instant::now();
        while renewed.elapsed() < ISOLATION {
            match timeout(LEASE * 3 / 4, self.etcd.call(renew)).await {
                Ok(Ok(true)) => renewed = Instant::now(),
                Ok(Ok(false)) => return,
                _ => {}
            }
            sleep(RENEWAL).await;
        }
    }

    /// Leads if nobody does. `direct` is where other replicas reach this one.
    pub async fn campaign(&self, direct: &[String]) -> Result<Campaign, LedgerError> {
        loop {
            match self.etcd.call(async |mut client| client.get(LEADER, None).await).await?.kvs().first() {
                Some(leader) if leader.lease() == self.lease => {
                    return Ok(Campaign::Won(Box::new(EtcdLedger::new(
                        self.etcd.clone(),
                        leader.mod_revision(),
                    ))));
                }
                Some(leader) => return Ok(Campaign::Lost(split(leader.value()))),
                None => {
                    let bid = Txn::new().when([Compare::version(LEADER, CompareOp::Equal, 0)]).and_then([
                        TxnOp::put(LEADER, direct.join(","), Some(PutOptions::new().with_lease(self.lease))),
                        TxnOp::put(LAST_COMMIT, 0u64.to_be_bytes(), None),
                    ]);
                    self.etcd.transact(bid).await?;
                }
            }
        }
    }

    /// Where peers reach all the live replicas.
    pub async fn addresses(&self) -> Result<Vec<String>, LedgerError> {
        let list = async |mut client: etcd_client::Client| {
            client.get(REPLICAS, Some(GetOptions::new().with_prefix())).await
        };
        let (replicas, mut seen) = (self.etcd.call(list).await?, BTreeSet::new());
        Ok(replicas
            .kvs()
            .iter()
            .flat_map(|replica| split(replica.value()))
            .filter(|it| seen.insert(it.clone()))
            .collect())
    }

    /// Gives the lease up, so that another replica need not wait for it to run out.
    pub async fn resign(&self) -> Result<(), LedgerError> {
        self.etcd.call(|mut client| async move { client.lease_revoke(self.lease).await.map(drop) }).await
    }
}
