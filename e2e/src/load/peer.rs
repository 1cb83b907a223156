//! A peer that holds a real session with the hub and keeps its view, but runs nothing.

use std::sync::Arc;

use anyhow::Result;
use covey_core::{View, tracker::IDLE_HEARTBEAT};
use covey_link::{Identity, PATIENT, Token};
use covey_proto::{
    PROTOCOLS,
    v1::{self, from_peer::Body, hub_client::HubClient, to_peer},
};
use futures::{StreamExt, stream};
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;

/// Dropping it ends the session.
pub struct Peer {
    pub identity: Arc<Identity>,
    /// `None` while it is in no group.
    pub view: watch::Receiver<Option<View>>,
    queue: mpsc::Sender<Body>,
    listener: AbortOnDropHandle<Result<()>>,
}

impl Peer {
    pub async fn connect(hub: &Token, identity: Arc<Identity>) -> Result<Self> {
        let link =
            covey_link::dial_hub(&covey_link::Tcp, &hub.addresses, &identity, hub.pin, PATIENT).await?;
        let (queue, queued) = mpsc::channel(4);
        queue
            .send(Body::Hello(
                v1::Hello { protocol: *PROTOCOLS.end(), threads: 1, ..Default::default() }.into(),
            ))
            .await?;
        let messages =
            ReceiverStream::new(queued).map(|body| v1::FromPeer { body: Some(body), scope: String::new() });
        let mut incoming = HubClient::new(link.channel).session(messages).await?.into_inner();
        let ((seen, view), heart) = (watch::channel(None::<View>), queue.clone());
        let listen = async move {
            let mut beats = tokio::time::interval(IDLE_HEARTBEAT);
            loop {
                let message = tokio::select! {
                    _ = beats.tick() => {
                        heart.send(Body::Heartbeat(v1::Heartbeat::default())).await?;
                        continue;
                    }
                    message = incoming.message() => message?,
                };
                match message.map(|message| message.body) {
                    Some(Some(to_peer::Body::View(change))) => {
                        let changes = change.changes()?.into_iter().map(|(change, _)| change);
                        seen.send_modify(|view| view.get_or_insert_default().apply(changes));
                    }
                    Some(Some(to_peer::Body::Stop(_))) => drop(seen.send_replace(None)),
                    Some(_) => {}
                    None => return Ok(()),
                }
            }
        };
        Ok(Self { identity, view, queue, listener: AbortOnDropHandle::new(tokio::spawn(listen)) })
    }

    pub async fn connect_all(hub: &Token, identities: &[Arc<Identity>]) -> Result<Vec<Self>> {
        let attempts = stream::iter(identities).map(|identity| Self::connect(hub, identity.clone()));
        attempts.buffered(64).collect::<Vec<_>>().await.into_iter().collect()
    }

    pub fn is_connected(&self) -> bool {
        !self.listener.is_finished()
    }

    /// Leaves the group or joins it, and waits for the hub's answer.
    pub async fn set_away(&mut self, away: bool) -> Result<()> {
        self.queue.send(Body::NodeStatus(v1::NodeStatus { away, ..Default::default() }.into())).await?;
        self.view.wait_for(|view| view.is_none() == away).await?;
        Ok(())
    }
}
