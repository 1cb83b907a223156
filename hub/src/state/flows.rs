//! Each flow's state, from its submission to its removal.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    time::Duration,
};

use covey_core::{Digest, JobId, Moment};
use covey_proto::v1;
use tokio::sync::watch;

use super::{Change, State, saving::REFRESH, steps::Live};
use crate::{
    Fate, FlowReport, FlowSpec, Phase, Policy, StepReport,
    book::{Book, TaskKey},
};

const MAX_BOOK_BYTES: u64 = 16 << 30;

pub(super) struct Flow {
    pub spec: FlowSpec,
    pub policy: Policy,
    pub book: Book,
    running: Duration,
    /// The steps that have a job, or whose input is being made.
    pub started: BTreeSet<usize>,
    pub live: BTreeMap<TaskKey, Live>,
    /// Wakes the queries that wait.
    pub turns: watch::Sender<u64>,
    pub stall: Option<String>,
    /// Tells readers that the flow has lost its book and begun another.
    edition: u64,
    durable: Durable,
    /// The segments of a save that is under way.
    sealed: Vec<v1::Data>,
    /// With the running time then. `None` asks for a save.
    saved_at: Option<(Moment, Duration)>,
}

/// What the ledger has.
#[derive(Default)]
struct Durable {
    segments: Vec<v1::Data>,
    fates: Vec<Fate>,
    retries: u32,
}

/// A save of one flow.
pub(crate) struct Draft {
    /// The flow may be lost, and begun again under the same id, while the draft is being saved.
    edition: u64,
    pub id: JobId,
    pub entries: Vec<u8>,
    pub segments: Vec<v1::Data>,
    fates: Vec<Fate>,
    retries: u32,
    retired: Vec<Digest>,
}

pub(super) fn step_id(flow: &JobId, step: usize) -> JobId {
    JobId::new(&format!("{flow}.{step}"))
}

impl Flow {
    fn new(spec: FlowSpec, policy: Policy, book: Book) -> Self {
        let (running, started, live, turns, stall, durable, sealed, saved_at) = Default::default();
        let edition = fastrand::u64(..);
        Self { spec, policy, book, running, started, live, turns, stall, edition, durable, sealed, saved_at }
    }

    pub fn needs(&self, blob: Digest) -> bool {
        let mut segments = self.durable.segments.iter().chain(&self.sealed);
        self.book.length_of(blob).is_some() || segments.any(|segment| segment.blob() == Some(blob))
    }

    fn is_overdue(&self) -> bool {
        self.policy.deadline.is_some_and(|deadline| self.running >= deadline)
    }

    fn is_over(&self) -> bool {
        let Durable { segments, fates, retries } = &self.durable;
        !segments.is_empty() && *retries == self.book.retries && fates.iter().all(|fate| fate.is_final())
    }

    /// That of its steps' jobs.
    pub fn step_policy(&self) -> Policy {
        Policy { suspended: self.policy.suspended || self.is_overdue(), deadline: None, ..self.policy }
    }

    /// The steps to start now. What they read is durable.
    fn take_ready(&mut self) -> Vec<usize> {
        let fates = self.durable.fates.iter().zip(self.book.fates()).enumerate();
        let open = fates.filter(|(_, (durable, now))| **durable == Fate::Open && *now == Fate::Open);
        open.map(|(step, _)| step).filter(|step| self.started.insert(*step)).collect()
    }
}

impl State {
    pub fn submit_flow(&mut self, id: &JobId, spec: FlowSpec, outline: v1::Outline, policy: Policy) -> bool {
        let has_blobs = outline.blobs.iter().all(|data| self.has_right(&spec.namespace, data.fingerprint()));
        if has_blobs {
            self.flows.entry(id.clone()).or_insert_with(|| Flow::new(spec, policy, Book::new(outline)));
            self.hurry.notify_one();
        }
        has_blobs
    }

    pub fn steer_flow(&mut self, id: &JobId, policy: Policy, retries: u32) {
        if let Some(flow) =
            self.flows.get_mut(id).filter(|flow| flow.policy != policy || flow.book.retries < retries)
        {
            (flow.policy, flow.saved_at) = (policy, None);
            flow.book.retry(retries);
            self.hurry.notify_one();
        }
    }

    /// Returns the ids of its steps' jobs.
    pub fn remove_flow(&mut self, id: &JobId) -> Vec<JobId> {
        let steps = self.flows.remove(id).into_iter().flat_map(|flow| flow.started);
        let steps = Vec::from_iter(steps.map(|step| step_id(id, step)));
        // All go before the next schedule, which must find the flow of each.
        steps.iter().for_each(|step| self.assign(step, Default::default()));
        steps.iter().for_each(|step| _ = self.jobs.remove(step));
        self.announce(Change::Job(id.clone()));
        self.reschedule();
        steps
    }

