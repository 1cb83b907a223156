//! The current connection to the hub, for the calls that are made beside the session's stream.

use std::{sync::Arc, time::Duration};

use covey_link::{DialError, Link, Network};
use covey_proto::v1::hub_client::HubClient;
use tokio::{
    sync::{Mutex, watch},
    time::sleep,
};
use tonic::transport::Channel;

use crate::Membership;

/// A hub that leaves a ping unanswered for this long is given up, so that its successor is found.
pub(crate) const PING_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a redirected peer uses one connection for new calls, and how soon it dials again after a failure.
const REUSE: Duration = Duration::from_secs(5);
const REDIAL: Duration = Duration::from_secs(1);

/// All that it takes to connect to the hub.
#[derive(Clone)]
pub(crate) struct HubDialler {
    pub network: Arc<dyn Network>,
    pub membership: Arc<Membership>,
    /// The addresses that the hub last announced.
    pub learnt: watch::Receiver<Vec<String>>,
}

impl HubDialler {
    /// The link breaks if a ping goes unanswered for `patience`.
    pub async fn dial(&self, patience: Duration) -> Result<Link, DialError> {
        let (Membership { identity, pin, .. }, addresses) =
            (&*self.membership, self.membership.addresses(&self.learnt.borrow()));
        covey_link::dial_hub(&*self.network, &addresses, identity, *pin, patience).await
    }
}

#[derive(Clone)]
enum Way {
    /// The connection that carries the session.
    Session(HubClient<Channel>),
    /// A redirected peer has a connection to the hub only while it makes calls.
    OnDemand(HubDialler, Arc<Mutex<Option<HubClient<Channel>>>>),
}

#[derive(Clone, Default)]
pub(crate) struct HubConnection(watch::Sender<Option<Way>>);

impl HubConnection {
    /// Returns whether there was a connection before.
    pub fn set(&self, client: Option<HubClient<Channel>>) -> bool {
        self.0.send_replace(client.map(Way::Session)).is_some()
    }

    pub fn dial_on_demand(&self, dialler: HubDialler) {
        self.0.send_replace(Some(Way::OnDemand(dialler, Arc::default())));
    }

    pub fn is_connected(&self) -> bool {
        self.0.borrow().is_some()
    }

    /// Waits until there is a session.
    pub async fn client(&self) -> HubClient<Channel> {
        loop {
            let way = self.0.subscribe().wait_for(Option::is_some).await.ok().and_then(|way| way.clone());
            let (dialler, kept) = match way.expect("this holds the sender") {
                Way::Session(client) => return client,
                Way::OnDemand(dialler, kept) => (dialler, kept),
            };
            let mut client = kept.lock().await;
            if client.is_none()
                && let Ok(link) = dialler.dial(PING_TIMEOUT).await
            {
                *client = Some(HubClient::new(link.channel));
                let kept = kept.clone();
                tokio::spawn(async move {
                    sleep(REUSE).await;
                    kept.lock().await.take();
                });
            }
            match client.clone() {
                Some(client) => return client,
                None => drop(client),
            }
            sleep(REDIAL).await;
        }
    }

    pub async fn wait_until_disconnected(&self) {
        self.0.subscribe().wait_for(Option::is_none).await.ok();
    }
}
