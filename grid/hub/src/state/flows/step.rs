//! Running a step of numbered tasks: filling its pool, hearing its workers, and assigning further attempts.

use std::{cmp::Reverse, collections::BTreeSet, ops::Range, time::Duration};

use covey_core::{
    Digest, JobId, PeerKey, Update,
    tally::{AttemptId, Tally},
    tracker::Tracker,
};
use covey_proto::v1::{self, to_peer::Body};
use prost::Message;

use super::{
    Finding, Flow, Flows, Numbered, ResultCheck,
    held::HeldEndings,
    output::LiveOutput,
    promotion::{self, PromotedJob},
};
use crate::{
    JobSpec,
    state::{
        Context, Effect, Urgency,
        jobs::{Job, Jobs, Tasks, Work},
        peers::Peers,
    },
};

/// How long notes may lag behind the end of a pool, or a peer's return. Tasks that nobody has begun by then go
/// into a new pool.
pub(super) const NOTE_LAG: Duration = Duration::from_millis(1500);
/// The most ranges in one pool. The rest wait for the next.
const MAX_RANGES: usize = 16_384;
/// Between tasks that are shorter than this, a slot would wait for the hub for a large part of its time.
const SHORT_TASK: Duration = Duration::from_millis(100);
/// For each short task that a note ends, its worker may have so many more than its slots, up to the limit.
const PREFETCH: (usize, usize) = (4, 512);
/// A streamed step keeps idle slots for this long, since its next tasks often follow from its last results.
const LINGER: Duration = Duration::from_secs(2);
const DIRECTIVE_BYTES: usize = 512 << 10;

/// A step's job together with its flow, which are all that the step's logic may touch.
pub(in crate::state) struct StepRun<'a> {
    pub job: &'a mut Job,
    pub flow: &'a mut Flow,
    pub index: usize,
    pub tasks: &'a mut Numbered,
    pool: &'a mut Tracker,
    prepared: Digest,
    generation: &'a mut Digest,
    restarts: &'a mut u32,
}

impl<'a> StepRun<'a> {
    /// `None` unless the job is a prepared step of numbered tasks.
    pub fn find(jobs: &'a mut Jobs, flows: &'a mut Flows, id: &JobId) -> Option<Self> {
        let (job, Work { prepared, generation, restarts, tracker, tasks: Tasks::Numbered(tasks), .. }) =
            jobs.prepared_mut(id)?
        else {
            return None;
        };
        let (flow, index) =
            job.owner.step().and_then(|step| Some((flows.get_mut(&step.flow)?, step.index)))?;
        Some(Self { job, flow, index, tasks, pool: tracker, prepared: prepared.digest, generation, restarts })
    }

    pub fn tally(&mut self) -> &mut Tally {
        &mut self.flow.log.tallies[self.index]
    }

    /// Forgets all attempts, and puts the tasks that are left into a new pool. The job must have no peers.
    pub fn begin(&mut self, cx: &mut Context) {
        self.flow.abandon_step(cx, self.index);
        self.tasks.held = HeldEndings::default();
        self.flow.log.excluded_from(self.index).for_each(|peer| self.job.bar_faulty(peer));
        // The generation is derived from the result log. A new leader computes the same one, so workers outlast a failover.
        *self.restarts = self.flow.log.restarts(self.index);
        *self.generation = match *self.restarts {
            0 => self.prepared,
            restarts => Digest::of(&[&self.prepared.0[..], &restarts.to_le_bytes()].concat()),
        };
        // The peers of an earlier hub first say what they run.
        let is_patient = cx.now < self.flow.patient_until;
        let unbegun = self.tally().unbegun();
        self.fill_pool(cx, unbegun.iter().filter(|_| !is_patient));
        self.tasks.drained_since = is_patient.then_some(Duration::ZERO);
        self.update_demand(cx);
        cx.reschedule(Urgency::Now);
    }

