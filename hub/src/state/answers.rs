//! Peers' answers: which are checked, and what follows from a wrong one.

use bytes::Bytes;
use covey_core::{Digest, JobId, PeerKey, allot::Lanes};
use covey_proto::v1;

use tokio::sync::oneshot;
use tonic::Status;

use super::{
    Finding, ResultCheck, State,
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
        if self.jobs.get(id).is_some_and(|job| job.part.is_some()) {
            self.end_search(id, vec![answer]);
        } else if let Some(job) = self.jobs.get_mut(id).filter(|job| !job.is_overdue() && is_current(job)) {
            job.unchecked_claims += 1;
            job.claims.send(Claim::Answer { peer, topic, answer, rejection }).ok();
            if job.is_audited() {
                self.reschedule();
            }
        }
        receiver
    }

    /// False once the job has started over.
    pub fn has_topic(&self, id: &JobId, topic: Digest) -> bool {
        self.jobs.get(id).and_then(|job| job.work.as_ref()).is_some_and(|work| work.topic == topic)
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
        culprit.inspect(|peer| self.withdraw_results(id, *peer, reason));
        let trusted = |job: &Job| {
            let is_unchecked =
                job.part.is_none() && job.work.as_ref().is_some_and(|work| work.trail.is_none());
            is_unchecked && culprit.is_some_and(|peer| job.veterans.contains(&peer))
        };
        let tainted = self
            .jobs
            .iter()
            .filter(|(other, job)| *other == id && job.part.is_none() || trusted(job))
            .map(|(id, _)| id.clone());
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

    /// Does the same to the unfinished steps whose results the hub checks: those that cannot be checked run again.
    fn withdraw_results(&mut self, caught_in: &JobId, peer: PeerKey, reason: &str) {
        let name = self.roster.get(&peer).map(|it| it.name.clone()).unwrap_or_default();
        let mut tainted = Vec::new();
        for (id, job) in &self.jobs {
            let Some((part, flow)) =
                job.part.as_ref().and_then(|it| Some((it, self.flows.get_mut(&it.flow)?)))
            else {
                continue;
            };
            let (book, step) = (&mut flow.book, part.step);
            let has_served = job.veterans.contains(&peer) || book.rests_on(step, peer);
            if book.steps[step].result_check.is_some() && has_served && !book.tallies[step].is_complete() {
                let reason = if id == caught_in { reason } else { "it gave a wrong answer in another job" };
                book.exclude(step, (peer, &name), reason.into(), true);
                tainted.push(id.clone());
            }
        }
        tainted.iter().for_each(|id| self.restart_step(id));
    }

    /// Those from before a fresh start are dropped.
    pub fn next_result_check(&mut self) -> Option<ResultCheck> {
        while let Some(check) = self.result_checks.pop_front() {
            if self.has_topic(&check.job, check.topic) {
                return Some(check);
            }
        }
        None
    }

    pub fn handle_finding(
        &mut self,
        ResultCheck { job: id, topic, task, peer, .. }: ResultCheck,
        finding: Finding,
    ) {
        if self.has_topic(&id, topic)
            && let Some(part) = self.jobs.get_mut(&id).and_then(|job| job.part.as_mut())
            && let Some(flow) = self.flows.get_mut(&part.flow)
        {
            part.held.handle_finding((&mut flow.book, part.step), task, peer, finding);
            self.tend_step(&id);
        }
    }
}
