//! The gRPC service that other peers call.

use std::time::Duration;

use covey_core::JobId;
use covey_proto::v1::{self, PeerMessage, peer_server::PeerServer};
use futures::{StreamExt, stream::BoxStream};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::{Links, Route};
use crate::{dispatch::Dispatch, event_loop::Event, input::InputCache};

/// How long an unknown caller may wait, since the view that names it can still be on its way from the hub.
const VOUCH_WAIT: Duration = Duration::from_secs(3);
/// The largest message on a link. It bounds a task's input.
pub(super) const MAX_MESSAGE_BYTES: usize = 4 << 20;

/// There are two of these, one for direct connections and one for relayed ones.
#[derive(Clone)]
pub(crate) struct PeerService {
    pub links: Links,
    pub cache: InputCache,
    pub dispatch: Dispatch,
    pub route: Route,
}

impl PeerService {
    pub fn router(self) -> covey_link::Router {
        covey_link::server().add_service(PeerServer::new(self).max_decoding_message_size(MAX_MESSAGE_BYTES))
    }
}

#[tonic::async_trait]
impl v1::peer_server::Peer for PeerService {
    type LinkStream = BoxStream<'static, Result<PeerMessage, Status>>;
    type TrunkStream = BoxStream<'static, Result<v1::Packets, Status>>;

    async fn link(
        &self,
        request: Request<Streaming<PeerMessage>>,
    ) -> Result<Response<Self::LinkStream>, Status> {
        let (peer, mut directory) = (covey_link::caller(&request)?, self.links.0.directory.subscribe());
        let vouched = tokio::time::timeout(VOUCH_WAIT, directory.wait_for(|known| known.contains_key(&peer)));
        if !vouched.await.is_ok_and(|found| found.is_ok()) {
            return Err(Status::permission_denied("the hub has not vouched for this key"));
        }
        let mut state = self.links.state();
        if self.route == Route::Direct && !state.table.handle_open(self.links.now(), peer) {
            return Err(Status::resource_exhausted("this peer has all the direct links that it may have"));
        }
        self.links.apply_actions(&mut state);
        // Replies go back over the caller's link, which works even where this peer could not dial it.
        let (id, outgoing) = state.add_link(peer);
        tokio::spawn(self.links.clone().receive(peer, id, self.route, request.into_inner()));
        Ok(Response::new(ReceiverStream::new(outgoing).map(Ok).boxed()))
    }

    async fn trunk(
        &self,
        request: Request<Streaming<v1::Packets>>,
    ) -> Result<Response<Self::TrunkStream>, Status> {
        Ok(Response::new(ReceiverStream::new(self.dispatch.accept_trunk(request).await?).map(Ok).boxed()))
    }

    async fn hold(&self, request: Request<v1::ResultCopies>) -> Result<Response<v1::Empty>, Status> {
        self.dispatch.admit(&request)?;
        self.links.0.events.send(Event::Copies(request.into_inner())).await.ok();
        Ok(Response::new(v1::Empty {}))
    }

    async fn fetch_chunk(&self, request: Request<v1::ChunkRequest>) -> Result<Response<v1::Chunk>, Status> {
        let (peer, v1::ChunkRequest { job, index }) = (covey_link::caller(&request)?, request.into_inner());
        let data = self.cache.serve(peer, JobId::new(&job), index).await?;
        self.links.meter().pace(data.len()).await;
        Ok(Response::new(v1::Chunk { data }))
    }
}
