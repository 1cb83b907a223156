//! Carrying a redirected session, and those of the peers below, over real streams.

use std::{
    collections::BTreeMap,
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use covey_core::PeerKey;
use covey_dispatch::{Node, TICK, TrunkAction, TrunkId};
use covey_proto::{
    Malformed,
    v1::{self, Packets, from_peer, hub_client::HubClient, peer_client::PeerClient, to_peer},
};
use futures::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{self, AbortHandle, BoxStream, FuturesUnordered, SelectAll},
};
use prost::Message;
use tokio::{
    sync::mpsc,
    time::{Instant, Interval, MissedTickBehavior, timeout},
};
use tokio_stream::wrappers::ReceiverStream;

use super::{Dispatch, QUEUE, Streams, with_ticket};
use crate::{
    hub_connection::HubDialler,
    links::Links,
    session::{MAX_MESSAGE_BYTES, Messages},
};

/// How long a forwarder may take to accept a trunk. The hub waits for all of a peer's forwarders to be tried.
const FORWARDER_PATIENCE: Duration = Duration::from_secs(3);
const HUB_PATIENCE: Duration = Duration::from_secs(10);
/// The trunks that may wait to be taken.
const BACKLOG: usize = 64;
/// While more than this waits for the uplink, a peer that sends more is turned away, and takes its next path.
const MAX_UNSENT_BYTES: usize = 4 << 20;

pub(crate) struct Trunks {
    node: Node,
    /// `None` once they have ended.
    messages: Option<Messages>,
    shared: Dispatch,
    connector: Connector,
    children: mpsc::Receiver<(PeerKey, Streams)>,
    /// Never more than one.
    dials: FuturesUnordered<BoxFuture<'static, Option<(Streams, Unsent)>>>,
    /// The last trunk towards the hub.
    parent: Option<(TrunkId, Unsent)>,
    outgoing: BTreeMap<TrunkId, (mpsc::Sender<Packets>, AbortHandle)>,
    /// `None` is the end of a trunk.
    incoming: SelectAll<BoxStream<'static, (TrunkId, Option<Packets>)>>,
    ticks: Interval,
    start: Instant,
}

/// The bytes in a trunk's queue.
type Unsent = Arc<AtomicUsize>;

#[derive(Clone)]
struct Connector {
    links: Links,
    hub: HubDialler,
    /// This machine's address when the session began.
    local: IpAddr,
}

impl Connector {
    async fn dial(self, parent: Option<v1::Forwarder>) -> Option<(Streams, Unsent)> {
        let (outgoing, batches) = mpsc::channel(QUEUE);
        let unsent = Unsent::default();
        let taken = unsent.clone();
        let batches = ReceiverStream::new(batches).map(move |batch: Packets| {
            taken.fetch_sub(batch.encoded_len(), Ordering::Relaxed);
            batch
        });
        let opening = async {
            let Some(forwarder) = &parent else {
                // A machine that has moved needs a new session, in which it names its new address.
                let link = self.hub.dial(HUB_PATIENCE).await.ok().filter(|link| link.local == self.local)?;
                return HubClient::new(link.channel)
                    .max_decoding_message_size(MAX_MESSAGE_BYTES)
                    .trunk(batches)
                    .await
                    .ok();
            };
            let channel = self
                .links
                .dial(covey_proto::peer_key(&forwarder.key).ok()?, &forwarder.address)
                .await
                .ok()?;
            let mut client = PeerClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
            client.trunk(with_ticket(batches, forwarder)).await.ok()
        };
        let opened = timeout(if parent.is_some() { FORWARDER_PATIENCE } else { HUB_PATIENCE }, opening)
            .await
            .ok()??;
        tracing::info!(
            next = parent.as_ref().map_or("the hub", |it| &it.address),
            "the session has a new path"
        );
        Some((Streams { outgoing, incoming: opened.into_inner() }, unsent))
    }
}

impl Trunks {
    pub fn new(
        redirect: &v1::Redirect,
        messages: Messages,
        shared: Dispatch,
        links: Links,
        hub: HubDialler,
        local: IpAddr,
    ) -> Result<Self, Malformed> {
        let node = Node::new(Duration::ZERO, hub.membership.identity.key(), redirect)?;
        let ((accepted, children), mut ticks) = (mpsc::channel(BACKLOG), tokio::time::interval(TICK));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        shared.0.send_modify(|state| {
            (state.route, state.results_key) =
                (redirect.route.clone().unwrap_or_default(), redirect.results_key.clone());
            state.children = Some(accepted);
        });
        let (dials, parent, outgoing, incoming) = Default::default();
        let (messages, connector) = (Some(messages), Connector { links, hub, local });
        Ok(Self {
            node,
            messages,
            shared,
            connector,
            children,
            dials,
            parent,
            outgoing,
            incoming,
            ticks,
            start: Instant::now(),
        })
    }

