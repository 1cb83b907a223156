//! The jobs of flows' steps: filling their pools, hearing their workers, and sending errands.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use bytes::Bytes;
use covey_core::{
    Digest, JobId, Moment, PeerKey, SpectrumId, TaskId, Update,
    matchmaking::{Counts, Needs},
    tally::{Appetite, AttemptId, Help},
    tracker::Tracker,
};
use covey_proto::{
    BATCHER, RUNNER,
    v1::{self, reply, to_peer::Body},
};
use prost::Message;
use tokio::sync::watch;
use tonic::Status;

use super::{
    Change, ResultCheck, State,
    flows::step_id,
    held::HeldEndings,
    job::{Job, Work},
    jobs::no_such_job,
};
use crate::{JobSpec, Phase, Wait, book::Book};

/// How long notes may trail the end of a pool, or a peer's return. Tasks that nobody has begun by then go round again.
const TRAIL: Duration = Duration::from_millis(1500);
/// The most ranges in one pool. The rest wait for the next.
const MAX_RANGES: usize = 16_384;
/// How much of a running task's two outputs is kept.
const LIVE_BYTES: usize = 64 << 10;
/// Who gives a search its result.
const NOBODY: (PeerKey, &str) = (PeerKey(Digest([0; 32])), "");

/// What makes a job a step of a flow.
pub(super) struct Part {
    pub flow: JobId,
    pub step: usize,
    pub held: HeldEndings,
    pub quarters: v1::Quarters,
    pub needs: Needs,
    pub searches: bool,
    pub appetite: Appetite,
    pub cached: BTreeSet<PeerKey>,
    /// The lanes that each worker may be using. A peer stays in the job until it has none.
    pub occupied: Counts,
    /// The lanes that each worker last knew of.
    heard: Counts,
    /// The peers whose tasks were told to go, and when they are out of time.
    pub evicted: BTreeMap<PeerKey, Moment>,
    /// Until then, the peers of an earlier hub may still say what they run.
    patient_until: Moment,
    drained_since: Option<Moment>,
    has_suspects: bool,
}

impl Part {
    pub fn forget(&mut self, peer: PeerKey) {
        self.occupied.remove(&peer);
        self.heard.remove(&peer);
        self.evicted.remove(&peer);
    }
}

/// The end of what a running task has written.
pub(super) struct Live {
    peer: PeerKey,
    pub attempt: v1::Attempt,
}

impl Live {
    fn extend(&mut self, news: Vec<v1::Excerpt>) {
        self.attempt.output.resize(2, Default::default());
        for (kept, new) in self.attempt.output.iter_mut().zip(news).filter(|(_, new)| !new.data.is_empty()) {
            let follows = kept.offset.checked_add(kept.data.len() as u64) == Some(new.offset);
            let (offset, data) = if follows {
                (kept.offset, [&kept.data[..], &new.data].concat())
            } else {
                (new.offset, new.data.into())
            };
            let cut = data.len().saturating_sub(LIVE_BYTES);
            *kept = v1::Excerpt {
                offset: offset.saturating_add(cut as u64),
                data: Bytes::copy_from_slice(&data[cut..]),
            };
        }
    }
}

