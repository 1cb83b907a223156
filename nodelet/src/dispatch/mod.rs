//! This peer's part in a grid with dispatchers: its trunks, and the copies of its results.
//! `covey-dispatch` has the protocol.

mod copies;
mod trunks;

use bytes::Bytes;
use covey_core::PeerKey;
use covey_proto::v1::{self, Packets};
use tokio::sync::{mpsc, watch};
use tonic::{Request, Status, Streaming, metadata::MetadataValue};

pub(crate) use self::trunks::Trunks;

/// The batches that may wait for a trunk. One that falls further behind is closed.
const QUEUE: usize = 4096;
const TICKET_HEADER: &str = "covey-ticket-bin";

/// The two directions of a trunk.
struct Streams {
    outgoing: mpsc::Sender<Packets>,
    incoming: Streaming<Packets>,
}

#[derive(Default)]
struct State {
    /// These two outlast their session, since copies are needed most while there is none.
    route: v1::Route,
    results_key: Bytes,
    /// Where other peers' trunks go, while the session is redirected.
    children: Option<mpsc::Sender<(PeerKey, Streams)>>,
    /// Whether the hub is out of reach.
    is_stalled: bool,
}

/// What the session shares with the event loop, and with the service that other peers call.
#[derive(Clone, Default)]
pub(crate) struct Dispatch(watch::Sender<State>);

impl Dispatch {
    /// A new session has no place among the forwarders yet.
    pub fn begin_session(&self) {
        self.0.send_replace(State::default());
    }

    pub fn end_session(&self) {
        self.0.send_modify(|state| (state.children, state.is_stalled) = (None, true));
    }

    /// Returns the caller, if the hub has sent it to this peer.
    pub fn admit<T>(&self, request: &Request<T>) -> Result<PeerKey, Status> {
        let peer = covey_link::caller(request)?;
        let ticket =
            request.metadata().get_bin(TICKET_HEADER).and_then(|it| it.to_bytes().ok()).unwrap_or_default();
        let is_valid = covey_dispatch::is_valid_ticket(&self.0.borrow().route, peer, &ticket);
        is_valid
            .then_some(peer)
            .ok_or_else(|| Status::permission_denied("the hub has not sent this key here"))
    }

    /// Returns what is to be sent on the caller's trunk.
    pub async fn accept_trunk(
        &self,
        request: Request<Streaming<Packets>>,
    ) -> Result<mpsc::Receiver<Packets>, Status> {
        let (peer, children) = (self.admit(&request)?, self.0.borrow().children.clone());
        let ((outgoing, batches), away) =
            (mpsc::channel(QUEUE), || Status::unavailable("this peer has no session"));
        let streams = Streams { outgoing, incoming: request.into_inner() };
        children.ok_or_else(away)?.send((peer, streams)).await.map_err(|_| away())?;
        Ok(batches)
    }
}

fn with_ticket<T>(message: T, forwarder: &v1::Forwarder) -> Request<T> {
    let mut request = Request::new(message);
    request.metadata_mut().insert_bin(TICKET_HEADER, MetadataValue::from_bytes(&forwarder.ticket));
    request
}
