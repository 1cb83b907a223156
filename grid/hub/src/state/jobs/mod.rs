//! All jobs, finished or not. A flow's steps are jobs too.

mod derived;
mod job;
mod life;
mod overlay;
mod pool;
mod saving;
mod stages;
mod work;

use std::{collections::BTreeMap, time::Duration};

use covey_core::{Digest, JobId, PeerKey, SpectrumId};

use self::derived::DerivedInputs;
pub(super) use self::saving::REFRESH;
pub(crate) use self::{
    job::{FlowStep, Job, Owner, Promotion},
    life::{Earlier, Life},
    saving::JobBlobs,
    stages::{CheckOrder, End, PrepareOrder, Prepared, Source, snapshot_of},
    work::{Salvage, Tasks, Work},
};
use super::{
    Context, Effect, Refusal, Urgency,
    blobs::{BlobRefs, SharedBlob},
    peers::Peers,
};
use crate::{JobReport, JobSpec, Outcome, Policy, Progress};

/// Into how many equal parts a job's progress is divided for the dashboard.
const CELLS: usize = 64;

pub(crate) struct Jobs {
    epoch: u64,
    lives: BTreeMap<JobId, Life>,
    serials: u64,
    /// The jobs of flows that have ended, until their flows have heard.
    ended: Vec<(Box<Job>, End)>,
}

impl Jobs {
    pub fn new(epoch: u64, outcomes: BTreeMap<JobId, Outcome>) -> Self {
        let lives = outcomes.into_iter().map(|(id, outcome)| (id, Life::Finished(outcome.into()))).collect();
        Self { epoch, lives, serials: 0, ended: Vec::new() }
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub fn get(&self, id: &JobId) -> Option<&Life> {
        self.lives.get(id)
    }

    pub fn job_mut(&mut self, id: &JobId) -> Option<&mut Job> {
        self.lives.get_mut(id)?.job_mut()
    }

    pub fn prepared_mut(&mut self, id: &JobId) -> Option<(&mut Job, &mut Work)> {
        self.lives.get_mut(id)?.prepared_mut()
    }

    pub fn lives(&self) -> impl Iterator<Item = &Life> {
        self.lives.values()
    }

    pub fn under_way(&self) -> impl Iterator<Item = &Job> {
        self.lives().filter_map(Life::job)
    }

    pub fn prepared(&self) -> impl Iterator<Item = (&Job, &Work)> {
        self.lives().filter_map(Life::prepared)
    }

    pub fn all_prepared_mut(&mut self) -> impl Iterator<Item = (&mut Job, &mut Work)> {
        self.lives.values_mut().filter_map(Life::prepared_mut)
    }

    /// The jobs of a flow, or those of a step's promoted tasks. Their ids are the given one, a dot, and more.
    pub fn of_flow(&self, flow: &JobId) -> impl Iterator<Item = (&JobId, &Life)> + use<'_> {
        self.lives.range(JobId::new(&format!("{flow}."))..JobId::new(&format!("{flow}/")))
    }

    /// The jobs that were submitted on their own, finished or not.
    pub fn submitted(&self) -> impl Iterator<Item = (&JobId, &Life)> {
        self.lives.iter().filter(|(_, life)| match life {
            Life::Incomplete(saved) => saved.flow.is_empty(),
            life => life.job().is_none_or(|job| matches!(job.owner, Owner::User)),
        })
    }

    pub fn report(&self, id: &JobId) -> Option<JobReport> {
        let life = self.lives.get(id)?;
        let (input, remark) = match life {
            Life::Recording { outcome, .. } | Life::Finished(outcome) => (outcome.input, &outcome.remark),
            life => life.job().map(|job| (job.spec.input, &job.remark))?,
        };
        Some(JobReport {
            input,
            phase: life.phase(),
            progress: progress(life),
            trouble: life.job().and_then(|job| job.trouble.clone()),
            stalled: life.job().is_some_and(|job| job.stalled),
            remark: remark.clone(),
        })
    }

    /// Starts a job whose namespace has its input, or changes one that is under way.
    pub fn submit(&mut self, cx: &mut Context, blobs: &BlobRefs, id: &JobId, spec: JobSpec, policy: Policy) {
        if self.report(id).is_some_and(|known| known.input != spec.input) {
            tracing::warn!(target: covey_store::DAMAGE, job = %id, "the job's record names another input");
            self.remove(cx, id);
        }
        if let Some(job) = self.job_mut(id) {
            (job.running, job.spec.params) = (job.running.max(spec.ran_before), spec.params);
            return job.set_policy(cx, policy);
        }
        let is_new = matches!(self.lives.get(id), None | Some(Life::Incomplete(_)));
        // The collector may have taken a blob since the caller looked.
        let has_inputs =
            [spec.input].into_iter().chain(spec.auxiliary).all(|it| blobs.has_right(&spec.namespace, it));
        if is_new && has_inputs {
            self.start(cx, Job::new(id.clone(), spec, policy, Owner::User));
        }
    }

    /// Starts a job that is new, or was incomplete.
    pub(super) fn start(&mut self, cx: &mut Context, job: Box<Job>) {
        let earlier = match self.lives.remove(&job.id) {
            Some(Life::Incomplete(saved)) => Earlier::Saved(saved),
            _ => Earlier::Nothing,
        };
        self.prepare(cx, job, earlier);
    }