impl State {
    pub fn start_step(
        &mut self,
        id: &JobId,
        index: usize,
        prepared: Digest,
        bytes: u64,
        reconnect: Duration,
    ) {
        let (job_id, root) = (step_id(id, index), self.next_root());
        if self.repair(&job_id, prepared, bytes) {
            return;
        }
        let patient_until = if reconnect.is_zero() { self.now } else { self.now + reconnect + TRAIL };
        let saved = self.unshelve(&job_id, prepared, patient_until);
        let Some(flow) = self.flows.get(id).filter(|flow| flow.started.contains(&index)) else { return };
        let (step, tally) = (&flow.book.steps[index], &flow.book.tallies[index]);
        let requirements = step.requirements.clone().unwrap_or_default();
        let tracker = match saved {
            Some((tracker, _)) => tracker,
            None if step.searches => Tracker::rooted(root, Bytes::new()),
            None => pool(root, tally.unbegun().iter().filter(|_| reconnect.is_zero())),
        };
        let spec = JobSpec {
            namespace: flow.spec.namespace.clone(),
            group: flow.spec.group.clone(),
            application: if requirements.built_in { BATCHER } else { RUNNER }.into(),
            params: Bytes::new(),
            input: prepared,
            annex: None,
            created: flow.spec.created,
            ran_before: Duration::ZERO,
        };
        let footprint = v1::Footprint { base: 0, per_lane: requirements.memory };
        let mut work = Work::new(prepared, bytes, Some(footprint), tracker, self.now);
        work.restarts = flow.book.restarts(index);
        work.topic = topic(prepared, work.restarts);
        let own = self.cargo.iter().filter(|(blob, _)| flow.book.length_of(**blob).is_some());
        let part = Part {
            flow: id.clone(),
            step: index,
            held: HeldEndings::default(),
            quarters: v1::Quarters {
                flow: id.to_string(),
                network: requirements.network,
                folders: requirements.folders.clone(),
            },
            needs: requirements.into(),
            searches: step.searches,
            appetite: tally.appetite(),
            cached: own.flat_map(|(_, stock)| stock.swarm.holders()).collect(),
            occupied: Counts::new(),
            heard: Counts::new(),
            evicted: BTreeMap::new(),
            patient_until,
            has_suspects: false,
            drained_since: Some(Moment::ZERO).filter(|_| !reconnect.is_zero()),
        };
        let (mut job, _) = Job::new(job_id.clone(), spec, flow.step_policy(), Some(work));
        (job.part, job.barred) = (Some(part), excluded(&flow.book, index));
        self.jobs.insert(job_id, job);
        self.reschedule();
    }

    /// Ends all of a step's workers, which may hold what a faulty peer told them. Their tasks run again.
    pub(super) fn restart_step(&mut self, id: &JobId) {
        self.assign(id, Default::default());
        let root = self.next_root();
        let Some(Job { part: Some(part), work: Some(work), barred, veterans, .. }) = self.jobs.get_mut(id)
        else {
            return;
        };
        let Some(flow) = self.flows.get_mut(&part.flow) else { return };
        flow.book.tallies[part.step].abandon_attempts();
        barred.extend(excluded(&flow.book, part.step));
        // Its fault says nothing against the step, which waits for other peers.
        veterans.retain(|peer| !barred.contains(peer));
        work.topic = topic(work.prepared, flow.book.restarts(part.step));
        work.tracker = pool(root, flow.book.tallies[part.step].unbegun().iter());
        (part.held, part.drained_since) = (HeldEndings::default(), None);
        self.hurry.notify_one();
    }

    /// A module's answer cannot be checked, since the hub runs no user's code. It ends the search as its one result.
    pub(super) fn end_search(&mut self, id: &JobId, results: Vec<Bytes>) {
        let Some(job @ Job { part: Some(part), .. }) = self.jobs.get(id) else { return };
        let Some(flow) = self.flows.get_mut(&part.flow).filter(|_| part.searches) else { return };
        let data = Some(v1::Data::in_place(v1::Results { results }.encode_to_vec()));
        let files = vec![v1::File { path: covey_proto::SEARCH_RESULTS.into(), data, ..Default::default() }];
        let record = v1::Record { files, wall_micros: job.running.as_micros() as u64, ..Default::default() };
        flow.book.handle_ending(part.step, NOBODY, v1::Ending { record: Some(record), ..Default::default() });
    }

    fn next_root(&mut self) -> SpectrumId {
        self.pools_opened += 1;
        SpectrumId { epoch: self.epoch, serial: self.pools_opened << 32 }
    }

