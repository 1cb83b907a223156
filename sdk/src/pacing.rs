//! Threads that a benchmark can run in virtual time, to emulate many cores on a few.
//!
//! In an ordinary worker these functions do what those of [`std::thread`] do, and [`pace`] does nothing. Under
//! emulation each thread has a clock of its own, which advances with its CPU time. A thread whose clock is ahead
//! of the others waits in these functions, so none of them may be called while a lock is held.

use std::{
    cell::RefCell,
    io,
    thread::{self, JoinHandle},
    time::Duration,
};

/// One thread's clock under emulation. Dropping it says that the thread has ended.
#[doc(hidden)]
pub trait Pacer: Send {
    /// The clock of a thread that this one starts.
    fn fork(&self) -> Box<dyn Pacer>;
    /// Lets this much idle time pass, and returns when it is the thread's turn.
    fn wait(&mut self, idle: Duration);
}

thread_local! {
    static PACER: RefCell<Option<Box<dyn Pacer>>> = const { RefCell::new(None) };
}

/// How often a parked thread looks for work under emulation.
const PARKED: Duration = Duration::from_millis(1);

#[doc(hidden)]
pub fn spawn_with(
    pacer: Option<Box<dyn Pacer>>,
    builder: thread::Builder,
    body: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    builder.spawn(move || match pacer {
        Some(pacer) => run_with(pacer, body),
        None => body(),
    })
}

/// Runs `body` on this thread, under a pacer.
#[doc(hidden)]
pub fn run_with(pacer: Box<dyn Pacer>, body: impl FnOnce()) {
    PACER.set(Some(pacer));
    pace();
    body();
    PACER.take();
}

pub fn spawn(builder: thread::Builder, body: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    spawn_with(PACER.with_borrow(|pacer| pacer.as_ref().map(|pacer| pacer.fork())), builder, body)
}

/// Returns whether the thread is emulated.
fn wait(idle: Duration) -> bool {
    PACER.with_borrow_mut(|pacer| pacer.as_mut().map(|pacer| pacer.wait(idle)).is_some())
}

/// Call it about once a millisecond, and after any longer computation before other threads can see its result.
pub fn pace() {
    wait(Duration::ZERO);
}

pub fn sleep(duration: Duration) {
    if !wait(duration) {
        thread::sleep(duration);
    }
}

/// Like [`thread::park`], it may return without having been unparked.
pub fn park() {
    if !wait(PARKED) {
        thread::park();
    }
}

/// The CPU time of the calling thread.
pub fn cpu_time() -> Duration {
    covey_platform::process::thread_cpu_time()
}
