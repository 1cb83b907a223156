//! How a job moves through its [`Life`]: the orders that start a stage, and the events that end one.

use bytes::Bytes;
use covey_core::{Digest, JobId, PeerKey, tracker::Tracker};
use covey_proto::{counters::ITEMS_SALVAGED, v1};

use super::{
    Job, Jobs, Life, Owner, Promotion, Tasks, Work,
    job::shorten,
    life::Earlier,
    saving,
    work::{ProofLog, Salvage, Splittable, StoredBank, random_generation},
};
use crate::{
    Ending, JobSpec, Outcome,
    state::{Context, Effect, Urgency, blobs::SharedBlob, flows::Numbered},
};

/// A job that is found wrong more often than this fails, since the fault is then hardly its peers'.
const MAX_RESTARTS: u32 = 5;

pub(crate) struct PrepareOrder {
    /// Names the order in the event that answers it.
    pub serial: u64,
    pub source: Source,
}

pub(crate) enum Source {
    /// The job's application prepares its submitted input.
    Application(JobSpec),
    /// The same for an input that a peer has handed over, which must be this task's entry in the list of inputs.
    HandedOver { spec: JobSpec, inputs: v1::Data, task: u64 },
    /// The input is the step's recipe, with the results that it reads.
    Step { flow: JobId, index: usize },
}

/// The input that peers get, and what the application says about it.
pub(crate) struct Prepared {
    pub digest: Digest,
    pub bytes: u64,
    pub about: v1::Done,
}

pub(crate) struct CheckOrder {
    pub spec: JobSpec,
    pub generation: Digest,
    /// The peer that gave the answer. `None` if the claim is that all tasks are closed.
    pub claimant: Option<PeerKey>,
    pub check: v1::Check,
    pub proof_log: Vec<Digest>,
    /// For a job that keeps a last snapshot: its prepared input, and how it stands.
    pub snapshot: Option<(Digest, v1::Snapshot)>,
}

/// Why a job is over.
#[derive(Debug)]
pub(crate) enum End {
    /// The check has passed, and wrote this result. `content` is set if that is short.
    Passed { verdict: String, result: Digest, bytes: u64, content: Option<Bytes>, claimant: Option<PeerKey> },
    /// The hub runs no user's code, so a module's search ends with its tasks' results, or its answer, as they are.
    Unchecked(Vec<Bytes>),
    /// The application refused the input, in these words.
    BadInput(String),
    /// Its workers kept failing, the last one for this reason.
    Broken(String),
}

impl Jobs {
    /// Starts a job's life, or takes it back to its first stage.
    pub(in crate::state) fn prepare(&mut self, cx: &mut Context, job: Box<Job>, earlier: Earlier) {
        let source = match &job.owner {
            Owner::Step(step) => Source::Step { flow: step.flow.clone(), index: step.index },
            Owner::Task(_, Promotion { task, inputs: Some(inputs), .. }) => {
                Source::HandedOver { spec: job.spec.clone(), inputs: inputs.clone(), task: *task }
            }
            Owner::User | Owner::Task(..) => Source::Application(job.spec.clone()),
        };
        let (id, serial) = (job.id.clone(), self.next_serial());
        cx.push(Effect::Prepare(id.clone(), PrepareOrder { serial, source }.into()));
        self.enter(cx, &id, Life::Preparing { job, earlier, serial, lacks_input: false });
    }

    /// The job, if it still waits for this preparation.
    pub fn preparing(&self, id: &JobId, order: u64) -> Option<&Job> {
        match self.lives.get(id)? {
            Life::Preparing { job, serial, .. } if *serial == order => Some(job),
            _ => None,
        }
    }

    /// `numbered` is set for a step of numbered tasks. The job must be [preparing](Self::preparing).
    pub(in crate::state) fn handle_prepared(
        &mut self,
        cx: &mut Context,
        id: &JobId,
        Prepared { digest, bytes, about }: Prepared,
        numbered: Option<Numbered>,
    ) {
        let Some(Life::Preparing { mut job, earlier, .. }) = self.lives.remove(id) else { return };
        let prepared = SharedBlob::new(digest, bytes);
        (job.remark, job.saved) = (shorten(&about.remark), None);
        let work = match earlier {
            Earlier::Work(work) if work.prepared.digest == digest => Box::new(Work { prepared, ..*work }),
            earlier => {
                let mut work = self.new_work(cx, prepared, about, numbered);
                match earlier {
                    Earlier::Saved(saved) => saving::take_over(cx, self.epoch, *saved, &mut job, &mut work),
                    Earlier::Items(items) if let Tasks::Splittable(tasks) = &mut work.tasks => {
                        tasks.bank = StoredBank::new(cx.now, work.generation, items)
                    }
                    _ => {}
                }
                job.trouble = None;
                work
            }
        };
        self.enter(cx, id, Life::Working { job, work });
        self.review(cx, id);
    }

