//! The hub's side of the task pool, for one job: who holds what, and when it is all done.
//!
//! Steals do not involve the hub. It learns of splits and ends from updates, and of holders from the
//! inventories that come with heartbeats. A task that no inventory has named for a while is restored,
//! which covers dead peers and steals lost in flight alike. Restoring too soon only repeats work.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use bytes::Bytes;

use crate::{Holding, Interval, Moment, PeerKey, Task, TaskId, Update, spectra::Spectra};

/// How often a peer sends its inventory.
pub const HEARTBEAT: Duration = Duration::from_millis(500);
/// How long a task may go unnamed while its holder seems alive.
const AUDIT: Duration = Duration::from_secs(5);
/// How long a departed peer's tasks may take to show up at a thief, or at the peer reconnected.
const LOCATE: Duration = Duration::from_millis(1250);

#[derive(Debug)]
enum Custody {
    /// No peer has ever seen the task under this id, so it can be granted as it is.
    Fresh,
    Held {
        peer: PeerKey,
        until: Moment,
    },
}

#[derive(Debug)]
struct Record {
    input: Bytes,
    counter: u64,
    custody: Custody,
}

#[derive(Debug)]
pub struct Tracker {
    spectra: Spectra,
    records: BTreeMap<TaskId, Record>,
    /// Open tasks known to be split, so that a late update cannot bring them back.
    split: BTreeSet<TaskId>,
}

impl Tracker {
    pub fn new(epoch: u64, root_input: Bytes) -> Self {
        let spectra = Spectra::new(epoch);
        let root = Record { input: root_input, counter: 0, custody: Custody::Fresh };
        Self { records: [(spectra.root(), root)].into(), spectra, split: BTreeSet::new() }
    }

    /// True once closed tasks cover the whole job.
    pub fn is_done(&self) -> bool {
        self.spectra.is_whole()
    }

    pub fn closed_share(&self) -> f64 {
        self.spectra.closed_share()
    }

    pub fn handle_update(&mut self, now: Moment, from: PeerKey, update: Update) {
        match update {
            Update::Split { id, lower, upper } => self.record_split(now, from, id, [lower, upper]),
            Update::Closed(id) => {
                self.records.remove(&id);
                self.spectra.credit(id);
            }
            Update::Released(id) => {
                if let Some(record) = self.records.get_mut(&id) {
                    record.counter = u64::MAX;
                    record.custody = Custody::Held { peer: from, until: now };
                }
            }
        }
    }

    /// Confirms what a peer holds, and returns the tasks that it should drop.
    pub fn handle_inventory(&mut self, now: Moment, peer: PeerKey, held: Vec<Holding>) -> Vec<TaskId> {
        let mut unwanted = Vec::new();
        for Holding { id, counter } in held {
            if !self.spectra.is_open(&id) {
                unwanted.push(id);
            } else if let Some(record) = self.records.get_mut(&id)
                && counter >= record.counter
            {
                record.counter = counter;
                record.custody = Custody::Held { peer, until: now + AUDIT };
            }
        }
        unwanted
    }

    pub fn handle_departure(&mut self, now: Moment, departed: PeerKey) {
        for record in self.records.values_mut() {
            if let Custody::Held { peer, until } = &mut record.custody
                && *peer == departed
            {
                *until = (now + LOCATE).min(*until);
            }
        }
    }

    /// Restores what nobody holds, and hands each waiting task to the least loaded of `peers`.
    pub fn poll_grants(&mut self, now: Moment, peers: &[PeerKey]) -> Vec<(PeerKey, Task)> {
        if peers.is_empty() {
            return Vec::new();
        }
        self.restore_overdue(now);
        let mut loads: BTreeMap<_, _> = peers.iter().map(|&peer| (peer, 0)).collect();
        for record in self.records.values() {
            if let Custody::Held { peer, .. } = &record.custody {
                loads.entry(*peer).and_modify(|load| *load += 1);
            }
        }
        let mut grants = Vec::new();
        for (id, record) in &mut self.records {
            if matches!(record.custody, Custody::Fresh)
                && let Some((&peer, load)) = loads.iter_mut().min_by_key(|(_, load)| **load)
            {
                *load += 1;
                record.custody = Custody::Held { peer, until: now + AUDIT };
                grants.push((peer, Task { id: id.clone(), counter: 0, input: record.input.clone() }));
            }
        }
        grants
    }