    /// Returns the jobs to start for the tasks that were handed over.
    pub fn handle_note(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        peer: PeerKey,
        note: v1::Note,
    ) -> Vec<PromotedJob> {
        // A result is welcome even from a peer that has lost its slots since, as it may in a failover.
        let is_in_group =
            peers.roster().get(&peer).is_some_and(|it| it.groups.contains(&self.job.spec.group));
        if note.generation[..] != self.generation.0 || self.job.barred.contains(&peer) || !is_in_group {
            return Vec::new();
        }
        // After a failover the peer may never have had slots, but it must lose its results if it is caught.
        if !note.endings.is_empty() {
            self.job.participants.insert(peer);
        }
        let is_short = |record: &&v1::Record| Duration::from_micros(record.wall_micros) < SHORT_TASK;
        let short_tasks = note.endings.iter().flat_map(|ending| &ending.record).filter(is_short).count();
        let mut promoted = Vec::new();
        for ending in note.endings {
            match ending {
                v1::Ending { record: Some(record), handover: Some(handover), .. } => {
                    promoted.extend(promotion::promote(self, peer, record, handover))
                }
                ending => self.handle_ending(cx, (peer, peers.name(peer)), ending),
            }
        }
        note.declined.iter().for_each(|attempt| self.tally().handle_loss(peer, AttemptId(*attempt), false));
        if let Some(slots) = self.job.slots().get(&peer).map(Vec::len).filter(|_| !note.is_copy) {
            let attempts = note.running.iter().chain(&note.queued).map(|it| (AttemptId(it.id), it.task));
            let needless = self.tally().handle_report(cx.now, peer, &Vec::from_iter(attempts));
            if !needless.is_empty() {
                let cancels = needless.into_iter().map(|id| id.0).collect();
                self.direct(cx, peer, v1::Directive { cancels, ..Default::default() });
            }
            note.running.iter().for_each(|it| self.tally().set_prefetched(peer, AttemptId(it.id), false));
            self.tasks.heard.insert(peer, note.slots as usize);
            // Until the worker has heard that it has fewer slots, it may fill them all.
            let occupied = self.tasks.occupied.entry(peer).or_default();
            let least = if note.slots as usize == slots { slots } else { *occupied };
            if std::mem::replace(occupied, least.max(note.running.len())) != *occupied {
                cx.reschedule(Urgency::NextTick);
            }
            note.running.into_iter().for_each(|attempt| self.keep_output(peer, attempt));
        }
        self.follow_up(cx);
        self.prefetch(cx, peer, short_tasks);
        promoted
    }

    /// There are new tasks to assign.
    pub fn handle_release(&mut self, cx: &mut Context) {
        self.follow_up(cx);
        self.update_demand(cx);
    }

    /// Gives a worker that has just ended short tasks its next ones ahead, if they are in no pool.
    fn prefetch(&mut self, cx: &mut Context, peer: PeerKey, short_tasks: usize) {
        let is_assigned = self.tally().is_gated || self.flow.log.steps[self.index].spawned;
        let slots = self.job.slots().get(&peer).map_or(0, Vec::len);
        if is_assigned && short_tasks > 0 && slots > 0 && cx.now >= self.flow.patient_until {
            let most = slots + (short_tasks * PREFETCH.0).min(PREFETCH.1);
            let assigned = self.tally().poll_prefetches(cx.now, peer, most, || AttemptId(fastrand::u64(..)));
            self.send_assignments(cx, assigned, |it| (it.queues, it.is_prefetched) = (true, true));
        }
    }

    fn send_assignments(
        &self,
        cx: &mut Context,
        assigned: Vec<(PeerKey, AttemptId, u64)>,
        mark: impl Fn(&mut v1::TaskAssignment),
    ) {
        for of_peer in assigned.chunk_by(|one, next| one.0 == next.0) {
            let (mut directive, mut bytes) = (v1::Directive::default(), 0);
            for (place, (peer, attempt, task)) in (1..).zip(of_peer) {
                let mut assignment = v1::TaskAssignment {
                    attempt: attempt.0,
                    ..self.flow.log.assignment((self.index, *task))
                };
                mark(&mut assignment);
                bytes += assignment.encoded_len();
                directive.assignments.push(assignment);
                if place == of_peer.len() || bytes > DIRECTIVE_BYTES {
                    self.direct(cx, *peer, std::mem::take(&mut directive));
                    bytes = 0;
                }
            }
        }
    }

    fn handle_ending(&mut self, cx: &mut Context, sender: (PeerKey, &str), ending: v1::Ending) {
        let unchecked =
            self.tasks.held.handle_ending(cx.now, (&mut self.flow.log, self.index), sender, ending);
        if let Some(((task, result), check)) =
            unchecked.zip(self.flow.log.steps[self.index].result_check.as_ref())
        {
            let (application, params) = (check.application.clone(), check.params.clone());
            cx.push(Effect::CheckResult(Box::new(ResultCheck {
                job: self.job.id.clone(),
                generation: *self.generation,
                spec: JobSpec { application, params, ..self.job.spec.clone() },
                task,
                peer: sender.0,
                result,
                inputs: check.inputs.clone().unwrap_or_default(),
                kept_start: check.kept_start.clone(),
            })));
        }
    }

    pub fn handle_finding(&mut self, cx: &mut Context, check: &ResultCheck, finding: Finding) {
        if check.generation == *self.generation {
            self.tasks.held.handle_finding((&mut self.flow.log, self.index), check.task, check.peer, finding);
            self.follow_up(cx);
        }
    }

    fn keep_output(&mut self, peer: PeerKey, attempt: v1::Attempt) {
        if !attempt.output.is_empty() {
            let entry = self.flow.output.entry((self.index, attempt.task));
            let kept = entry.or_insert_with(|| LiveOutput::new(peer, &attempt));
            if kept.attempt.id == attempt.id {
                kept.extend(attempt.output);
            }
        }
    }

    pub fn direct(&self, cx: &mut Context, peer: PeerKey, directive: v1::Directive) {
        cx.send_about_job(peer, &self.job.id, Body::Directive(directive));
    }

