//! A worker's search: one copy of the formula, and a solver thread in each slot that the hub has given it.
//!
//! Some threads search the whole formula, hold no task, and can end the job alone. The others work
//! on cubes, which are the pool's tasks. All of them share lemmas through the [`Exchange`]. One thread of the
//! job simplifies the formula for all, and one breaks its symmetries: [`roles`] says which.

mod balance;
mod breaker;
mod clock;
mod cubes;
pub(crate) mod deterministic;
pub(crate) mod exchange;
mod latest;
mod limit;
pub(crate) mod log;
mod memory;
mod port;
mod proof_log;
mod remainder;
pub(crate) mod roles;
mod scouts;
mod searcher;
mod simplifier;
#[cfg(test)]
mod tests;
mod threads;
pub(crate) mod totals;
pub(crate) mod wire;

use std::{
    cell::Cell,
    rc::Rc,
    sync::{
        Arc, Mutex, MutexGuard, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use covey_cores::{Cadical, Formula, Setting, Trace};
use covey_sdk::{Digest, Error, Order, Report, Reporter, Worker, pacing};

pub use self::threads::STACK_BYTES;
use self::{
    breaker::BreakerTuning,
    exchange::Exchange,
    latest::LatestDerived,
    memory::ReductionRequests,
    port::ThreadPort,
    proof_log::{Recorder, Tracer},
    simplifier::Warmup,
    threads::Threads,
    totals::Total,
};
pub(crate) use self::{
    memory::{RESERVED_PER_THREAD, footprint},
    wire::ROOT_CUBE,
};
use crate::{
    Answer, Params, Proof, Strategy,
    answer::FoundAt,
    derived::{Derived, Kind},
    formula::Packed,
    guide::Guide,
    proof::Elaborator,
    refused,
    task::CubeTask,
};

/// The names of the totals that workers report.
pub mod counters {
    pub const CONFLICTS: &str = "conflicts";
    /// Distinct lemmas that solver threads passed to other threads or peers.
    pub const LEMMAS_SHARED: &str = "lemmasShared";
    /// Lemmas that a worker did not accept: those that it had already, and other peers' that were too long.
    pub const LEMMAS_FILTERED: &str = "lemmasFiltered";
    /// Lemmas that were handed to a solver thread. Each counts once for every thread.
    pub const LEMMAS_IMPORTED: &str = "lemmasImported";
    /// Those of them that were true already, or had a variable that the thread has eliminated.
    pub const LEMMAS_DROPPED: &str = "lemmasDropped";
    /// Those of them that have three literals or more, and took part in a conflict of Kissat's.
    pub const LEMMAS_USED: &str = "lemmasUsed";
    /// The clauses that were added to break symmetries.
    pub const SYMMETRY_CLAUSES: &str = "symmetryClauses";
    /// How often a thread moved to a derived formula.
    pub const THREADS_MOVED: &str = "threadsMoved";
    /// How often a simplified formula had a model that led to none of the job's formula.
    pub const FORMULAS_REJECTED: &str = "formulasRejected";
    /// How often workers reduced their learnt clauses, and stopped a thread, for lack of memory.
    pub const REDUCTIONS: &str = "memoryReductions";
    pub const THREADS_SHED: &str = "threadsShed";
}

/// How often the worker reports its totals, and looks at its memory.
const ROUND: Duration = Duration::from_millis(50);
/// How many times in a round lemmas leave for other peers. The later they come, the more is learnt twice.
const SENDS: u32 = 5;
/// The largest derived formula that a worker sends. Its own threads use a larger one too.
const MAX_DERIVED_BYTES: usize = 255 << 20;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Tuning {
    /// The conflicts that a cube gets before it is split, so that activities say something about it.
    pub split_after: u64,
    /// Cubes shorter than this are split unasked.
    pub eager_depth: usize,
    /// The conflicts between two looks of a Kissat thread at the derived formulas.
    pub review_after: u64,
    pub warmup: Warmup,
    pub breaker: BreakerTuning,
    /// Settings for Kissat, which are applied after those of the thread's role.
    pub kissat: &'static [Setting],
    /// Measures the worker's memory.
    pub memory: fn() -> Option<u64>,
}

impl Default for Tuning {
    fn default() -> Self {
        let warmup = Warmup { conflicts: 5000, cpu_time: Duration::from_millis(300) };
        Self {
            split_after: 500,
            eager_depth: 0,
            review_after: 50,
            warmup,
            breaker: Default::default(),
            kissat: &[],
            memory: covey_platform::process::private_memory,
        }
    }
}

/// What decides a slot's role.
#[derive(Clone, Copy)]
struct Plan {
    strategy: Strategy,
    seed: u32,
    proof: Proof,
    is_sharing: bool,
    /// Symmetry breaking would not respect the user's cubes or assumptions, and has no proof.
    breaks_symmetries: bool,
}

/// What all the threads use.
struct Shared {
    formula: Packed,
    guide: Guide,
    digest: Digest,
    tuning: Tuning,
    exchange: Exchange,
    is_sharing: bool,
    derived: LatestDerived,
    reductions: ReductionRequests,
    reporter: Reporter,
    proof: Proof,
    recorder: Option<Arc<Recorder>>,
    has_model_outside: AtomicBool,
}

impl Shared {
    fn new(
        (formula, guide): (Packed, Guide),
        digest: Digest,
        params: &Params,
        tuning: Tuning,
        reporter: Reporter,
    ) -> (Arc<Self>, Plan) {
        let (proof, reductions) = (params.proof(), ReductionRequests::default());
        let (recorder, recording) = proof.has_proof_log().then(|| Recorder::new(reporter.clone())).unzip();
        let exchange = Exchange::new(formula.variables(), recorder.as_deref().map(Recorder::mark));
        let (plan, reporter) = (
            Plan {
                strategy: guide.strategy(params),
                seed: params.seed,
                proof,
                is_sharing: !params.no_sharing,
                breaks_symmetries: guide.is_plain() && proof == Proof::None,
            },
            recording.unwrap_or(reporter),
        );
        let shared = Arc::new(Self {
            formula,
            guide,
            digest,
            tuning,
            exchange,
            is_sharing: plan.is_sharing,
            derived: LatestDerived::default(),
            reductions,
            reporter,
            proof,
            recorder,
            has_model_outside: false.into(),
        });
        (shared, plan)
    }

    /// A core on the formula that will search through `port`, and record its proof if the job has one.
    fn cadical(&self, settings: &[Setting], port: &ThreadPort) -> Cadical<'_> {
        let tracer =
            |recorder| -> Box<dyn Trace + '_> { Box::new(Tracer::new(self, recorder, port.exporter())) };
        Cadical::traced(&self.formula, settings, self.recorder.as_deref().map(tracer))
    }

    /// `None` if the job has no proof. `exporter` holds the mark of the worker whose clause is imported next.
    fn elaborator(&self, exporter: Rc<Cell<u32>>) -> Option<Elaborator<'_>> {
        let tracer = Tracer::new(self, self.recorder.as_deref()?, exporter);
        Some(Elaborator::new(self.formula.variables(), tracer.clauses, Box::new(tracer)))
    }

    fn flush(&self) {
        self.exchange
            .drain()
            .into_iter()
            .chain(self.exchange.totals.drain())
            .for_each(|report| self.reporter.send(report));
    }

    /// Gives a derived formula to this worker's threads, and through the hub to all others.
    fn publish(&self, kind: Kind, formula: Derived) {
        let bytes = formula.to_bytes();
        pacing::pace();
        self.derived.offer(kind, formula.into());
        if bytes.len() <= MAX_DERIVED_BYTES {
            self.reporter.send(Report::Derived(kind as u8, bytes));
        }
    }

    /// Takes a derived formula from the hub.
    fn receive(&self, kind: u8, bytes: Vec<u8>) {
        if let Some((kind, formula)) = self.read_derived(kind, bytes) {
            pacing::pace();
            self.derived.offer(kind, formula.into());
        }
    }

    /// From now on the exchange accepts the formula's lemmas.
    fn read_derived(&self, kind: u8, bytes: Vec<u8>) -> Option<(Kind, Derived)> {
        // Each variable that a simplifier adds saves it a clause.
        // With a proof it adds none.
        let added = if self.proof == Proof::None { self.formula.length() } else { 0 };
        let (own, added) = (self.formula.variables(), added.try_into().unwrap_or(u32::MAX));
        let kind = *Kind::ALL.get(usize::from(kind))?;
        let formula = Derived::from_bytes(bytes, self.digest, own..=own.saturating_add(added))?;
        self.exchange.tag(formula.id());
        Some((kind, formula))
    }

    /// Claims the job's answer: SAT with this model, or UNSAT for `None`.
    fn answer(&self, model: Option<&[bool]>) {
        self.claim(&model.map_or(Answer::Unsat, |values| Answer::Sat(self.formula.restore(values))), None);
    }

    fn claim(&self, answer: &Answer, found_at: Option<FoundAt>) {
        pacing::pace();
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
        problem: (Packed, Guide),
        digest: Digest,
        params: &Params,
        tuning: Tuning,
        reporter: Reporter,
    ) -> Result<Self, Error> {
        let (shared, plan) = Shared::new(problem, digest, params, tuning, reporter);
        let threads = Arc::new(Mutex::new(Threads::new(shared.clone(), plan)));
        let weak = (Arc::downgrade(&shared), Arc::downgrade(&threads));
        pacing::spawn(thread::Builder::new().name("rounds".into()), move || run_rounds(&weak.0, &weak.1))?;
        Ok(Self { shared, threads })
    }
}

impl Worker for Search {
    fn handle(&mut self, order: Order) -> Result<(), Error> {
        if let Order::Derived(kind, bytes) = order {
            self.shared.receive(kind, bytes);
            return Ok(());
        }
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
            Order::Progress(progress) => threads.handle_progress(progress),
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
        for _ in 0..SENDS {
            pacing::sleep(ROUND / SENDS);
            let Some(shared) = shared.upgrade().filter(|shared| shared.exchange.has_peers()) else {
                continue;
            };
            shared.exchange.drain().into_iter().for_each(|lemmas| shared.reporter.send(lemmas));
        }
        let Some((shared, threads)) = shared.upgrade().zip(threads.upgrade()) else { return };
        if sensed.0.elapsed().as_secs() >= 1 {
            let (since, before) = std::mem::replace(
                &mut sensed,
                (Instant::now(), shared.exchange.totals.get(Total::Conflicts)),
            );
            let rate = (sensed.1 - before) as f64 / since.elapsed().as_secs_f64();
            shared.reporter.send(Report::Sense("conflictsPerSecond", rate));
        }
        shared.flush();
        if let Err(error) = lock(&threads).review(shared.tuning.memory) {
            eprintln!("{error}");
            std::process::exit(1);
        }
    }
}
