//! Jobs as the ledger keeps them, and back.

use std::time::Duration;

use bytes::Bytes;
use covey_core::{Digest, JobId, Moment, PeerKey, tracker::Tracker};
use covey_proto::{Malformed, digest, peer_key, v1};

use super::{
    Case, State,
    job::{Job, Work},
    trail::Trail,
};
use crate::{DEFAULT_GROUP, JobSpec, Policy};

/// How often a running job is saved for its running time and its totals alone, and its bank.
pub(super) const REFRESH: Duration = Duration::from_secs(2);
const BANK_REFRESH: Duration = Duration::from_secs(5);

impl State {
    /// The jobs to save now. With `everything`, none waits for its turn.
    pub fn take_unsaved_jobs(&mut self, everything: bool) -> Vec<(JobId, v1::SavedJob)> {
        let unsaved = |(id, job): (&JobId, &mut Job)| {
            // The book knows which numbered tasks are left, so their pool is made anew.
            let is_saved = !job.has_numbered_tasks();
            let work = job.work.as_mut().filter(|_| is_saved)?;
            let current = work.saved.is_some_and(|(revision, at)| {
                revision == work.tracker.revision()
                    && (job.lanes.is_empty() || (self.now < at + REFRESH && !everything))
            });
            if current {
                return None;
            }
            work.saved = Some((work.tracker.revision(), self.now));
            Some((id.clone(), save(job, job.work.as_ref()?)))
        };
        self.jobs.iter_mut().filter_map(unsaved).collect()
    }

    /// The banks to save now, worst item first, as they are to be put back.
    pub fn take_unsaved_banks(&mut self, everything: bool) -> Vec<(JobId, v1::Items)> {
        let unsaved = |(id, job): (&JobId, &mut Job)| {
            let work = job.work.as_mut()?;
            let (revision, at) = work.bank_saved;
            let due = everything || self.now >= at + BANK_REFRESH;
            (due && revision != work.bank.revision()).then(|| {
                work.bank_saved = (work.bank.revision(), self.now);
                (id.clone(), v1::Items::new(work.topic, work.bank.items().rev().cloned()))
            })
        };
        self.jobs.iter_mut().filter_map(unsaved).collect()
    }

    /// Returns the blob that this one replaces. A bank of an earlier topic is of no use, and does no harm.
    pub fn set_bank_blob(&mut self, id: &JobId, blob: Digest) -> Option<Digest> {
        let work = self.jobs.get_mut(id)?.work.as_mut()?;
        work.saved = None;
        work.bank_blob.replace(blob)
    }

    /// Makes the bank due again, after a save that failed.
    pub fn retry_bank(&mut self, id: &JobId) {
        if let Some(work) = self.jobs.get_mut(id).and_then(|job| job.work.as_mut()) {
            work.bank_saved.0 = 0;
        }
    }

    /// Keeps the tasks of a job whose blobs are missing, in case the same input is prepared again.
    pub fn shelve(&mut self, id: JobId, saved: v1::SavedJob) {
        self.shelved.insert(id, saved);
    }

    /// Also returns the peers that have run the job, on whose word its closed tasks rest, and those that may not.
    pub(super) fn unshelve(
        &mut self,
        id: &JobId,
        prepared: Digest,
        until: Moment,
    ) -> Option<(Tracker, [Vec<PeerKey>; 2])> {
        let saved = self
            .shelved
            .remove(id)
            .filter(|saved| saved.prepared[..] == prepared.0 && saved.topic.is_empty())?;
        let peers =
            [&saved.veterans, &saved.barred].map(|keys| keys.iter().flat_map(|key| peer_key(key)).collect());
        Some((Tracker::resume(self.epoch, until, saved.tasks?.try_into().ok()?)?, peers))
    }

    pub fn resume(
        &mut self,
        id: JobId,
        saved: v1::SavedJob,
        bytes: u64,
        (bank, trail, trail_bytes): (v1::Items, Vec<Digest>, u64),
        reconnect: Duration,
    ) -> Result<Case, Malformed> {
        let tasks = saved.tasks.unwrap_or_default().try_into()?;
        let tracker = Tracker::resume(self.epoch, self.now + reconnect, tasks).ok_or(Malformed("spectra"))?;
        let mut work = Work::new(digest(&saved.prepared)?, bytes, saved.footprint, tracker, self.now);
        (work.keeps_recap, work.restarts, work.root_task) =
            (saved.keeps_recap, saved.restarts, saved.root_task);
        work.topic = digest(&saved.topic).unwrap_or(work.prepared);
        work.trail = saved.keeps_trail.then(|| Trail::of(trail, trail_bytes));
        bank.about(work.topic).iter().for_each(|item| work.bank.insert(item));
        (work.bank_blob, work.bank_saved.0) = (digest(&saved.bank).ok(), work.bank.revision());
        let spec = JobSpec {
            namespace: saved.namespace,
            group: Some(saved.group).filter(|group| !group.is_empty()).unwrap_or(DEFAULT_GROUP.into()),
            application: saved.application,
            params: saved.params,
            input: digest(&saved.input)?,
            annex: digest(&saved.annex).ok(),
            created: saved.created,
            ran_before: Duration::from_millis(saved.running_millis),
        };
        let policy = Policy {
            priority: saved.priority,
            max_peers: saved.max_peers.map(|peers| peers as usize),
            suspended: saved.suspended,
            deadline: saved.deadline_millis.map(Duration::from_millis),
            ..Policy::default()
        };
        let (mut job, case) = Job::new(id.clone(), spec, policy, Some(work));
        let keys = |list: &[Bytes]| list.iter().map(|key| peer_key(key)).collect::<Result<_, _>>();
        (job.veterans, job.barred) = (keys(&saved.veterans)?, keys(&saved.barred)?);
        job.remark = saved.remark;
        job.counters.merge(&saved.counters.unwrap_or_default().amounts);
        self.jobs.insert(id, job);
        Ok(case)
    }
}

pub(super) fn save(job: &Job, work: &Work) -> v1::SavedJob {
    let bytes = |digest: Digest| Bytes::from_owner(digest.0);
    v1::SavedJob {
        namespace: job.spec.namespace.clone(),
        group: job.spec.group.clone(),
        application: job.spec.application.clone(),
        params: job.spec.params.clone(),
        input: bytes(job.spec.input),
        annex: job.spec.annex.map(bytes).unwrap_or_default(),
        keeps_recap: work.keeps_recap,
        prepared: bytes(work.prepared),
        topic: work.own_topic(),
        keeps_trail: work.trail.is_some(),
        restarts: work.restarts,
        remark: job.remark.clone(),
        root_task: work.root_task.clone(),
        bank: work.bank_blob.map(bytes).unwrap_or_default(),
        created: job.spec.created,
        running_millis: job.running.as_millis() as u64,
        counters: Some(v1::Counters { amounts: job.counters.amounts().clone() }),
        priority: job.policy.priority,
        max_peers: job.policy.max_peers.map(|peers| peers as u32),
        suspended: job.policy.suspended,
        deadline_millis: job.policy.deadline.map(|deadline| deadline.as_millis() as u64),
        veterans: job.veterans.iter().map(|peer| bytes(peer.0)).collect(),
        barred: job.barred.iter().map(|peer| bytes(peer.0)).collect(),
        flow: job.part.as_ref().map(|part| part.quarters.flow.clone()).unwrap_or_default(),
        footprint: Some(work.footprint),
        tasks: Some(work.tracker.save().into()),
    }
}
