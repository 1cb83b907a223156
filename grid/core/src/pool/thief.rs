//! Choosing victims: one steal at a time, a few refusals in a row, then sleep until woken.

use std::{collections::VecDeque, time::Duration};

use crate::{Moment, PeerKey, View};

/// How many victims are tried in a row.
const SWEEP: usize = 16;
/// How long a victim may take before the next is tried. Its late gift is still accepted.
const PATIENCE: Duration = Duration::from_millis(500);
/// After each sleep, the victim that refused longest ago is asked again, in case its wake was lost. Asking all would swamp
/// a grid that is mostly idle.
const NAP: Duration = Duration::from_secs(1);
/// How many unanswered steals are remembered.
const UNANSWERED: usize = 64;

#[derive(Clone, Copy, Debug)]
enum Mood {
    Ready,
    Asking { request: u64, until: Moment },
    Asleep { until: Moment },
}

#[derive(Debug)]
pub(super) struct Thief {
    rng: fastrand::Rng,
    /// Those in this segment, and those in others.
    victims: [Vec<PeerKey>; 2],
    /// Victims still to try, the next one last. `None` before a sweep begins.
    sweep: Option<Vec<PeerKey>>,
    /// The peer that last had work, and so the first to be asked.
    lead: Option<PeerKey>,
    unanswered: VecDeque<(u64, PeerKey)>,
    /// Victims that refused, and so will send a wake. Asking them again would be in vain.
    promised: VecDeque<PeerKey>,
    mood: Mood,
}

impl Thief {
    pub fn new(seed: u64) -> Self {
        let rng = fastrand::Rng::with_seed(seed);
        Self {
            rng,
            victims: Default::default(),
            sweep: None,
            lead: None,
            unanswered: VecDeque::new(),
            promised: VecDeque::new(),
            mood: Mood::Ready,
        }
    }

    pub fn handle_view(&mut self, me: PeerKey, view: &View) {
        self.victims = view.victims(me);
        self.lead = self.lead.filter(|peer| view.contains_key(peer));
        self.promised.retain(|peer| view.contains_key(peer));
        self.sweep = None;
        self.wake();
    }

    /// Returns whether the gift answers a steal that had no answer yet.
    pub fn handle_gift(&mut self, from: PeerKey, request: u64) -> bool {
        let first = self.answer(request).is_some();
        if first {
            self.lead = Some(from);
        }
        first
    }

    pub fn handle_refusal(&mut self, request: u64) {
        let victim = self.answer(request).filter(|victim| !self.promised.contains(victim));
        self.promised.extend(victim);
    }

    pub fn handle_wake(&mut self, from: PeerKey) {
        self.promised.retain(|peer| *peer != from);
        if let Some(sweep) = &mut self.sweep {
            sweep.retain(|peer| *peer != from);
            sweep.push(from);
        }
        self.lead = Some(from);
        self.wake();
    }

    pub fn deadline(&self) -> Option<Moment> {
        match self.mood {
            Mood::Ready => None,
            Mood::Asking { until, .. } | Mood::Asleep { until } => Some(until),
        }
    }

    /// Returns the next victim and the request to send it, if a steal is due.
    pub fn poll(&mut self, now: Moment, hungry: bool) -> Option<(PeerKey, u64)> {
        if !hungry {
            (self.sweep, self.mood) = (None, Mood::Ready);
            return None;
        }
        match self.mood {
            Mood::Asking { until, .. } | Mood::Asleep { until } if now < until => return None,
            Mood::Asleep { .. } => {
                self.sweep = None;
                self.promised.pop_front();
            }
            Mood::Asking { .. } | Mood::Ready => {}
        }
        if self.sweep.is_none() {
            self.sweep = Some(self.plan_sweep());
        }
        let Some(victim) = self.sweep.as_mut().and_then(Vec::pop) else {
            self.mood = Mood::Asleep { until: now + NAP };
            return None;
        };
        let request = self.rng.u64(..);
        if self.unanswered.len() == UNANSWERED {
            self.unanswered.pop_front();
        }
        self.unanswered.push_back((request, victim));
        self.mood = Mood::Asking { request, until: now + PATIENCE };
        Some((victim, request))
    }

    fn plan_sweep(&mut self) -> Vec<PeerKey> {
        let lead = self.lead.take();
        let mut sweep = Vec::new();
        // Other segments come last, since a steal from there loads the hub.
        for victims in self.victims.iter().rev() {
            let open =
                victims.iter().copied().filter(|peer| Some(*peer) != lead && !self.promised.contains(peer));
            let mut chosen = self.rng.choose_multiple(open, SWEEP);
            self.rng.shuffle(&mut chosen);
            sweep.extend(chosen);
        }
        sweep.extend(lead);
        sweep
    }

    /// Returns the victim, if the steal had no answer yet.
    fn answer(&mut self, answered: u64) -> Option<PeerKey> {
        if matches!(self.mood, Mood::Asking { request, .. } if request == answered) {
            self.mood = Mood::Ready;
        }
        let position = self.unanswered.iter().position(|(request, _)| *request == answered);
        position.and_then(|position| self.unanswered.remove(position)).map(|(_, victim)| victim)
    }

    fn wake(&mut self) {
        if matches!(self.mood, Mood::Asleep { .. }) {
            self.mood = Mood::Ready;
        }
    }
}
