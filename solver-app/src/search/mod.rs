//! A worker's search: one copy of the formula, and a solver thread on each lane.
//!
//! Some threads attack the whole formula, hold no task, and can end the job alone. The others work
//! on cubes, which are the pool's tasks. All of them share lemmas through the [`Exchange`].

mod cubes;
mod exchange;
mod lanes;
mod limit;
mod memory;
mod port;
mod rest;
mod roles;
mod scouts;
#[cfg(test)]
mod tests;
mod trail;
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
    lanes::Lanes,
    memory::Bell,
    port::LanePort,
    trail::{Recorder, Scribe},
};
pub(crate) use self::{memory::footprint, wire::ROOT_CUBE};
use crate::{
    Answer, Params, Proof, Strategy, answer::Finder, formula::Packed, guide::Guide, piece::Piece, refused,
};

/// The names of the totals that workers report.
pub mod counters {
    pub const CONFLICTS: &str = "conflicts";
    /// Distinct lemmas that solver threads passed to other threads or peers.
    pub const LEMMAS_SHARED: &str = "lemmasShared";
    /// What workers did for lack of memory.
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
    /// Applied to Kissat after its lane's own.
    pub kissat: &'static [Setting],
    /// Measures the worker's memory.
    pub memory: fn() -> Option<u64>,
}

impl Default for Tuning {
    fn default() -> Self {
        Self { split_after: 500, eager_depth: 0, kissat: &[], memory: memory::used }
    }
}

/// What decides a lane's role.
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
    bell: Bell,
    reporter: Reporter,
    proof: Proof,
    recorder: Option<Arc<Recorder>>,
    has_model_outside: AtomicBool,
}

impl Shared {
    /// A core on the formula that will search through `port`, and record its proof if the job has one.
    fn cadical(&self, settings: &[Setting], port: &LanePort) -> Cadical<'_> {
        let scribe =
            |recorder| -> Box<dyn Trace + '_> { Box::new(Scribe::new(self, recorder, port.exporter())) };
        Cadical::traced(&self.formula, settings, self.recorder.as_deref().map(scribe))
    }

    fn flush(&self) {
        self.exchange.drain().into_iter().for_each(|report| self.reporter.send(report));
    }

    /// Claims the job's answer: the model, or with none that the formula is UNSAT.
    fn answer(&self, model: Option<&[bool]>) {
        self.claim(&model.map_or(Answer::Unsat, |values| Answer::Sat(self.formula.restore(values))), None);
    }

    fn claim(&self, answer: &Answer, finder: Option<Finder>) {
        self.flush();
        self.reporter.send(Report::Answer(answer.to_claim(self.digest, finder)));
    }
}

pub(crate) struct Search {
    shared: Arc<Shared>,
    lanes: Arc<Mutex<Lanes>>,
}

fn lock(lanes: &Mutex<Lanes>) -> MutexGuard<'_, Lanes> {
    lanes.lock().expect("a panic ends the worker")
}

impl Search {
    pub fn new(
        (formula, guide): (Packed, Guide),
        digest: Digest,
        params: &Params,
        tuning: Tuning,
        reporter: Reporter,
    ) -> Result<Self, Error> {
        let (proof, bell) = (params.proof(), Bell::default());
        let (recorder, recording) = proof.has_trail().then(|| Recorder::new(reporter.clone())).unzip();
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
            bell,
            reporter,
            proof,
            recorder,
            has_model_outside: false.into(),
        });
        let lanes = Arc::new(Mutex::new(Lanes::new(shared.clone(), plan)));
        let weak = (Arc::downgrade(&shared), Arc::downgrade(&lanes));
        thread::Builder::new().name("rounds".into()).spawn(move || run_rounds(&weak.0, &weak.1))?;
        Ok(Self { shared, lanes })
    }
}

impl Worker for Search {
    fn handle(&mut self, order: Order) -> Result<(), Error> {
        let mut lanes = lock(&self.lanes);
        match order {
            Order::Lanes(wanted) => lanes.set_wanted(wanted)?,
            Order::Peers(peers) => lanes.set_peers(peers),
            Order::Memory(bytes) => lanes.set_budget(bytes)?,
            Order::Start(ticket, input) => {
                let Shared { guide, digest, formula, .. } = &*self.shared;
                let piece = Piece::decode_for(&input, guide, *digest, formula.variables())
                    .ok_or_else(|| refused("the cube is damaged, or about another formula"))?;
                if !lanes.desks().any(|desk| desk.offer(ticket, &piece)) {
                    self.shared.reporter.send(Report::Returned(ticket));
                }
            }
            Order::Split(ticket) => lanes.desks().for_each(|desk| desk.order_split(ticket)),
            Order::Checkpoint(ticket) => lanes.desks().for_each(|desk| desk.checkpoint(ticket)),
            Order::Cancel(ticket) => lanes.desks().for_each(|desk| desk.cancel(ticket)),
            Order::Items(items) => self.shared.exchange.receive(&items),
            Order::Groupcast(message) if message == cubes::MODEL_OUTSIDE => {
                self.shared.has_model_outside.store(true, Relaxed);
                lanes.desks().for_each(cubes::Desk::leave_rest);
            }
            _ => {}
        }
        Ok(())
    }
}

fn run_rounds(shared: &Weak<Shared>, lanes: &Weak<Mutex<Lanes>>) {
    let mut sensed = (Instant::now(), 0);
    loop {
        thread::sleep(ROUND);
        let Some((shared, lanes)) = shared.upgrade().zip(lanes.upgrade()) else { return };
        if sensed.0.elapsed().as_secs() >= 1 {
            let (since, before) =
                std::mem::replace(&mut sensed, (Instant::now(), shared.exchange.conflicts()));
            let rate = (sensed.1 - before) as f64 / since.elapsed().as_secs_f64();
            shared.reporter.send(Report::Sense("conflictsPerSecond", rate));
        }
        shared.exchange.adapt(ROUND);
        shared.flush();
        if let Err(error) = lock(&lanes).review(shared.tuning.memory) {
            eprintln!("{error}");
            std::process::exit(1);
        }
    }
}
