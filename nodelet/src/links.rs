//! Direct links to other peers. They are dialled on first use, and only keys that the hub vouched for
//! get one. Sending never waits: what a slow or unreachable peer cannot take is lost, as the
//! protocols allow.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use covey_core::PeerKey;
use covey_link::Trust;
use covey_proto::v1::{self, PeerMessage, peer_client::PeerClient};
use futures::{StreamExt, stream::BoxStream};
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use crate::{Membership, NodeletError, dispatch::Event};

/// The messages that may wait for one peer. Gossip may fill only half, so that it cannot block a steal.
const QUEUE: usize = 128;
/// How long a caller may wait for the hub's word on its key, which can be on its way.
const VOUCH_WAIT: Duration = Duration::from_secs(3);
const REDIAL: Duration = Duration::from_secs(2);

/// The addresses of the peers that share a job with this one.
pub(crate) type Directory = BTreeMap<PeerKey, String>;

#[derive(Clone)]
pub(crate) struct Links(Arc<Inner>);

struct Inner {
    membership: Arc<Membership>,
    events: mpsc::Sender<Event>,
    directory: watch::Sender<Directory>,
    queues: Mutex<BTreeMap<PeerKey, mpsc::Sender<PeerMessage>>>,
}

impl Links {
    pub fn new(membership: Arc<Membership>, events: mpsc::Sender<Event>) -> Self {
        Self(Arc::new(Inner {
            membership,
            events,
            directory: watch::Sender::default(),
            queues: Mutex::default(),
        }))
    }

    /// Closes the links to peers that have left or moved.
    pub fn set_directory(&self, directory: Directory) {
        let before = self.0.directory.send_replace(directory);
        let directory = self.0.directory.borrow();
        self.queues().retain(|peer, _| directory.get(peer) == before.get(peer));
    }

    pub fn send(&self, peer: PeerKey, message: PeerMessage) {
        let Some(address) = self.0.directory.borrow().get(&peer).cloned() else { return };
        let mut queues = self.queues();
        if queues.get(&peer).is_none_or(mpsc::Sender::is_closed) {
            let (queue, outgoing) = mpsc::channel(QUEUE);
            queues.insert(peer, queue);
            tokio::spawn(self.clone().dial(peer, address, outgoing));
        }
        let is_gossip = matches!(message.body, Some(v1::peer_message::Body::Batch(_)));
        if !is_gossip || queues[&peer].capacity() > QUEUE / 2 {
            queues[&peer].try_send(message).ok();
        }
    }

    async fn dial(self, peer: PeerKey, address: String, outgoing: mpsc::Receiver<PeerMessage>) {
        let link = match covey_link::dial(
            &address,
            &self.0.membership.identity,
            Trust::Peer(peer),
            covey_link::PATIENT,
        )
        .await
        {
            Ok(link) => link,
            Err(error) => {
                tracing::debug!(peer = ?peer.0, %error, "no direct link");
                // While this queue stays open, nothing dials the peer again.
                return tokio::time::sleep(REDIAL).await;
            }
        };
        match PeerClient::new(link.channel).link(ReceiverStream::new(outgoing)).await {
            Ok(incoming) => self.listen(peer, incoming.into_inner()).await,
            Err(status) => {
                tracing::debug!(peer = ?peer.0, error = %NodeletError::from(status), "no direct link")
            }
        }
    }

    async fn listen(self, peer: PeerKey, mut incoming: Streaming<PeerMessage>) {
        let mut directory = self.0.directory.subscribe();
        let forward = async {
            while let Ok(Some(message)) = incoming.message().await {
                self.0.events.send(Event::Peer(peer, message)).await.ok();
            }
        };
        tokio::select! {
            () = forward => {}
            _ = directory.wait_for(|known| !known.contains_key(&peer)) => {}
        }
    }

    fn queues(&self) -> MutexGuard<'_, BTreeMap<PeerKey, mpsc::Sender<PeerMessage>>> {
        self.0.queues.lock().expect("a panic ends the process")
    }
}

#[tonic::async_trait]
impl v1::peer_server::Peer for Links {
    type LinkStream = BoxStream<'static, Result<PeerMessage, Status>>;

    async fn link(
        &self,
        request: Request<Streaming<PeerMessage>>,
    ) -> Result<Response<Self::LinkStream>, Status> {
        let (peer, mut directory) = (covey_link::caller(&request)?, self.0.directory.subscribe());
        let vouched = tokio::time::timeout(VOUCH_WAIT, directory.wait_for(|known| known.contains_key(&peer)));
        if !vouched.await.is_ok_and(|found| found.is_ok()) {
            return Err(Status::permission_denied("the hub has not vouched for this key"));
        }
        // Replies go back over the caller's link, which works even where this peer could not dial it.
        // If both dialled at once, the other link stays open, since the caller will send over that one.
        let (queue, outgoing) = mpsc::channel(QUEUE);
        let spare = self.queues().insert(peer, queue);
        let links = self.clone();
        tokio::spawn(async move {
            links.listen(peer, request.into_inner()).await;
            drop(spare);
        });
        Ok(Response::new(ReceiverStream::new(outgoing).map(Ok).boxed()))
    }
}
