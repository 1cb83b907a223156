//! Workers as async tasks. They speak the real worker protocol to the shipped hub and nodelet.

mod attempt;
mod executor;
mod operations;
mod requests;
mod search;
mod wire;

use std::{
    future::poll_fn,
    io,
    pin::pin,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Poll, ready},
};

use covey_core::Moment;
use covey_proto::v1::{self, open::Operation, to_worker::Body as In};
use covey_sdk::{
    exit::{Exit, ExitCause},
    host::{Orders, Process, Spawner, attach},
    watchdog::Watchdog,
};
use futures::FutureExt;
use prost::Message;
use tokio::{task::AbortHandle, time::sleep_until};
use tokio_util::task::AbortOnDropHandle;

use self::{executor::Executor, search::Searcher, wire::Wire};
use crate::{
    check,
    history::Host,
    runtime::{instant, now},
    scenario::Defect,
    workload::{self, StepKind, unpack},
    world::World,
};

pub(crate) use self::search::Task;

/// The name of the simulated application. Steps run under the names of the shipped step workers.
pub(crate) const SEARCH_APPLICATION: &str = "wait";
/// What a worker's socket holds.
const SOCKET_BYTES: usize = 200 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WorkerFault {
    Crash,
    Hang,
}

/// The workers of one peer, or of one hub.
#[derive(Clone)]
pub(crate) struct Machine {
    world: Arc<World>,
    host: Host,
    /// The hub's epoch. 0 on a peer.
    epoch: u64,
    processes: Arc<Mutex<Processes>>,
}

#[derive(Default)]
struct Processes {
    workers: Vec<WorkerHandle>,
    frozen_until: Moment,
    /// What befalls the next worker that starts.
    pending_fault: Option<WorkerFault>,
}

struct WorkerHandle {
    task: AbortHandle,
    is_hung: Arc<AtomicBool>,
}

impl WorkerHandle {
    fn strike(&self, fault: WorkerFault) {
        match fault {
            WorkerFault::Crash => self.task.abort(),
            WorkerFault::Hang => self.is_hung.store(true, Relaxed),
        }
    }
}

impl Machine {
    pub fn new(world: Arc<World>, host: Host, epoch: u64) -> Self {
        Self { world, host, epoch, processes: Arc::default() }
    }

    /// Strikes one of the running workers, or else the next that starts.
    pub fn strike_a_worker(&self, fault: WorkerFault) {
        *self.world.history().worker_faults.entry(self.host).or_default() += 1;
        let mut processes = self.processes();
        match fastrand::choice(&processes.workers) {
            Some(worker) => worker.strike(fault),
            None => processes.pending_fault = Some(fault),
        }
    }

    pub fn crash_all_workers(&self) {
        self.processes().workers.iter().for_each(|worker| worker.strike(WorkerFault::Crash));
    }

    /// Stops all workers for a while, with the watchdog's knowledge.
    pub fn freeze(&self, until: Moment) {
        let mut processes = self.processes();
        processes.frozen_until = processes.frozen_until.max(until);
    }

    fn defect(&self) -> Option<Defect> {
        match self.host {
            Host::Peer(peer) => self.world.history().defect(peer),
            Host::Hub => None,
        }
    }

    fn processes(&self) -> MutexGuard<'_, Processes> {
        let mut processes = self.processes.lock().unwrap();
        processes.workers.retain(|worker| !worker.task.is_finished());
        processes
    }

    /// Runs a program, except while it is hung or the machine is frozen.
    async fn schedule(self, is_hung: Arc<AtomicBool>, program: impl Future<Output = ()>) {
        let (mut program, mut thaw) = (pin!(program), pin!(sleep_until(instant(now()))));
        poll_fn(|cx| {
            let frozen_until = self.processes.lock().unwrap().frozen_until;
            if is_hung.load(Relaxed) {
                return Poll::Pending;
            } else if now() < frozen_until {
                thaw.as_mut().reset(instant(frozen_until));
                ready!(thaw.as_mut().poll(cx));
            }
            program.as_mut().poll(cx)
        })
        .await
    }

    /// What a worker does from its start to its end. `None` if it gives up, or its host has gone.
    async fn serve(self, is_step: bool, mut wire: Wire) -> Option<()> {
        let In::Open(open) = wire.receive().await? else { return None };
        let Host::Peer(peer) = self.host else { return operations::serve(&self, open, wire).await };
        let Operation::Run(generation) = open.operation? else { return None };
        if self.defect() == Some(Defect::KillsWorkers) {
            *self.world.history().worker_faults.entry(self.host).or_default() += 1;
            return None;
        }
        if !is_step {
            let job = *unpack(&open.params).first()? as usize;
            let search = self.world.scenario.jobs[job].search()?;
            let is_sound = wire.read_expecting(workload::prepared_input(job, search.input_bytes)).await?;
            self.world.require(check::blobs::worker_input(job, is_sound));
            let lies = self.defect() == Some(Defect::Lies);
            return Searcher::new(&self.world, job, peer, generation, lies).run(wire).await;
        }
        let input = v1::StepInput::decode(wire.read_input().await?).ok()?;
        let [job, step] = unpack(&v1::Recipe::decode(input.recipe).ok()?.params)[..] else { return None };
        let (job, step) = (job as usize, step as usize);
        match self.world.scenario.jobs[job].steps()[step].kind {
            // Nothing can check a module's answer, so no peer lies about one.
            StepKind::Search(_) => Searcher::new(&self.world, job, peer, generation, false).run(wire).await,
            _ => {
                let context =
                    attempt::Context::new(&self.world, (job, step), peer, input.sources, wire.reports());
                Executor::new(&context, generation, wire.reports()).run(wire).await
            }
        }
    }
}

impl Spawner for Machine {
    fn spawn(&self, application: &str) -> io::Result<(Orders, Process)> {
        if let Some(launcher) = &self.world.launcher {
            return launcher.spawn(application);
        }
        let ((ours, theirs), is_hung) = (tokio::io::duplex(SOCKET_BYTES), Arc::<AtomicBool>::default());
        let (wire, writing) = Wire::new(theirs);
        let serving = self.clone().serve(application != SEARCH_APPLICATION, wire);
        let program = futures::future::join(serving, writing).map(drop);
        let task = AbortOnDropHandle::new(tokio::spawn(self.clone().schedule(is_hung.clone(), program)));
        let (worker, mut processes) =
            (WorkerHandle { task: task.abort_handle(), is_hung: is_hung.clone() }, self.processes());
        processes.pending_fault.take().inspect(|fault| worker.strike(*fault));
        processes.workers.push(worker);
        let machine = self.clone();
        let is_frozen = move || now() < machine.processes().frozen_until;
        let watchdog = Watchdog::with_probes(move || is_hung.load(Relaxed), is_frozen);
        let exit = task.map(|ended| {
            let why = if ended.is_ok() { "it gave up" } else { "it was killed" };
            Exit::from(ExitCause::Lost(why.into()))
        });
        Ok(attach(tokio::io::split(ours), exit.boxed(), watchdog))
    }
}
