//! What stops the core in the caller's thread: the call's limits, a helper's answer, or the time to get help.

use std::{sync::Arc, time::Instant};

use covey_cores::{Effort, Port, Progress, Signal};

use super::call::{Call, CallPort};

/// Reading the clock at every poll would show in the time of easy calls.
const POLLS_FOR_CLOCK: u32 = 8;
/// No helper has this slot.
const CALLER_SLOT: u32 = i32::MAX as u32;

/// The budgets count the work of the caller's own core, and may be passed by a little.
#[derive(Default)]
pub struct Limits<'a> {
    pub conflicts: Option<u64>,
    pub propagations: Option<u64>,
    /// Asked every few decisions, on the caller's thread.
    pub terminate: Option<&'a mut dyn FnMut() -> bool>,
}

pub(super) struct CallerPort<'a> {
    limits: Limits<'a>,
    /// The core's totals when the call began.
    before: Effort,
    pub is_at_limit: bool,
    /// The core also stops at this time.
    pub wake_at: Option<Instant>,
    polls: u32,
    helped: Option<CallPort>,
}

impl<'a> CallerPort<'a> {
    pub fn new(limits: Limits<'a>, before: Effort) -> Self {
        Self { limits, before, is_at_limit: false, wake_at: None, polls: 0, helped: None }
    }

    /// Follows the call that the helpers work on, or none.
    pub fn join(&mut self, call: Option<&Arc<Call>>) {
        let joined = self.helped.take();
        self.helped = call.map(|call| joined.unwrap_or_else(|| CallPort::new(call.clone(), CALLER_SLOT)));
    }
}

impl Port for CallerPort<'_> {
    fn wants(&mut self, size: usize) -> bool {
        self.helped.as_mut().is_some_and(|port| port.wants(size))
    }

    fn export(&mut self, lemma: &[i32]) {
        self.helped.iter_mut().for_each(|port| port.export(lemma));
    }

    fn poll(&mut self, progress: &Progress) -> Signal {
        let Limits { conflicts, propagations, terminate } = &mut self.limits;
        self.is_at_limit |= conflicts.is_some_and(|most| progress.conflicts - self.before.conflicts >= most)
            || propagations.is_some_and(|most| progress.propagations - self.before.propagations >= most)
            || terminate.as_mut().is_some_and(|terminate| terminate());
        self.polls = self.polls.wrapping_add(1);
        let is_due = |time| self.polls.is_multiple_of(POLLS_FOR_CLOCK) && Instant::now() >= time;
        if self.is_at_limit || self.wake_at.is_some_and(is_due) {
            return Signal::Stop;
        }
        self.helped.as_mut().map_or(Signal::Continue, |port| port.poll(progress))
    }

    fn next_import(&mut self) -> Option<&[i32]> {
        self.helped.as_mut()?.next_import()
    }
}
