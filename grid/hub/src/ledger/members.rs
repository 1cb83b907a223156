//! The members of an etcd cluster, as one client that keeps to a member that works.
//!
//! `etcd-client` can take several endpoints itself, but its balancer goes on picking one that is dead.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use etcd_client::{Certificate, Client, ConnectOptions, Error, Identity, TlsOptions, Txn, TxnResponse};
use futures::{StreamExt, future::try_join_all, stream::FuturesUnordered};
use tokio::time::{Instant, sleep, timeout};

use super::LedgerError;

/// How long one member gets for a call.
const TIMEOUT: Duration = Duration::from_secs(5);
/// After this long without an answer, the next member is asked as well. A member that is frozen refuses nothing.
const HEAD_START: Duration = Duration::from_secs(1);
/// Enough for etcd to elect a leader several times over.
const ELECTIONS: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(200);

/// Certificates and a key, in PEM.
pub struct EtcdTls {
    pub authority: Vec<u8>,
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

#[derive(Clone)]
pub struct Members {
    /// Each member's address, and a client of that member alone.
    members: Arc<[(String, Client)]>,
    /// The member that answered last.
    preferred: Arc<AtomicUsize>,
}

impl Members {
    /// It dials no member before the first call.
    pub async fn new(endpoints: &[String], tls: &EtcdTls) -> Result<Self, LedgerError> {
        let tls = TlsOptions::new()
            .ca_certificate(Certificate::from_pem(&tls.authority))
            .identity(Identity::from_pem(&tls.certificate, &tls.key));
        let options = ConnectOptions::new()
            .with_tls(tls)
            .with_connect_timeout(TIMEOUT)
            // A member whose machine vanished never closes its connection.
            .with_keep_alive(TIMEOUT * 2, TIMEOUT)
            // A member that is cut off from the others then refuses a call at once.
            .with_require_leader(true);
        let member = async |endpoint: &String| {
            let client = Client::connect([endpoint], Some(options.clone())).await;
            Ok((endpoint.clone(), client.map_err(|error| unavailable(endpoint, &error))?))
        };
        let members = try_join_all(endpoints.iter().map(member)).await?;
        Ok::<_, LedgerError>(Self { members: members.into(), preferred: Arc::default() })
    }

    pub(super) fn each(&self) -> impl Iterator<Item = (&str, Client)> {
        self.members.iter().map(|(endpoint, client)| (&**endpoint, client.clone()))
    }

    /// Returns the first answer of any member, or else the first failure.
    ///
    /// Several members may carry the call out, and one that was frozen may do so long after this has returned.
    pub(super) async fn call<T, F>(&self, call: impl Fn(Client) -> F) -> Result<T, LedgerError>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let ask = |place: usize| {
            let (endpoint, client) = &self.members[place];
            let answer = timeout(TIMEOUT, call(client.clone()));
            async move {
                let silent = |_| LedgerError::Unavailable(format!("{endpoint} does not answer"));
                let answer = answer.await.map_err(silent)?.map_err(|error| unavailable(endpoint, &error))?;
                self.preferred.store(place, Relaxed);
                Ok(answer)
            }
        };
        let (first, count) = (self.preferred.load(Relaxed), self.members.len());
        let mut unasked = (first..first + count).map(|place| place % count);
        let (mut asked, mut failure) = (FuturesUnordered::new(), None);
        loop {
            asked.extend(unasked.next().map(&ask));
            match timeout(HEAD_START, asked.next()).await {
                Ok(Some(Ok(answer))) => return Ok(answer),
                Ok(Some(Err(error))) => failure = failure.or(Some(error)),
                Ok(None) => {
                    return Err(failure.unwrap_or(LedgerError::Unavailable("it has no member".into())));
                }
                Err(_) => {}
            }
        }
    }

    /// The same, but it waits out an election.
    pub(super) async fn call_patiently<T, F>(&self, call: impl Fn(Client) -> F) -> Result<T, LedgerError>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let start = Instant::now();
        loop {
            match self.call(&call).await {
                Err(_) if start.elapsed() < ELECTIONS => sleep(RETRY).await,
                outcome => return outcome,
            }
        }
    }

    pub(super) async fn transact(&self, transaction: Txn) -> Result<TxnResponse, LedgerError> {
        self.call(|mut client| {
            let transaction = transaction.clone();
            async move { client.txn(transaction).await }
        })
        .await
    }

    /// Makes room for a member that has no data. Returns whether there is a cluster for it to join. Unless the cluster
    /// `is_founded` for certain, silence means that there is none yet.
    ///
    /// A member that has run before is replaced by a new one, since it has forgotten its votes and what it acknowledged.
    pub async fn readmit(&self, peer_url: &str, is_founded: bool) -> Result<bool, LedgerError> {
        let listed = match self.call_patiently(async |mut client| client.member_list().await).await {
            Err(_) if !is_founded => return Ok(false),
            listed => listed?,
        };
        match listed.members().iter().find(|member| member.peer_urls().iter().any(|url| url == peer_url)) {
            Some(member) if member.client_urls().is_empty() => return Ok(true),
            Some(member) => {
                let id = member.id();
                self.call_patiently(|mut client| async move { client.member_remove(id).await }).await?;
            }
            None => {}
        }
        self.call_patiently(|mut client| async move { client.member_add([peer_url], None).await }).await?;
        Ok(true)
    }
}

fn unavailable(endpoint: &str, error: &Error) -> LedgerError {
    let cause = match error {
        Error::GRpcStatus(status) => status.message().into(),
        other => other.to_string(),
    };
    LedgerError::Unavailable(format!("{endpoint}: {cause}"))
}
