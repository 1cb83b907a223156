//! Keeping a session with the hub. Workers run on while there is none.

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use covey_proto::{
    PROTOCOL_HEADER, PROTOCOLS,
    v1::{self, from_peer::Body, hub_client::HubClient, to_peer},
};
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::Instant,
};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    NodeletError,
    dispatch::Trunks,
    event_loop::Event,
    hub_connection::{HubConnection, HubDialler, PING_TIMEOUT},
    links::{PeerService, Tunnels},
    node_state::NodeState,
    operations::Operations,
};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_millis(1500);
/// The messages that may wait for the hub.
const QUEUE: usize = 1024;
/// The largest message from the hub. A plan can be large, since it holds the arguments of all its modules.
pub(crate) const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// The hub only reports the wall clock, for the operator to see whether it is right.
pub(crate) fn unix_seconds() -> u64 {
    UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs()).max(1)
}

/// This peer's messages for the hub.
pub(crate) type Messages = BoxStream<'static, v1::FromPeer>;

fn message(body: Body) -> v1::FromPeer {
    v1::FromPeer { body: Some(body), scope: String::new() }
}

/// The messages until the session is `redirected`, and then the last one that its own stream carries.
/// The receiver gets those that are left.
fn until_redirected(
    messages: Messages,
    redirected: CancellationToken,
) -> (Messages, oneshot::Receiver<Messages>) {
    let (give_back, rest) = oneshot::channel();
    let first = stream::unfold(Some((messages, redirected, give_back)), |state| async move {
        let (mut messages, redirected, give_back) = state?;
        match redirected.run_until_cancelled(messages.next()).await {
            Some(next) => Some((next?, Some((messages, redirected, give_back)))),
            None => give_back.send(messages).ok().map(|()| (message(Body::Redirected(v1::Empty {})), None)),
        }
    });
    (first.boxed(), rest)
}

/// Opens one session after another, and passes the hub's messages to the parts that they are for.
pub(crate) struct Dialler {
    pub hub_dialler: HubDialler,
    pub threads: usize,
    pub speed: Option<u32>,
    pub listen: Option<SocketAddr>,
    pub service: PeerService,
    pub tunnels: Tunnels,
    /// The addresses that the hub last announced. They are tried in addition to those from the join token.
    pub learnt: watch::Sender<Vec<String>>,
    /// The jobs that have workers here, which each new session announces.
    pub running: watch::Receiver<Vec<v1::Running>>,
    pub node: NodeState,
    pub operations: Option<Arc<Operations>>,
    pub hub: HubConnection,
    pub events: mpsc::Sender<Event>,
}

/// The port on which other peers dial this one.
struct Port {
    asked: SocketAddr,
    bound: SocketAddr,
    _server: AbortOnDropHandle<()>,
}

