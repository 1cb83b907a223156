//! Splittable jobs as the ledger keeps them, and back.

use std::time::Duration;

use bytes::Bytes;
use covey_core::{Digest, JobId, Moment, tracker::Tracker};
use covey_proto::{Malformed, digest, peer_key, v1};

use super::{
    Job, Jobs, Life, Owner, Tasks, Work,
    derived::DerivedInputs,
    work::{ProofLog, Splittable, StoredBank},
};
use crate::{
    DEFAULT_GROUP, JobSpec, Policy,
    state::{Context, Effect, blobs::SharedBlob},
};

/// How often a running job is saved for its running time and its totals alone.
pub(in crate::state) const REFRESH: Duration = Duration::from_secs(2);
const BANK_REFRESH: Duration = Duration::from_secs(5);

/// What the blob store has of a saved job.
#[derive(Default)]
pub(crate) struct JobBlobs {
    pub prepared_bytes: u64,
    pub bank: v1::Items,
    pub proof_log: Vec<Digest>,
    pub proof_log_bytes: u64,
}

impl Jobs {
    /// The jobs to save now. With `everything`, none waits for its turn.
    pub fn take_unsaved(&mut self, now: Moment, everything: bool) -> Vec<(JobId, v1::SavedJob)> {
        let mut unsaved = Vec::new();
        for (job, work) in self.lives.values_mut().filter_map(Life::prepared_mut) {
            let revision = work.tracker.revision();
            let is_fresh = |at| job.slots().is_empty() || (now < at + REFRESH && !everything);
            if !job.saved.is_some_and(|(saved, at)| saved == revision && is_fresh(at)) {
                job.saved = Some((revision, now));
                unsaved.extend(save(job, work).map(|saved| (job.id.clone(), saved)));
            }
        }
        unsaved
    }

    /// The banks to store now, worst item first, as they are to be put back.
    pub fn take_unstored_banks(&mut self, now: Moment, everything: bool) -> Vec<(JobId, v1::Items)> {
        let mut unstored = Vec::new();
        for (job, work) in self.lives.values_mut().filter_map(Life::prepared_mut) {
            let Tasks::Splittable(Splittable { bank, .. }) = &mut work.tasks else { continue };
            let (revision, at) = bank.stored;
            if revision != bank.items.revision() && (everything || now >= at + BANK_REFRESH) {
                bank.stored = (bank.items.revision(), now);
                unstored.push((
                    job.id.clone(),
                    v1::Items::new(work.generation, bank.items.items().rev().cloned()),
                ));
            }
        }
        unstored
    }

    /// Returns the blob that this one replaces. A bank of an earlier generation is of no use, and does no harm.
    pub fn handle_bank_stored(&mut self, id: &JobId, blob: Digest) -> Option<Digest> {
        let (job, work) = self.prepared_mut(id)?;
        job.saved = None;
        work.splittable_mut()?.bank.blob.replace(blob)
    }

    /// The job goes on, with a bank that is only less fresh.
    pub fn handle_bank_failure(&mut self, cx: &mut Context, id: &JobId, trouble: &str) {
        let Some((job, work)) = self.prepared_mut(id) else { return };
        job.set_trouble(cx, trouble);
        if let Some(tasks) = work.splittable_mut() {
            tasks.bank.stored.0 = 0;
        }
    }

    /// Goes on from what an earlier hub saved. Its peers have until `patient_until` to name their tasks.
    /// `blobs` is `None` if some are missing.
    pub fn resume(
        &mut self,
        cx: &mut Context,
        (id, saved): (JobId, v1::SavedJob),
        blobs: Option<JobBlobs>,
        owner: Owner,
        patient_until: Moment,
    ) {
        let Some(blobs) = blobs else { return self.enter(cx, &id, Life::Incomplete(saved.into())) };
        match restore(cx, &id, saved, blobs, owner, (self.epoch, patient_until)) {
            Ok(life) => {
                self.enter(cx, &id, life);
                self.review(cx, &id);
            }
            Err(error) => {
                let why = "the job starts again, since its record is unsound";
                tracing::warn!(target: covey_store::DAMAGE, job = %id, "{why}: {error}");
                cx.push(Effect::ForgetJob(id));
            }
        }
    }
}