    /// The book and the step of a job that the peer is in.
    pub fn book_for(&mut self, peer: PeerKey, id: &JobId) -> Result<(&mut Book, usize), Status> {
        let part =
            self.jobs.get(id).filter(|job| job.lanes.contains_key(&peer)).and_then(|job| job.part.as_ref());
        part.and_then(|part| Some((&mut self.flows.get_mut(&part.flow)?.book, part.step)))
            .ok_or_else(no_such_job)
    }

    /// A query that has to wait gets a receiver, which says when to ask again.
    pub fn handle_call(
        &mut self,
        peer: PeerKey,
        call: &v1::TaskCall,
        patient: bool,
    ) -> Result<Result<reply::Body, watch::Receiver<u64>>, Status> {
        let (id, now) = (JobId::new(&call.job), self.now);
        let (book, step) = self.book_for(peer, &id)?;
        let reply = book.handle_call(now, step, peer, call, patient);
        let flow = self.jobs[&id]
            .part
            .as_ref()
            .and_then(|part| self.flows.get(&part.flow))
            .ok_or_else(no_such_job)?;
        flow.turns.send_if_modified(|turns| std::mem::replace(turns, flow.book.turns) != *turns);
        Ok(reply.ok_or_else(|| flow.turns.subscribe()))
    }

    /// A note comes from a sandbox, so a malformed one costs its peer nothing.
    pub(super) fn handle_note(&mut self, peer: PeerKey, id: &JobId, note: Bytes) {
        let (Some(job), Ok(note)) = (self.jobs.get_mut(id), v1::Note::decode(note)) else { return };
        let Some(part) = job.part.as_mut().filter(|part| !part.searches) else { return };
        let (Some(flow), Some(admission)) = (self.flows.get_mut(&part.flow), self.roster.get(&peer)) else {
            return;
        };
        // A result is welcome even from a peer that has lost its lanes since, as it may in a failover.
        let Some(topic) = job.work.as_ref().map(|work| work.topic).filter(|topic| note.topic[..] == topic.0)
        else {
            return;
        };
        if job.barred.contains(&peer) || !admission.groups.contains(&job.spec.group) {
            return;
        }
        for mut ending in note.endings {
            if let Some(record) = &mut ending.record {
                let (longest, all) = flow.book.tallies[part.step].effort_beside(self.now, record.task, peer);
                record.wall_micros = record.wall_micros.max(longest.as_micros() as u64);
                record.cpu_micros = record.cpu_micros.saturating_add(all.as_micros() as u64);
            }
            let referred = part.held.handle_ending(
                self.now,
                (&mut flow.book, part.step),
                (peer, &admission.name),
                ending,
            );
            if let Some(((task, result), check)) =
                referred.zip(flow.book.steps[part.step].result_check.as_ref())
            {
                let (application, params) = (check.application.clone(), check.params.clone());
                let (spec, list) = (
                    JobSpec { application, params, ..job.spec.clone() },
                    check.inputs.clone().unwrap_or_default(),
                );
                let (job, inputs) = (id.clone(), part.held.inputs.clone());
                self.result_checks.push_back(ResultCheck {
                    job,
                    topic,
                    spec,
                    task,
                    peer,
                    result,
                    list,
                    inputs,
                });
                self.results_wait.notify_one();
            }
        }
        let tally = &mut flow.book.tallies[part.step];
        note.declined.iter().for_each(|attempt| tally.handle_loss(peer, AttemptId(*attempt), false));
        if let Some(lanes) = job.lanes.get(&peer).map(Vec::len) {
            let running =
                Vec::from_iter(note.running.iter().chain(&note.queued).map(|it| (AttemptId(it.id), it.task)));
            let cancels =
                Vec::from_iter(tally.handle_report(self.now, peer, &running).into_iter().map(|id| id.0));
            if !cancels.is_empty() {
                self.sessions.send_about_job(
                    peer,
                    id,
                    Body::Directive(v1::Directive { cancels, ..Default::default() }),
                );
            }
            note.running.iter().for_each(|it| tally.handle_place(peer, AttemptId(it.id), it.place));
            part.heard.insert(peer, note.lanes as usize);
            let occupied = part.occupied.entry(peer).or_default();
            let least = if note.lanes as usize == lanes { lanes } else { *occupied };
            self.unscheduled |= std::mem::replace(occupied, least.max(note.running.len())) != *occupied;
            for v1::Attempt { id, task, output, .. } in
                note.running.into_iter().filter(|it| !it.output.is_empty())
            {
                let fresh = || Live { peer, attempt: v1::Attempt { id, task, ..Default::default() } };
                let live = flow.live.entry((part.step, task)).or_insert_with(fresh);
                if live.attempt.id == id {
                    live.extend(output);
                }
            }
        }
        self.tend_step(id);
    }

