//! A worker's search: one copy of the formula, and a solver thread in each slot that the hub has given it.
//!
//! Some threads search the whole formula, hold no task, and can end the job alone. The others work
//! on cubes, which are the pool's tasks. All of them share lemmas through the [`Exchange`].

mod cubes;
mod exchange;
mod limit;
mod memory;
mod port;
mod proof_log;
mod remainder;
mod roles;
mod scouts;
#[cfg(test)]
mod tests;
mod threads;
pub(crate) mod wire;

use std::{
    sync::{
        Arc, Mutex, MutexGuard, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use covey_cores::{Cadical, Formula, Setting, Trace};
use covey_sdk::{Digest, Error, Order, Report, Reporter, Worker};

use self::{
    exchange::Exchange,
    memory::ReductionRequests,
    port::ThreadPort,
    proof_log::{Recorder, Tracer},
    threads::Threads,
};
pub(crate) use self::{memory::footprint, wire::ROOT_CUBE};
use crate::{
    Answer, Params, Proof, Strategy, answer::FoundAt, formula::Packed, guide::Guide, refused, task::CubeTask,
};

/// The names of the totals that workers report.
pub mod counters {
    pub const CONFLICTS: &str = "conflicts";
    /// Distinct lemmas that solver threads passed to other threads or peers.
    pub const LEMMAS_SHARED: &str = "lemmasShared";
    /// How often workers reduced their learnt clauses, and stopped a thread, for lack of memory.
    pub const REDUCTIONS: &str = "memoryReductions";
    pub const THREADS_SHED: &str = "threadsShed";
}

/// How often lemmas leave for other peers, and the length limits adapt.
const ROUND: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Tuning {
    /// The conflicts that a cube gets before it is split, so that activities say something about it.
    pub split_after: u64,
    /// Cubes shorter than this are split unasked.
    pub eager_depth: usize,
    /// Settings for Kissat, which are applied after those of the thread's role.
    pub kissat: &'static [Setting],
    /// Measures the worker's memory.
    pub memory: fn() -> Option<u64>,
}

impl Default for Tuning {
    fn default() -> Self {
        Self { split_after: 500, eager_depth: 0, kissat: &[], memory: memory::used }
    }
}

/// What decides a slot's role.
#[derive(Clone, Copy)]
struct Plan {
    strategy: Strategy,
    seed: u32,
    proof: Proof,
}

/// What all the threads use.
struct Shared {
    formula: Packed,
    guide: Guide,
    digest: Digest,
    tuning: Tuning,
    exchange: Exchange,
    reductions: ReductionRequests,
    reporter: Reporter,
    proof: Proof,
    recorder: Option<Arc<Recorder>>,
    has_model_outside: AtomicBool,
}

impl Shared {
    /// A core on the formula that will search through `port`, and record its proof if the job has one.
    fn cadical(&self, settings: &[Setting], port: &ThreadPort) -> Cadical<'_> {
        let tracer =
            |recorder| -> Box<dyn Trace + '_> { Box::new(Tracer::new(self, recorder, port.exporter())) };
        Cadical::traced(&self.formula, settings, self.recorder.as_deref().map(tracer))
    }

    fn flush(&self) {
        self.exchange.drain().into_iter().for_each(|report| self.reporter.send(report));
    }

    /// Claims the job's answer: SAT with this model, or UNSAT for `None`.
    fn answer(&self, model: Option<&[bool]>) {
        self.claim(&model.map_or(Answer::Unsat, |values| Answer::Sat(self.formula.restore(values))), None);
    }

    fn claim(&self, answer: &Answer, found_at: Option<FoundAt>) {
        self.flush();
        self.reporter.send(Report::Answer(answer.to_claim(self.digest, found_at)));
    }
}

pub(crate) struct Search {
    shared: Arc<Shared>,
    threads: Arc<Mutex<Threads>>,
}

fn lock(threads: &Mutex<Threads>) -> MutexGuard<'_, Threads> {
    threads.lock().expect("a panic ends the worker")
}

impl Search {
    pub fn new(
        (formula, guide): (Packed, Guide),
        digest: Digest,
        params: &Params,
        tuning: Tuning,
        reporter: Reporter,
    ) -> Result<Self, Error> {
        let (proof, reductions) = (params.proof(), ReductionRequests::default());
        let (recorder, recording) = proof.has_proof_log().then(|| Recorder::new(reporter.clone())).unzip();
        let exchange = Exchange::new(formula.variables(), recorder.as_deref().map(Recorder::mark));
        let (plan, reporter) = (
            Plan { strategy: guide.strategy(params), seed: params.seed, proof },
            recording.unwrap_or(reporter),
        );
        let shared = Arc::new(Shared {
            formula,
            guide,
            digest,
            tuning,
            exchange,
            reductions,
            reporter,
            proof,
            recorder,
            has_model_outside: false.into(),
        });
        let threads = Arc::new(Mutex::new(Threads::new(shared.clone(), plan)));
        let weak = (Arc::downgrade(&shared), Arc::downgrade(&threads));
        thread::Builder::new().name("rounds".into()).spawn(move || run_rounds(&weak.0, &weak.1))?;
        Ok(Self { shared, threads })
    }
}

impl Worker for Search {
    fn handle(&mut self, order: Order) -> Result<(), Error> {
        let mut threads = lock(&self.threads);
        match order {
            Order::Lanes(wanted) => threads.set_wanted(wanted)?,
            Order::Peers(peers) => threads.set_peers(peers),
            Order::Memory(bytes) => threads.set_budget(bytes)?,
            Order::Start(ticket, input) => {
                let Shared { guide, digest, formula, .. } = &*self.shared;
                let task = CubeTask::decode_for(&input, guide, *digest, formula.variables())
                    .ok_or_else(|| refused("the cube is damaged, or about another formula"))?;
                if !threads.cube_threads().any(|cube_thread| cube_thread.offer(ticket, &task)) {
                    self.shared.reporter.send(Report::Returned(ticket));
                }
            }
            Order::Split(ticket) => {
                threads.cube_threads().for_each(|cube_thread| cube_thread.order_split(ticket))
            }
            Order::Checkpoint(ticket) => {
                threads.cube_threads().for_each(|cube_thread| cube_thread.checkpoint(ticket))
            }
            Order::Cancel(ticket) => {
                threads.cube_threads().for_each(|cube_thread| cube_thread.cancel(ticket))
            }
            Order::Items(items) => self.shared.exchange.receive(&items),
            Order::Groupcast(message) if message == cubes::MODEL_OUTSIDE => {
                self.shared.has_model_outside.store(true, Relaxed);
                threads.cube_threads().for_each(cubes::CubeThread::stop_remainder);
            }
            _ => {}
        }
        Ok(())
    }
}

fn run_rounds(shared: &Weak<Shared>, threads: &Weak<Mutex<Threads>>) {
    let mut sensed = (Instant::now(), 0);
    loop {
        thread::sleep(ROUND);
        let Some((shared, threads)) = shared.upgrade().zip(threads.upgrade()) else { return };
        if sensed.0.elapsed().as_secs() >= 1 {
            let (since, before) =
                std::mem::replace(&mut sensed, (Instant::now(), shared.exchange.conflicts()));
            let rate = (sensed.1 - before) as f64 / since.elapsed().as_secs_f64();
            shared.reporter.send(Report::Sense("conflictsPerSecond", rate));
        }
        shared.exchange.adapt(ROUND);
        shared.flush();
        if let Err(error) = lock(&threads).review(shared.tuning.memory) {
            eprintln!("{error}");
            std::process::exit(1);
        }
    }
}
