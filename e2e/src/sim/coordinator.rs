//! The hub's driver around the tracker: sessions, saves, and a ledger that outlives crashes.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use covey_core::{
    Holding, Moment, PeerKey, Task, Update,
    segments::Segment,
    topology::{Overlay, Traits},
    tracker::{RECONNECT, SAVE, SILENCE, Saved, TICK, Tracker},
};

use super::{
    Bug, SUBMISSION,
    peer::{self, Order},
    task::Wait,
    world::{self, Event, World},
};

/// How long a write to the ledger takes, when nothing delays it.
const COMMIT: Duration = Duration::from_millis(5);

pub(super) enum Input {
    Session(PeerKey, u64, Word),
    Submit,
    Tick,
    Save,
    Committed { life: u64, saved: Saved, results: Option<Vec<Bytes>>, receipts: Vec<(PeerKey, u64, u64)> },
    Restart,
}

/// What a peer says in a session.
pub(super) enum Word {
    Hello,
    Heartbeat { held: Vec<Holding>, hungry: bool },
    Update(u64, Update),
    Closed,
}

struct Session {
    id: u64,
    heard: Moment,
    unsaved: Option<u64>,
}

pub(super) struct Coordinator {
    /// The results, once the job's end is durable.
    pub announced: Option<Vec<Bytes>>,
    /// `None` before the submission, and after a crash.
    tracker: Option<Tracker>,
    down: bool,
    /// Counts crashes, and so is the epoch.
    life: u64,
    sessions: BTreeMap<PeerKey, Session>,
    overlay: Overlay,
    ledger: Option<Saved>,
    /// The revision that the ledger has or is getting, and whether it is still getting it.
    saved: (Option<u64>, bool),
}

impl Coordinator {
    pub fn start(world: &mut World) -> Self {
        for (delay, input) in [(SUBMISSION, Input::Submit), (TICK, Input::Tick), (SAVE, Input::Save)] {
            world.after(delay, Event::Coordinator(input));
        }
        Self {
            announced: None,
            tracker: None,
            down: false,
            life: 1,
            sessions: BTreeMap::new(),
            overlay: Overlay::new(world.scenario.topology.into()),
            ledger: None,
            saved: (None, false),
        }
    }

    pub fn crash(&mut self, world: &mut World) {
        if self.tracker.take().is_some() {
            let silent = world.rng.bool();
            for (key, session) in std::mem::take(&mut self.sessions) {
                let noticed = if silent { world.up_to(SILENCE * 2) } else { world.scenario.latency };
                world.after(noticed, Event::Peer(key, peer::Input::Order(session.id, Order::Closed)));
            }
            (self.down, self.life, self.saved) = (true, self.life + 1, (None, false));
            self.overlay = Overlay::new(world.scenario.topology.into());
            let outage = world.up_to(Duration::from_secs(6));
            world.after(outage, Event::Coordinator(Input::Restart));
        }
    }

    pub fn swap_topology(&mut self, world: &mut World) {
        self.overlay.set_shapes(world.scenario.topology.into());
        self.share_views(world, None);
    }

    pub fn handle(&mut self, world: &mut World, input: Input) {
        match input {
            Input::Session(key, id, word) => self.hear(world, key, id, word),
            Input::Submit | Input::Restart => {
                let epoch =
                    if world.scenario.bug == Some(Bug::ReuseIdsAfterFailover) { 1 } else { self.life };
                let root = Wait { end: world.scenario.work.as_micros() as u64, ..Wait::default() };
                self.tracker = Some(match self.ledger.clone() {
                    Some(saved) => {
                        Tracker::resume(epoch, world.now + RECONNECT, saved).expect("a saved state")
                    }
                    None => Tracker::new(epoch, root.to_bytes().into()),
                });
                self.down = false;
                self.share_views(world, None);
            }
            Input::Tick => {
                let silent = self.sessions.iter().filter(|(_, session)| world.now > session.heard + SILENCE);
                silent
                    .map(|(key, _)| *key)
                    .collect::<Vec<_>>()
                    .into_iter()
                    .for_each(|key| self.close(world, key));
                self.grant(world);
                world.after(TICK, Event::Coordinator(Input::Tick));
            }
            Input::Save => {
                self.save(world);
                world.after(SAVE, Event::Coordinator(Input::Save));
            }
            Input::Committed { life, saved, results, receipts } if life == self.life => {
                (self.ledger, self.announced, self.saved.1) = (Some(saved), results, false);
                for (key, id, sequence) in receipts {
                    send(world, key, id, Order::Durable(sequence));
                }
                self.save_if_done(world);
            }
            // A dying leader's write may land, though never after its successor has started.
            Input::Committed { life, saved, .. } if self.down && life + 1 == self.life => {
                self.ledger = Some(saved)
            }
            Input::Committed { .. } => {}
        }
    }

