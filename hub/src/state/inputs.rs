//! Who may fetch a job's prepared input, and from whom.

use std::{sync::Arc, time::Duration};

use covey_core::{Digest, JobId, PeerKey};
use covey_proto::{
    counters::INPUT_BYTES_FROM_HUB,
    v1::{self, to_peer::Body},
};
use tokio::sync::OnceCell;
use tonic::Status;

use super::{State, jobs::no_such_job};

/// How long a new peer's download waits for its segment to be found, which may spare the hub a copy.
const SETTLING: Duration = Duration::from_secs(2);

impl State {
    /// The job's prepared input and the place for its manifest, if the peer is assigned to the job.
    pub fn input_for(
        &self,
        peer: PeerKey,
        id: &JobId,
    ) -> Result<(Digest, Arc<OnceCell<v1::Manifest>>), Status> {
        self.work_for(peer, id).map(|work| (work.prepared, work.manifest.clone()))
    }

    pub fn count_served(&mut self, id: &JobId, bytes: usize) {
        if let Some(job) = self.jobs.get_mut(id) {
            job.counters.add(INPUT_BYTES_FROM_HUB, bytes as u64);
        }
    }

    pub fn find_source(&mut self, peer: PeerKey, request: &v1::SourceRequest) -> Result<v1::Source, Status> {
        let id = JobId::new(&request.job);
        let job = self.jobs.get_mut(&id).filter(|job| job.lanes.contains_key(&peer));
        let (work, session) =
            job.and_then(|job| job.work.as_mut()).zip(self.sessions.get(&peer)).ok_or_else(no_such_job)?;
        if self.now < session.opened.0 + SETTLING
            && self.segments.as_ref().is_some_and(|it| it.is_searching(peer))
        {
            return Err(Status::unavailable("this peer's segment is not known yet"));
        }
        let source =
            work.swarm.handle_ask(self.now, peer, session.traits.segment, request.have, request.failed);
        if let Some(source) = source.filter(|source| self.sessions.has_room(*source)) {
            self.sessions.send_about_job(source, &id, Body::Serve(self.sessions.member(peer)));
        }
        Ok(v1::Source { peer: source.map(|source| self.sessions.member(source)) })
    }
}
