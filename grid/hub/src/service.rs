//! The gRPC service that peers call.

use std::{io, time::Duration};

use bytes::Bytes;
use covey_core::{Digest, JobId, PeerKey};
use covey_link::caller;
use covey_proto::{
    DERIVED_KINDS, MAX_ANSWER_BYTES, Malformed, PROTOCOL_HEADER, PROTOCOLS,
    counters::INPUT_BYTES_FROM_HUB,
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

use crate::{
    Denied,
    driver::{Driver, proof_log, saver},
    gateway,
    state::{Fetch, Refusal, ResultLog, SessionId, State},
    upload,
};

/// How long the hub waits for a hello, for a key that was just enrolled to reach the roster, and for objects.
const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) type Replies<T> = BoxStream<'static, Result<T, Status>>;

#[derive(Clone)]
pub(crate) struct PeerService(pub Driver);

fn done() -> Result<Response<v1::Empty>, Status> {
    Ok(Response::new(v1::Empty {}))
}

#[tonic::async_trait]
impl v1::hub_server::Hub for PeerService {
    type SessionStream = Replies<v1::ToPeer>;
    type TrunkStream = Replies<v1::Packets>;
    type GatewayStream = Replies<v1::Chunk>;
    type FetchBankStream = Replies<v1::Items>;

    async fn enrol(&self, request: Request<v1::EnrolRequest>) -> Result<Response<v1::Enrolled>, Status> {
        let (peer, from, mut changes) =
            (caller(&request)?, covey_link::origin(&request), self.0.changes.subscribe());
        self.0.read(|state| state.meters.allow_enrolment(state.cx.now, from))?;
        let name = self.0.authorizer.enrol(peer, request.get_ref()).await.inspect_err(|denied| {
            if let Denied::Refused(why) = denied {
                tracing::warn!(from = from.map(|it| it.to_string()), why, "refused an enrolment");
                self.0.update(|state| state.meters.handle_failed_enrolment(state.cx.now, from));
            }
        })?;
        let listed = async {
            while self.require_enrolled(peer).is_err() && changes.recv().await != Err(RecvError::Closed) {}
        };
        timeout(PATIENCE, listed)
            .await
            .map_err(|_| Status::unavailable("the hub's list of peers lags; try again"))?;
        Ok(Response::new(v1::Enrolled { name }))
    }

    async fn leave(&self, request: Request<v1::Empty>) -> Result<Response<v1::Empty>, Status> {
        let peer = caller(&request)?;
        if self.require_enrolled(peer).is_ok() {
            self.0.authorizer.withdraw(peer).await?;
        }
        done()
    }

    async fn session(
        &self,
        request: Request<Streaming<v1::FromPeer>>,
    ) -> Result<Response<Self::SessionStream>, Status> {
        let peer = caller(&request)?;
        self.require_enrolled(peer)?;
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
        let (session, outgoing) = self.0.connect(peer, (*hello).try_into()?)?;
        self.0.spawn(self.clone().listen(peer, session, incoming));
        let mut response = Response::new(ReceiverStream::new(outgoing).map(Ok).boxed());
        response.metadata_mut().insert(PROTOCOL_HEADER, protocol.into());
        Ok(response)
    }

    async fn trunk(
        &self,
        request: Request<Streaming<v1::Packets>>,
    ) -> Result<Response<Self::TrunkStream>, Status> {
        let (id, outgoing) = self.0.open_trunk(caller(&request)?)?;
        let (driver, mut incoming) = (self.0.clone(), request.into_inner());
        self.0.spawn(async move {
            while let Ok(Some(packets)) = incoming.message().await {
                driver.update(|state| state.handle_packets(id, packets));
            }
            driver.update(|state| state.dispatch.root.handle_close(state.cx.now, id));
        });
        Ok(Response::new(ReceiverStream::new(outgoing).map(Ok).boxed()))
    }

