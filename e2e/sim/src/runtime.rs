//! The one thread on which a run happens. Its clock jumps to the next timer whenever all tasks wait.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
    panic::{AssertUnwindSafe, catch_unwind},
    rc::Rc,
    time::Duration,
};

use covey_core::Moment;
use tokio::{
    runtime::{Builder, RngSeed, UnhandledPanic},
    task::{Id, JoinHandle},
    time::Instant,
};

use crate::Violation;

/// Tasks that are polled this often at one moment keep each other busy, and the clock would never move again.
const MOST_POLLS: u64 = 2_000_000;

thread_local! {
    static START: Cell<Option<Instant>> = const { Cell::new(None) };
    static TRACE: RefCell<DefaultHasher> = RefCell::default();
    /// The host of the task that is being polled, and that of every task. A task inherits its spawner's.
    static HOST: RefCell<Option<Rc<str>>> = const { RefCell::new(None) };
    static HOSTS: RefCell<HashMap<Id, Rc<str>>> = RefCell::default();
    /// The polls since the last look at the clock, and the time at that look.
    static POLLS: Cell<(u64, Option<Moment>)> = const { Cell::new((0, None)) };
}

/// Runs a simulation. All its randomness, that of the shipped code too, follows from the seed.
pub(crate) fn block_on<T>(
    seed: u64,
    run: impl Future<Output = Result<T, Violation>>,
) -> Result<T, Violation> {
    fastrand::seed(seed);
    TRACE.take();
    POLLS.take();
    let runtime = Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .rng_seed(RngSeed::from_bytes(&seed.to_le_bytes()))
        .unhandled_panic(UnhandledPanic::ShutdownRuntime)
        .on_task_spawn(|task| {
            let host = HOST.with_borrow(Clone::clone);
            HOSTS.with_borrow_mut(|hosts| hosts.extend(host.map(|host| (task.id(), host))));
        })
        .on_task_terminate(|task| drop(HOSTS.with_borrow_mut(|hosts| hosts.remove(&task.id()))))
        .on_before_task_poll(|task| {
            HOST.set(HOSTS.with_borrow(|hosts| hosts.get(&task.id()).cloned()));
            count_poll();
        })
        .on_after_task_poll(|_| HOST.set(None))
        .build_local(Default::default())
        .expect("a runtime without sockets needs nothing that can fail");
    let started = async {
        START.set(Some(Instant::now()));
        run.await
    };
    catch_unwind(AssertUnwindSafe(|| runtime.block_on(started))).unwrap_or(Err(Violation::Panicked))
}

fn count_poll() {
    let (polls, last_look) = POLLS.get();
    if polls < MOST_POLLS {
        return POLLS.set((polls + 1, last_look));
    }
    assert!(last_look != Some(now()), "tasks on {} spin without waiting for anything", current_host());
    POLLS.set((0, Some(now())));
}

/// The simulated time since the run began.
pub fn now() -> Moment {
    START.get().map_or(Duration::ZERO, |start| start.elapsed())
}

pub(crate) fn instant(moment: Moment) -> Instant {
    START.get().expect("a run is under way") + moment
}

/// The name of the machine whose code is running, for the log.
pub fn current_host() -> String {
    HOST.with_borrow(|host| host.as_deref().unwrap_or("simulator").to_owned())
}

pub(crate) fn spawn_on<F: Future + 'static>(host: &str, task: F) -> JoinHandle<F::Output> {
    let spawner = HOST.replace(Some(host.into()));
    let handle = tokio::task::spawn_local(task);
    HOST.set(spawner);
    handle
}

/// Adds an event, with its time, to the run's trace.
pub(crate) fn trace(event: impl Hash) {
    TRACE.with_borrow_mut(|trace| (now(), event).hash(trace));
}

pub(crate) fn trace_digest() -> u64 {
    TRACE.with_borrow(Hasher::finish)
}

/// A random length of time, in the whole milliseconds that timers can tell apart.
pub(crate) fn up_to(longest: Duration) -> Duration {
    Duration::from_millis(fastrand::u64(..=longest.as_millis() as u64))
}

pub(crate) fn chance(probability: f64) -> bool {
    probability > 0.0 && fastrand::f64() < probability
}