    /// Stops a job's work, and forgets the job and its outcome.
    pub fn remove(&mut self, cx: &mut Context, id: &JobId) {
        if self.lives.get(id).is_some_and(|life| matches!(life, Life::Recording { .. } | Life::Finished(_))) {
            cx.push(Effect::ForgetOutcome(id.clone()));
        }
        self.take(cx, id);
        cx.push(Effect::ForgetJob(id.clone()));
    }

    pub(super) fn handle_regroup(&mut self, cx: &mut Context, peers: &Peers, peer: PeerKey) {
        for (job, work) in self.lives.values_mut().filter_map(Life::prepared_mut) {
            if job.has_peer(peer) {
                job.handle_regroup(cx, work, peers, peer);
            }
        }
    }

    pub(super) fn tick(&mut self, cx: &mut Context, elapsed: Duration) {
        for life in self.lives.values_mut() {
            // The clock stops while an answer is checked, so that a deadline cannot hide the answer.
            if let Life::Working { job, work } = life
                && !job.slots().is_empty()
            {
                job.add_running_time(cx, elapsed);
                job.send_progress(cx, work);
                job.restore_first_slot(cx, elapsed);
            }
            life.job_mut().into_iter().for_each(|job| job.retry_unfit_peers(cx));
        }
    }

    pub(super) fn ended(&self) -> impl Iterator<Item = &Job> {
        self.ended.iter().map(|(job, _)| &**job)
    }

    pub(super) fn take_ended(&mut self) -> Vec<(Box<Job>, End)> {
        std::mem::take(&mut self.ended)
    }

    /// Stops all work on a job, and takes it out. The ledger keeps what it has.
    pub(super) fn take(&mut self, cx: &mut Context, id: &JobId) -> Option<Box<Job>> {
        let mut life = self.lives.remove(id)?;
        if let Some((job, work)) = life.prepared_mut() {
            job.dismiss_all(cx, work);
        }
        cx.push(Effect::Cancel(id.clone()));
        cx.announce_job(id);
        cx.reschedule(Urgency::Now);
        match life {
            Life::Preparing { job, .. } | Life::Working { job, .. } | Life::Checking { job, .. } => Some(job),
            Life::Incomplete(_) | Life::Recording { .. } | Life::Finished(_) => None,
        }
    }

    /// Every change of stage goes through here.
    fn enter(&mut self, cx: &mut Context, id: &JobId, life: Life) {
        self.lives.insert(id.clone(), life);
        cx.announce_job(id);
        cx.reschedule(Urgency::Now);
    }

    fn next_serial(&mut self) -> u64 {
        self.serials += 1;
        self.serials
    }

    /// A job may come back under its id, so each tracker has spectra that no earlier one can have used.
    fn next_spectrum(&mut self) -> SpectrumId {
        SpectrumId { epoch: self.epoch, serial: self.next_serial() << 32 }
    }

    /// Takes a derived input whose blob is stored. Its author may have been barred while that was done.
    pub fn handle_derived(
        &mut self,
        cx: &mut Context,
        (id, generation): (&JobId, Digest),
        author: PeerKey,
        input: (u32, Digest, u64),
    ) -> Result<(), Refusal> {
        self.require_participant(author, id, generation)?;
        self.put_derived(cx, id, input)
    }

    /// The same for one from the job's caller.
    pub fn put_derived(
        &mut self,
        cx: &mut Context,
        id: &JobId,
        input: (u32, Digest, u64),
    ) -> Result<(), Refusal> {
        let (job, work) = self.prepared_mut(id).ok_or(Refusal::NoSuchJob)?;
        work.splittable_mut().ok_or(Refusal::NoSuchJob)?.derived.replace(cx, job, input);
        Ok(())
    }

    pub fn list_derived(&self, id: &JobId) -> Option<Vec<covey_proto::v1::DerivedBlob>> {
        Some(self.lives.get(id)?.prepared()?.1.splittable()?.derived.list())
    }

    /// The derived input with this digest, if it belongs to a job that the peer is in.
    pub(in crate::state) fn derived_for(&mut self, peer: PeerKey, digest: Digest) -> Option<&mut SharedBlob> {
        self.all_derived()
            .filter(|(job, _)| job.has_peer(peer))
            .find_map(|(_, derived)| derived.blob_mut(digest))
    }

    pub fn handle_lost_derived(&mut self, cx: &mut Context, digest: Digest) {
        self.all_derived().for_each(|(job, derived)| derived.handle_lost(cx, job, digest));
    }

    /// The blobs that can be deleted once the jobs are saved as they are now.
    pub fn take_replaced_derived(&mut self) -> Vec<Digest> {
        self.all_derived().flat_map(|(_, derived)| derived.take_replaced()).collect()
    }

    fn all_derived(&mut self) -> impl Iterator<Item = (&mut Job, &mut DerivedInputs)> {
        let prepared = self.lives.values_mut().filter_map(Life::prepared_mut);
        prepared.filter_map(|(job, work)| Some((job, &mut work.splittable_mut()?.derived)))
    }
}

fn progress(life: &Life) -> Progress {
    let job = match life {
        Life::Recording { outcome, .. } | Life::Finished(outcome) => return outcome.progress.clone(),
        Life::Incomplete(_) => return Progress::default(),
        Life::Preparing { job, .. } | Life::Working { job, .. } | Life::Checking { job, .. } => job,
    };
    let tracker = life.prepared().map(|(_, work)| &work.tracker);
    Progress {
        peers: job.slots().len(),
        closed: tracker.map_or(0.0, |tracker| tracker.closed_share()),
        cells: tracker.map(|tracker| tracker.closed_shares(CELLS)).unwrap_or_default(),
        running: job.running,
        counters: job.counters.amounts().clone(),
    }
}
