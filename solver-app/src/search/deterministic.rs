//! A portfolio whose result does not depend on how its threads are scheduled.
//!
//! Each thread is a worker of its own, and shares no memory with the others. Its [clock](super::clock) counts its work.
//! A report that is sent at some time on its sender's clock arrives at a set later time on each other clock. A thread
//! waits only if such a report could still be sent, so threads can drift apart by that delay without waiting.

use std::{
    collections::BTreeMap,
    io,
    sync::{
        Arc, Condvar, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use covey_sdk::{
    Digest, Report, Reporter,
    pacing::{self, Pacer},
};

use super::{
    STACK_BYTES, Shared, Tuning, clock,
    cubes::CubeThread,
    roles::{self, Role},
    searcher::Searcher,
    totals::Total,
};
use crate::{Params, Searched, Stop, formula::Packed, guide::Guide};

/// When a report arrives. The delay grows, since the simplifications during which a clock is not read grow too.
fn arrival(sent: Duration) -> Duration {
    const SHORTEST: Duration = Duration::from_millis(10);
    const LONGEST: Duration = Duration::from_millis(500);
    sent.saturating_add(LONGEST.min(SHORTEST + sent / 32))
}

/// A report's time of arrival, its sender's slot, and a number that keeps the order of one sender's reports.
type Place = (Duration, usize, u64);

#[derive(Default)]
struct State {
    /// By slot: the thread sends nothing more before this time.
    clocks: Vec<Duration>,
    inboxes: Vec<BTreeMap<Place, Arc<Report>>>,
    sent: u64,
    claims: BTreeMap<Place, Vec<u8>>,
    counters: BTreeMap<String, u64>,
}

#[derive(Default)]
struct Network {
    state: Mutex<State>,
    advanced: Condvar,
}

impl Network {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic ends the search")
    }

    fn send(&self, slot: usize, report: Report) {
        let State { clocks, inboxes, sent, claims, counters } = &mut *self.lock();
        *sent += 1;
        let place = (arrival(clock::cpu_time()), slot, *sent);
        match &report {
            Report::Count(name, amount) => return *counters.entry((*name).into()).or_default() += amount,
            Report::Answer(claim) => _ = claims.insert(place, claim.clone()),
            _ => {}
        }
        let (report, others) = (Arc::new(report), inboxes.iter_mut().zip(clocks).enumerate());
        for (_, (inbox, _)) in others.filter(|(other, (_, clock))| *other != slot && **clock < Duration::MAX)
        {
            inbox.insert(place, report.clone());
        }
    }

    /// Returns all that has arrived by `now`, once no more can.
    fn receive(&self, slot: usize, now: Duration) -> Vec<Arc<Report>> {
        let mut state = self.lock();
        state.clocks[slot] = now;
        self.advanced.notify_all();
        let may_get_more =
            |state: &mut State| now < Duration::MAX && state.clocks.iter().any(|it| arrival(*it) <= now);
        let mut state = self.advanced.wait_while(state, may_get_more).expect("a panic ends the search");
        state.inboxes[slot]
            .extract_if(..=(now, usize::MAX, 0), |_, _| true)
            .map(|(_, report)| report)
            .collect()
    }
}

/// Does a thread's sending and receiving, at the points where the search [paces](pacing::pace) itself.
#[derive(Clone)]
struct Endpoint {
    slot: usize,
    network: Arc<Network>,
    shared: Arc<Shared>,
    thread: Arc<CubeThread>,
    most_conflicts: u64,
    stop: Arc<AtomicBool>,
}

impl Pacer for Endpoint {
    fn fork(&self) -> Box<dyn Pacer> {
        Box::new(self.clone())
    }

    fn wait(&mut self, _: Duration) {
        self.shared.flush();
        let mut is_over = self.shared.exchange.totals.get(Total::Conflicts) >= self.most_conflicts;
        for report in self.network.receive(self.slot, clock::cpu_time()) {
            match &*report {
                Report::Items(items) => self.shared.exchange.receive(items),
                Report::Derived(kind, bytes) => {
                    self.shared.read_derived(*kind, bytes.clone()).into_iter().for_each(|(kind, formula)| {
                        self.shared.derived.offer(kind, formula.into());
                    });
                }
                Report::Answer(_) => is_over = true,
                _ => {}
            }
        }
        if is_over || self.stop.load(Relaxed) {
            self.thread.retire();
        }
    }
}

/// Returns the earliest claim of an answer, if there is one, and the totals.
pub(crate) fn search(
    (formula, digest): (&Packed, Digest),
    params: &Params,
    threads: usize,
    Stop { flag: stop, conflicts }: &Stop,
) -> io::Result<Searched> {
    let (network, mut running) = (Arc::new(Network::default()), Vec::new());
    *network.lock() = State {
        clocks: vec![Duration::ZERO; threads],
        inboxes: vec![BTreeMap::new(); threads],
        ..State::default()
    };
    for slot in 0..threads {
        let sender = network.clone();
        let reporter = Reporter::new(move |report| sender.send(slot, report));
        let (shared, plan) =
            Shared::new((formula.clone(), Guide::default()), digest, params, Tuning::default(), reporter);
        shared.exchange.set_recipients(1, threads - 1);
        let Role::Kissat(role) = roles::role(plan, slot as u32, threads == 1) else {
            return Err(io::Error::other("a deterministic search is a portfolio without a proof"));
        };
        let most_conflicts = conflicts.map_or(u64::MAX, |all| all.div_ceil(threads as u64));
        let (thread, network, stop) =
            (Arc::new(CubeThread::new(shared.clone())), network.clone(), stop.clone());
        let mut own = Endpoint { slot, network, shared, thread, most_conflicts, stop };
        let builder = thread::Builder::new().name(format!("slot-{slot}")).stack_size(STACK_BYTES);
        running.push(builder.spawn(move || {
            clock::follow_work();
            // The ids of derived formulas are random, and break ties between them.
            fastrand::seed(slot as u64);
            pacing::run_with(own.fork(), || Searcher::new(&own.shared, &own.thread, slot as u32, role).run());
            own.wait(Duration::ZERO);
            own.network.receive(slot, Duration::MAX);
        })?);
    }
    running
        .into_iter()
        .try_for_each(|thread| thread.join().map_err(|_| io::Error::other("a solver thread failed")))?;
    let State { mut claims, counters, .. } = std::mem::take(&mut *network.lock());
    Ok(Searched { claim: claims.pop_first().map(|(_, claim)| claim), counters })
}