    /// What is to be done after every change.
    pub(super) fn tend_step(&mut self, id: &JobId) {
        self.apply_decisions(id);
        let Some(Job { part: Some(part), lanes, .. }) = self.jobs.get(id) else { return };
        let Some(flow) = self.flows.get_mut(&part.flow) else { return };
        flow.book.tallies[part.step].retain_peers(|peer| lanes.contains_key(&peer));
        flow.book.roll_back(part.step);
        flow.turns.send_if_modified(|turns| std::mem::replace(turns, flow.book.turns) != *turns);
        let tally = &mut flow.book.tallies[part.step];
        let usable =
            part.heard.iter().map(|(peer, heard)| (*peer, lanes.get(peer).map_or(0, Vec::len).min(*heard)));
        let usable = usable.filter(|_| self.now >= part.patient_until);
        let mut direct = |peer, directive| self.sessions.send_about_job(peer, id, Body::Directive(directive));
        let mut name = || AttemptId(self.rng.u64(..));
        let errands =
            tally.poll_errands(self.now, usable.clone(), &mut name).into_iter().map(|it| (it, false));
        let others = || {
            let mut peers = Vec::from_iter(usable.clone().filter(|(_, lanes)| *lanes > 0));
            peers.sort_by_key(|(peer, lanes)| Reverse((part.held.attribution.is_trusted(*peer), *lanes)));
            peers.into_iter().map(|(peer, _)| peer).collect()
        };
        let second_runs =
            tally.poll_second_runs(self.now, others, &mut name).into_iter().map(|it| (it, true));
        for ((peer, attempt, task), queues) in errands.chain(second_runs) {
            let args = flow.book.args.get(&(part.step, task)).cloned().unwrap_or_default();
            let errands = vec![v1::Errand { attempt: attempt.0, task, args, place: 0, queues }];
            direct(peer, v1::Directive { errands, ..Default::default() });
        }
        for Help { peer, attempt, task, place, mentor } in tally.poll_help(self.now, usable, name) {
            let errands = vec![v1::Errand { attempt: attempt.0, task, place, ..Default::default() }];
            direct(peer, v1::Directive { errands, ..Default::default() });
            for peer in mentor.into_iter().flat_map(|mentor| [peer, mentor]) {
                direct(peer, v1::Directive { joined: vec![task], ..Default::default() });
            }
        }
        if self.now >= part.patient_until {
            for (peer, attempt) in tally.poll_dismissals(self.now) {
                direct(peer, v1::Directive { cancels: vec![attempt.0], ..Default::default() });
            }
        }
        if (flow.book.tallies[part.step].is_complete() || flow.book.stopped) && !flow.book.unsaved.is_empty()
        {
            self.hurry.notify_one();
        }
    }

    fn apply_decisions(&mut self, id: &JobId) {
        let Some(Job { part: Some(part), barred, .. }) = self.jobs.get_mut(id) else { return };
        let Some(flow) = self.flows.get_mut(&part.flow) else { return };
        let excluded = part.held.apply_decisions((&mut flow.book, part.step));
        barred.extend(&excluded);
        self.unscheduled |= !excluded.is_empty();
        excluded.into_iter().for_each(|peer| self.announce(Change::Peer(peer)));
    }