    async fn fetch_manifest(&self, request: Request<v1::JobName>) -> Result<Response<v1::Manifest>, Status> {
        let (_, manifest) = self.manifest(caller(&request)?, &JobId::new(&request.get_ref().job)).await?;
        Ok(Response::new(manifest))
    }

    async fn fetch_chunk(&self, request: Request<v1::ChunkRequest>) -> Result<Response<v1::Chunk>, Status> {
        let (job, index) = (JobId::new(&request.get_ref().job), request.get_ref().index);
        let (blob, manifest) = self.manifest(caller(&request)?, &job).await?;
        let expected = manifest.digests.as_chunks().0.get(index as usize).ok_or(Malformed("index"))?;
        let data = self.0.store.blobs.read_checked_chunk(blob, index, Digest(*expected)).await;
        let data = data.map_err(|error| self.handle_read_error(blob, &error))?;
        self.0.update(|state| {
            state.meters.count_traffic("downloads", data.len() as u64);
            state.jobs.job_mut(&job).map(|job| job.counters.add(INPUT_BYTES_FROM_HUB, data.len() as u64))
        });
        Ok(Response::new(v1::Chunk { data }))
    }

    async fn find_source(&self, request: Request<v1::SourceRequest>) -> Result<Response<v1::Source>, Status> {
        let peer = caller(&request)?;
        let source = self.0.update(|State { cx, peers, jobs, flows, blobs, .. }| {
            blobs.find_source(cx, (peers, jobs, flows), peer, request.get_ref())
        });
        Ok(Response::new(source?))
    }

    async fn fetch_bank(
        &self,
        request: Request<v1::JobName>,
    ) -> Result<Response<Self::FetchBankStream>, Status> {
        let (peer, job) = (caller(&request)?, JobId::new(&request.get_ref().job));
        let bank = self.0.read(|state| state.jobs.bank_for(peer, &job))?;
        Ok(Response::new(futures::stream::iter(bank).map(Ok).boxed()))
    }

    async fn submit_answer(
        &self,
        request: Request<Streaming<v1::AnswerPart>>,
    ) -> Result<Response<v1::Empty>, Status> {
        let mut parts = self.open_parts(request).await?;
        // An answer can be large, and its peer repeats it while it is checked.
        if self.0.read(|state| state.jobs.awaits_answer(&parts.job, parts.generation)) {
            let answer = (parts.peer, parts.join().await?);
            self.0.update(|state| {
                state.jobs.handle_answer(&mut state.cx, &parts.job, parts.generation, answer)
            });
        }
        done()
    }

    async fn extend_proof_log(
        &self,
        request: Request<Streaming<v1::AnswerPart>>,
    ) -> Result<Response<v1::Empty>, Status> {
        let mut parts = self.open_parts(request).await?;
        let v1::Fragments { mut fragments } =
            Message::decode(parts.join().await?).map_err(|_| Malformed("proof log"))?;
        fragments.iter_mut().for_each(|fragment| fragment.peer = Bytes::from_owner(parts.peer.0.0));
        match proof_log::append(&self.0, (parts.job, parts.generation), fragments).await {
            true => done(),
            false => Err(Status::unavailable("the hub did not keep the fragments")),
        }
    }

    async fn submit_derived(
        &self,
        request: Request<Streaming<v1::AnswerPart>>,
    ) -> Result<Response<v1::Empty>, Status> {
        let mut parts = self.open_parts(request).await?;
        let derived = v1::Derived::decode(parts.join().await?).ok();
        let v1::Derived { kind, body } = derived
            .filter(|it| it.kind < DERIVED_KINDS && !it.body.is_empty())
            .ok_or(Malformed("derived input"))?;
        let mut writer = self.0.store.blobs.writer().map_err(upload::cannot_store)?;
        writer.write(&body).await.map_err(upload::cannot_store)?;
        let (digest, _spared) = self.0.store.finish_and_spare(writer).await.map_err(upload::cannot_store)?;
        let (job, blob) = ((&parts.job, parts.generation), (kind, digest, body.len() as u64));
        self.0.update(|state| state.jobs.handle_derived(&mut state.cx, job, parts.peer, blob))?;
        done()
    }