    fn new_work(
        &mut self,
        cx: &Context,
        prepared: SharedBlob,
        about: v1::Done,
        numbered: Option<Numbered>,
    ) -> Box<Work> {
        // Workers may still run for a hub that died before it saved the job, and their proof log is lost.
        let generation = if about.keeps_proof_log { random_generation() } else { prepared.digest };
        let splittable = || {
            Tasks::Splittable(Splittable {
                root_task: about.root_task.clone(),
                bank: StoredBank::new(cx.now, generation, v1::Items::default()),
                derived: Default::default(),
                proof_log: about.keeps_proof_log.then(ProofLog::default),
                keeps_snapshot: about.keeps_snapshot,
            })
        };
        Box::new(Work {
            prepared,
            generation,
            footprint: about.footprint.unwrap_or_default(),
            restarts: 0,
            tracker: Tracker::rooted(self.next_spectrum(), about.root_task.clone()),
            tasks: numbered.map_or_else(splittable, Tasks::Numbered),
        })
    }

    /// Has the blob prepared again for the jobs whose input it is. Returns whether there are any.
    pub fn handle_lost_blob(&mut self, cx: &mut Context, blob: Digest) -> bool {
        let users = self.prepared().filter(|(_, work)| work.prepared.digest == blob);
        let users = Vec::from_iter(users.map(|(job, _)| job.id.clone()));
        for id in &users {
            // A job that is being checked needs no peers, unless it starts over. They then ask for the blob again.
            if let Some((mut job, mut work)) = self.take_working(id) {
                job.dismiss_all(cx, &mut work);
                self.prepare(cx, job, Earlier::Work(work));
            }
        }
        !users.is_empty()
    }

    /// Says whether the job's stage waits for somebody to supply the submitted input again.
    pub fn set_lacks_input(&mut self, cx: &mut Context, id: &JobId, lacks: bool) {
        if let Some(Life::Preparing { lacks_input, .. } | Life::Checking { lacks_input, .. }) =
            self.lives.get_mut(id)
        {
            *lacks_input = lacks;
            cx.announce_job(id);
            cx.reschedule(Urgency::Now);
        }
    }

    /// Moves a splittable job on if its tasks are all closed, or one of them kills every worker.
    pub(in crate::state) fn review(&mut self, cx: &mut Context, id: &JobId) {
        let Some(Life::Working { job, work }) = self.lives.get(id) else { return };
        if work.splittable().is_none() {
            return;
        }
        if work.tracker.results().is_some() {
            self.claim(cx, id, None);
        } else if work.tracker.is_poisoned() && !job.policy.outlasts_failures {
            let cause = job.trouble.clone().unwrap_or_default();
            self.end(cx, id, End::Broken(format!("one task kills every worker that takes it: {cause}")));
        }
    }

    /// Takes a peer's answer. One that comes at a bad time is dropped, since its peer offers it until the job is over.
    pub fn handle_answer(
        &mut self,
        cx: &mut Context,
        id: &JobId,
        generation: Digest,
        answer: (PeerKey, Bytes),
    ) {
        if self.awaits_answer(id, generation) {
            self.claim(cx, id, Some(answer));
        }
    }

    pub fn awaits_answer(&self, id: &JobId, generation: Digest) -> bool {
        let Some(Life::Working { job, work }) = self.lives.get(id) else { return false };
        work.generation == generation && work.splittable().is_some() && !job.is_overdue()
    }

    /// Starts the check of an answer, or with `None` that of the closed tasks' results.
    fn claim(&mut self, cx: &mut Context, id: &JobId, answer: Option<(PeerKey, Bytes)>) {
        let Some(Life::Working { job, work }) = self.lives.get(id) else { return };
        let (claimant, answer) = answer.unzip();
        let results = work.tracker.results().filter(|_| answer.is_none()).map(Vec::from).unwrap_or_default();
        if matches!(job.owner, Owner::Step(_)) {
            return self.end(cx, id, End::Unchecked(answer.map_or(results, |answer| vec![answer])));
        }
        let keeps_snapshot =
            matches!(job.owner, Owner::User) && work.splittable().is_some_and(|it| it.keeps_snapshot);
        let snapshot =
            || (work.prepared.digest, v1::Snapshot { answer: answer.clone(), ..snapshot_of(work) });
        let proof_log = work.proof_log();
        let closers = proof_log.iter().flat_map(|log| &log.closers).map(|peer| Bytes::from_owner(peer.0.0));
        let order = CheckOrder {
            spec: job.spec.clone(),
            generation: work.generation,
            claimant,
            snapshot: keeps_snapshot.then(snapshot),
            check: v1::Check {
                prepared: Bytes::from_owner(work.generation.0),
                has_proof_log: proof_log.is_some(),
                closers: closers.collect(),
                answer,
                results,
            },
            proof_log: proof_log.map(|log| log.blobs.clone()).unwrap_or_default(),
        };
        let Some((mut job, work)) = self.take_working(id) else { return };
        job.count_threads();
        cx.push(Effect::Check(id.clone(), order.into()));
        self.enter(cx, id, Life::Checking { job, work, snapshot: None, lacks_input: false });
    }

    /// Whether the job waits for a check of this generation. The result of any other check means nothing.
    pub fn is_checking(&self, id: &JobId, generation: Digest) -> bool {
        matches!(self.lives.get(id), Some(Life::Checking { work, .. }) if work.generation == generation)
    }