    fn review_suspects(&mut self, id: &JobId) {
        let Some(job @ Job { part: Some(part), .. }) = self.jobs.get(id) else { return };
        let fitting = part.held.attribution.is_undecided().then(|| {
            let threads = self.usable_threads();
            self.candidates(job, &threads, &self.offers(&threads)).unwrap_or_default()
        });
        let Some(part) = self.jobs.get_mut(id).and_then(|job| job.part.as_mut()) else { return };
        let (Some(flow), attribution) = (self.flows.get_mut(&part.flow), &mut part.held.attribution) else {
            return;
        };

        attribution.review(&mut flow.book.tallies[part.step], self.now, fitting.unwrap_or_default());
        // A peer's lanes go while it is suspect.
        let has_suspects = attribution.suspects().next().is_some();
        self.unscheduled |= std::mem::replace(&mut part.has_suspects, has_suspects) || has_suspects;
    }

    /// What is to be done at every tick.
    pub(super) fn review_step(&mut self, id: &JobId) {
        self.review_suspects(id);
        self.tend_step(id);
        let root = self.next_root();
        let Some(job) = self.jobs.get_mut(id) else { return };
        let is_hopeless = job.phase == Phase::Waiting(Wait::Barred) && job.is_hopeless();
        let (Some(part), Some(work)) = (&mut job.part, &mut job.work) else { return };
        let Some(flow) = self.flows.get_mut(&part.flow) else { return };
        self.unscheduled |= std::mem::replace(&mut job.policy, flow.step_policy()) != job.policy;
        self.unscheduled |= !part.evicted.is_empty();
        if (is_hopeless || work.tracker.is_poisoned() && part.searches)
            && !flow.book.breakdowns.contains_key(&part.step)
        {
            flow.book.break_down(part.step, job.trouble.clone().unwrap_or_default());
        }
        if part.searches {
            if let Some(results) = work.tracker.results().map(Vec::from) {
                self.end_search(id, results);
            }
            return;
        }
        let tally = &mut flow.book.tallies[part.step];
        flow.live.retain(|(step, _), live| {
            *step != part.step || tally.is_running(live.peer, AttemptId(live.attempt.id))
        });
        tally.review(self.now);
        let drained = work.tracker.results().map(|_| *part.drained_since.get_or_insert(self.now));
        if drained.is_some_and(|since| self.now >= (since + TRAIL).max(part.patient_until)) {
            let unbegun = tally.unbegun();
            if !unbegun.is_empty() {
                (work.tracker, part.drained_since) = (pool(root, unbegun.iter()), None);
            }
        }
        let appetite = Appetite {
            lanes: if flow.stall.is_some() || flow.book.stopped { 0 } else { tally.appetite().lanes },
            ..tally.appetite()
        };
        self.unscheduled |= std::mem::replace(&mut part.appetite, appetite) != part.appetite;
    }
}

/// It follows from the book, so that a step's workers outlast a change of leader.
fn topic(prepared: Digest, restarts: u32) -> Digest {
    if restarts == 0 { prepared } else { Digest::of(&[&prepared.0[..], &restarts.to_le_bytes()].concat()) }
}

fn excluded(book: &Book, step: usize) -> BTreeSet<PeerKey> {
    book.exclusions_of(step).flat_map(|it| covey_proto::peer_key(&it.peer)).collect()
}

/// A pool with these tasks in it. With none, it is drained from the start.
fn pool(root: SpectrumId, tasks: impl Iterator<Item = std::ops::Range<u64>>) -> Tracker {
    let input = v1::Unbegun::pack(tasks.take(MAX_RANGES));
    let mut tracker = Tracker::rooted(root, input.clone());
    if input.is_empty() {
        tracker
            .handle_update(Moment::ZERO, NOBODY.0, Update::Closed { id: TaskId::whole(root), result: input })
            .ok();
    }
    tracker
}
