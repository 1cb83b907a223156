//! All that the hub knows. Nothing here waits, reads a clock or owns a channel.
//!
//! The state has seven owners, each of which keeps its own fields and takes what else it needs as arguments. An event
//! that concerns one of them goes straight to it, and [`State`] routes those that concern several. Whatever must
//! happen outside comes out as [`Effect`]s, which the [driver](crate::driver) carries out.

mod accounts;
mod blame;
mod blobs;
mod context;
mod dispatch;
mod flows;
#[cfg(test)]
mod fuzz;
mod jobs;
mod meters;
mod peers;
mod refusal;
pub(crate) mod reports;
mod scheduler;
#[cfg(test)]
mod tests;
mod throttle;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use bytes::Bytes;
use covey_core::{Digest, JobId, PeerKey, Update, cast::bimodal, segments::Segments};
use covey_dispatch::TrunkId;
use covey_proto::{
    Malformed,
    v1::{self, from_peer::Body, to_peer},
};
use prost::Message;

pub use self::meters::Census;
pub(crate) use self::{
    accounts::{Accounts, Sums},
    blobs::Fetch,
    context::{Context, Effect},
    flows::{CallOutcome, Draft, Finding, ResultCheck, ResultLog, TaskKey},
    jobs::{CheckOrder, End, JobBlobs, Life, Owner, PrepareOrder, Prepared, Salvage, Source, snapshot_of},
    peers::{Hello, SessionId},
    refusal::Refusal,
};
use self::{
    blame::WrongResult,
    blobs::BlobRefs,
    context::Urgency,
    dispatch::Dispatch,
    flows::Flows,
    flows::StepRun,
    jobs::{Job, Jobs},
    meters::Meters,
    peers::Peers,
};
use crate::Outcome;

pub(crate) struct State {
    pub cx: Context,
    pub peers: Peers,
    pub jobs: Jobs,
    pub flows: Flows,
    pub blobs: BlobRefs,
    pub meters: Meters,
    pub accounts: Accounts,
    pub dispatch: Dispatch,
}

/// What the check of a job's answer has found.
pub(crate) enum CheckResult {
    /// The answer holds, or the job cannot go on.
    Over(End),
    /// The answer is wrong, by the fault of this peer if that is known.
    Wrong(Option<PeerKey>, String, Option<Salvage>),
}

fn wrong_answer(why: &str) -> String {
    format!("a peer's answer failed its check: {why}")
}

impl State {
    pub fn new(
        epoch: u64,
        secret: [u8; 32],
        outcomes: BTreeMap<JobId, Outcome>,
        rights: BTreeSet<(String, Digest)>,
        segments: Option<Segments>,
    ) -> Self {
        Self {
            cx: Context::default(),
            peers: Peers::new(segments),
            jobs: Jobs::new(epoch, outcomes),
            flows: Flows::default(),
            blobs: BlobRefs::new(rights),
            meters: Meters::default(),
            accounts: Accounts::default(),
            dispatch: Dispatch::new(secret, epoch),
        }
    }

    /// Call it after every event.
    pub fn poll_effects(&mut self) -> Vec<Effect> {
        let mut effects = Vec::new();
        loop {
            self.settle(if self.peers.are_few() { Urgency::Soon } else { Urgency::Now });
            let overflowed = self.dispatch.route(&mut self.cx, &mut effects);
            if overflowed.is_empty() {
                return effects;
            }
            overflowed.into_iter().for_each(|peer| self.peers.disconnect(&mut self.cx, peer));
        }
    }

    /// Passes on what the owners have to tell each other, and schedules if that is at least so urgent.
    fn settle(&mut self, threshold: Urgency) {
        loop {
            for peer in self.peers.take_regrouped() {
                if self.peers.sessions().get(&peer).is_none_or(|session| session.status.away) {
                    self.blobs.handle_absence(peer);
                }
                self.dispatch.handle_regroup(&self.peers, peer);
                self.jobs.handle_regroup(&mut self.cx, &self.peers, peer);
            }
            for (job, end) in self.jobs.take_ended() {
                self.flows.handle_end(&mut self.cx, &self.peers, &job, Some(end));
            }
            if self.cx.urgency < threshold {
                return;
            }
            self.cx.urgency = Urgency::None;
            scheduler::run(&mut self.cx, &self.peers, &self.accounts.recent, &mut self.jobs);
        }
    }

