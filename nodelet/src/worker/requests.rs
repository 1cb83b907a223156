//! Serving the requests of a step's worker: fetching and storing blobs, borrowing GPUs, and calling the hub.
//!
//! The worker has no other way to reach blobs or the hub, so it can reach only those of its own flow.

use std::{collections::BTreeMap, io, time::Duration};

use bytes::Bytes;
use covey_core::{Digest, JobId, swarm};
use covey_proto::v1::{self, request, response::Body};
use covey_store::BlobStream;
use futures::{Stream, StreamExt, TryStreamExt, future::ready, stream};
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Code;

use super::WorkerContext;
use crate::input::Input;

const RETRY: Duration = Duration::from_millis(200);
/// How often the hub is asked whether a blob that is still on its way is still the flow's.
const RECLAIM: Duration = Duration::from_secs(5);
/// The most requests that a worker may have open. It is more than all its slots together need.
const MAX_OPEN: usize = 4096;
/// How many pieces of blobs may wait, in each direction.
const PIECES: usize = 8;

pub(super) struct Requests {
    handler: Handler,
    /// For each blob that is being stored and each loan of GPUs, by the request's id: the queue of its pieces.
    stores: BTreeMap<u64, mpsc::Sender<Bytes>>,
    open: JoinSet<()>,
}

#[derive(Clone)]
struct Handler {
    context: WorkerContext,
    job: JobId,
    /// Compiled code is run as it is, so no worker that runs users' native code may touch the cache of it.
    may_cache_code: bool,
    responses: mpsc::Sender<v1::Response>,
}

impl Requests {
    pub fn new(
        context: WorkerContext,
        job: JobId,
        may_cache_code: bool,
    ) -> (Self, mpsc::Receiver<v1::Response>) {
        let (responses, receiver) = mpsc::channel(PIECES);
        (
            Self {
                handler: Handler { context, job, may_cache_code, responses },
                stores: BTreeMap::new(),
                open: JoinSet::new(),
            },
            receiver,
        )
    }

    pub async fn handle(&mut self, v1::Request { id, body }: v1::Request) {
        while self.open.try_join_next().is_some() {}
        let handler = self.handler.clone();
        match body {
            Some(request::Body::Piece(piece)) if piece.is_empty() => _ = self.stores.remove(&id),
            Some(request::Body::Piece(piece)) if let Some(store) = self.stores.get(&id) => {
                _ = store.send(piece).await
            }
            Some(request::Body::Piece(_)) | None => {}
            _ if self.open.len().max(self.stores.len()) >= MAX_OPEN => {
                handler.respond(id, Err(io::Error::other("the worker has too many requests open"))).await
            }
            Some(request::Body::LoadCompiled(_) | request::Body::StoreCompiled(_))
                if !handler.may_cache_code =>
            {
                handler.respond(id, Err(io::ErrorKind::PermissionDenied.into())).await
            }
            Some(request::Body::LoadCompiled(key)) => {
                self.open
                    .spawn(async move { handler.respond(id, handler.load_compiled(id, key).await).await });
            }
            Some(request::Body::StoreCompiled(code)) => {
                let (sender, pieces) = mpsc::channel(PIECES);
                self.stores.insert(id, sender);
                self.open.spawn(async move {
                    handler.respond(id, handler.store_compiled(code, pieces).await).await
                });
            }
            Some(request::Body::BorrowGpus(needs)) => {
                let (sender, mut end) = mpsc::channel(1);
                self.stores.insert(id, sender);
                self.open.spawn(async move {
                    tokio::select! {
                        () = handler.lend_gpus(id, needs) => {}
                        _ = end.recv() => {}
                    }
                });
            }
            Some(request::Body::Call(call)) => {
                self.open.spawn(async move { handler.respond(id, handler.call(call).await).await });
            }
            Some(request::Body::Aggregation(name)) => {
                self.open
                    .spawn(async move { handler.respond(id, handler.read_aggregation(name).await).await });
            }
            Some(request::Body::Fetch(data)) => {
                self.open.spawn(async move { handler.respond(id, handler.fetch(id, data).await).await });
            }
            Some(request::Body::Store(bytes)) => {
                let (sender, pieces) = mpsc::channel(PIECES);
                self.stores.insert(id, sender);
                self.open.spawn(async move { handler.respond(id, handler.store(bytes, pieces).await).await });
            }
        }
    }
}

