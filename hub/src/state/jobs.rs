//! Each job's state, from its submission to its outcome.

use std::time::Duration;

use bytes::Bytes;
use covey_core::{
    Digest, Holding, JobId, PeerKey, Update,
    allot::Lanes,
    tracker::{Gap, Tracker},
};
use covey_proto::{
    Malformed,
    v1::{self, to_peer},
};
use tonic::Status;

use super::{
    Case, Change, State,
    inputs::Stock,
    job::{Job, Work},
};
use crate::{Ending, JobReport, JobSpec, Outcome, Phase, Policy, Progress, Wait, stages::Claim};

/// A peer is barred from a job whose worker fails on it this often within the window.
const FAILURES_PER_PEER: usize = 3;
const FAILURE_WINDOW: Duration = Duration::from_secs(600);
const UNFIT_PAUSE: Duration = Duration::from_secs(15);
const MAX_REASON_CHARS: usize = 1000;
const BANK_ITEMS_PER_MESSAGE: usize = 4096;

pub(super) fn no_such_job() -> Status {
    Status::not_found("this peer has no such job")
}

impl State {
    /// Returns the job's case if the job is new.
    pub fn submit(&mut self, id: &JobId, spec: JobSpec, policy: Policy) -> Option<Case> {
        if self.outcomes.contains_key(id) {
            return None;
        }
        if let Some(job) = self.jobs.get_mut(id) {
            (job.running, job.spec.params) = (job.running.max(spec.ran_before), spec.params);
            if std::mem::replace(&mut job.policy, policy) != policy {
                job.work.iter_mut().for_each(|work| work.saved = None);
                self.reschedule();
            }
            return None;
        }
        // The collector may have taken the blob since the caller looked.
        if ![spec.input].into_iter().chain(spec.annex).all(|blob| self.has_right(&spec.namespace, blob)) {
            return None;
        }
        let (job, case) = Job::new(id.clone(), spec, policy, None);
        self.jobs.insert(id.clone(), job);
        Some(case)
    }

    pub fn set_prepared(&mut self, id: &JobId, prepared: Digest, bytes: u64, done: v1::Done) {
        if self.repair(id, prepared, bytes) {
            return;
        }
        let fresh = Tracker::new(self.epoch, done.root_task.clone());
        let (tracker, [veterans, barred]) =
            self.unshelve(id, prepared, self.now).unwrap_or((fresh, Default::default()));
        if let Some(job) = self.jobs.get_mut(id) {
            job.veterans.extend(veterans);
            job.barred.extend(barred);
            (job.remark, job.unchecked_claims) = (done.remark.chars().take(MAX_REASON_CHARS).collect(), 0);
            let work = job.work.insert(Work::new(prepared, bytes, done.footprint, tracker, self.now));
            (work.keeps_recap, work.root_task) = (done.keeps_recap, done.root_task);
            // Workers may still run for a hub that died before it saved the job, and their trail is lost.
            if done.keeps_trail {
                work.trail = Some(Default::default());
                work.renew_topic();
            }
            job.claim_if_ended();
            job.trouble = None;
            self.reschedule();
        }
    }

    /// Takes the threads from the jobs whose prepared input this was, and has it made again.
    /// Returns the steps among them, as flow and place, or `None` if there is no such job.
    pub fn handle_lost_blob(&mut self, blob: Digest) -> Option<Vec<(JobId, usize)>> {
        let users =
            self.jobs.values_mut().filter(|job| job.work.as_ref().is_some_and(|work| work.prepared == blob));
        let mut steps = None::<Vec<_>>;
        for job in users {
            let steps = steps.get_or_insert_default();
            match &job.part {
                _ if std::mem::replace(&mut job.is_repairing, true) => {}
                Some(part) => steps.push((part.flow.clone(), part.step)),
                None => _ = job.claims.send(Claim::PreparedLost),
            }
        }
        steps.inspect(|_| self.reschedule())
    }

    /// Returns whether the job had this prepared input before, so that all its work holds.
    pub(super) fn repair(&mut self, id: &JobId, prepared: Digest, bytes: u64) -> bool {
        // Its peers may have been told the length of a damaged copy.
        self.assign(id, Lanes::new());
        let Some(job) = self.jobs.get_mut(id) else { return false };
        job.is_repairing = false;
        let Some(work) = job.work.as_mut().filter(|work| work.prepared == prepared) else { return false };
        work.stock = Stock::new(prepared, bytes);
        self.reschedule();
        true
    }

