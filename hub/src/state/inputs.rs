//! Who may fetch a job's prepared input, a flow's blobs or a module's code, and from whom.

use std::{sync::Arc, time::Duration};

use covey_core::{
    Digest, JobId, PeerKey,
    swarm::{CHUNK_BYTES, Swarm},
};
use covey_proto::{
    counters::INPUT_BYTES_FROM_HUB,
    v1::{self, to_peer::Body},
};
use tokio::sync::OnceCell;
use tonic::Status;

use super::{State, jobs::no_such_job};

/// How long a new peer's download waits for its segment to be found, which may spare the hub a copy.
const SETTLING: Duration = Duration::from_secs(2);

/// A blob that peers fetch.
pub(super) struct Stock {
    digest: Digest,
    pub bytes: u64,
    /// Made when a peer first asks.
    manifest: Arc<OnceCell<v1::Manifest>>,
    pub swarm: Swarm,
}

impl Stock {
    pub fn new(digest: Digest, bytes: u64) -> Self {
        Self { digest, bytes, manifest: Arc::default(), swarm: Swarm::new(bytes) }
    }
}

impl State {
    /// The length of a blob, if it belongs to a flow that the peer works on.
    fn cargo_for(&self, peer: PeerKey, blob: Digest) -> Option<u64> {
        let parts = self.jobs.values().filter(|job| job.lanes.contains_key(&peer)).flat_map(|job| &job.part);
        parts.filter_map(|part| self.flows.get(&part.flow)?.book.length_of(blob)).next()
    }

    /// `id` is a job that the peer is assigned to, or the digest of code in its plan or of a blob of its flows.
    fn stock_for(&mut self, peer: PeerKey, id: &JobId) -> Result<&mut Stock, Status> {
        let stock = match id.to_string().parse::<Digest>() {
            Ok(digest) if let Some(bytes) = self.cargo_for(peer, digest) => {
                Some(self.cargo.entry(digest).or_insert_with(|| Stock::new(digest, bytes)))
            }
            Ok(digest) => {
                let plan = self.sessions.get(&peer).and_then(|session| session.plan.as_ref());
                let mut modules = plan.iter().flat_map(|plan| &plan.placed).flat_map(|placed| &placed.module);
                self.code.get_mut(&digest).filter(|_| modules.any(|module| module.code[..] == digest.0))
            }
            Err(_) => {
                let job = self.jobs.get_mut(id).filter(|job| job.lanes.contains_key(&peer));
                job.and_then(|job| Some(&mut job.work.as_mut()?.stock))
            }
        };
        stock.ok_or_else(no_such_job)
    }

    /// The blob, and the place for its manifest.
    pub fn input_for(
        &mut self,
        peer: PeerKey,
        id: &JobId,
    ) -> Result<(Digest, Arc<OnceCell<v1::Manifest>>), Status> {
        // A flow can have millions of small blobs, which need no swarm.
        if let Ok(digest) = id.to_string().parse()
            && self.cargo_for(peer, digest).is_some_and(|bytes| bytes <= CHUNK_BYTES)
        {
            return Ok((digest, Arc::default()));
        }
        self.stock_for(peer, id).map(|stock| (stock.digest, stock.manifest.clone()))
    }

    pub fn count_served(&mut self, id: &JobId, bytes: usize) {
        self.count_traffic("downloads", bytes as u64);
        if let Some(job) = self.jobs.get_mut(id) {
            job.counters.add(INPUT_BYTES_FROM_HUB, bytes as u64);
        }
    }

    pub fn find_source(&mut self, peer: PeerKey, request: &v1::SourceRequest) -> Result<v1::Source, Status> {
        let (id, now, session) =
            (JobId::new(&request.job), self.now, self.sessions.get(&peer).ok_or_else(no_such_job)?);
        if now < session.opened.0 + SETTLING && self.segments.as_ref().is_some_and(|it| it.is_searching(peer))
        {
            return Err(Status::unavailable("this peer's segment is not known yet"));
        }
        let segment = session.traits.segment;
        let source =
            self.stock_for(peer, &id)?.swarm.handle_ask(now, peer, segment, request.have, request.failed);
        if let Some(source) = source.filter(|source| self.sessions.has_room(*source)) {
            self.sessions.send_about_job(source, &id, Body::Serve(self.sessions.member(peer)));
        }
        Ok(v1::Source { peer: source.map(|source| self.sessions.member(source)) })
    }
}
