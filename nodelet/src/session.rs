//! Keeping a session with the hub. Workers run on while there is none.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use covey_proto::{
    PROTOCOL,
    v1::{self, from_peer::Body, hub_client::HubClient},
};
use futures::StreamExt;
use tokio::{
    net::TcpListener,
    sync::{mpsc, watch},
    time::Instant,
};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::Channel;

use crate::{Membership, NodeletError, dispatch::Event, links::Links};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_millis(1500);
/// A hub that leaves a ping unanswered for this long is given up, so that its successor is found.
const PATIENCE: Duration = Duration::from_secs(3);
/// The messages that may wait for the hub.
const QUEUE: usize = 1024;

pub(crate) struct Dialler {
    pub membership: Arc<Membership>,
    pub threads: usize,
    pub listen: Option<SocketAddr>,
    pub links: Links,
    /// The addresses that the hub last gave, beside the token's.
    pub learnt: watch::Sender<Vec<String>>,
    pub running: watch::Receiver<Vec<v1::Running>>,
    /// The connection of the current session, for calls beside it.
    pub hub: watch::Sender<Option<HubClient<Channel>>>,
    pub events: mpsc::Sender<Event>,
}

/// The port on which other peers dial this one.
struct Door {
    asked: SocketAddr,
    bound: SocketAddr,
    _server: AbortOnDropHandle<()>,
}

impl Dialler {
    /// Returns only an error that trying again cannot mend.
    pub async fn stay_connected(self) -> NodeletError {
        let (mut door, mut pause, mut last_error) = (None, FIRST_RETRY, String::new());
        loop {
            let started = Instant::now();
            let error = match self.hold_session(&mut door).await {
                Err(error @ (NodeletError::Refused(_) | NodeletError::Listen(..))) => return error,
                Err(error) => error.to_string(),
                Ok(()) => "the hub ended the session".into(),
            };
            let was_connected = self.hub.send_replace(None).is_some();
            if (was_connected || error != last_error) && !self.events.is_closed() {
                tracing::warn!("{error}; trying again");
            }
            self.events.send(Event::Session(None)).await.ok();
            pause =
                if started.elapsed() > LONGEST_RETRY { FIRST_RETRY } else { LONGEST_RETRY.min(pause * 2) };
            last_error = error;
            // The jitter keeps a grid from dialling a restarted hub all at once.
            tokio::time::sleep(pause.mul_f32(0.5 + fastrand::f32() / 2.0)).await;
        }
    }

    async fn hold_session(&self, door: &mut Option<Door>) -> Result<(), NodeletError> {
        let Membership { identity, pin, hub_addresses, name } = &*self.membership;
        let learnt =
            self.learnt.borrow().clone().into_iter().filter(|address| !hub_addresses.contains(address));
        let addresses: Vec<_> = hub_addresses.iter().cloned().chain(learnt).collect();
        let link = covey_link::dial_hub(&addresses, identity, *pin, PATIENCE).await?;
        let asked = self.listen.unwrap_or((link.local, 0).into());
        // A laptop that moved has another address.
        let door = match door.take().filter(|door| door.asked == asked) {
            Some(kept) => door.insert(kept),
            None => {
                door.insert(self.open_door(asked).await.map_err(|error| NodeletError::Listen(asked, error))?)
            }
        };
        let ip = Some(door.bound.ip()).filter(|ip| !ip.is_unspecified()).unwrap_or(link.local);
        let hello = Body::Hello(v1::Hello {
            protocol: PROTOCOL,
            version: env!("CARGO_PKG_VERSION").into(),
            threads: self.threads as u32,
            running: self.running.borrow().clone(),
            address: SocketAddr::new(ip, door.bound.port()).to_string(),
        });

        let (queue, outgoing) = mpsc::channel(QUEUE);
        let bodies = futures::stream::iter([hello]).chain(ReceiverStream::new(outgoing));
        let mut client = HubClient::new(link.channel);
        let mut incoming =
            client.session(bodies.map(|body| v1::FromPeer { body: Some(body) })).await?.into_inner();
        tracing::info!(name, threads = self.threads, "connected to the hub");
        self.hub.send_replace(Some(client));
        self.events.send(Event::Session(Some(queue))).await.ok();
        while let Some(message) = incoming.message().await? {
            if let Some(v1::to_peer::Body::Addresses(v1::Addresses { addresses })) = message.body {
                self.learnt.send_if_modified(|learnt| std::mem::replace(learnt, addresses) != *learnt);
            } else {
                self.events.send(Event::Hub(message)).await.ok();
            }
        }
        Ok(())
    }

    async fn open_door(&self, asked: SocketAddr) -> std::io::Result<Door> {
        let listener = TcpListener::bind(asked).await?;
        let bound = listener.local_addr()?;
        let server = covey_link::server()
            .add_service(v1::peer_server::PeerServer::new(self.links.clone()))
            .serve_with_incoming(covey_link::accept(listener, &self.membership.identity)?);
        Ok(Door { asked, bound, _server: AbortOnDropHandle::new(tokio::spawn(async { drop(server.await) })) })
    }
}
