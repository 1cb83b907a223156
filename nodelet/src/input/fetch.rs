//! Getting a job's input chunk by chunk, from wherever the hub says.

use std::{io, time::Duration};

use covey_core::{
    Digest, PeerKey,
    swarm::{ASK, CHUNK_BYTES},
};
use covey_proto::v1::{self, peer_client::PeerClient};
use covey_store::{BlobStream, Download};
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Status, transport::Channel};

use crate::worker::{Recipe, Supplies};

const RETRY: Duration = Duration::from_millis(200);
/// A peer that takes longer over one chunk is given up.
const PATIENCE: Duration = Duration::from_secs(5);

enum Source {
    Hub,
    Peer(PeerKey, PeerClient<Channel>),
    /// The last one failed.
    Lost,
}

/// Waits after a failure that may pass. The hub's loss of the input does not.
async fn bear(status: Status) -> io::Result<()> {
    if status.code() == Code::DataLoss {
        return Err(io::Error::new(io::ErrorKind::InvalidData, status.message()));
    }
    sleep(RETRY).await;
    Ok(())
}

impl Recipe {
    fn chunks(&self) -> u64 {
        self.input_bytes.div_ceil(CHUNK_BYTES)
    }
}

impl Supplies {
    /// The input, from the cache or else fetched into it, however long the hub is away.
    /// An error of the kind `InvalidData` means that the hub has lost it.
    pub async fn input(&self, recipe: &Recipe) -> io::Result<BlobStream> {
        let cache = &self.shelf.cache;
        let claim = self.shelf.claim(recipe.input).await;
        // A worker would act on the start of a damaged copy, and its failure would look like the job's.
        if cache.verify(recipe.input).await.is_ok() {
            return cache.read(recipe.input);
        }
        self.shelf.make_room(recipe.input_bytes, cache.download_size(recipe.input))?;
        let chunks = self.manifest(recipe).await?;
        let mut download = cache.download(recipe.input, recipe.input_bytes, chunks).await?;
        let (mut source, mut next_ask) = (Source::Hub, Instant::now());
        while !download.is_whole() {
            claim.offer(download.have());
            // One chunk is not worth a connection to a peer.
            if recipe.chunks() > 1 && (matches!(source, Source::Lost) || next_ask <= Instant::now()) {
                self.review_source(recipe, download.have(), &mut source).await;
                next_ask = Instant::now() + ASK;
            }
            let before = download.have();
            self.fetch_chunk(recipe, &mut download, &mut source).await?;
            let bytes = (download.have() * CHUNK_BYTES).min(recipe.input_bytes) - before * CHUNK_BYTES;
            self.links.meter().pace(bytes as usize).await;
        }
        download.finish()?;
        cache.read(recipe.input)
    }

    /// Tells the hub that this peer has the whole input to give.
    pub async fn seed(&self, recipe: &Recipe) {
        if recipe.chunks() > 1 {
            self.ask(recipe, recipe.chunks(), false).await;
        }
    }

    async fn manifest(&self, recipe: &Recipe) -> io::Result<Vec<Digest>> {
        while recipe.chunks() > 1 {
            match self.hub().await.fetch_manifest(v1::JobName { job: recipe.job.to_string() }).await {
                Ok(manifest) => {
                    return Ok(manifest
                        .get_ref()
                        .digests
                        .as_chunks()
                        .0
                        .iter()
                        .copied()
                        .map(Digest)
                        .collect());
                }
                Err(status) => bear(status).await?,
            }
        }
        Ok(vec![recipe.input; recipe.chunks() as usize])
    }

    async fn ask(&self, recipe: &Recipe, have: u64, failed: bool) -> Option<v1::Member> {
        loop {
            match self
                .hub()
                .await
                .find_source(v1::SourceRequest { job: recipe.job.to_string(), have, failed })
                .await
            {
                Ok(source) => return source.into_inner().peer,
                Err(_) => sleep(RETRY).await,
            }
        }
    }

    async fn review_source(&self, recipe: &Recipe, have: u64, source: &mut Source) {
        let member = self.ask(recipe, have, matches!(source, Source::Lost)).await;
        match member.and_then(|member| Some((covey_proto::peer_key(&member.key).ok()?, member.address))) {
            None => *source = Source::Hub,
            Some((key, _)) if matches!(source, Source::Peer(current, _) if *current == key) => {}
            Some((key, address)) => {
                let channel = self.links.dial(key, &address).await;
                *source = channel.map_or(Source::Lost, |channel| Source::Peer(key, PeerClient::new(channel)));
            }
        }
    }

    async fn fetch_chunk(
        &self,
        recipe: &Recipe,
        download: &mut Download,
        source: &mut Source,
    ) -> io::Result<()> {
        let request = v1::ChunkRequest { job: recipe.job.to_string(), index: download.have() };
        match source {
            Source::Hub => match self.hub().await.fetch_chunk(request).await {
                Ok(chunk) if download.push(chunk.get_ref().data.clone()).await? => {}
                Ok(_) => return Err(io::Error::other("a piece of the input was damaged on its way")),
                Err(status) => bear(status).await?,
            },
            Source::Peer(peer, client) => match timeout(PATIENCE, client.fetch_chunk(request)).await {
                Ok(Ok(chunk))
                    if chunk.get_ref().data.is_empty()
                        || download.push(chunk.get_ref().data.clone()).await? => {}
                outcome => {
                    if matches!(outcome, Ok(Ok(_))) {
                        tracing::warn!(peer = ?peer.0, "a peer sent a corrupt chunk; fetching it elsewhere");
                    }
                    *source = Source::Lost;
                }
            },
            Source::Lost => {}
        }
        Ok(())
    }
}
