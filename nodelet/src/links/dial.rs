//! Opening links to other peers, directly or through the hub's relay.

use std::time::Duration;

use covey_core::PeerKey;
use covey_link::{DialError, PATIENT, Trust};
use covey_proto::v1::{PeerMessage, peer_client::PeerClient};
use futures::StreamExt;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Streaming, transport::Channel};

use super::{Links, Route, service::MAX_MESSAGE_BYTES};

/// How long messages are dropped for a peer that not even the relay reaches.
const REDIAL: Duration = Duration::from_millis(500);

type Outgoing = mpsc::Receiver<PeerMessage>;

/// A link that the other end has accepted. It gets its queue only now, so a refusal loses no message.
struct Accepted {
    queue: oneshot::Sender<Outgoing>,
    incoming: Streaming<PeerMessage>,
}

async fn open(channel: Channel) -> Option<Accepted> {
    let (queue, given) = oneshot::channel();
    let outgoing = futures::stream::once(given).filter_map(async |it| it.ok()).flat_map(ReceiverStream::new);
    let mut client = PeerClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let reply = tokio::time::timeout(PATIENT, client.link(outgoing)).await.ok()?;
    let incoming = reply.inspect_err(|status| tracing::debug!(%status, "a peer refused a link")).ok()?;
    Some(Accepted { queue, incoming: incoming.into_inner() })
}

impl Links {
    /// Opens a direct connection for a download or a probe. It does not count against the cap on links.
    pub async fn dial(&self, peer: PeerKey, address: &str) -> Result<Channel, DialError> {
        let link = covey_link::dial(
            &*self.0.network,
            address,
            &self.0.membership.identity,
            Trust::Peer(peer),
            PATIENT,
        )
        .await;
        link.map(|link| link.channel)
            .inspect_err(|error| tracing::debug!(peer = ?peer.0, %error, "cannot dial"))
    }

    /// Opens the first link to a peer. It falls back on the relay if `direct` is false or the dial fails.
    pub(super) async fn connect(self, peer: PeerKey, direct: bool, (id, outgoing): (u64, Outgoing)) {
        if direct && let Some(link) = self.open_direct(peer).await {
            return self.begin(peer, (id, outgoing), Route::Direct, link).await;
        }
        match self.open_relayed(peer).await {
            Some(link) => self.begin(peer, (id, outgoing), Route::Relayed, link).await,
            None => {
                tokio::time::sleep(REDIAL).await;
                self.end_link(peer, id, Route::Relayed);
            }
        }
    }

    /// Replaces a relayed link with a direct one, if that can be had.
    pub(super) async fn upgrade(self, peer: PeerKey) {
        if let Some(link) = self.open_direct(peer).await {
            let queue = self.state().add_link(peer);
            self.begin(peer, queue, Route::Direct, link).await;
        }
    }

    async fn begin(self, peer: PeerKey, (id, outgoing): (u64, Outgoing), route: Route, link: Accepted) {
        link.queue.send(outgoing).ok();
        self.receive(peer, id, route, link.incoming).await;
    }

    async fn open_direct(&self, peer: PeerKey) -> Option<Accepted> {
        let address = self.0.directory.borrow().get(&peer).cloned().unwrap_or_default();
        let (link, has_other_key) = match self.dial(peer, &address).await {
            Ok(channel) => (open(channel).await, false),
            Err(error) => (None, matches!(error, DialError::Stranger(_))),
        };
        let table = &mut self.state().table;
        if link.is_none() {
            table.handle_failure(self.now(), peer, has_other_key);
        }
        link.filter(|_| table.handle_open(self.now(), peer))
    }

    async fn open_relayed(&self, peer: PeerKey) -> Option<Accepted> {
        let tunnel = self.0.tunnels.open(peer)?;
        open(covey_link::dial_over(tunnel, &self.0.membership.identity, Trust::Peer(peer)).await.ok()?).await
    }
}