    async fn store_blob(
        &self,
        request: Request<Streaming<v1::BlobPart>>,
    ) -> Result<Response<v1::Empty>, Status> {
        let peer = caller(&request)?;
        let mut parts = request.into_inner();
        let first = parts.message().await?.ok_or(Malformed("blob"))?;
        let (job, digest) = (JobId::new(&first.job), covey_proto::digest(&first.digest)?);
        let is_known = self.with_log(peer, &job, |log| log.length_of(digest).is_some())?;
        if !(is_known && self.0.store.blobs.touch(digest)) {
            let (writer, bytes) =
                upload::receive(&self.0, first.data, parts.map_ok(|part| part.data), digest).await?;
            self.0.store.finish(writer).await.map_err(upload::cannot_store)?;
            self.with_log(peer, &job, |log| log.add_blob(digest, bytes))?;
        }
        done()
    }

    async fn claim_blob(&self, request: Request<v1::BlobClaim>) -> Result<Response<v1::Empty>, Status> {
        let (peer, v1::BlobClaim { job, blob }) = (caller(&request)?, request.into_inner());
        let blob = blob.ok_or(Malformed("blob"))?;
        let length = self.with_log(peer, &JobId::new(&job), |log| log.length_of(blob.fingerprint()))?;
        if length == Some(blob.bytes) { done() } else { Err(Refusal::NoSuchBlob.into()) }
    }

    async fn read_aggregation(
        &self,
        request: Request<v1::AggregationName>,
    ) -> Result<Response<v1::AggregateValue>, Status> {
        let (peer, v1::AggregationName { job, name }) = (caller(&request)?, request.into_inner());
        let value = self.0.update(|State { cx, peers, jobs, .. }| {
            let job =
                jobs.get(&JobId::new(&job)).and_then(|life| life.job()).filter(|job| job.has_peer(peer));
            let group = &job.ok_or(Refusal::NoSuchJob)?.spec.group;
            let wanted =
                peers.groups().get(group).and_then(|group| group.spec.aggregations.get(&name).cloned());
            Ok::<_, Refusal>(wanted.and_then(|(method, sensor, function)| {
                Some(peers.reading(cx.now, group, method, &sensor)?.value(function))
            }))
        })?;
        Ok(Response::new(v1::AggregateValue { name, value }))
    }

    async fn gateway(
        &self,
        request: Request<Streaming<v1::Chunk>>,
    ) -> Result<Response<Self::GatewayStream>, Status> {
        gateway::open(&self.0, caller(&request)?, request.into_inner()).await.map(Response::new)
    }

    async fn call(&self, request: Request<v1::TaskCall>) -> Result<Response<v1::Reply>, Status> {
        let (peer, call) = (caller(&request)?, request.into_inner());
        let patience =
            call.query().and_then(|query| query.timeout_millis).map_or(PATIENCE, Duration::from_millis);
        let due = Instant::now() + patience.min(PATIENCE);
        let body = loop {
            match self.0.call(peer, &call, Instant::now() < due)? {
                Ok(body) => break body,
                Err(mut new_objects) => _ = timeout_at(due, new_objects.changed()).await,
            }
        };
        if call.commits() && matches!(body, Body::Saving(_) | Body::Found(_)) {
            saver::commit_flows(&self.0).await.map_err(|error| Status::unavailable(error.to_string()))?;
        }
        Ok(Response::new(v1::Reply { body: Some(body) }))
    }
}

impl PeerService {
    fn require_enrolled(&self, peer: PeerKey) -> Result<(), Refusal> {
        self.0.read(|state| state.peers.require_enrolled(peer))
    }

