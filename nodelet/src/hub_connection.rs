//! The current connection to the hub, for the calls that are made beside the session's stream.

use covey_proto::v1::hub_client::HubClient;
use tokio::sync::watch;
use tonic::transport::Channel;

#[derive(Clone, Default)]
pub(crate) struct HubConnection(watch::Sender<Option<HubClient<Channel>>>);

impl HubConnection {
    /// Returns whether there was a connection before.
    pub fn set(&self, client: Option<HubClient<Channel>>) -> bool {
        self.0.send_replace(client).is_some()
    }

    pub fn is_connected(&self) -> bool {
        self.0.borrow().is_some()
    }

    /// Waits until there is a session.
    pub async fn client(&self) -> HubClient<Channel> {
        let mut connection = self.0.subscribe();
        let client = connection.wait_for(Option::is_some).await.ok().and_then(|client| client.clone());
        client.expect("this holds the sender")
    }

    pub async fn wait_until_disconnected(&self) {
        self.0.subscribe().wait_for(Option::is_none).await.ok();
    }
}
