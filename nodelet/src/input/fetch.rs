//! Downloading an input into the cache chunk by chunk, from the hub or from the peer that the hub names.

use std::{io, time::Duration};

use covey_core::{
    Digest, PeerKey,
    swarm::{ASK, CHUNK_BYTES},
};
use covey_proto::v1::{self, peer_client::PeerClient};
use covey_store::{BlobStream, Download};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Status, transport::Channel};

use super::{Input, InputCache, cache::Claim};
use crate::{hub_connection::HubConnection, links::Links};

const RETRY: Duration = Duration::from_millis(200);
/// A peer that takes longer over one chunk is given up as a source.
const CHUNK_TIMEOUT: Duration = Duration::from_secs(5);

/// Where the next chunk comes from.
enum Source {
    Hub,
    Peer(PeerKey, PeerClient<Channel>),
    /// The last source failed, so the hub must name another.
    Lost,
}

/// Waits before a failed call is repeated. It fails if the hub has lost the input, since no retry can help then.
async fn wait_to_retry(status: Status) -> io::Result<()> {
    if status.code() == Code::DataLoss {
        return Err(io::Error::new(io::ErrorKind::InvalidData, status.message()));
    }
    sleep(RETRY).await;
    Ok(())
}

/// Its methods keep trying for as long as the hub is away.
/// An error of the kind `InvalidData` means that the hub has lost the input.
#[derive(Clone)]
pub(crate) struct Fetcher {
    pub cache: InputCache,
    pub hub: HubConnection,
    pub links: Links,
}

impl Fetcher {
    /// Streams an input from the cache, after downloading it unless the cache has a sound copy.
    ///
    /// A cached copy is verified before its first byte is given out. A worker would otherwise act on the start of
    /// a damaged copy, and its failure would look like the job's. A small input is verified and then served from
    /// memory. A large one is not held in memory, so it is read from the disk again, and that read is checked too.
    pub async fn read(&self, input: &Input) -> io::Result<BlobStream> {
        let blobs = &self.cache.blobs;
        let claim = self.cache.claim(input.digest).await;
        if blobs.size(input.digest).is_ok_and(|bytes| bytes <= CHUNK_BYTES) {
            let load = async { blobs.read(input.digest)?.try_collect::<Vec<_>>().await };
            if let Ok(pieces) = load.await {
                return Ok(stream::iter(pieces).map(Ok).boxed());
            }
        } else if blobs.verify(input.digest).await.is_ok() {
            return blobs.read(input.digest);
        }
        self.download(input, &claim).await?;
        blobs.read(input.digest)
    }

    /// Makes sure that the cache has a sound copy, for a caller that uses the file itself.
    pub async fn ensure_cached(&self, input: &Input) -> io::Result<()> {
        let claim = self.cache.claim(input.digest).await;
        if self.cache.blobs.verify(input.digest).await.is_ok() {
            return Ok(());
        }
        self.download(input, &claim).await?;
        self.cache.blobs.verify(input.digest).await
    }

    async fn download(&self, input: &Input, claim: &Claim<'_>) -> io::Result<()> {
        let blobs = &self.cache.blobs;
        self.cache.make_room(input.bytes, blobs.download_size(input.digest))?;
        let chunks = self.manifest(input).await?;
        let mut download = blobs.download(input.digest, input.bytes, chunks).await?;
        let (mut source, mut next_ask) = (Source::Hub, Instant::now());
        while !download.is_whole() {
            claim.offer(download.have());
            // One chunk is not worth a connection to a peer.
            if input.chunks() > 1 && (matches!(source, Source::Lost) || next_ask <= Instant::now()) {
                self.review_source(input, download.have(), &mut source).await;
                next_ask = Instant::now() + ASK;
            }
            let before = download.have();
            self.fetch_chunk(input, &mut download, &mut source).await?;
            let bytes = (download.have() * CHUNK_BYTES).min(input.bytes) - before * CHUNK_BYTES;
            self.links.meter().pace(bytes as usize).await;
        }
        download.finish()
    }

    /// Tells the hub that this peer has the whole input, and can serve it to others.
    pub async fn seed(&self, input: &Input) {
        if input.chunks() > 1 {
            self.find_source(input, input.chunks(), false).await;
        }
    }

    /// The digest of each chunk.
    async fn manifest(&self, input: &Input) -> io::Result<Vec<Digest>> {
        while input.chunks() > 1 {
            match self.hub.client().await.fetch_manifest(v1::JobName { job: input.job.to_string() }).await {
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
                Err(status) => wait_to_retry(status).await?,
            }
        }
        Ok(vec![input.digest; input.chunks() as usize])
    }

    /// Tells the hub how many chunks this peer has, and returns the peer to fetch from. `None` means the hub.
    async fn find_source(&self, input: &Input, have: u64, failed: bool) -> Option<v1::Member> {
        loop {
            match self
                .hub
                .client()
                .await
                .find_source(v1::SourceRequest { job: input.job.to_string(), have, failed })
                .await
            {
                Ok(source) => return source.into_inner().peer,
                Err(_) => sleep(RETRY).await,
            }
        }
    }

    async fn review_source(&self, input: &Input, have: u64, source: &mut Source) {
        let member = self.find_source(input, have, matches!(source, Source::Lost)).await;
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
        input: &Input,
        download: &mut Download,
        source: &mut Source,
    ) -> io::Result<()> {
        let request = v1::ChunkRequest { job: input.job.to_string(), index: download.have() };
        match source {
            Source::Hub => match self.hub.client().await.fetch_chunk(request).await {
                Ok(chunk) if download.push(chunk.get_ref().data.clone()).await? => {}
                Ok(_) => return Err(io::Error::other("a piece of the input was damaged on its way")),
                Err(status) => wait_to_retry(status).await?,
            },
            Source::Peer(peer, client) => match timeout(CHUNK_TIMEOUT, client.fetch_chunk(request)).await {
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

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use covey_link::Identity;

    use super::*;
    use crate::{links::Tunnels, testing};

    #[tokio::test]
    async fn no_byte_of_a_damaged_copy_is_given_out_whatever_its_size() {
        let scratch = tempfile::tempdir().unwrap();
        let fetcher =
            testing::context(scratch.path(), Identity::generate().unwrap(), Tunnels::new().0).fetcher;
        for bytes in [100, CHUNK_BYTES, CHUNK_BYTES + 1] {
            let mut content = vec![7; bytes as usize];
            let digest =
                fetcher.cache.blobs.put(stream::iter([Ok(content.clone().into())]).boxed()).await.unwrap();
            let input = Input::of_blob(digest, bytes);
            let pieces: Vec<Bytes> = fetcher.read(&input).await.unwrap().try_collect().await.unwrap();
            assert!(pieces.concat() == content);

            content[0] = 8;
            std::fs::write(scratch.path().join("v1").join(digest.hex()), content).unwrap();
            // The test's cache has no room, so the attempt to download a sound copy shows as this error.
            assert_eq!(fetcher.read(&input).await.err().unwrap().kind(), io::ErrorKind::StorageFull);
        }
    }
}