    /// Uses the result log of a job that the peer is in.
    fn with_log<T>(
        &self,
        peer: PeerKey,
        job: &JobId,
        act: impl FnOnce(&mut ResultLog) -> T,
    ) -> Result<T, Refusal> {
        self.0.update(|state| Ok(act(&mut state.flows.for_worker(&state.jobs, peer, job)?.0.log)))
    }

    /// The blob that the peer may fetch under this name, and the digests of its chunks.
    async fn manifest(&self, peer: PeerKey, name: &JobId) -> Result<(Digest, v1::Manifest), Status> {
        let (blob, manifest) = self.0.update(|State { peers, jobs, flows, blobs, .. }| {
            blobs.resolve((peers, jobs, flows), Fetch { peer, name })
        })?;
        let make = async || match self.0.store.blobs.chunk_digests(blob).await {
            Ok(digests) => Ok(v1::Manifest { digests: digests.iter().flat_map(|digest| digest.0).collect() }),
            Err(error) => Err(self.handle_read_error(blob, &error)),
        };
        Ok((blob, manifest.get_or_try_init(make).await?.clone()))
    }

    /// A peer asks again, unless the blob is lost and the hub cannot make it anew.
    fn handle_read_error(&self, blob: Digest, error: &io::Error) -> Status {
        let is_final = self.0.store.is_lost_for_good(error)
            && self.0.update(|State { cx, jobs, flows, .. }| {
                jobs.handle_lost_derived(cx, blob);
                let is_remade = jobs.handle_lost_blob(cx, blob);
                for flow in flows.makers_of(blob).iter().filter(|_| !is_remade) {
                    flows.lose(cx, jobs, flow, error);
                }
                !is_remade
            });
        let code = if is_final { Code::DataLoss } else { Code::Unavailable };
        Status::new(code, format!("the hub cannot read the input: {error}"))
    }

    async fn open_parts(&self, request: Request<Streaming<v1::AnswerPart>>) -> Result<Parts, Status> {
        let peer = caller(&request)?;
        let mut rest = request.into_inner();
        let first = rest.message().await?.ok_or(Malformed("answer"))?;
        let (job, generation) = (JobId::new(&first.job), covey_proto::digest(&first.generation)?);
        self.require_enrolled(peer)?;
        self.0.read(|state| state.jobs.require_participant(peer, &job, generation))?;
        Ok(Parts { peer, job, generation, first, rest })
    }

    async fn listen(self, peer: PeerKey, session: SessionId, mut incoming: Streaming<v1::FromPeer>) {
        while let Ok(Some(message)) = incoming.message().await {
            match self.0.update(|state| {
                state.peers.is_current(peer, session).then(|| state.handle_message(peer, message))
            }) {
                Some(Ok(())) => continue,
                Some(Err(error)) => tracing::warn!(peer = ?peer.0, %error),
                None => {}
            }
            break;
        }
        self.0.update(|state| state.peers.handle_stream_end(&mut state.cx, peer, session));
    }
}

/// An answer, a derived input or a piece of a proof log, on its way in.
struct Parts {
    peer: PeerKey,
    job: JobId,
    generation: Digest,
    first: v1::AnswerPart,
    rest: Streaming<v1::AnswerPart>,
}

impl Parts {
    async fn join(&mut self) -> Result<Bytes, Status> {
        let mut whole = self.first.data.to_vec();
        while let Some(part) = self.rest.message().await? {
            whole.extend_from_slice(&part.data);
            if whole.len() > MAX_ANSWER_BYTES {
                return Err(Status::invalid_argument("the answer is too large"));
            }
        }
        // A stream that broke can look like one that ended, and half an answer would bar an honest peer.
        if whole.len() as u64 != self.first.length {
            return Err(Status::aborted("the answer was cut short"));
        }
        Ok(whole.into())
    }
}
