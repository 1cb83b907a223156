//! One replica of the control plane: its lease in etcd, and its bid to lead.

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use etcd_client::{
    Certificate, Client, Compare, CompareOp, ConnectOptions, GetOptions, Identity, PutOptions, TlsOptions,
    Txn, TxnOp,
};
use tokio::time::{Instant, sleep, timeout};

use super::{
    Ledger, LedgerError,
    etcd::{EtcdLedger, LEADER},
};

const REPLICAS: &str = "/covey/replicas/";
/// A leader that dies is replaced after this long.
const LEASE: Duration = Duration::from_secs(4);
const RENEWAL: Duration = Duration::from_millis(500);
/// A replica that cannot reach etcd for this long stops serving, since another may lead by now.
const ISOLATION: Duration = Duration::from_secs(15);
const TIMEOUT: Duration = Duration::from_secs(5);
/// Kubernetes may share this etcd, and its watches need the history that it keeps itself.
const HISTORY_MINUTES: usize = 5;

/// Certificates and a key, in PEM.
pub struct EtcdTls {
    pub authority: Vec<u8>,
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

pub enum Campaign {
    Won(Box<dyn Ledger>),
    /// Another replica leads, at these addresses.
    Lost(Vec<String>),
}

#[derive(Clone)]
pub struct Replica {
    client: Client,
    lease: i64,
}

fn split(addresses: &[u8]) -> Vec<String> {
    String::from_utf8_lossy(addresses).split(',').map(Into::into).collect()
}

impl Replica {
    /// Takes a lease, which [`Self::keep_alive`] must renew. `advertised` is where peers reach this replica.
    pub async fn register(
        endpoints: &[String],
        tls: &EtcdTls,
        advertised: &[String],
    ) -> Result<Self, LedgerError> {
        let tls = TlsOptions::new()
            .ca_certificate(Certificate::from_pem(&tls.authority))
            .identity(Identity::from_pem(&tls.certificate, &tls.key));
        let options = ConnectOptions::new().with_tls(tls).with_timeout(TIMEOUT).with_connect_timeout(TIMEOUT);
        // A member whose machine vanished never closes its connection.
        let options = options.with_keep_alive(TIMEOUT * 2, TIMEOUT);
        let mut client = Client::connect(endpoints, Some(options)).await?;
        let lease = client.lease_grant(LEASE.as_secs() as i64, None).await?.id();
        client
            .put(
                format!("{REPLICAS}{lease:x}"),
                advertised.join(","),
                Some(PutOptions::new().with_lease(lease)),
            )
            .await?;
        Ok(Self { client, lease })
    }

    /// Returns once the lease is lost, or may be.
    pub async fn keep_alive(&self) {
        let mut renewed = Instant::now();
        while renewed.elapsed() < ISOLATION {
            match timeout(LEASE / 2, self.client.clone().lease_keep_alive(self.lease)).await {
                Ok(Ok(_)) => renewed = Instant::now(),
                Ok(Err(etcd_client::Error::LeaseKeepAliveError(why))) if why.contains("lease not found") => {
                    return;
                }
                _ => {}
            }
            sleep(RENEWAL).await;
        }
    }

    /// Leads if nobody does. `direct` is where other replicas reach this one.
    pub async fn campaign(&self, direct: &[String]) -> Result<Campaign, LedgerError> {
        let mut client = self.client.kv_client();
        loop {
            match client.get(LEADER, None).await?.kvs().first() {
                Some(leader) if leader.lease() == self.lease => {
                    return Ok(Campaign::Won(Box::new(EtcdLedger { client, epoch: leader.mod_revision() })));
                }
                Some(leader) => return Ok(Campaign::Lost(split(leader.value()))),
                None => {
                    let bid =
                        TxnOp::put(LEADER, direct.join(","), Some(PutOptions::new().with_lease(self.lease)));
                    client
                        .txn(Txn::new().when([Compare::version(LEADER, CompareOp::Equal, 0)]).and_then([bid]))
                        .await?;
                }
            }
        }
    }

    /// Where peers reach all the live replicas.
    pub async fn addresses(&self) -> Result<Vec<String>, LedgerError> {
        let replicas = self.client.kv_client().get(REPLICAS, Some(GetOptions::new().with_prefix())).await?;
        let mut seen = BTreeSet::new();
        Ok(replicas
            .kvs()
            .iter()
            .flat_map(|replica| split(replica.value()))
            .filter(|it| seen.insert(it.clone()))
            .collect())
    }

    /// Gives the lease up, so that another replica need not wait for it to run out.
    pub async fn resign(&self) -> Result<(), LedgerError> {
        Ok(self.client.clone().lease_revoke(self.lease).await.map(drop)?)
    }

    /// Drops etcd's old history, in which every save of a job stays. The leader runs this.
    pub async fn keep_compacting(self) {
        let (mut client, mut revisions) = (self.client.kv_client(), VecDeque::new());
        loop {
            revisions
                .extend(client.get(LEADER, None).await.ok().and_then(|read| Some(read.header()?.revision())));
            if revisions.len() > HISTORY_MINUTES
                && let Some(old) = revisions.pop_front()
            {
                // It fails harmlessly if Kubernetes has compacted further.
                client.compact(old, None).await.ok();
            }
            sleep(Duration::from_secs(60)).await;
        }
    }
}
