//! The handle on a running attempt. Through it, other threads stop the attempt, measure its memory and read its output.

use std::{sync::Mutex, time::Duration};

use covey_platform::attempts::Killer;
use covey_proto::{AttemptTime, v1};

use crate::lock;

/// How much of what an attempt has printed goes to the hub at a time, for those who watch.
const EXCERPT_BYTES: usize = 16 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    /// It is being evicted, and gets a signal first so that it can checkpoint.
    Warned,
    /// Through no fault of its own: it is evicted, fenced, or no longer needed.
    Dropped,
    /// A splittable job is to go on with its task.
    HandedOver,
    TimedOut,
    OutOfMemory,
    Failed(String),
}

#[derive(Default)]
pub(crate) struct AttemptHandle(Mutex<State>);

#[derive(Default)]
struct State {
    /// Set only while the process is not reaped, so that its id means no other.
    killer: Option<Killer>,
    stop: Option<Stop>,
    /// The memory of an attempt that has no process, since it runs inside the worker.
    own_memory: u64,
    peak: u64,
    time: AttemptTime,
    unsent: [(u64, Vec<u8>); 2],
}

impl AttemptHandle {
    /// If it is stopped twice, the first reason counts.
    pub fn stop(&self, stop: Stop) {
        let mut state = lock(&self.0);
        if stop != Stop::Warned || state.stop.is_none() {
            state.killer.iter().for_each(if stop == Stop::Warned { Killer::warn } else { Killer::kill });
        }
        state.stop.get_or_insert(stop);
    }

    pub fn reason(&self) -> Option<Stop> {
        lock(&self.0).stop.clone()
    }

    pub fn attach(&self, killer: Killer) {
        let mut state = lock(&self.0);
        if state.stop.is_some() {
            killer.kill();
        }
        state.killer = Some(killer);
    }

    /// Kills what the task left behind. Returns why it was stopped before, and the most memory seen.
    pub fn detach(&self) -> (Option<Stop>, u64) {
        let mut state = lock(&self.0);
        state.killer.take().iter().for_each(Killer::kill);
        (state.stop.clone(), state.peak)
    }

    pub fn first_process(&self) -> Option<i32> {
        lock(&self.0).killer.as_ref().map(Killer::id)
    }

    /// Returns the attempt's memory. `memory` gives that of any attempt, by the id of its first process.
    pub fn measure(&self, memory: impl Fn(i32) -> u64) -> u64 {
        let mut state = lock(&self.0);
        let now = state.killer.as_ref().map_or(state.own_memory, |killer| memory(killer.id()));
        state.peak = state.peak.max(now);
        now
    }

    pub fn time(&self) -> AttemptTime {
        lock(&self.0).time
    }

    pub fn set_time(&self, ran: Duration) {
        lock(&self.0).time.ran = ran;
    }

    /// An eviction would no longer undo what the attempt has done so far.
    pub fn note_checkpoint(&self) {
        let time = &mut lock(&self.0).time;
        time.saved = time.ran;
    }

    pub fn set_own_memory(&self, bytes: u64) {
        lock(&self.0).own_memory = bytes;
    }

    pub fn print(&self, stream: usize, data: &[u8]) {
        let (offset, unsent) = &mut lock(&self.0).unsent[stream];
        unsent.extend(data);
        *offset += unsent.drain(..unsent.len().saturating_sub(EXCERPT_BYTES)).len() as u64;
    }

    /// Empty if nothing is new.
    pub fn take_excerpts(&self) -> Vec<v1::Excerpt> {
        let excerpts = lock(&self.0).unsent.each_mut().map(|(offset, unsent)| {
            let start = std::mem::replace(offset, *offset + unsent.len() as u64);
            v1::Excerpt { offset: start, data: std::mem::take(unsent).into() }
        });
        if excerpts.iter().all(|it| it.data.is_empty()) { Vec::new() } else { excerpts.into() }
    }
}