    fn hear(&mut self, world: &mut World, key: PeerKey, id: u64, word: Word) {
        if matches!(word, Word::Hello) && !self.down {
            self.close(world, key);
            self.sessions.insert(key, Session { id, heard: world.now, unsaved: None });
            let segment = Segment((world::place(key) % world.scenario.segments) as u64);
            self.overlay.join(key, Traits { segment, capability: 0 });
            send(world, key, id, Order::Assignment);
            return self.share_views(world, None);
        }
        let Some(session) = self.sessions.get_mut(&key).filter(|session| session.id == id) else {
            return send(world, key, id, Order::Closed);
        };
        session.heard = world.now;
        match (word, &mut self.tracker) {
            (Word::Closed, _) => self.close(world, key),
            (Word::Heartbeat { held, hungry }, Some(tracker)) => {
                if tracker.handle_appetite(key, hungry, !held.is_empty()) {
                    send(world, key, id, Order::Shed);
                }
                for task in tracker.handle_inventory(world.now, key, held) {
                    send(world, key, id, Order::Cancel(task));
                }
            }
            (Word::Update(sequence, update), Some(tracker)) => {
                session.unsaved = Some(sequence);
                if tracker.handle_update(world.now, key, update).is_err() {
                    send(world, key, id, Order::Gap(sequence));
                }
                self.save_if_done(world);
            }
            _ => {}
        }
    }

    fn close(&mut self, world: &mut World, key: PeerKey) {
        let Some(session) = self.sessions.remove(&key) else { return };
        send(world, key, session.id, Order::Closed);
        self.overlay.leave(key);
        let missing = self.tracker.as_mut().is_some_and(|tracker| tracker.handle_departure(world.now, key));
        self.share_views(world, missing.then_some(key));
    }

    /// Those who saw the `missed` peer are asked to locate its tasks.
    fn share_views(&mut self, world: &mut World, missed: Option<PeerKey>) {
        if self.tracker.is_some() {
            for (key, changes) in self.overlay.poll_changes() {
                let (id, saw) =
                    (self.sessions[&key].id, changes.iter().any(|(seen, _)| Some(*seen) == missed));
                [Order::View(changes)]
                    .into_iter()
                    .chain(saw.then_some(Order::Locate))
                    .for_each(|order| send(world, key, id, order));
            }
            self.grant(world);
        }
    }

    fn grant(&mut self, world: &mut World) {
        let Some(tracker) = &mut self.tracker else { return };
        for (key, mut task) in
            tracker.poll_grants(world.now, &self.sessions.keys().copied().collect::<Vec<_>>())
        {
            if world.scenario.bug == Some(Bug::RestoreInSameSpectrum) {
                let spectrum =
                    tracker.save().spectra.into_iter().find(|spectrum| spectrum.id == task.id.spectrum);
                task = Task { id: spectrum.and_then(|spectrum| spectrum.parent).unwrap_or(task.id), ..task };
            }
            send(world, key, self.sessions[&key].id, Order::Grant(task));
        }
    }

    /// An outcome is written at once, without waiting for the next save.
    fn save_if_done(&mut self, world: &mut World) {
        if self.tracker.as_ref().is_some_and(|tracker| tracker.results().is_some()) {
            self.save(world);
        }
    }

    fn save(&mut self, world: &mut World) {
        let Some(tracker) = &self.tracker else { return };
        if self.saved.1 || self.saved.0 == Some(tracker.revision()) {
            return;
        }
        self.saved = (Some(tracker.revision()), true);
        let receipt =
            |(key, session): (&PeerKey, &mut Session)| Some((*key, session.id, session.unsaved.take()?));
        let receipts = self.sessions.iter_mut().filter_map(receipt).collect();
        let delay =
            COMMIT + if world.strikes(0.2) { world.up_to(Duration::from_secs(4)) } else { Duration::ZERO };
        let (life, saved, results) = (self.life, tracker.save(), tracker.results().map(Into::into));
        world.after(delay, Event::Coordinator(Input::Committed { life, saved, results, receipts }));
    }
}

fn send(world: &mut World, key: PeerKey, session: u64, order: Order) {
    world.over_stream(session, Event::Peer(key, peer::Input::Order(session, order)));
}