impl Dialler {
    /// Returns only when it meets an error that trying again cannot mend.
    pub async fn stay_connected(self) -> NodeletError {
        let (mut port, mut pause, mut last_error, nodelet_start) =
            (None, FIRST_RETRY, String::new(), Instant::now());
        loop {
            let started = Instant::now();
            let error = match self.hold_session(&mut port, nodelet_start).await {
                Err(error @ (NodeletError::Refused { .. } | NodeletError::Listen(..))) => return error,
                Err(error) => error.to_string(),
                Ok(()) => "the session with the hub has ended".into(),
            };
            self.tunnels.end_session();
            self.service.dispatch.end_session();
            let was_connected = self.hub.set(None);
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

    async fn hold_session(
        &self,
        port: &mut Option<Port>,
        nodelet_start: Instant,
    ) -> Result<(), NodeletError> {
        let link = self.hub_dialler.dial(PING_TIMEOUT).await?;
        let asked = self.listen.unwrap_or((link.local, 0).into());
        // The port is opened anew if the local address has changed, as when a laptop moves.
        let port = match port.take().filter(|port| port.asked == asked) {
            Some(kept) => port.insert(kept),
            None => {
                port.insert(self.open_port(asked).await.map_err(|error| NodeletError::Listen(asked, error))?)
            }
        };
        let ip = Some(port.bound.ip()).filter(|ip| !ip.is_unspecified()).unwrap_or(link.local);
        let hello = Body::Hello(Box::new(v1::Hello {
            protocol: *PROTOCOLS.end(),
            oldest_protocol: *PROTOCOLS.start(),
            version: env!("CARGO_PKG_VERSION").into(),
            threads: self.threads as u32,
            speed: self.speed.unwrap_or(0),
            uptime: nodelet_start.elapsed().as_secs() as u32,
            unix_seconds: unix_seconds(),
            running: self.running.borrow().clone(),
            address: SocketAddr::new(ip, port.bound.port()).to_string(),
            node_status: Some(self.node.status.borrow().clone()),
        }));

        let (queue, outgoing) = mpsc::channel(QUEUE);
        let frames = ReceiverStream::new(self.tunnels.begin_session())
            .map(move |frame| Some(message(Body::Relay(frame))));
        // The event loop's messages and the tunnels' frames take turns, so tunnels cannot hold up a heartbeat.
        // The `None` after the event loop's last message ends the whole stream.
        let messages =
            stream::select(ReceiverStream::new(outgoing).map(Some).chain(stream::iter([None])), frames);
        let mut client = HubClient::new(link.channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let redirected = CancellationToken::new();
        let messages = stream::iter([message(hello)])
            .chain(messages.scan((), |(), next| std::future::ready(next)))
            .boxed();
        let (messages, mut rest) = until_redirected(messages, redirected.clone());
        let opened = client.session(tonic::Request::new(messages)).await;
        let (headers, mut incoming, _) = opened.map_err(NodeletError::of_session)?.into_parts();
        let protocol = headers.get(PROTOCOL_HEADER).and_then(|it| it.to_str().ok());
        let name = &self.hub_dialler.membership.name;
        tracing::info!(name, protocol, threads = self.threads, "connected to the hub");
        self.hub.set(Some(client));
        self.service.dispatch.begin_session();
        let (session, mut redirect) = (queue.downgrade(), None);
        self.events.send(Event::Session(Some(queue))).await.ok();
        while let Some(message) = incoming.message().await.map_err(NodeletError::of_session)? {
            match message.body {
                Some(to_peer::Body::Redirect(order)) => {
                    redirect = Some(order);
                    redirected.cancel();
                }
                _ => self.handle_message(message, &session).await,
            }
        }
        // The hub closes the stream once it has read all of it, so no packet overtakes a message.
        let Some((redirect, rest)) = redirect.zip(rest.try_recv().ok()) else { return Ok(()) };
        drop(incoming);
        self.hub.dial_on_demand(self.hub_dialler.clone());
        let PeerService { dispatch, links, .. } = self.service.clone();
        let mut trunks = Trunks::new(&redirect, rest, dispatch, links, self.hub_dialler.clone(), link.local)
            .map_err(|error| NodeletError::Hub(error.to_string()))?;
        while let Some(messages) = trunks.next_messages().await {
            for message in messages {
                self.handle_message(message, &session).await;
            }
        }
        Ok(())
    }

    async fn handle_message(&self, message: v1::ToPeer, session: &mpsc::WeakSender<v1::FromPeer>) {
        match message.body {
            Some(to_peer::Body::Addresses(v1::Addresses { addresses })) => {
                self.learnt.send_if_modified(|learnt| std::mem::replace(learnt, addresses) != *learnt);
            }
            Some(to_peer::Body::Terms(terms)) => self.handle_terms(terms),
            Some(to_peer::Body::Plan(plan)) => _ = self.node.plan.send_replace(plan),
            Some(to_peer::Body::Operation(operation)) => self.start_operation(operation, session.clone()),
            Some(to_peer::Body::Relay(frame)) => self.tunnels.handle_frame(frame),
            Some(to_peer::Body::Probe(member)) => self.probe(member, session.clone()),
            _ => drop(self.events.send(Event::Hub(message)).await),
        }
    }

    fn handle_terms(&self, terms: v1::Terms) {
        let port = terms.gateway_port.and_then(|port| port.try_into().ok());
        self.node.gateway_port.send_if_modified(|old| std::mem::replace(old, port) != port);
        match terms.try_into() {
            Ok(terms) => _ = self.node.terms.send_replace(terms),
            Err(error) => tracing::warn!(%error, "dropped the cluster's terms"),
        }
    }

    /// The operation goes on if the session ends. The hub then asks for its result again in the next session.
    fn start_operation(&self, operation: v1::PeerOperation, session: mpsc::WeakSender<v1::FromPeer>) {
        let operations = self.operations.clone();
        tokio::spawn(async move {
            let body = Some(Body::OperationResult(operations?.perform(operation).await?));
            session.upgrade()?.send(v1::FromPeer { body, scope: String::new() }).await.ok()
        });
    }

    /// Tells the hub whether a peer answers at its address, with its own key.
    fn probe(&self, member: v1::Member, session: mpsc::WeakSender<v1::FromPeer>) {
        let links = self.service.links.clone();
        tokio::spawn(async move {
            let reached = links.dial(covey_proto::peer_key(&member.key).ok()?, &member.address).await.is_ok();
            let body = Some(Body::Probed(v1::Probed { peer: member.key, reached }));
            session.upgrade()?.send(v1::FromPeer { body, scope: String::new() }).await.ok()
        });
    }

    async fn open_port(&self, asked: SocketAddr) -> std::io::Result<Port> {
        let listener = self.hub_dialler.network.listen(asked).await?;
        let bound = listener.address()?;
        let server = self
            .service
            .clone()
            .router()
            .serve_with_incoming(covey_link::accept(listener, &self.hub_dialler.membership.identity)?);
        Ok(Port { asked, bound, _server: AbortOnDropHandle::new(tokio::spawn(async { drop(server.await) })) })
    }
}
