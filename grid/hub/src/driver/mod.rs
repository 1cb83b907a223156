//! The async shell around the [`State`]: it feeds events in, and carries the effects out.
//!
//! All that waits is here: sessions' queues, the ledger, the blob store, the hub's own workers, and the clock.

pub(crate) mod accounts;
pub(crate) mod collector;
pub(crate) mod proof_log;
mod queues;
pub(crate) mod result_checks;
pub(crate) mod result_log;
pub(crate) mod resume;
pub(crate) mod saver;
pub(crate) mod stages;
mod store;
mod workers;

use std::{
    collections::BTreeMap,
    ops::Deref,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use covey_core::{JobId, PeerKey, tracker::TICK};
use covey_dispatch::TrunkId;
use covey_proto::v1;
use tokio::{
    runtime::Handle,
    sync::{broadcast, mpsc, watch},
    task::JoinHandle,
    time::{Instant, MissedTickBehavior},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use self::{
    proof_log::ProofWriters,
    queues::{SessionQueues, TrunkQueues},
    result_checks::ResultChecker,
    saver::Saver,
};
pub(crate) use self::{
    store::{Store, is_lost},
    workers::Workers,
};
use crate::{
    Authorizer, Change, Denied,
    ledger::Journal,
    state::{CallOutcome, Effect, Hello, Refusal, SessionId, State},
};

/// The most that one tick advances the hub's clock. A hub that was itself stalled must not take the
/// gap for its peers' silence.
const LONGEST_TICK: Duration = Duration::from_secs(1);
/// A listener that falls this far behind misses changes, and must look for itself.
const CHANGES: usize = 4096;
const CORDON_RETRY: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Driver(Arc<Shared>);

pub(crate) struct Shared {
    locked: Mutex<Locked>,
    pub store: Store,
    pub journal: Journal,
    pub authorizer: Box<dyn Authorizer>,
    pub changes: broadcast::Sender<Change>,
    /// Cancelling it ends all of the hub's tasks.
    pub stopped: CancellationToken,
    workers: Workers,
    saver: Saver,
    saved_accounts: accounts::SavedRevision,
    proof_writers: ProofWriters,
    result_checker: ResultChecker,
    runtime: Handle,
}

/// The state, and what must change in step with it.
struct Locked {
    state: State,
    queues: SessionQueues,
    trunks: TrunkQueues,
    /// Each job's preparation or check. Dropping it kills its worker.
    stages: BTreeMap<JobId, AbortOnDropHandle<Option<()>>>,
    /// By flow. Dropping one wakes the queries that wait on it.
    queries: BTreeMap<JobId, watch::Sender<()>>,
}

/// What the driver is made from.
pub(crate) struct Parts {
    pub state: State,
    pub store: Store,
    pub journal: Journal,
    pub workers: Workers,
    pub authorizer: Box<dyn Authorizer>,
    pub proof_quota: Option<u64>,
    pub stopped: CancellationToken,
}

impl Deref for Driver {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Driver {
    pub fn new(Parts { state, store, journal, workers, authorizer, proof_quota, stopped }: Parts) -> Self {
        let locked = Locked {
            state,
            queues: SessionQueues::default(),
            trunks: TrunkQueues::default(),
            stages: BTreeMap::new(),
            queries: BTreeMap::new(),
        };
        Self(Arc::new(Shared {
            locked: Mutex::new(locked),
            store,
            journal,
            authorizer,
            changes: broadcast::Sender::new(CHANGES),
            stopped,
            workers,
            saver: Saver::default(),
            saved_accounts: Default::default(),
            proof_writers: ProofWriters::new(proof_quota),
            result_checker: ResultChecker::default(),
            runtime: Handle::current(),
        }))
    }

    pub fn read<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(&self.lock().state)
    }

    /// Changes the state, and carries out what follows from that.
    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut locked = self.lock();
        let result = change(&mut locked.state);
        self.carry_out_effects(&mut locked);
        result
    }

    /// Returns the session's id and its messages. An earlier session of the same peer ends.
    pub fn connect(
        &self,
        peer: PeerKey,
        hello: Hello,
    ) -> Result<(SessionId, mpsc::Receiver<v1::ToPeer>), Refusal> {
        let locked = &mut *self.lock();
        locked.state.peers.require_enrolled(peer)?;
        // What is said about the earlier session's end must not reach the new one.
        locked.state.peers.disconnect(&mut locked.state.cx, peer);
        self.carry_out_effects(locked);
        let (messages, id) = (locked.queues.open(peer), locked.state.connect(peer, hello));
        self.carry_out_effects(locked);
        Ok((id, messages))
    }

    /// Returns the trunk's id, and what the hub sends on it.
    pub fn open_trunk(&self, peer: PeerKey) -> Result<(TrunkId, mpsc::Receiver<v1::Packets>), Refusal> {
        let Locked { state, trunks, .. } = &mut *self.lock();
        state.peers.require_enrolled(peer)?;
        let id = state.dispatch.root.open_trunk(state.cx.now, peer);
        Ok((id, trunks.open(id)))
    }

    /// Runs a task's call. If that is a query that has to wait, the receiver says when to ask again.
    pub fn call(
        &self,
        peer: PeerKey,
        call: &v1::TaskCall,
        patient: bool,
    ) -> Result<Result<v1::reply::Body, watch::Receiver<()>>, Refusal> {
        let locked = &mut *self.lock();
        let State { cx, jobs, flows, .. } = &mut locked.state;
        let outcome = flows.handle_call(cx, jobs, peer, call, patient)?;
        self.carry_out_effects(locked);
        Ok(match outcome {
            CallOutcome::Reply(reply) => Ok(reply),
            CallOutcome::Wait(flow) => Err(locked.queries.entry(flow).or_default().subscribe()),
        })
    }

    /// Runs a task until it ends, or the hub is stopped.
    pub fn spawn<F: Future<Output: Send> + Send + 'static>(&self, task: F) -> JoinHandle<Option<F::Output>> {
        self.runtime.spawn(self.stopped.clone().run_until_cancelled_owned(task))
    }

    pub async fn keep_time(self) {
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut last = Instant::now();
        loop {
            ticks.tick().await;
            let before = std::mem::replace(&mut last, Instant::now());
            self.update(|state| state.tick((last - before).min(LONGEST_TICK)));
        }
    }

    fn lock(&self) -> MutexGuard<'_, Locked> {
        self.locked.lock().expect("a panic ends the process")
    }

    fn carry_out_effects(&self, locked: &mut Locked) {
        loop {
            for effect in locked.state.poll_effects() {
                self.carry_out(locked, effect);
            }
            let overflowed = locked.queues.take_overflowed();
            if overflowed.is_empty() {
                return;
            }
            overflowed.into_iter().for_each(|peer| locked.state.peers.disconnect(&mut locked.state.cx, peer));
        }
    }

    fn carry_out(&self, locked: &mut Locked, effect: Effect) {
        match effect {
            Effect::Send(peer, message) => locked.queues.send(peer, message),
            Effect::SendIfRoom { peer, message, otherwise } => {
                if !locked.queues.send_if_room(peer, message) {
                    otherwise.map(|other| locked.queues.send_if_room(other.0, other.1));
                }
            }
            Effect::EndSession(peer) | Effect::CloseStream(peer) => locked.queues.close(peer),
            Effect::Trunk(action) => {
                if let Err(full) = locked.trunks.carry_out(action) {
                    locked.state.dispatch.root.handle_close(locked.state.cx.now, full);
                }
            }
            Effect::Announce(change) => _ = self.changes.send(change),
            Effect::Prepare(id, order) => {
                let task = self.spawn(stages::prepare(self.clone(), id.clone(), *order));
                locked.stages.insert(id, AbortOnDropHandle::new(task));
            }
            Effect::Check(id, order) => {
                let task = self.spawn(stages::check(self.clone(), id.clone(), *order));
                locked.stages.insert(id, AbortOnDropHandle::new(task));
            }
            Effect::Cancel(id) => _ = locked.stages.remove(&id),
            Effect::CheckResult(check) => _ = self.spawn(result_checks::run(self.clone(), *check)),
            Effect::SaveJob(id, job) => drop(self.journal.record_job(&id, &job)),
            Effect::ForgetJob(id) => self.journal.forget_job(&id),
            Effect::SaveProofLog(id, generation, blobs) => {
                self.journal.record_whole_proof_log(&id, generation, &blobs)
            }
            Effect::ForgetOtherProofLogs(id, kept) => self.journal.forget_other_proof_logs(&id, kept),
            Effect::SaveOutcome(id, outcome) => {
                let (driver, durable) = (self.clone(), self.journal.record_outcome(&id, &outcome));
                self.spawn(async move {
                    if durable.await.is_ok() {
                        driver.update(|state| state.jobs.handle_outcome_saved(&mut state.cx, &id, &outcome));
                    }
                });
            }
            Effect::ForgetOutcome(id) => self.journal.forget_outcome(&id),
            Effect::ForgetFlow(id) => self.journal.forget_flow(&id),
            Effect::SaveFlowsSoon => self.saver.hurry(),
            Effect::WakeQueries(flow) => _ = locked.queries.remove(&flow),
            Effect::Cordon(peer, reason) => {
                let driver = self.clone();
                self.spawn(async move {
                    while let Err(Denied::Unavailable(_)) = driver.authorizer.cordon(peer, &reason).await {
                        tokio::time::sleep(CORDON_RETRY).await;
                    }
                });
            }
        }
    }
}
