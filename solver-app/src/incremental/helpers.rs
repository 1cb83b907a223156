//! Threads that each keep a CaDiCaL, and work on the latest call with it. A library and a worker both have them.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Condvar, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
};

use covey_cores::{IncrementalCadical, OutOfMemory, Outcome, Port, Progress, Signal};

use super::call::{Call, CallPort};
use crate::{
    Strategy,
    search::{STACK_BYTES, footprint, roles},
};

/// A helper that loads clauses sees after so many literals whether it is to end.
const LOAD_LITERALS: usize = 1 << 16;

#[derive(Default)]
struct Latest {
    /// Whole clauses, each with its 0. Together they are the formula.
    increments: Vec<Arc<Vec<i32>>>,
    length: u64,
    call: Option<Arc<Call>>,
}

#[derive(Default)]
struct Shared {
    latest: Mutex<Latest>,
    changed: Condvar,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Latest> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change(&self, change: impl FnOnce(&mut Latest)) {
        change(&mut self.lock());
        self.changed.notify_all();
    }
}

/// Dropping it waits for the threads to end.
#[derive(Default)]
pub(super) struct Helpers {
    shared: Arc<Shared>,
    /// By slot, each with the flag that ends it.
    threads: BTreeMap<u32, (Arc<AtomicBool>, JoinHandle<()>)>,
}

/// About how many bytes each helper needs.
pub(super) fn bytes_each(variables: u32, literals: u64) -> u64 {
    footprint(literals.min(variables.into()), literals, Strategy::Split).1
}

impl Helpers {
    pub fn count(&self) -> usize {
        self.threads.len()
    }

    /// The literals that they have been given.
    pub fn length(&self) -> u64 {
        self.shared.lock().length
    }

    pub fn extend(&self, increment: Arc<Vec<i32>>) {
        self.shared.change(|latest| {
            latest.length += increment.len() as u64;
            latest.increments.extend(Some(increment).filter(|it| !it.is_empty()));
        });
    }

    /// They begin it once they have exactly its formula. The call before it ends.
    pub fn set_call(&self, call: Option<Arc<Call>>) {
        self.shared.change(|latest| std::mem::replace(&mut latest.call, call).iter().for_each(|it| it.end()));
    }

    /// Runs a thread for each slot, as far as the system lets it, and waits for the others to end.
    pub fn set_slots(&mut self, slots: &[u32]) {
        let ending = Vec::from_iter(self.threads.extract_if(.., |slot, _| !slots.contains(slot)));
        self.shared
            .change(|_| ending.iter().for_each(|(_, (is_retired, _))| is_retired.store(true, Relaxed)));
        ending.into_iter().for_each(|(_, (_, thread))| _ = thread.join());
        for &slot in slots {
            if self.threads.contains_key(&slot) {
                continue;
            }
            let (shared, is_retired) = (self.shared.clone(), Arc::new(AtomicBool::new(false)));
            let (builder, flag) = (thread::Builder::new().name(format!("slot-{slot}")), is_retired.clone());
            let started = builder.stack_size(STACK_BYTES).spawn(move || {
                covey_platform::signals::block_in_this_thread();
                // The other cores go on without one that has no memory.
                help(&shared, slot, &flag).ok();
            });
            self.threads.extend(started.ok().map(|thread| (slot, (is_retired, thread))));
        }
    }
}

impl Drop for Helpers {
    fn drop(&mut self) {
        self.set_slots(&[]);
    }
}

fn help(shared: &Shared, slot: u32, is_retired: &AtomicBool) -> Result<(), OutOfMemory> {
    let (mut core, mut loaded) = (IncrementalCadical::new(&roles::helper_settings(slot), None)?, 0);
    loop {
        let is_idle = |latest: &mut Latest| {
            let is_ready = |call: &Arc<Call>| !call.is_over() && call.question.length == latest.length;
            !is_retired.load(Relaxed) && !latest.call.as_ref().is_some_and(is_ready)
        };
        let latest =
            shared.changed.wait_while(shared.lock(), is_idle).unwrap_or_else(PoisonError::into_inner);
        let Some(call) = latest.call.clone().filter(|_| !is_retired.load(Relaxed)) else { return Ok(()) };
        let new = latest.increments[std::mem::replace(&mut loaded, latest.increments.len())..].to_vec();
        drop(latest);
        for block in new.iter().flat_map(|increment| increment.chunks(LOAD_LITERALS)) {
            if is_retired.load(Relaxed) {
                return Ok(());
            }
            core.add(block)?;
        }
        let (question, mut port) =
            (&call.question, HelperPort(CallPort::new(call.clone(), slot), is_retired));
        match core.solve(&question.assumptions, true, &mut port, None)? {
            Some(true) => {
                let mut values = vec![false; question.variables as usize];
                core.read_model(&mut values)?;
                call.conclude(Outcome::Model(values));
            }
            Some(false) => call.conclude(Outcome::Refuted(core.failed(&question.assumptions)?)),
            None => {}
        }
    }
}

/// Also stops the core when its thread is to end.
struct HelperPort<'a>(CallPort, &'a AtomicBool);

impl Port for HelperPort<'_> {
    fn wants(&mut self, size: usize) -> bool {
        self.0.wants(size)
    }

    fn export(&mut self, lemma: &[i32]) {
        self.0.export(lemma);
    }

    fn poll(&mut self, progress: &Progress) -> Signal {
        if self.1.load(Relaxed) { Signal::Stop } else { self.0.poll(progress) }
    }

    fn next_import(&mut self) -> Option<&[i32]> {
        self.0.next_import()
    }
}