    pub fn set_hold(&mut self, id: &JobId, hold: Option<Wait>) {
        self.jobs.get_mut(id).into_iter().for_each(|job| job.hold.clone_from(&hold));
        self.reschedule();
    }

    pub fn keep_recap(&mut self, id: &JobId, recap: Digest) {
        self.jobs.get_mut(id).into_iter().for_each(|job| job.results[1] = Some(recap));
    }

    /// `None` when the disk works again.
    pub fn set_stall(&mut self, id: &JobId, error: Option<&std::io::Error>) {
        if let Some(job) = self.jobs.get_mut(id) {
            job.stalled = error.is_some();
        }
        if let Some(error) = error {
            self.set_trouble(id, &format!("the hub cannot store a blob: {error}"));
        }
    }

    /// The job is held up, and keeps all that it has.
    pub fn hold_up(&mut self, id: &JobId, trouble: &str) {
        self.jobs.get_mut(id).into_iter().for_each(|job| job.stalled = true);
        self.set_trouble(id, trouble);
    }

    pub fn set_trouble(&mut self, id: &JobId, trouble: &str) {
        if let Some(job) = self.jobs.get_mut(id).filter(|job| job.trouble.as_deref() != Some(trouble)) {
            tracing::warn!(job = %id, trouble);
            job.trouble = Some(trouble.chars().take(MAX_REASON_CHARS).collect());
            self.announce(Change::Job(id.clone()));
        }
    }

    /// What to record if the job ends now. `None` if it was removed.
    pub fn outcome(&mut self, id: &JobId, ending: Ending) -> Option<Outcome> {
        let job = self.jobs.get_mut(id)?;
        job.results = ending.blobs();
        Some(Outcome {
            input: job.spec.input,
            ending,
            remark: job.remark.clone(),
            progress: Progress { cells: Vec::new(), ..job.progress() },
        })
    }

    /// Ends a job whose outcome is durable.
    pub fn finish(&mut self, id: &JobId, outcome: Outcome) {
        if self.jobs.contains_key(id) {
            self.remove(id);
            self.outcomes.insert(id.clone(), outcome);
        }
    }

    pub fn remove(&mut self, id: &JobId) {
        self.outcomes.remove(id);
        self.shelved.remove(id);
        if self.jobs.contains_key(id) {
            self.assign(id, Lanes::new());
            self.jobs.remove(id);
            self.announce(Change::Job(id.clone()));
            self.reschedule();
        }
    }

    pub fn report(&self, id: &JobId) -> Option<JobReport> {
        if let Some(Outcome { input, ending, progress, remark }) = self.outcomes.get(id).cloned() {
            return Some(JobReport {
                input,
                phase: Phase::Finished(ending),
                progress,
                trouble: None,
                stalled: false,
                remark,
            });
        }
        let job = self.jobs.get(id)?;
        Some(JobReport {
            input: job.spec.input,
            phase: job.phase.clone(),
            progress: job.progress(),
            trouble: job.trouble.clone(),
            stalled: job.stalled,
            remark: job.remark.clone(),
        })
    }

    /// What a recap of a prepared, unfinished job is made from. `at_end`, only if the job keeps one.
    pub fn draft_recap(&self, id: &JobId, at_end: bool) -> Option<(JobSpec, Digest, v1::Recap)> {
        let job = self.jobs.get(id).filter(|job| job.part.is_none())?;
        let work = job.work.as_ref().filter(|work| work.keeps_recap || !at_end)?;
        let (open, closed) = work.tracker.open_and_closed();
        let recap = v1::Recap { prepared: Bytes::from_owner(work.topic.0), answer: None, open, closed };
        Some((job.spec.clone(), work.prepared, recap))
    }

    pub fn running_jobs(&self) -> usize {
        self.jobs.values().filter(|job| !job.lanes.is_empty()).count()
    }

    pub fn live_jobs(&self) -> Vec<(JobId, bool)> {
        let jobs = self.jobs.iter().filter(|(_, job)| job.part.is_none());
        jobs.map(|(id, job)| (id.clone(), !job.lanes.is_empty())).chain(self.live_flows()).collect()
    }

    pub fn job_ids(&self) -> Vec<JobId> {
        let jobs = self.jobs.iter().filter(|(_, job)| job.part.is_none()).map(|(id, _)| id);
        let shelved = self.shelved.iter().filter(|(_, job)| job.flow.is_empty()).map(|(id, _)| id);
        jobs.chain(self.outcomes.keys()).chain(shelved).cloned().collect()
    }