impl Handler {
    async fn respond(&self, id: u64, body: io::Result<Body>) {
        let body = body.unwrap_or_else(|error| match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Body::NoRoom(error.to_string()),
            io::ErrorKind::InvalidData => Body::Lost(error.to_string()),
            _ => Body::Failure(error.to_string()),
        });
        self.responses.send(v1::Response { id, body: Some(body) }).await.ok();
    }

    /// The loan lasts until this future is dropped.
    async fn lend_gpus(&self, id: u64, needs: v1::GpuNeeds) {
        match self.context.gpus.lend(&needs.into()).await {
            Ok(loan) => {
                self.respond(id, Ok(Body::Gpus(loan.gpus.clone()))).await;
                std::future::pending().await
            }
            // On a grid, another peer may have them.
            Err(error) if self.context.placement.is_some() => {
                self.respond(id, Ok(Body::NoRoom(error.to_string()))).await
            }
            Err(error) => self.respond(id, Err(error)).await,
        }
    }

    async fn read_aggregation(&self, name: String) -> io::Result<Body> {
        let name = v1::AggregationName { job: self.job.to_string(), name };
        loop {
            match self.context.hub.client().await.read_aggregation(name.clone()).await {
                Ok(value) => return Ok(Body::Aggregate(value.into_inner())),
                Err(status) => wait_to_retry(status).await?,
            }
        }
    }

    async fn call(&self, call: v1::TaskCall) -> io::Result<Body> {
        let mut call = v1::TaskCall { job: self.job.to_string(), ..call };
        loop {
            match self.context.hub.client().await.call(call.clone()).await {
                Ok(reply) => return Ok(Body::Reply(reply.into_inner())),
                Err(status) => wait_to_retry(status).await?,
            }
            // The failed call may have taken effect, which a new leader could not tell, so the retry says so.
            // A checkpoint needs no such mark, since it shows in the base of the fencing token.
            if matches!(&call.body, Some(v1::task_call::Body::Operation(operation)) if operation.now) {
                call.token.get_or_insert_default().dirty = true;
            }
        }
    }

    async fn fetch(&self, id: u64, data: v1::Data) -> io::Result<Body> {
        let input = Input::of_blob(covey_proto::digest(&data.digest).map_err(io::Error::other)?, data.bytes);
        // The cache also holds other jobs' blobs, so the hub must say that this one is the flow's.
        let claim = v1::BlobClaim { job: self.job.to_string(), blob: Some(data) };
        self.claim(&claim).await?;
        let pieces = tokio::select! {
            biased;
            pieces = self.context.fetcher.read(&input) => pieces?,
            error = self.claim_until_refused(&claim) => return Err(error),
        };
        self.seed(&input).await;
        self.send_pieces(id, pieces).await
    }

    /// Returns the last response, which is an empty piece.
    async fn send_pieces(&self, id: u64, mut pieces: BlobStream) -> io::Result<Body> {
        while let Some(piece) = pieces.try_next().await? {
            self.respond(id, Ok(Body::Piece(piece))).await;
        }
        Ok(Body::Piece(Bytes::new()))
    }

    async fn load_compiled(&self, id: u64, key: Bytes) -> io::Result<Body> {
        self.send_pieces(id, self.context.fetcher.cache.read_compiled(&key)?).await
    }

    async fn store_compiled(
        &self,
        code: v1::CompiledCode,
        pieces: mpsc::Receiver<Bytes>,
    ) -> io::Result<Body> {
        let digest = self
            .context
            .fetcher
            .cache
            .put_compiled(code.key, code.bytes, at_most(code.bytes, pieces))
            .await?;
        Ok(Body::Piece(Bytes::from_owner(digest.0)))
    }

    async fn claim(&self, claim: &v1::BlobClaim) -> io::Result<()> {
        while let Err(status) = self.context.hub.client().await.claim_blob(claim.clone()).await {
            wait_to_retry(status).await?;
        }
        Ok(())
    }

    /// A new leader may not know a blob that the last one had not saved, and its download would never end.
    async fn claim_until_refused(&self, claim: &v1::BlobClaim) -> io::Error {
        loop {
            sleep(RECLAIM).await;
            if let Err(error) = self.claim(claim).await {
                return error;
            }
        }
    }

    /// A large blob also stays in the cache, from which other peers then fetch it.
    async fn store(&self, bytes: u64, pieces: mpsc::Receiver<Bytes>) -> io::Result<Body> {
        let (cache, pieces) = (&self.context.fetcher.cache.blobs, at_most(bytes, pieces));
        let (digest, small) = if bytes > swarm::CHUNK_BYTES {
            // The error loses its kind, so that the task fails. It has run by now, and would write as much again.
            self.context
                .fetcher
                .cache
                .make_room(bytes, 0)
                .map_err(|error| io::Error::other(error.to_string()))?;
            (cache.put(pieces).await?, None)
        } else {
            let content = Bytes::from(pieces.try_collect::<Vec<_>>().await?.concat());
            (Digest::of(&content), Some(content))
        };
        let name = Bytes::from_owner(digest.0);
        loop {
            let first = v1::BlobPart {
                job: self.job.to_string(),
                digest: name.clone(),
                data: small.clone().unwrap_or_default(),
            };
            let rest = if small.is_some() { stream::empty().boxed() } else { cache.read(digest)? };
            match self.context.hub.client().await.store_blob(self.paced(first, rest)).await {
                Ok(_) => break,
                Err(status) => wait_to_retry(status).await?,
            }
        }
        self.seed(&Input::of_blob(digest, bytes)).await;
        Ok(Body::Piece(name))
    }

    /// The messages of an upload, slowed to the cap on bandwidth.
    fn paced(
        &self,
        first: v1::BlobPart,
        rest: BlobStream,
    ) -> impl Stream<Item = v1::BlobPart> + Send + use<> {
        let links = self.context.links.clone();
        let rest =
            rest.filter_map(|data| ready(data.ok().map(|data| v1::BlobPart { data, ..Default::default() })));
        stream::iter([first]).chain(rest).then(move |part| {
            let links = links.clone();
            async move { (links.meter().pace(part.data.len()).await, part).1 }
        })
    }

    /// Offers the blob to other peers. The request does not wait long for that.
    async fn seed(&self, input: &Input) {
        timeout(RETRY * 5, self.context.fetcher.seed(input)).await.ok();
    }
}

fn at_most(mut bytes: u64, pieces: mpsc::Receiver<Bytes>) -> BlobStream {
    let count = move |piece: Bytes| {
        bytes = bytes.checked_sub(piece.len() as u64).ok_or(io::ErrorKind::FileTooLarge)?;
        Ok(piece)
    };
    ReceiverStream::new(pieces).map(count).boxed()
}

/// Waits before a failed call is repeated. It fails if the hub has refused the call for good.
async fn wait_to_retry(status: tonic::Status) -> io::Result<()> {
    if matches!(status.code(), Code::OutOfRange | Code::InvalidArgument | Code::FailedPrecondition) {
        return Err(io::Error::other(status.message()));
    }
    sleep(RETRY).await;
    Ok(())
}