    fn record_split(&mut self, now: Moment, peer: PeerKey, id: TaskId, inputs: [Bytes; 2]) {
        let valid = id.interval.depth() < Interval::MAX_DEPTH && self.spectra.is_open(&id);
        if !valid || !self.split.insert(id.clone()) {
            return;
        }
        self.records.remove(&id);
        for (half, input) in [id.half(false), id.half(true)].into_iter().zip(inputs) {
            // A thief's updates can overtake the split that made its task.
            if self.spectra.is_open(&half) && !self.split.contains(&half) {
                let custody = Custody::Held { peer, until: now + AUDIT };
                self.records.insert(half, Record { input, counter: 0, custody });
            }
        }
    }

    fn restore_overdue(&mut self, now: Moment) {
        let overdue = |_: &TaskId, record: &mut Record| matches!(record.custody, Custody::Held { until, .. } if until <= now);
        for (id, record) in self.records.extract_if(.., overdue).collect::<Vec<_>>() {
            if let Some(copy) = self.spectra.replace(&id) {
                self.records.insert(copy, Record { counter: 0, custody: Custody::Fresh, ..record });
            }
        }
        self.records.retain(|id, _| self.spectra.is_open(id));
        self.split.retain(|id| self.spectra.is_open(id));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::peer;

    const START: Moment = Moment::ZERO;

    /// A tracker whose root was granted to peer 1.
    fn started() -> (Tracker, TaskId) {
        let mut tracker = Tracker::new(1, "root".into());
        let (_, root) = tracker.poll_grants(START, &[peer(1)]).pop().unwrap();
        (tracker, root.id)
    }

    fn split(id: &TaskId) -> Update {
        Update::Split { id: id.clone(), lower: "lower".into(), upper: "upper".into() }
    }

    fn holding(id: &TaskId, counter: u64) -> Vec<Holding> {
        vec![Holding { id: id.clone(), counter }]
    }

    #[test]
    fn a_steal_lost_between_two_live_peers_is_restored_in_its_own_spectrum() {
        let (mut tracker, root) = started();
        tracker.handle_update(START, peer(1), split(&root));
        tracker.handle_inventory(AUDIT, peer(1), holding(&root.half(false), 0));
        let grants = tracker.poll_grants(AUDIT, &[peer(1), peer(2)]);
        let [(to, task)] = &grants[..] else { panic!("{grants:?}") };
        assert_eq!((*to, &task.input[..]), (peer(2), &b"upper"[..]));
        assert_ne!(task.id.spectrum, root.spectrum);
        assert_eq!(tracker.handle_inventory(AUDIT, peer(3), holding(&root.half(true), 1)), [root.half(true)]);
    }

    #[test]
    fn a_stolen_task_outlives_its_victim() {
        let (mut tracker, root) = started();
        tracker.handle_departure(START, peer(1));
        tracker.handle_inventory(HEARTBEAT, peer(2), holding(&root, 1));
        tracker.handle_inventory(HEARTBEAT, peer(1), holding(&root, 0));
        tracker.handle_departure(HEARTBEAT, peer(1));
        assert_eq!(tracker.poll_grants(HEARTBEAT + LOCATE, &[peer(2)]), []);
    }

    #[test]
    fn updates_in_any_order_and_repeated_leave_nothing_to_restore() {
        for seed in 0..200 {
            let (mut tracker, root) = started();
            let upper = root.half(true);
            let mut updates = vec![split(&root), split(&upper), Update::Closed(root.half(false))];
            updates.push(Update::Closed(upper.half(false)));
            updates.extend(updates.clone());
            fastrand::Rng::with_seed(seed).shuffle(&mut updates);
            updates.into_iter().for_each(|update| tracker.handle_update(START, peer(1), update));
            assert!(!tracker.is_done());
            assert_eq!(tracker.records.keys().collect::<Vec<_>>(), [&upper.half(true)]);
            tracker.handle_update(START, peer(1), Update::Closed(upper.half(true)));
            assert!(tracker.is_done());
            assert_eq!(tracker.poll_grants(AUDIT, &[peer(1)]), []);
        }
    }

    #[test]
    fn a_released_task_is_granted_again_at_once_and_earns_no_credit() {
        let (mut tracker, root) = started();
        tracker.handle_update(START, peer(1), Update::Released(root.clone()));
        tracker.handle_inventory(START, peer(1), holding(&root, 0));
        assert_eq!(tracker.poll_grants(START, &[peer(2)]).len(), 1);
        assert_eq!(tracker.closed_share(), 0.0);
    }
}