    /// What is to be done after every change.
    fn follow_up(&mut self, cx: &mut Context) {
        for peer in self.tasks.held.apply_decisions((&mut self.flow.log, self.index)) {
            self.job.barred.insert(peer);
            cx.announce_peer(peer);
            cx.reschedule(Urgency::NextTick);
        }
        self.flow.log.tallies[self.index].retain_peers(|peer| self.job.has_peer(peer));
        self.flow.log.roll_back(self.index);
        self.flow.wake_queries(cx);
        if cx.now >= self.flow.patient_until {
            self.assign_attempts(cx);
        }
        let is_awaited = self.flow.log.steps[self.index].is_streamed && self.tally().has_begun_all();
        if (self.tally().is_complete() || self.flow.log.stopped || is_awaited)
            && !self.flow.log.unsaved.is_empty()
        {
            cx.push(Effect::SaveFlowsSoon);
        }
    }

    /// The pool spreads only first attempts. The hub gives each further one to a peer of its choice.
    fn assign_attempts(&mut self, cx: &mut Context) {
        let (job, tasks) = (&*self.job, &*self.tasks);
        let usable = tasks
            .heard
            .iter()
            .map(|(peer, heard)| (*peer, job.slots().get(peer).map_or(0, Vec::len).min(*heard)));
        let best_first = || {
            let mut peers = Vec::from_iter(usable.clone().filter(|(_, slots)| *slots > 0));
            peers.sort_by_key(|(peer, slots)| Reverse((tasks.held.attribution.is_trusted(*peer), *slots)));
            peers.into_iter().map(|(peer, _)| peer).collect()
        };
        let (tally, name) = (&mut self.flow.log.tallies[self.index], || AttemptId(fastrand::u64(..)));
        let at_once = tally.poll_assignments(cx.now, usable.clone(), name);
        let queued = tally.poll_second_runs(cx.now, best_first, name);
        self.send_assignments(cx, at_once, |_| {});
        self.send_assignments(cx, queued, |it| it.queues = true);
    }

    /// `fitting` has the peers that could run the step. It matters only while a failure is held.
    pub fn tick(&mut self, cx: &mut Context, fitting: BTreeSet<PeerKey>) {
        let attribution = &mut self.tasks.held.attribution;
        attribution.review(&mut self.flow.log.tallies[self.index], cx.now, fitting);
        // A peer has no slots while it is suspect, and the workers of evicted tasks have a time limit.
        let has_suspects = attribution.suspects().next().is_some();
        if std::mem::replace(&mut self.tasks.has_suspects, has_suspects)
            || has_suspects
            || !self.tasks.evicted.is_empty()
            || !self.tasks.reclaimed.is_empty()
        {
            cx.reschedule(Urgency::NextTick);
        }
        self.follow_up(cx);
        // A redirected peer does not repeat what it runs, so there may be no note to answer.
        for (peer, attempt) in self.tally().poll_needless() {
            self.direct(cx, peer, v1::Directive { cancels: vec![attempt.0], ..Default::default() });
        }

        let tally = &mut self.flow.log.tallies[self.index];
        self.flow.output.retain(|(step, _), output| {
            *step != self.index || tally.is_running(output.peer, AttemptId(output.attempt.id))
        });
        tally.review(cx.now);
        let drained = self.pool.results().map(|_| *self.tasks.drained_since.get_or_insert(cx.now));
        if drained.is_some_and(|since| cx.now >= (since + NOTE_LAG).max(self.flow.patient_until)) {
            let unbegun = tally.unbegun();
            if !unbegun.is_empty() {
                self.fill_pool(cx, unbegun.iter());
            }
        }
        self.update_demand(cx);
    }

    fn update_demand(&mut self, cx: &mut Context) {
        let mut demand = self.tally().wanted();
        if self.flow.log.steps[self.index].is_streamed {
            let (peak, since) = &mut self.tasks.peak_demand;
            if demand.slots > *peak {
                cx.reschedule(if *peak == 0 { Urgency::Now } else { Urgency::NextTick });
            }
            if demand.slots >= *peak || cx.now >= *since + LINGER {
                (*peak, *since) = (demand.slots, cx.now);
            }
            demand.slots = demand.slots.max((*peak).min(self.job.slots().values().map(Vec::len).sum()));
        }
        if self.flow.stall.is_some() || self.flow.log.stopped {
            demand.slots = 0;
        }
        let log = &self.flow.log;
        let is_behind = |it: &v1::TaskSources| !log.tallies[it.step as usize].has_begun_all();
        let yields =
            log.tallies[self.index].is_gated && log.steps[self.index].task_sources.iter().any(is_behind);
        let has_changed = std::mem::replace(&mut self.tasks.yields, yields) != yields;
        if std::mem::replace(&mut self.tasks.demand, demand) != self.tasks.demand || has_changed {
            cx.reschedule(Urgency::NextTick);
        }
    }

    /// A pool without tasks is drained from the start.
    fn fill_pool(&mut self, cx: &Context, tasks: impl Iterator<Item = Range<u64>>) {
        let input = v1::Unbegun::pack(tasks.take(MAX_RANGES));
        self.pool.start_over(input.clone());
        self.tasks.drained_since = None;
        if input.is_empty() {
            self.pool
                .handle_update(cx.now, super::HUB, Update::Closed { id: self.pool.root(), result: input })
                .ok();
        }
    }
}