    pub fn flow_ids(&self) -> Vec<JobId> {
        self.flows.keys().cloned().collect()
    }

    /// A flow keeps its place in the plans between its steps.
    pub(super) fn live_flows(&self) -> impl Iterator<Item = (JobId, bool)> {
        self.flows.iter().filter(|(_, flow)| !flow.is_over()).map(|(id, flow)| {
            let has_run = !flow.running.is_zero() && !flow.step_policy().suspended;
            (id.clone(), has_run || self.peers_of_flow(id, flow) > 0)
        })
    }

    fn peers_of_flow(&self, id: &JobId, flow: &Flow) -> usize {
        let jobs = flow.started.iter().filter_map(|step| self.jobs.get(&step_id(id, *step)));
        jobs.flat_map(|job| job.lanes.keys()).collect::<BTreeSet<_>>().len()
    }

    pub fn flow_has_blob(&self, id: &JobId, blob: Digest) -> bool {
        self.flows.get(id).is_some_and(|flow| flow.book.length_of(blob).is_some())
    }

    pub fn flow_report(&self, id: &JobId) -> Option<FlowReport> {
        let flow = self.flows.get(id)?;
        let step =
            |(index, (step, tally)): (usize, (&v1::Step, &covey_core::tally::Tally))| {
                let job = self.jobs.get(&step_id(id, index));
                let fate = flow.durable.fates.get(index).copied().unwrap_or(Fate::Waiting);
                let running =
                    job.map_or(0, |job| if step.searches { job.lanes.len().min(1) } else { tally.running() });
                StepReport {
                    name: step.name.clone(),
                    fate,
                    tasks: tally.total(),
                    running: running as u64,
                    succeeded: tally.succeeded(),
                    failed: tally.failed(),
                    wait: job.filter(|_| !tally.is_complete()).and_then(|job| match &job.phase {
                        Phase::Waiting(wait) => Some(wait.clone()),
                        _ => None,
                    }),
                    trouble: flow.book.breakdowns.get(&index).cloned().or_else(|| job?.trouble.clone()),
                    exclusions: Vec::from_iter(flow.book.exclusions_of(index).map(|it| {
                        format!("The peer {} gets no more tasks, since {}.", it.peer_name, it.reason)
                    })),
                }
            };
        Some(FlowReport {
            steps: flow.book.steps.iter().zip(&flow.book.tallies).enumerate().map(step).collect(),
            over: flow.is_over(),
            overdue: flow.is_overdue(),
            peers: self.peers_of_flow(id, flow),
            running: flow.running,
            stall: flow.stall.clone(),
        })
    }

    pub fn last_page(&self, id: &JobId, task: Option<TaskKey>) -> Option<(Vec<v1::Data>, v1::Page)> {
        let flow = self.flows.get(id)?;
        let live = task.and_then(|task| Some(flow.live.get(&task)?.attempt.clone()));
        Some((flow.durable.segments.clone(), v1::Page { live, edition: flow.edition, ..Default::default() }))
    }

    /// The unfinished flows that cannot go on without the blob, and could make it again.
    pub fn flows_that_made(&self, blob: Digest) -> Vec<JobId> {
        let makers = self.flows.iter().filter(|(_, flow)| !flow.is_over() && flow.book.has_made(blob));
        makers.map(|(id, _)| id.clone()).collect()
    }

    pub(super) fn tick_flows(&mut self, elapsed: Duration) {
        let active = self.flows.iter().filter(|(_, flow)| !flow.started.is_empty());
        for (id, peers) in Vec::from_iter(active.map(|(id, flow)| (id.clone(), self.peers_of_flow(id, flow))))
        {
            let Some(flow) = self.flows.get_mut(&id) else { continue };
            flow.running += if peers > 0 && !flow.step_policy().suspended { elapsed } else { Duration::ZERO };
            let steps = flow.started.clone();
            if flow.durable.segments.iter().map(|segment| segment.bytes).sum::<u64>() > MAX_BOOK_BYTES {
                let reason =
                    format!("the job's records have passed the limit of {} GiB", MAX_BOOK_BYTES >> 30);
                steps.iter().for_each(|step| flow.book.break_down(*step, reason.clone()));
            }
            steps.into_iter().for_each(|step| self.review_step(&step_id(&id, step)));
        }
    }

    pub fn stall_flow(&mut self, id: &JobId, error: &io::Error) {
        if let Some(flow) = self.flows.get_mut(id) {
            flow.saved_at = None;
            if flow.stall.replace(format!("the hub cannot store a blob: {error}")).is_none() {
                tracing::warn!(job = %id, %error, "cannot save the job");
                self.announce(Change::Job(id.clone()));
            }
        }
    }

