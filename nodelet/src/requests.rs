//! What a step's worker asks of its host: blobs in and out, and calls to the hub. It has no other way to either.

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

use crate::worker::{Recipe, Supplies};

const RETRY: Duration = Duration::from_millis(200);
/// Above what a worker's lanes can have open.
const MAX_OPEN: usize = 4096;
/// The pieces that may wait, in each direction.
const PIECES: usize = 8;

pub(crate) struct Requests {
    servant: Servant,
    stores: BTreeMap<u64, mpsc::Sender<Bytes>>,
    open: JoinSet<()>,
}

#[derive(Clone)]
struct Servant {
    supplies: Supplies,
    job: JobId,
    responses: mpsc::Sender<v1::Response>,
}

impl Requests {
    pub fn new(supplies: Supplies, job: JobId) -> (Self, mpsc::Receiver<v1::Response>) {
        let (responses, receiver) = mpsc::channel(PIECES);
        (
            Self {
                servant: Servant { supplies, job, responses },
                stores: BTreeMap::new(),
                open: JoinSet::new(),
            },
            receiver,
        )
    }

    pub async fn handle(&mut self, v1::Request { id, body }: v1::Request) {
        while self.open.try_join_next().is_some() {}
        let servant = self.servant.clone();
        match body {
            Some(request::Body::Piece(piece)) if piece.is_empty() => _ = self.stores.remove(&id),
            Some(request::Body::Piece(piece)) if let Some(store) = self.stores.get(&id) => {
                _ = store.send(piece).await
            }
            Some(request::Body::Piece(_)) | None => {}
            _ if self.open.len().max(self.stores.len()) >= MAX_OPEN => {
                servant.respond(id, Err(io::Error::other("the worker has too many requests open"))).await
            }
            Some(request::Body::Call(call)) => {
                self.open.spawn(async move { servant.respond(id, servant.call(call).await).await });
            }
            Some(request::Body::Fetch(data)) => {
                self.open.spawn(async move { servant.respond(id, servant.fetch(id, data).await).await });
            }
            Some(request::Body::Store(bytes)) => {
                let (sender, pieces) = mpsc::channel(PIECES);
                self.stores.insert(id, sender);
                self.open.spawn(async move { servant.respond(id, servant.store(bytes, pieces).await).await });
            }
        }
    }
}

impl Servant {
    async fn respond(&self, id: u64, body: io::Result<Body>) {
        let body = body.unwrap_or_else(|error| match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Body::NoRoom(error.to_string()),
            io::ErrorKind::InvalidData => Body::Lost(error.to_string()),
            _ => Body::Failure(error.to_string()),
        });
        self.responses.send(v1::Response { id, body: Some(body) }).await.ok();
    }

    async fn call(&self, call: v1::TaskCall) -> io::Result<Body> {
        let mut call = v1::TaskCall { job: self.job.to_string(), ..call };
        loop {
            match self.supplies.hub().await.call(call.clone()).await {
                Ok(reply) => return Ok(Body::Reply(reply.into_inner())),
                Err(status) => bear(status).await?,
            }
            // It may have taken effect, and a new leader could not tell. A checkpoint shows in the tenure's base.
            if matches!(&call.body, Some(v1::task_call::Body::Operation(operation)) if operation.now) {
                call.tenure.get_or_insert_default().dirty = true;
            }
        }
    }

    async fn fetch(&self, id: u64, data: v1::Data) -> io::Result<Body> {
        let recipe =
            Recipe::of_blob(covey_proto::digest(&data.digest).map_err(io::Error::other)?, data.bytes);
        // The cache also holds other jobs' blobs, so the hub must say that this one is the flow's.
        let claim = v1::BlobClaim { job: self.job.to_string(), blob: Some(data) };
        while let Err(status) = self.supplies.hub().await.claim_blob(claim.clone()).await {
            bear(status).await?;
        }
        let mut pieces = self.supplies.input(&recipe).await?;
        self.seed(&recipe).await;
        while let Some(piece) = pieces.try_next().await? {
            self.respond(id, Ok(Body::Piece(piece))).await;
        }
        Ok(Body::Piece(Bytes::new()))
    }

    /// A large blob also stays in the cache, from which other peers then fetch it.
    async fn store(&self, bytes: u64, pieces: mpsc::Receiver<Bytes>) -> io::Result<Body> {
        let (cache, mut left) = (&self.supplies.shelf.cache, bytes);
        let pieces = ReceiverStream::new(pieces).map(move |piece| {
            left = left.checked_sub(piece.len() as u64).ok_or(io::ErrorKind::FileTooLarge)?;
            Ok(piece)
        });
        let (digest, small) = if bytes > swarm::CHUNK_BYTES {
            // The task has run by now, and running it again would only write the same again.
            self.supplies.shelf.make_room(bytes, 0).map_err(|error| io::Error::other(error.to_string()))?;
            (cache.put(pieces.boxed()).await?, None)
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
            match self.supplies.hub().await.store_blob(self.paced(first, rest)).await {
                Ok(_) => break,
                Err(status) => bear(status).await?,
            }
        }
        self.seed(&Recipe::of_blob(digest, bytes)).await;
        Ok(Body::Piece(name))
    }

    fn paced(
        &self,
        first: v1::BlobPart,
        rest: BlobStream,
    ) -> impl Stream<Item = v1::BlobPart> + Send + use<> {
        let links = self.supplies.links.clone();
        let rest =
            rest.filter_map(|data| ready(data.ok().map(|data| v1::BlobPart { data, ..Default::default() })));
        stream::iter([first]).chain(rest).then(move |part| {
            let links = links.clone();
            async move { (links.meter().pace(part.data.len()).await, part).1 }
        })
    }

    async fn seed(&self, recipe: &Recipe) {
        timeout(RETRY * 5, self.supplies.seed(recipe)).await.ok();
    }
}

/// Waits after a failure that may pass.
async fn bear(status: tonic::Status) -> io::Result<()> {
    if matches!(status.code(), Code::OutOfRange | Code::InvalidArgument | Code::FailedPrecondition) {
        return Err(io::Error::other(status.message()));
    }
    sleep(RETRY).await;
    Ok(())
}
