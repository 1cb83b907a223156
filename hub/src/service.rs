//! The gRPC service that peers call.

use std::time::Duration;

use bytes::Bytes;
use covey_core::{Digest, JobId, PeerKey};
use covey_link::caller;
use covey_proto::{
    MAX_ANSWER_BYTES, Malformed, PROTOCOL_HEADER, PROTOCOLS,
    v1::{self, reply::Body},
};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use prost::Message;
use tokio::{
    sync::broadcast::error::RecvError,
    time::{Instant, timeout, timeout_at},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Request, Response, Status, Streaming};

use crate::{Denied, Hub, portal::cannot_store};

/// How long the hub waits for a hello, for a key that was just enrolled to reach the roster, and for objects.
const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) type Replies<T> = BoxStream<'static, Result<T, Status>>;

#[tonic::async_trait]
impl v1::hub_server::Hub for Hub {
    type SessionStream = Replies<v1::ToPeer>;
    type FetchBankStream = Replies<v1::Items>;

    async fn enrol(&self, request: Request<v1::EnrolRequest>) -> Result<Response<v1::Enrolled>, Status> {
        let (key, mut changes) = (caller(&request)?, self.changes());
        let from = covey_link::origin(&request);
        self.state().allow_enrolment(from)?;
        let name = self.0.authorizer.enrol(key, request.get_ref()).await.inspect_err(|denied| {
            if let Denied::Refused(why) = denied {
                tracing::warn!(from = from.map(|it| it.to_string()), why, "refused an enrolment");
                self.state().handle_failed_enrolment(from);
            }
        })?;
        let listed = async {
            while self.state().require_enrolled(key).is_err()
                && changes.recv().await != Err(RecvError::Closed)
            {}
        };
        timeout(PATIENCE, listed)
            .await
            .map_err(|_| Status::unavailable("the hub's list of peers lags; try again"))?;
        Ok(Response::new(v1::Enrolled { name }))
    }

    async fn leave(&self, request: Request<v1::Empty>) -> Result<Response<v1::Empty>, Status> {
        let key = caller(&request)?;
        if self.state().require_enrolled(key).is_ok() {
            self.0.authorizer.withdraw(key).await?;
        }
        Ok(Response::new(v1::Empty {}))
    }

    async fn session(
        &self,
        request: Request<Streaming<v1::FromPeer>>,
    ) -> Result<Response<Self::SessionStream>, Status> {
        let key = caller(&request)?;
        self.state().require_enrolled(key)?;
        let mut incoming = request.into_inner();
        let first = timeout(PATIENCE, incoming.message()).await.map_err(|_| Malformed("hello"))??;
        let Some(v1::from_peer::Body::Hello(hello)) = first.and_then(|message| message.body) else {
            return Err(Malformed("hello").into());
        };
        let theirs = hello.oldest_protocol..=hello.protocol;
        let protocol = covey_proto::agree(&PROTOCOLS, &theirs).ok_or_else(|| {
            let older = if theirs.end() < PROTOCOLS.start() { "this machine" } else { "the control plane" };
            Status::failed_precondition(format!(
                "it speaks the protocols {PROTOCOLS:?} and this nodelet {theirs:?}: upgrade {older}"
            ))
        })?;
        let (session, outgoing) = self.state().open_session(key, *hello)?;
        self.spawn(self.clone().listen(key, session, incoming));
        let mut response = Response::new(ReceiverStream::new(outgoing).map(Ok).boxed());
        response.metadata_mut().insert(PROTOCOL_HEADER, protocol.into());
        Ok(response)
    }

    async fn fetch_manifest(&self, request: Request<v1::JobName>) -> Result<Response<v1::Manifest>, Status> {
        let (_, manifest) = self.manifest(caller(&request)?, &JobId::new(&request.get_ref().job)).await?;
        Ok(Response::new(manifest))
    }

    async fn fetch_chunk(&self, request: Request<v1::ChunkRequest>) -> Result<Response<v1::Chunk>, Status> {
        let job = JobId::new(&request.get_ref().job);
        let ((blob, manifest), index) =
            (self.manifest(caller(&request)?, &job).await?, request.get_ref().index);
        let expected = manifest.digests.as_chunks().0.get(index as usize).ok_or(Malformed("index"))?;
        let data = self.blobs().read_checked_chunk(blob, index, Digest(*expected)).await;
        let data = data.map_err(|error| self.cannot_read(blob, &error))?;
        self.state().count_served(&job, data.len());
        Ok(Response::new(v1::Chunk { data }))
    }

    async fn find_source(&self, request: Request<v1::SourceRequest>) -> Result<Response<v1::Source>, Status> {
        self.state().find_source(caller(&request)?, request.get_ref()).map(Response::new)
    }

    async fn fetch_bank(
        &self,
        request: Request<v1::JobName>,
    ) -> Result<Response<Self::FetchBankStream>, Status> {
        let bank = self.state().bank_for(caller(&request)?, &JobId::new(&request.get_ref().job))?;
        Ok(Response::new(futures::stream::iter(bank).map(Ok).boxed()))
    }

    async fn submit_answer(
        &self,
        request: Request<Streaming<v1::AnswerPart>>,
    ) -> Result<Response<v1::Empty>, Status> {
        let (peer, (job, topic), answer) = self.gather(request).await?;
        let rejection = self.state().offer_answer(peer, &job, topic, answer);
        match rejection.await {
            Ok(reason) => Err(Status::invalid_argument(reason)),
            Err(_) => Ok(Response::new(v1::Empty {})),
        }
    }