    /// The flows to save now. With `everything`, none waits for its turn.
    pub fn draft_flows(&mut self, everything: bool) -> Vec<Draft> {
        let draft = |(id, flow): (&JobId, &mut Flow)| {
            let is_stale =
                |(at, running)| running != flow.running && (everything || self.now >= at + REFRESH);
            (flow.saved_at.is_none_or(is_stale) || !flow.book.unsaved.is_empty()).then_some(())?;
            flow.saved_at = Some((self.now, flow.running));
            Some(Draft {
                id: id.clone(),
                edition: flow.edition,
                entries: flow.book.unsaved.clone(),
                segments: flow.durable.segments.clone(),
                fates: flow.book.fates(),
                retries: flow.book.retries,
                retired: std::mem::take(&mut flow.book.retired),
            })
        };
        self.flows.iter_mut().filter_map(draft).collect()
    }

    /// The draft's entries are in its segments by now. Returns what the ledger is to have.
    pub fn seal_draft(&mut self, draft: &Draft) -> Option<v1::SavedFlow> {
        let flow = self.flows.get_mut(&draft.id).filter(|flow| flow.edition == draft.edition)?;
        flow.book.unsaved = flow.book.unsaved.split_off(draft.entries.len());
        (flow.sealed, flow.stall) = (draft.segments.clone(), None);
        Some(v1::SavedFlow {
            namespace: flow.spec.namespace.clone(),
            group: flow.spec.group.clone(),
            created: flow.spec.created,
            running_millis: flow.running.as_millis() as u64,
            segments: draft.segments.clone(),
            edition: flow.edition,
            priority: flow.policy.priority,
            max_peers: flow.policy.max_peers.map(|peers| peers as u32),
            suspended: flow.policy.suspended,
            deadline_millis: flow.policy.deadline.map(|deadline| deadline.as_millis() as u64),
        })
    }

    /// The draft is durable. Returns the jobs of the steps that have ended, and the steps to start.
    pub fn confirm_draft(
        &mut self,
        Draft { id, edition, segments, fates, retries, retired, .. }: Draft,
    ) -> (Vec<JobId>, Vec<usize>) {
        let Some(flow) = self.flows.get_mut(&id).filter(|flow| flow.edition == edition) else {
            return Default::default();
        };
        let changed = flow.durable.fates != fates;
        let ended = Vec::from_iter(flow.started.extract_if(.., |step| fates[*step] != Fate::Open));
        flow.durable = Durable { segments, fates, retries };
        // A checkpoint that was replaced again since may still be the one that the ledger has.
        let released = retired.into_iter().filter(|blob| !flow.book.retired.contains(blob)).collect();
        flow.book.release(released);
        for step in &ended {
            flow.book.tallies[*step].abandon_attempts();
            flow.book.roll_back(*step);
            flow.live.retain(|(of, _), _| of != step);
        }
        flow.turns.send_replace(flow.book.turns);
        let (ready, ended) =
            (flow.take_ready(), Vec::from_iter(ended.into_iter().map(|step| step_id(&id, step))));
        ended.iter().for_each(|step| self.remove(step));
        if changed {
            self.announce(Change::Job(id));
        }
        (ended, ready)
    }

    /// Returns the steps to start.
    pub fn resume_flow(&mut self, id: &JobId, saved: v1::SavedFlow, mut book: Book) -> Vec<usize> {
        let policy = Policy {
            priority: saved.priority,
            max_peers: saved.max_peers.map(|peers| peers as usize),
            suspended: saved.suspended,
            deadline: saved.deadline_millis.map(Duration::from_millis),
            ..Policy::default()
        };
        let retired = std::mem::take(&mut book.retired);
        book.release(retired);
        let flow = Flow {
            durable: Durable { segments: saved.segments, fates: book.fates(), retries: book.retries },
            running: Duration::from_millis(saved.running_millis),
            edition: saved.edition,
            saved_at: Some((self.now, Duration::from_millis(saved.running_millis))),
            ..Flow::new(
                FlowSpec { namespace: saved.namespace, group: saved.group, created: saved.created },
                policy,
                book,
            )
        };
        self.flows.entry(id.clone()).or_insert(flow).take_ready()
    }

    /// Forgets the saved jobs of steps that no flow has started, and returns their ids.
    pub fn drop_stray_steps(&mut self) -> Vec<JobId> {
        let started =
            self.flows.iter().flat_map(|(id, flow)| flow.started.iter().map(|step| step_id(id, *step)));
        let started = BTreeSet::from_iter(started);
        self.shelved
            .extract_if(.., |id, job| !job.flow.is_empty() && !started.contains(id))
            .map(|(id, _)| id)
            .collect()
    }

    pub fn step_sources(&self, id: &JobId, step: usize) -> Option<(v1::Step, Vec<v1::Data>)> {
        let flow = self.flows.get(id).filter(|flow| flow.started.contains(&step))?;
        Some((flow.book.steps[step].clone(), flow.durable.segments.clone()))
    }
}