    /// The check may outlast the time for which the collector spares a new blob, so the job holds its snapshot.
    pub fn handle_snapshot(&mut self, id: &JobId, generation: Digest, blob: Digest) {
        if let Some(Life::Checking { work, snapshot, .. }) = self.lives.get_mut(id)
            && work.generation == generation
        {
            *snapshot = Some(blob);
        }
    }

    /// Counts a wrong result against the job. Returns false if it has had too many to believe that peers are at fault.
    pub(in crate::state) fn count_restart(&mut self, id: &JobId) -> bool {
        let work = self.prepared_mut(id).map(|(_, work)| work).filter(|work| work.restarts < MAX_RESTARTS);
        work.map(|work| work.restarts += 1).is_some()
    }

    /// Throws away all that a splittable job has found but the salvage, with any check that is under way.
    pub(in crate::state) fn start_over(
        &mut self,
        cx: &mut Context,
        id: &JobId,
        culprit: Option<PeerKey>,
        why: &str,
        salvage: Option<Salvage>,
    ) {
        let Some((job, work)) = self.prepared_mut(id) else { return };
        job.set_trouble(cx, why);
        job.dismiss_all(cx, work);
        culprit.into_iter().for_each(|peer| job.bar_faulty(peer));
        job.counters.add(ITEMS_SALVAGED, salvage.as_ref().map_or(0, |it| it.items.len() as u64));
        work.start_over(cx.now, salvage);
        job.is_inherited = false;
        // In this order, the ledger never has a job that lacks its proof log.
        cx.effects.extend(
            work.proof_log().map(|log| Effect::SaveProofLog(id.clone(), work.generation, log.blobs.clone())),
        );
        cx.effects.extend(saving::save(job, work).map(|saved| Effect::SaveJob(id.clone(), saved.into())));
        cx.push(Effect::ForgetOtherProofLogs(id.clone(), work.generation));
        let life = match self.lives.remove(id) {
            Some(Life::Checking { mut job, work, .. }) => {
                cx.push(Effect::Cancel(id.clone()));
                job.stalled = false;
                Life::Working { job, work }
            }
            Some(life) => life,
            None => return,
        };
        self.enter(cx, id, life);
    }

    /// Drops what jobs that are not prepared would take over from a faulty peer.
    pub(in crate::state) fn distrust(&mut self, culprit: PeerKey) {
        for life in self.lives.values_mut() {
            match life {
                Life::Incomplete(saved) | Life::Preparing { earlier: Earlier::Saved(saved), .. }
                    if saved.participants.iter().any(|key| key[..] == culprit.0.0) =>
                {
                    saved.tasks = None
                }
                Life::Preparing { job, earlier: earlier @ Earlier::Items(_), .. }
                    if job.participants.contains(&culprit) =>
                {
                    job.bar_faulty(culprit);
                    *earlier = Earlier::Nothing;
                }
                _ => {}
            }
        }
    }

    /// Ends a job that is under way.
    pub fn end(&mut self, cx: &mut Context, id: &JobId, end: End) {
        let Some(life) = self.lives.get(id).filter(|life| life.job().is_some()) else { return };
        let (shown, progress) = (life.phase(), super::progress(life));
        let snapshot = if let Life::Checking { snapshot, .. } = life { *snapshot } else { None };
        let Some(job) = self.take(cx, id) else { return };
        let ending = match (&job.owner, end) {
            (Owner::User, End::Passed { verdict, result, .. }) => {
                Ending::Succeeded { verdict, result, snapshot }
            }
            (Owner::User, End::BadInput(why)) => Ending::BadInput(why),
            (Owner::User, End::Broken(why)) => Ending::Broken(why),
            (_, end) => return self.ended.push((job, end)),
        };
        let progress = crate::Progress { cells: Vec::new(), ..progress };
        let outcome = Box::new(Outcome { input: job.spec.input, ending, progress, remark: job.remark });
        cx.push(Effect::SaveOutcome(id.clone(), outcome.clone()));
        self.enter(cx, id, Life::Recording { outcome, shown });
    }

    pub fn handle_outcome_saved(&mut self, cx: &mut Context, id: &JobId, saved: &Outcome) {
        // The job may have been removed, and submitted again.
        if matches!(self.lives.get(id), Some(Life::Recording { outcome, .. }) if **outcome == *saved) {
            tracing::info!(job = %id, ending = ?saved.ending, "job ended");
            cx.push(Effect::ForgetJob(id.clone()));
            self.enter(cx, id, Life::Finished(saved.clone().into()));
        }
    }

    fn take_working(&mut self, id: &JobId) -> Option<(Box<Job>, Box<Work>)> {
        match self.lives.remove(id)? {
            Life::Working { job, work } => Some((job, work)),
            other => self.lives.insert(id.clone(), other).and(None),
        }
    }
}

/// What the application needs to say how the job stands.
pub(crate) fn snapshot_of(work: &Work) -> v1::Snapshot {
    let (open, closed) = work.tracker.open_and_closed();
    v1::Snapshot { prepared: Bytes::from_owner(work.generation.0), answer: None, open, closed }
}