    async fn extend_trail(
        &self,
        request: Request<Streaming<v1::AnswerPart>>,
    ) -> Result<Response<v1::Empty>, Status> {
        let (peer, job, bytes) = self.gather(request).await?;
        let v1::Fragments { fragments } = Message::decode(bytes).map_err(|_| Malformed("trail"))?;
        self.append_to_trail(peer, job, fragments).await.map(|()| Response::new(v1::Empty {}))
    }

    async fn store_blob(
        &self,
        request: Request<Streaming<v1::BlobPart>>,
    ) -> Result<Response<v1::Empty>, Status> {
        let peer = caller(&request)?;
        let mut parts = request.into_inner();
        let first = parts.message().await?.ok_or(Malformed("blob"))?;
        let (job, digest) = (JobId::new(&first.job), covey_proto::digest(&first.digest)?);
        if !self.state().book_for(peer, &job)?.0.length_of(digest).is_some_and(|_| self.blobs().touch(digest))
        {
            let (writer, bytes) = self.receive(first.data, parts.map_ok(|part| part.data), digest).await?;
            self.finish_blob(writer).await.map_err(|error| cannot_store(&error))?;
            self.state().book_for(peer, &job)?.0.add_blob(digest, bytes);
        }
        Ok(Response::new(v1::Empty {}))
    }

    async fn claim_blob(&self, request: Request<v1::BlobClaim>) -> Result<Response<v1::Empty>, Status> {
        let (peer, v1::BlobClaim { job, blob }) = (caller(&request)?, request.into_inner());
        let blob = blob.ok_or(Malformed("blob"))?;
        let length = self.state().book_for(peer, &JobId::new(&job))?.0.length_of(blob.fingerprint());
        let foreign = || Status::failed_precondition("the job has no such blob");
        (length == Some(blob.bytes)).then(|| Response::new(v1::Empty {})).ok_or_else(foreign)
    }

    async fn call(&self, request: Request<v1::TaskCall>) -> Result<Response<v1::Reply>, Status> {
        let (peer, call) = (caller(&request)?, request.into_inner());
        let patience =
            call.query().and_then(|query| query.timeout_millis).map_or(PATIENCE, Duration::from_millis);
        let due = Instant::now() + patience.min(PATIENCE);
        loop {
            let answered = self.state().handle_call(peer, &call, Instant::now() < due)?;
            match answered {
                Ok(body) => {
                    if call.commits() && matches!(body, Body::Saving(_) | Body::Found(_)) {
                        self.commit_flows().await.map_err(|error| Status::unavailable(error.to_string()))?;
                    }
                    return Ok(Response::new(v1::Reply { body: Some(body) }));
                }
                Err(mut changes) => _ = timeout_at(due, changes.changed()).await,
            }
        }
    }
}

impl Hub {
    /// The blob that the peer may fetch under this name, and the digests of its chunks.
    async fn manifest(&self, peer: PeerKey, name: &JobId) -> Result<(Digest, v1::Manifest), Status> {
        let (blob, manifest) = self.state().input_for(peer, name)?;
        let make = async || {
            let digests =
                self.blobs().chunk_digests(blob).await.map_err(|error| self.cannot_read(blob, &error))?;
            Ok::<_, Status>(v1::Manifest { digests: digests.iter().flat_map(|digest| digest.0).collect() })
        };
        Ok((blob, manifest.get_or_try_init(make).await?.clone()))
    }

    /// A peer asks again, unless the blob is lost and the hub cannot make it anew.
    fn cannot_read(&self, blob: Digest, error: &std::io::Error) -> Status {
        let is_final = self.is_lost_for_good(error) && !self.handle_lost_blob(blob);
        let makers = if is_final { self.state().flows_that_made(blob) } else { Vec::new() };
        makers.iter().for_each(|flow| self.lose_flow(flow, error));
        let code = if is_final { Code::DataLoss } else { Code::Unavailable };
        Status::new(code, format!("the hub cannot read the input: {error}"))
    }

    /// Takes in an answer or a piece of a trail, with its job and its topic.
    async fn gather(
        &self,
        request: Request<Streaming<v1::AnswerPart>>,
    ) -> Result<(PeerKey, (JobId, Digest), Bytes), Status> {
        let peer = caller(&request)?;
        let mut parts = request.into_inner();
        let first = parts.message().await?.ok_or(Malformed("answer"))?;
        let (job, mut whole) = (JobId::new(&first.job), Vec::from(first.data));
        let topic = self.state().require_veteran(peer, &job, &first.topic)?;
        while let Some(part) = parts.message().await? {
            whole.extend_from_slice(&part.data);
            if whole.len() > MAX_ANSWER_BYTES {
                return Err(Status::invalid_argument("the answer is too large"));
            }
        }
        // A stream that broke can look like one that ended, and half an answer would bar an honest peer.
        if whole.len() as u64 != first.length {
            return Err(Status::aborted("the answer was cut short"));
        }
        Ok((peer, (job, topic), whole.into()))
    }

    async fn listen(self, key: PeerKey, session: u64, mut incoming: Streaming<v1::FromPeer>) {
        while let Ok(Some(message)) = incoming.message().await {
            let open = self.state().handle_message(key, session, message);
            if open.inspect_err(|error| tracing::warn!(peer = ?key.0, %error)) != Ok(true) {
                break;
            }
        }
        self.state().close_session(key, session);
    }
}