    pub fn tick(&mut self, elapsed: Duration) {
        self.cx.now += elapsed;
        self.peers.tick(&mut self.cx);
        self.settle(Urgency::Now);
        self.dispatch.tick(&mut self.cx, &mut self.peers, &mut self.jobs);
        self.settle(Urgency::Now);
        self.accounts.tick(&mut self.cx, &self.peers, &self.jobs);
        self.jobs.tick(&mut self.cx, elapsed);
        self.flows.tick(&mut self.cx, &mut self.jobs, &self.peers, elapsed);
        self.settle(Urgency::NextTick);
        self.jobs.send_grants(&mut self.cx);
        scheduler::send_requests(&mut self.cx, &self.peers, &mut self.jobs);
    }

    /// Opens a session. The peer must be enrolled, and its earlier session must have ended.
    pub fn connect(&mut self, peer: PeerKey, mut hello: Hello) -> SessionId {
        let mut stopped = Vec::new();
        for v1::Running { job, slots } in std::mem::take(&mut hello.running) {
            let id = JobId::new(&job);
            match self.jobs.job_mut(&id).filter(|job| job.adopts_worker_of(peer)) {
                Some(job) => {
                    job.overlay.announced.insert(peer, slots);
                    // Schedule now, or the peer's first heartbeat finds it without slots and stops its worker.
                    self.cx.reschedule(Urgency::Now);
                }
                None => stopped.push(id),
            }
        }
        let session = self.peers.connect(&mut self.cx, peer, hello);
        for id in stopped {
            self.cx.send_about_job(peer, &id, to_peer::Body::Stop(v1::Empty {}));
        }
        session
    }

    pub fn handle_packets(&mut self, trunk: TrunkId, packets: v1::Packets) {
        for (peer, message) in self.dispatch.root.handle_packets(self.cx.now, trunk, packets) {
            if self.peers.sessions().contains_key(&peer)
                && let Err(error) = self.handle_message(peer, message)
            {
                tracing::warn!(peer = ?peer.0, %error);
                self.peers.disconnect(&mut self.cx, peer);
            }
            self.settle(Urgency::Now);
        }
    }

    /// The message must be of the peer's current session.
    pub fn handle_message(&mut self, peer: PeerKey, message: v1::FromPeer) -> Result<(), Malformed> {
        let Self { cx, peers, jobs, meters, dispatch, .. } = self;
        peers.hear(cx.now, peer, &message);
        meters.count_message(&message);
        let scope = || JobId::new(&message.scope);
        match message.body {
            Some(Body::Heartbeat(heartbeat)) => {
                dispatch.handle_heartbeat(peer, &heartbeat);
                heartbeat
                    .jobs
                    .into_iter()
                    .try_for_each(|inventory| jobs.handle_inventory(cx, peer, inventory))?
            }
            Some(Body::Update(update)) => {
                let (sequence, id) = (update.sequence, JobId::new(&update.job));
                match update.try_into()? {
                    Update::Note(note) => self.handle_note(peer, &id, note, false),
                    Update::Copy(copy) => _ = self.handle_copy(&copy),
                    update => {
                        if jobs.handle_update(cx, peer, &id, update).is_err() {
                            cx.send(peer, to_peer::Body::Gap(sequence));
                        }
                    }
                }
            }
            Some(Body::Note(note)) => self.handle_note(peer, &scope(), note, false),
            Some(Body::WorkerFailed(failure)) => match jobs.job_mut(&JobId::new(&failure.job)) {
                Some(job) if failure.is_unfit => {
                    job.handle_unfit(cx, peer, peers.name(peer), &failure.reason)
                }
                Some(job) => job.handle_worker_failure(cx, peer, &failure.reason),
                None => {}
            },
            Some(Body::Cast(cast)) => {
                let cast = cast.try_into()?;
                if let Some(job) = jobs.job_mut(&scope()).filter(|job| job.has_peer(peer)) {
                    job.handle_cast(cx, peer, cast);
                }
            }
            Some(Body::Multicast(data)) => {
                bimodal::Message::try_from(data.clone())?;
                let epoch = jobs.epoch();
                if let Some(job) = jobs.job_mut(&scope()).filter(|job| job.has_peer(peer)) {
                    job.handle_multicast(cx, epoch, data);
                }
            }
            Some(Body::NodeStatus(status)) => peers.handle_status(cx, peer, *status)?,
            Some(Body::Relay(frame)) => peers.relay(cx, meters, peer, frame)?,
            Some(Body::Probed(probed)) => peers.handle_probed(cx, peer, probed)?,
            Some(Body::Reduction(reduction)) => {
                peers.handle_reduction(cx, peer, &message.scope, reduction)?
            }
            Some(Body::OperationResult(result)) => peers.handle_operation_result(peer, result),
            Some(Body::Redirected(_)) if dispatch.root.handle_switch(cx.now, peer) => {
                peers.handle_redirected(cx, peer)
            }
            Some(Body::Goodbye(_)) if dispatch.root.role(peer).is_some() => peers.disconnect(cx, peer),
            Some(Body::Match(found)) => scheduler::handle_match(cx, jobs, found)?,
            Some(Body::Hello(_) | Body::Redirected(_) | Body::Goodbye(_)) | None => {}
        }
        Ok(())
    }

