//! Any number of emulated cores, one for each thread, on the few cores that this machine has.
//!
//! Virtual time advances in slices. In each, every thread runs until its own clock, which counts its CPU time, has
//! passed the slice's end. A thread that overshoots sits out later slices, so no work is ever free.

use std::{
    cell::Cell,
    collections::BTreeMap,
    sync::{
        Arc, Condvar, Mutex, MutexGuard,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use covey_core::Moment;
use covey_sdk::pacing::{Pacer, cpu_time};

thread_local! {
    /// This thread's virtual time, less its CPU time.
    static OFFSET: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// The virtual time of the calling thread, which must be an emulated one.
pub(super) fn thread_time() -> Moment {
    OFFSET.get() + cpu_time()
}

pub(super) struct Cores {
    /// How many threads really run at once.
    real: usize,
    /// The end of the present slice, in microseconds.
    horizon: AtomicU64,
    queue: Mutex<Queue>,
    all_waiting: Condvar,
}

#[derive(Default)]
struct Queue {
    /// The threads that wait for a turn, by their virtual times and their ids.
    waiting: BTreeMap<(Moment, u64), Arc<Turn>>,
    running: usize,
    ids: u64,
}

#[derive(Default)]
struct Turn {
    is_granted: Mutex<bool>,
    granted: Condvar,
}

impl Cores {
    pub fn new() -> Arc<Self> {
        let real = std::thread::available_parallelism().map_or(1, Into::into);
        Arc::new(Self { real, horizon: 0.into(), queue: Mutex::default(), all_waiting: Condvar::new() })
    }

    /// The clock of a thread that starts at this time.
    pub fn add_thread(self: &Arc<Self>, start: Moment) -> Box<dyn Pacer> {
        let (mut queue, turn) = (self.queue(), Arc::<Turn>::default());
        queue.ids += 1;
        let id = queue.ids;
        queue.waiting.insert((start, id), turn.clone());
        Box::new(ThreadClock { cores: self.clone(), id, turn, start: Some(start) })
    }

    /// Returns once every thread has reached this time, or has ended.
    pub fn run_until(&self, end: Moment) {
        self.horizon.store(end.as_micros().try_into().unwrap_or(u64::MAX), Relaxed);
        let mut queue = self.queue();
        self.grant_turns(&mut queue);
        drop(self.all_waiting.wait_while(queue, |queue| queue.running > 0).unwrap());
    }

    fn horizon(&self) -> Moment {
        Duration::from_micros(self.horizon.load(Relaxed))
    }

    fn grant_turns(&self, queue: &mut Queue) {
        while queue.running < self.real
            && let Some(earliest) = queue.waiting.first_entry().filter(|it| it.key().0 < self.horizon())
        {
            let turn = earliest.remove();
            queue.running += 1;
            *turn.is_granted.lock().unwrap() = true;
            turn.granted.notify_one();
        }
        if queue.running == 0 {
            self.all_waiting.notify_one();
        }
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap()
    }
}

struct ThreadClock {
    cores: Arc<Cores>,
    id: u64,
    turn: Arc<Turn>,
    /// Set until the thread has had its first turn.
    start: Option<Moment>,
}

impl ThreadClock {
    fn end_turn(&self, next: Option<Moment>) {
        let mut queue = self.cores.queue();
        queue.waiting.extend(next.map(|time| ((time, self.id), self.turn.clone())));
        queue.running -= 1;
        self.cores.grant_turns(&mut queue);
    }

    fn await_turn(&self) {
        let is_granted = self.turn.is_granted.lock().unwrap();
        *self.turn.granted.wait_while(is_granted, |is_granted| !*is_granted).unwrap() = false;
    }
}

impl Pacer for ThreadClock {
    fn fork(&self) -> Box<dyn Pacer> {
        self.cores.add_thread(thread_time())
    }

    fn wait(&mut self, idle: Duration) {
        if let Some(start) = self.start.take() {
            OFFSET.set(start);
            self.await_turn();
        }
        // What an idle thread waits for may come from any other thread, so it looks again only in the next slice.
        if !idle.is_zero() {
            OFFSET.set(OFFSET.get() + idle.max(self.cores.horizon().saturating_sub(thread_time())));
        }
        let time = thread_time();
        if time >= self.cores.horizon() {
            self.end_turn(Some(time));
            self.await_turn();
        }
    }
}

impl Drop for ThreadClock {
    fn drop(&mut self) {
        // A thread that could not be spawned has had no turn, but may have been granted one.
        if self.start.is_none_or(|start| self.cores.queue().waiting.remove(&(start, self.id)).is_none()) {
            self.end_turn(None);
        }
    }
}
