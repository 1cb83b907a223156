//! A worker's search: one copy of the formula, and a solver thread on each lane.
//!
//! Some threads attack the whole formula, hold no task, and can end the job alone. The others work
//! on cubes, which are the pool's tasks. All of them share lemmas through the [`Exchange`].

mod cubes;
mod exchange;
mod limit;
mod port;
mod roles;
#[cfg(test)]
mod tests;
mod wire;

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use covey_cores::{Formula, Kissat, Outcome, Setting};
use covey_sdk::{Digest, Error, Order, Report, Reporter, Worker};

pub(crate) use self::wire::ROOT_CUBE;
use self::{cubes::Desk, exchange::Exchange, port::LanePort, roles::Role};
use crate::{Answer, Params, refused, variables};

/// The names of the totals that workers report.
pub mod counters {
    pub const CONFLICTS: &str = "conflicts";
    /// Distinct lemmas that solver threads passed to other threads or peers.
    pub const LEMMAS_SHARED: &str = "lemmasShared";
}

/// How often lemmas leave for other peers, and the length limits adapt.
const ROUND: Duration = Duration::from_millis(50);
/// The cores recurse in a few places, and expect a main thread's stack.
const STACK_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Tuning {
    /// The conflicts that a cube gets before it is split, so that activities say something about it.
    pub split_after: u64,
    /// Cubes shorter than this are split unasked.
    pub eager_depth: usize,
    /// Applied to Kissat after its lane's own.
    pub kissat: &'static [Setting],
}

impl Default for Tuning {
    fn default() -> Self {
        Self { split_after: 500, eager_depth: 0, kissat: &[] }
    }
}

/// What all the threads use.
struct Shared {
    formula: Formula,
    names: variables::Names,
    digest: Digest,
    tuning: Tuning,
    exchange: Exchange,
    reporter: Reporter,
}

impl Shared {
    fn flush(&self) {
        self.exchange.drain().into_iter().for_each(|report| self.reporter.send(report));
    }

    /// Claims the job's answer: the model, or with none that the formula is UNSAT.
    fn answer(&self, model: Option<&[bool]>) {
        self.flush();
        let answer = model.map_or(Answer::Unsat, |values| Answer::Sat(self.names.restore(values)));
        self.reporter.send(Report::Answer(answer.to_claim(self.digest)));
    }
}

/// The handle on a thread. Dropping it stops the thread.
enum Lane {
    Whole { stop: Arc<AtomicBool> },
    Cubes(Arc<Desk>),
}

impl Drop for Lane {
    fn drop(&mut self) {
        match self {
            Self::Whole { stop } => stop.store(true, Relaxed),
            Self::Cubes(desk) => desk.retire(),
        }
    }
}

pub(crate) struct Search {
    shared: Arc<Shared>,
    params: Params,
    lanes: BTreeMap<u32, Lane>,
    peers: usize,
}

impl Search {
    pub fn new(
        literals: Vec<i32>,
        digest: Digest,
        params: Params,
        tuning: Tuning,
        reporter: Reporter,
    ) -> Result<Self, Error> {
        let (formula, names) =
            variables::renumber(literals).ok_or_else(|| refused("the formula is damaged"))?;
        let exchange = Exchange::new(formula.variables());
        let shared = Arc::new(Shared { formula, names, digest, tuning, exchange, reporter });
        let weak = Arc::downgrade(&shared);
        thread::Builder::new().name("rounds".into()).spawn(move || run_rounds(&weak))?;
        Ok(Self { shared, params, lanes: BTreeMap::new(), peers: 0 })
    }

    fn set_lanes(&mut self, wanted: &[u32]) -> Result<(), Error> {
        let dropped: Vec<_> = self.lanes.extract_if(.., |lane, _| !wanted.contains(lane)).collect();
        self.shared.exchange.set_audience(wanted.len(), self.peers);
        for &lane in wanted {
            if !self.lanes.contains_key(&lane) {
                let alone = wanted.len() == 1 && self.peers == 0;
                self.lanes.insert(lane, self.start_lane(lane, alone)?);
            }
        }
        // The slots shrink before cubes come back, or the pool would hand them straight out again.
        self.shared.reporter.send(Report::Slots(self.desks().count()));
        drop(dropped);
        Ok(())
    }

    fn start_lane(&self, lane: u32, alone: bool) -> Result<Lane, Error> {
        let shared = self.shared.clone();
        let thread = thread::Builder::new().name(format!("lane-{lane}")).stack_size(STACK_BYTES);
        Ok(match roles::role(self.params, lane, alone) {
            Role::Whole(settings) => {
                let stop = Arc::new(AtomicBool::new(false));
                let flag = stop.clone();
                thread.spawn(move || attack_whole(&shared, lane, &settings, &flag))?;
                Lane::Whole { stop }
            }
            Role::Cubes(settings) => {
                let desk = Arc::new(Desk::new(shared));
                let own = desk.clone();
                thread.spawn(move || own.work(lane, &settings))?;
                Lane::Cubes(desk)
            }
        })
    }

    fn desks(&self) -> impl Iterator<Item = &Desk> {
        self.lanes.values().filter_map(|lane| match lane {
            Lane::Cubes(desk) => Some(&**desk),
            Lane::Whole { .. } => None,
        })
    }
}

impl Worker for Search {
    fn handle(&mut self, order: Order) -> Result<(), Error> {
        match order {
            Order::Lanes(lanes) => self.set_lanes(&lanes)?,
            Order::Peers(peers) => {
                self.peers = peers;
                self.shared.exchange.set_audience(self.lanes.len(), peers);
            }
            Order::Start(ticket, input) => {
                let cube = wire::decode_cube(&input, self.shared.digest, self.shared.formula.variables())
                    .ok_or_else(|| refused("the cube is damaged, or about another formula"))?;
                if !self.desks().any(|desk| desk.offer(ticket, &cube)) {
                    self.shared.reporter.send(Report::Returned(ticket));
                }
            }
            Order::Split(ticket) => self.desks().for_each(|desk| desk.order_split(ticket)),
            Order::Cancel(ticket) => self.desks().for_each(|desk| desk.cancel(ticket)),
            Order::Items(items) => self.shared.exchange.receive(&items),
            _ => {}
        }
        Ok(())
    }
}

fn attack_whole(shared: &Shared, lane: u32, settings: &[Setting], stop: &AtomicBool) {
    let mut core = Kissat::new(&shared.formula, &[settings, shared.tuning.kissat].concat());
    match core.solve(&mut LanePort::new(&shared.exchange, lane, stop)) {
        Outcome::Model(values) => shared.answer(Some(&values)),
        Outcome::Refuted(_) => shared.answer(None),
        Outcome::Stopped => {}
    }
}

fn run_rounds(shared: &Weak<Shared>) {
    let mut sensed = (Instant::now(), 0);
    loop {
        thread::sleep(ROUND);
        let Some(shared) = shared.upgrade() else { return };
        if sensed.0.elapsed().as_secs() >= 1 {
            let (since, before) =
                std::mem::replace(&mut sensed, (Instant::now(), shared.exchange.conflicts()));
            let rate = (sensed.1 - before) as f64 / since.elapsed().as_secs_f64();
            shared.reporter.send(Report::Sense("conflictsPerSecond", rate));
        }
        shared.exchange.adapt(ROUND);
        shared.flush();
    }
}