    /// Takes a result that a dispatcher has held for its peer, which may be gone. A bad one is not the dispatcher's fault.
    fn handle_copy(&mut self, copy: &[u8]) -> Option<()> {
        let (author, update) = self.dispatch.root.open_result(copy)?;
        self.peers.require_enrolled(author).ok()?;
        let id = JobId::new(&update.job);
        match update.try_into().ok()? {
            Update::Note(note) => self.handle_note(author, &id, note, true),
            closed @ Update::Closed { .. } => {
                self.jobs.handle_update(&mut self.cx, author, &id, closed).ok()?
            }
            _ => {}
        }
        Some(())
    }

    /// A malformed note is ignored. A sandboxed worker wrote it, so the peer keeps its session.
    fn handle_note(&mut self, peer: PeerKey, id: &JobId, note: Bytes, is_copy: bool) {
        let Self { cx, peers, jobs, flows, accounts, .. } = self;
        let Ok(note) = v1::Note::decode(note) else { return };
        let is_in_group =
            |job: &&Job| peers.roster().get(&peer).is_some_and(|it| it.groups.contains(&job.spec.group));
        if let Some((job, time)) = jobs.get(id).and_then(Life::job).filter(is_in_group).zip(note.time) {
            accounts.handle_time(cx.now, peers, job, peer, time);
        }
        flows.handle_note(cx, jobs, peers, (peer, id), v1::Note { is_copy, ..note });
    }

    /// Takes the answer to a [`PrepareOrder`].
    pub fn handle_prepared(&mut self, id: &JobId, serial: u64, prepared: Result<Prepared, End>) {
        let Self { cx, jobs, flows, blobs, .. } = self;
        let Some(job) = jobs.preparing(id, serial) else { return };
        match (prepared, &job.owner) {
            (Ok(prepared), Owner::Step(step)) => {
                let step = step.clone();
                flows.handle_prepared(cx, (jobs, blobs), &step, prepared)
            }
            (Ok(prepared), _) => jobs.handle_prepared(cx, id, prepared, None),
            (Err(end), _) => jobs.end(cx, id, end),
        }
    }

    /// Takes the answer to a [`CheckOrder`]. It means nothing if the job has started over since, as it does
    /// when a peer that the answer rests on is found faulty.
    pub fn handle_checked(&mut self, id: &JobId, generation: Digest, result: CheckResult) {
        let Self { cx, peers, jobs, flows, .. } = self;
        if !jobs.is_checking(id, generation) {
            return;
        }
        match result {
            CheckResult::Over(end) => jobs.end(cx, id, end),
            CheckResult::Wrong(culprit, why, salvage) => {
                let reason = &wrong_answer(&why);
                if !blame::handle(cx, peers, jobs, flows, WrongResult { job: id, culprit, reason, salvage }) {
                    jobs.end(
                        cx,
                        id,
                        End::Broken(format!("too many answers were wrong. The last time, {reason}")),
                    );
                }
            }
        }
    }

    pub fn has_generation(&self, id: &JobId, generation: Digest) -> bool {
        self.jobs.get(id).and_then(Life::prepared).is_some_and(|(_, work)| work.generation == generation)
    }

    /// Takes the answer to a [`ResultCheck`].
    pub fn handle_finding(&mut self, check: &ResultCheck, finding: Finding) {
        let Self { cx, peers, jobs, flows, .. } = self;
        if let Finding::Wrong(why) = &finding {
            let wrong = WrongResult {
                job: &check.job,
                culprit: Some(check.peer),
                reason: &wrong_answer(why),
                salvage: None,
            };
            blame::handle(cx, peers, jobs, flows, wrong);
        }
        if let Some(mut run) = StepRun::find(jobs, flows, &check.job) {
            run.handle_finding(cx, check, finding);
        }
    }
}