    pub fn bank_for(&self, peer: PeerKey, id: &JobId) -> Result<Vec<v1::Items>, Status> {
        let work = self.work_for(peer, id)?;
        let items: Vec<_> = work.bank.items().cloned().collect();
        Ok(items
            .chunks(BANK_ITEMS_PER_MESSAGE)
            .map(|chunk| v1::Items::new(work.topic, chunk.to_vec()))
            .collect())
    }

    fn work_for(&self, peer: PeerKey, id: &JobId) -> Result<&Work, Status> {
        let job = self.jobs.get(id).filter(|job| job.lanes.contains_key(&peer));
        job.and_then(|job| job.work.as_ref()).ok_or_else(no_such_job)
    }

    pub fn count(&mut self, id: &JobId, name: &str, amount: u64) {
        self.jobs.get_mut(id).into_iter().for_each(|job| job.counters.add(name, amount));
    }

    pub(super) fn handle_worker_failure(&mut self, peer: PeerKey, id: &JobId, reason: &str) {
        self.set_trouble(id, reason);
        let Some(job) = self.jobs.get_mut(id).filter(|job| !job.unfit.contains_key(&peer)) else { return };
        let failures = job.failures.entry(peer).or_default();
        failures.retain(|at| *at + FAILURE_WINDOW > self.now);
        failures.push(self.now);
        if failures.len() >= FAILURES_PER_PEER && job.bar(peer) {
            self.reschedule();
        }
    }

    /// The peer's trouble is its own, so the job does without it for a while, and never fails for it.
    pub(super) fn handle_unfit(&mut self, peer: PeerKey, id: &JobId, reason: &str) {
        let name = self.roster.get(&peer).map(|it| it.name.clone()).unwrap_or_default();
        self.set_trouble(id, &format!("the peer {name} cannot take the job: {reason}"));
        if let Some(job) = self.jobs.get_mut(id) {
            job.unfit.insert(peer, (self.now + UNFIT_PAUSE, reason.chars().take(MAX_REASON_CHARS).collect()));
            self.announce(Change::Peer(peer));
            self.reschedule();
        }
    }

    pub(super) fn handle_update(&mut self, peer: PeerKey, id: &JobId, update: Update) -> Result<(), Gap> {
        if let Update::Note(note) = update {
            self.handle_note(peer, id, note);
        } else if let Some(job) = self.jobs.get_mut(id)
            && let Some(Work { tracker, trail, .. }) = &mut job.work
            && tracker.results().is_none()
            // A barred peer's word closes nothing.
            && !(job.barred.contains(&peer) && matches!(update, Update::Closed { .. }))
        {
            if let (Some(trail), Update::Closed { id: task, .. }) = (trail, &update) {
                trail.closers.extend(tracker.is_open(task).then_some(peer));
            }
            tracker.handle_update(self.now, peer, update)?;
            job.claim_if_ended();
            if job.is_audited() && !job.lanes.is_empty() {
                self.reschedule();
            }
        }
        Ok(())
    }

    pub(super) fn handle_inventory(
        &mut self,
        peer: PeerKey,
        inventory: v1::Inventory,
    ) -> Result<(), Malformed> {
        let held: Vec<_> = inventory.held.into_iter().map(Holding::try_from).collect::<Result<_, _>>()?;
        let id = JobId::new(&inventory.job);
        let mut job = self.jobs.get_mut(&id);
        if let Some(job) = &mut job {
            let amounts = inventory.counters.unwrap_or_default().amounts;
            job.counters.merge(&amounts);
            self.meters.work.merge(&amounts);
        }
        let replies = match job {
            Some(Job { work: Some(work), lanes, .. }) if lanes.contains_key(&peer) => {
                let deposit = inventory.deposit.unwrap_or_default().about(work.topic);
                deposit.iter().for_each(|item| work.bank.insert(item));
                let shed = work.tracker.handle_appetite(peer, inventory.hungry, !held.is_empty());
                let unwanted = work.tracker.handle_inventory(self.now, peer, held);
                let cancels = unwanted.into_iter().map(|task| to_peer::Body::Cancel(task.into()));
                cancels.chain(shed.then_some(to_peer::Body::Shed(v1::Empty {}))).collect()
            }
            // The peer was away when it lost the job.
            _ => vec![to_peer::Body::Stop(v1::Empty {})],
        };
        replies.into_iter().for_each(|reply| self.sessions.send_about_job(peer, &id, reply));
        Ok(())
    }
}