/// `None` for numbered tasks, of which the flow's result log knows all that matters.
pub(super) fn save(job: &Job, work: &Work) -> Option<v1::SavedJob> {
    let (tasks, bytes) = (work.splittable()?, |digest: Digest| Bytes::from_owner(digest.0));
    let promotion = job.owner.step().zip(job.owner.promotion()).map(|(step, it)| v1::SavedPromotion {
        step: step.index as u32,
        task: it.task,
        peer: bytes(it.peer.0),
        cpu_micros: it.cpu.as_micros() as u64,
    });
    Some(v1::SavedJob {
        namespace: job.spec.namespace.clone(),
        group: job.spec.group.clone(),
        application: job.spec.application.clone(),
        params: job.spec.params.clone(),
        input: bytes(job.spec.input),
        auxiliary: job.spec.auxiliary.map(bytes).unwrap_or_default(),
        submitter: job.spec.submitter.clone(),
        created: job.spec.created,
        priority: job.policy.priority,
        max_peers: job.policy.max_peers.map(|peers| peers as u32),
        suspended: job.policy.suspended,
        deadline_millis: job.policy.deadline.map(|deadline| deadline.as_millis() as u64),
        flow: job.owner.step().map(|step| step.flow.to_string()).unwrap_or_default(),
        promotion,
        running_millis: job.running.as_millis() as u64,
        remark: job.remark.clone(),
        counters: Some(v1::Counters { amounts: job.counters.amounts().clone() }),
        participants: job.participants.iter().map(|peer| bytes(peer.0)).collect(),
        barred: job.barred.iter().map(|peer| bytes(peer.0)).collect(),
        prepared: bytes(work.prepared.digest),
        generation: bytes(work.generation),
        footprint: Some(work.footprint),
        restarts: work.restarts,
        tasks: Some(work.tracker.save().into()),
        root_task: tasks.root_task.clone(),
        bank: tasks.bank.blob.map(bytes).unwrap_or_default(),
        derived: tasks.derived.list(),
        keeps_snapshot: tasks.keeps_snapshot,
        keeps_proof_log: tasks.proof_log.is_some(),
    })
}

fn restore(
    cx: &Context,
    id: &JobId,
    saved: v1::SavedJob,
    blobs: JobBlobs,
    owner: Owner,
    (epoch, patient_until): (u64, Moment),
) -> Result<Life, Malformed> {
    let spec = JobSpec {
        namespace: saved.namespace,
        submitter: saved.submitter,
        group: if saved.group.is_empty() { DEFAULT_GROUP.into() } else { saved.group },
        application: saved.application,
        params: saved.params,
        input: digest(&saved.input)?,
        auxiliary: digest(&saved.auxiliary).ok(),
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
    let mut job = Job::new(id.clone(), spec, policy, owner);
    job.participants = saved.participants.iter().map(|key| peer_key(key)).collect::<Result<_, _>>()?;
    job.barred = saved.barred.iter().map(|key| peer_key(key)).collect::<Result<_, _>>()?;
    (job.remark, job.is_inherited) = (saved.remark, true);
    job.counters.merge(&saved.counters.unwrap_or_default().amounts);

    let generation = digest(&saved.generation)?;
    let mut bank = StoredBank::new(cx.now, generation, blobs.bank);
    (bank.blob, bank.stored.0) = (digest(&saved.bank).ok(), bank.items.revision());
    let proof_log = ProofLog { blobs: blobs.proof_log, bytes: blobs.proof_log_bytes, ..ProofLog::default() };
    let tracker = Tracker::resume(epoch, patient_until, saved.tasks.unwrap_or_default().try_into()?);
    let work = Box::new(Work {
        prepared: SharedBlob::new(digest(&saved.prepared)?, blobs.prepared_bytes),
        generation,
        footprint: saved.footprint.unwrap_or_default(),
        restarts: saved.restarts,
        tracker: tracker.ok_or(Malformed("spectra"))?,
        tasks: Tasks::Splittable(Splittable {
            root_task: saved.root_task,
            bank,
            derived: DerivedInputs::restore(&saved.derived),
            proof_log: saved.keeps_proof_log.then_some(proof_log),
            keeps_snapshot: saved.keeps_snapshot,
        }),
    });
    Ok(Life::Working { job, work })
}

/// Gives a job that was prepared again its saved tasks, if they are about the same input and need no proof log.
pub(super) fn take_over(cx: &Context, epoch: u64, saved: v1::SavedJob, job: &mut Job, work: &mut Work) {
    job.barred.extend(saved.barred.iter().flat_map(|key| peer_key(key)));
    if saved.prepared[..] == work.prepared.digest.0
        && !saved.keeps_proof_log
        && work.proof_log().is_none()
        && let Ok(generation) = digest(&saved.generation)
        && let Some(Ok(tasks)) = saved.tasks.map(TryInto::try_into)
        && let Some(tracker) = Tracker::resume(epoch, cx.now, tasks)
    {
        (work.generation, work.tracker, work.restarts) = (generation, tracker, saved.restarts);
        // The saved tasks were closed by these peers, so the result depends on them.
        job.participants.extend(saved.participants.iter().flat_map(|key| peer_key(key)));
        job.is_inherited = true;
    }
}
