//! Peers' answers: which are checked, and what follows from a wrong one.

use bytes::Bytes;
use covey_core::{Digest, JobId, PeerKey, allot::Lanes};
use covey_proto::v1;
use tokio::sync::oneshot;
use tonic::Status;

use super::{
    State,
    job::{Job, Work},
    jobs::no_such_job,
    saving,
};
use crate::stages::Claim;

/// A job that is found wrong more often than this fails, since the fault is then hardly its peers'.
const MAX_RESTARTS: u32 = 5;

impl State {
    /// An answer is welcome even from a peer that has lost its lanes since, as it may in a failover.
    /// Returns the job's topic, which must be the one named.
    pub fn require_veteran(&self, peer: PeerKey, id: &JobId, topic: &[u8]) -> Result<Digest, Status> {
        self.require_enrolled(peer)?;
        let job = self.jobs.get(id).filter(|job| job.veterans.contains(&peer) && !job.barred.contains(&peer));
        let is_current = |work: &&Work| work.topic == covey_proto::digest(topic).unwrap_or(work.prepared);
        job.and_then(|job| job.work.as_ref())
            .filter(is_current)
            .map(|work| work.topic)
            .ok_or_else(no_such_job)
    }

    /// Queues an answer for its check. The receiver gets the reason if it is rejected.
    pub fn offer_answer(
        &mut self,
        peer: PeerKey,
        id: &JobId,
        topic: Digest,
        answer: Bytes,
    ) -> oneshot::Receiver<String> {
        let (rejection, receiver) = oneshot::channel();
        let is_current = |job: &Job| job.work.as_ref().is_some_and(|work| work.topic == topic);
        if let Some(job) = self.jobs.get_mut(id).filter(|job| !job.is_overdue() && is_current(job)) {
            job.unchecked_claims += 1;
            job.claims.send(Claim::Answer { peer, topic, answer, rejection }).ok();
            if job.is_audited() {
                self.reschedule();
            }
        }
        receiver
    }

    /// The check of an ending, and the blobs of its trail. `None` if the job has started over since.
    pub fn draft_check(&self, id: &JobId, topic: Digest) -> Option<(v1::Check, Vec<Digest>)> {
        let trail = self.jobs.get(id)?.work.as_ref().filter(|work| work.topic == topic)?.trail.as_ref();
        let closers =
            trail.iter().flat_map(|trail| &trail.closers).map(|peer| Bytes::from_owner(peer.0.0)).collect();
        let (prepared, has_trail) = (Bytes::from_owner(topic.0), trail.is_some());
        Some((
            v1::Check { prepared, has_trail, closers, ..Default::default() },
            trail.map(|it| it.blobs.clone()).unwrap_or_default(),
        ))
    }

    /// Bars the peer at fault. Anything may rest on its word, so the job starts over, and so do the peer's other
    /// jobs that no trail will check. Returns what to save, or `None` if the job was wrong too often.
    pub fn start_over(
        &mut self,
        id: &JobId,
        culprit: Option<PeerKey>,
        reason: &str,
    ) -> Option<Vec<(JobId, v1::SavedJob)>> {
        self.jobs.get_mut(id)?.work.as_mut().filter(|work| work.restarts < MAX_RESTARTS)?.restarts += 1;
        let trusted = |job: &Job| {
            let is_unchecked =
                job.part.is_none() && job.work.as_ref().is_some_and(|work| work.trail.is_none());
            is_unchecked && culprit.is_some_and(|peer| job.veterans.contains(&peer))
        };
        let tainted =
            self.jobs.iter().filter(|(other, job)| *other == id || trusted(job)).map(|(id, _)| id.clone());
        let mut saved = Vec::new();
        for other in Vec::from_iter(tainted) {
            self.set_trouble(
                &other,
                if other == *id { reason } else { "it started over, since one of its peers is faulty" },
            );
            self.assign(&other, Lanes::new());
            let job = self.jobs.get_mut(&other)?;
            job.barred.extend(culprit);
            // Its fault says nothing against the job, which waits for other peers.
            job.veterans.retain(|peer| Some(*peer) != culprit);
            job.unchecked_claims = 0;
            job.work.as_mut()?.start_over();
            saved.push((other, saving::save(job, job.work.as_ref()?)));
        }
        self.reschedule();
        Some(saved)
    }

    /// A step of a flow runs its users' own code, whose wrong answer is no sign of a faulty machine.
    pub fn is_step(&self, id: &JobId) -> bool {
        self.jobs.get(id).is_some_and(|job| job.part.is_some())
    }

    /// A wrong answer bars its peer from a step at once.
    pub fn reject_answer(&mut self, peer: PeerKey, id: &JobId, reason: &str) {
        self.set_trouble(id, reason);
        if let Some(job) = self.jobs.get_mut(id) {
            job.unchecked_claims -= 1;
            job.bar(peer);
            self.reschedule();
        }
    }
}