    /// Works until there are messages from the hub. Returns `None` when the session is over.
    pub async fn next_messages(&mut self) -> Option<Vec<v1::ToPeer>> {
        loop {
            self.act();
            if self.node.is_over() {
                return None;
            }
            let Self { node, messages, start, .. } = self;
            tokio::select! {
                message = async { messages.as_mut()?.next().await }, if messages.is_some() && node.has_room() => {
                    messages.take_if(|_| message.is_none());
                    let goodbye = || v1::FromPeer { body: Some(from_peer::Body::Goodbye(v1::Empty {})), scope: String::new() };
                    node.send(start.elapsed(), &message.unwrap_or_else(goodbye));
                }
                Some((id, packets)) = self.incoming.next() => {
                    let mut received = self.handle_packets(id, packets);
                    // What has come meanwhile goes on in the same batches.
                    for _ in 0..BACKLOG {
                        let Some(Some((id, packets))) = self.incoming.next().now_or_never() else { break };
                        received.extend(self.handle_packets(id, packets));
                    }
                    if !received.is_empty() {
                        self.act();
                        return Some(received);
                    }
                }
                Some(opened) = self.dials.next() => {
                    let (id, (streams, unsent)) = (node.handle_dial(start.elapsed(), opened.is_some()), opened.unzip());
                    self.parent = id.zip(unsent).or(self.parent.take());
                    self.add(id.zip(streams));
                }
                Some((peer, streams)) = self.children.recv() => {
                    let id = node.handle_child(start.elapsed(), peer);
                    self.add(id.zip(Some(streams)));
                }
                _ = self.ticks.tick() => {
                    node.tick(start.elapsed());
                    self.shared.0.send_modify(|state| state.is_stalled = node.is_stalled(start.elapsed()));
                }
            }
        }
    }

    fn handle_packets(&mut self, id: TrunkId, packets: Option<Packets>) -> Vec<v1::ToPeer> {
        let is_congested = self.parent.as_ref().is_some_and(|(parent, unsent)| {
            *parent != id && unsent.load(Ordering::Relaxed) > MAX_UNSENT_BYTES
        });
        let Some(packets) = packets.filter(|it| !is_congested || it.packets.is_empty()) else {
            self.node.handle_close(self.start.elapsed(), id);
            return Vec::new();
        };
        let mut messages = self.node.handle_packets(self.start.elapsed(), id, packets);
        messages.retain_mut(|message| {
            let Some(to_peer::Body::Route(route)) = &mut message.body else { return true };
            self.shared.0.send_modify(|state| state.route = std::mem::take(route));
            false
        });
        messages
    }

    fn add(&mut self, trunk: Option<(TrunkId, Streams)>) {
        let Some((id, Streams { outgoing, incoming })) = trunk else { return };
        let batches = incoming.map(Result::ok).chain(stream::iter([None])).map(move |batch| (id, batch));
        let (batches, abort) = stream::abortable(batches);
        self.incoming.push(batches.boxed());
        self.outgoing.insert(id, (outgoing, abort));
    }

    fn act(&mut self) {
        let now = self.start.elapsed();
        for action in self.node.poll_actions(now) {
            match action {
                TrunkAction::Send(id, batch) => {
                    if let Some((_, unsent)) = self.parent.as_ref().filter(|(parent, _)| *parent == id) {
                        unsent.fetch_add(batch.encoded_len(), Ordering::Relaxed);
                    }
                    if self.outgoing.get(&id).is_some_and(|(queue, _)| queue.try_send(batch).is_err()) {
                        self.node.handle_close(now, id);
                    }
                }
                TrunkAction::Close(id) => {
                    self.outgoing.remove(&id).into_iter().for_each(|(_, reader)| reader.abort())
                }
            }
        }
        if let Some(parent) = self.node.poll_dial(now) {
            self.dials.push(self.connector.clone().dial(parent).boxed());
        }
    }
}
