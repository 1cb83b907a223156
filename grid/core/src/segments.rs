//! Finding network segments: sets of peers that can all dial each other.
//!
//! A new peer is a segment of its own. The hub has a peer of it and a peer of another segment dial each
//! other, and merges the two if both get through. The likeliest partners come first, so a desktop finds
//! its office with one probe. Later probes, at growing intervals, notice when the network changes.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crate::{Moment, PeerKey};

const PROBES_AT_ONCE: usize = 64;
/// After this many failures, a segment looks for others only now and then.
const EAGER_FAILURES: u32 = 8;
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(120);
/// Longer than a peer takes to give a dial up.
const PROBE_TIMEOUT: Duration = Duration::from_secs(12);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Segment(pub u64);

struct Component {
    members: BTreeSet<PeerKey>,
    /// Segments with the same hint are tried first.
    hint: u64,
    apart: BTreeSet<Segment>,
    failures: u32,
    pause: Duration,
    /// When it probes next, and whether that follows a pause. `None` while its probe is out.
    due: Option<(Moment, bool)>,
}

struct Probe {
    owner: Segment,
    ends: [PeerKey; 2],
    /// Whether each end has reached the other. `None` until it has said.
    reached: [Option<bool>; 2],
    until: Moment,
}

pub struct Segments {
    rng: fastrand::Rng,
    serial: u64,
    peers: BTreeMap<PeerKey, Segment>,
    components: BTreeMap<Segment, Component>,
    probes: Vec<Probe>,
    moved: BTreeSet<PeerKey>,
}

impl Segments {
    pub fn new(seed: u64) -> Self {
        Self {
            rng: fastrand::Rng::with_seed(seed),
            serial: 0,
            peers: BTreeMap::new(),
            components: BTreeMap::new(),
            probes: Vec::new(),
            moved: BTreeSet::new(),
        }
    }

    /// `hint` stands for the peer's subnet. A peer that takes no calls has none, and is never probed.
    pub fn handle_join(&mut self, key: PeerKey, hint: Option<u64>) -> Segment {
        self.serial += 1;
        let segment = Segment(self.serial);
        self.peers.insert(key, segment);
        if let Some(hint) = hint {
            let (members, apart, due) = ([key].into(), BTreeSet::new(), Some((Moment::ZERO, false)));
            self.components
                .insert(segment, Component { members, hint, apart, failures: 0, pause: FIRST_PAUSE, due });
        }
        segment
    }

    pub fn handle_leave(&mut self, key: PeerKey) {
        let Some(segment) = self.peers.remove(&key) else { return };
        self.moved.remove(&key);
        for probe in self.probes.extract_if(.., |probe| probe.ends.contains(&key)).collect::<Vec<_>>() {
            self.resume(probe.owner);
        }
        if self
            .components
            .get_mut(&segment)
            .is_some_and(|it| it.members.remove(&key) && it.members.is_empty())
        {
            self.components.remove(&segment);
        }
    }

    /// Whether the peer is alone only because its first probes have not ended.
    pub fn is_searching(&self, key: PeerKey) -> bool {
        let component = self.peers.get(&key).and_then(|segment| self.components.get(segment));
        component.is_some_and(|it| it.members.len() == 1 && it.due.is_none_or(|(_, paused)| !paused))
    }

    pub fn handle_result(&mut self, from: PeerKey, to: PeerKey, reached: bool) {
        let is_asked = |probe: &Probe| probe.ends == [from, to] || probe.ends == [to, from];
        let Some(index) = self.probes.iter().position(is_asked) else { return };
        let probe = &mut self.probes[index];
        probe.reached[usize::from(probe.ends[1] == from)] = Some(reached);
        // A failure alone may only mean that the other end has died. Its departure then voids the probe.
        if !probe.reached.contains(&None) {
            let probe = self.probes.swap_remove(index);
            self.conclude(&probe);
        }
    }

    /// Pairs of peers that are to dial each other.
    pub fn poll_probes(&mut self, now: Moment) -> Vec<[PeerKey; 2]> {
        while let Some(index) = self.probes.iter().position(|probe| probe.until <= now) {
            let probe = self.probes.swap_remove(index);
            self.conclude(&probe);
        }
        let due = self.components.iter().filter(|(_, it)| it.due.is_some_and(|(due, _)| due <= now));
        let due: Vec<_> = due.map(|(segment, _)| *segment).take(PROBES_AT_ONCE - self.probes.len()).collect();
        due.into_iter().filter_map(|segment| self.probe(now, segment)).collect()
    }

    /// The peers whose segment has changed since the last call.
    pub fn poll_moves(&mut self) -> Vec<(PeerKey, Segment)> {
        std::mem::take(&mut self.moved).into_iter().map(|key| (key, self.peers[&key])).collect()
    }

    fn probe(&mut self, now: Moment, owner: Segment) -> Option<[PeerKey; 2]> {
        let ends = self.choose_partner(owner).and_then(|partner| {
            let first = *self.rng.choice(&self.components[&owner].members)?;
            let others = self.components[&partner].members.iter().filter(|key| **key != first);
            Some([first, **self.rng.choose_multiple(others, 1).first()?])
        });
        let component = self.components.get_mut(&owner)?;
        let Some(ends) = ends else {
            component.due = Some((now + component.pause, true));
            component.pause = LONGEST_PAUSE.min(component.pause * 2);
            return None;
        };
        component.due = None;
        self.probes.push(Probe { owner, ends, reached: [None; 2], until: now + PROBE_TIMEOUT });
        Some(ends)
    }

    /// Another segment, or the same one to check that it still holds together.
    fn choose_partner(&mut self, owner: Segment) -> Option<Segment> {
        let own = &self.components[&owner];
        let paused = own.due.is_some_and(|(_, paused)| paused);
        if !paused && own.failures >= EAGER_FAILURES {
            return None;
        }
        // A segment that is probing this one may be about to merge with it.
        let callers = self.probes.iter().filter(|probe| own.members.contains(&probe.ends[1]));
        let callers: Vec<_> = callers.map(|probe| probe.owner).collect();
        let others = self.components.iter().filter(|(id, _)| **id != owner && !callers.contains(id));
        let likeliest = (others.clone().filter(|(id, _)| !own.apart.contains(id)))
            .max_by_key(|(id, other)| (other.hint == own.hint, other.members.len(), std::cmp::Reverse(**id)));
        match likeliest {
            None if paused && own.members.len() > 1 && self.rng.bool() => Some(owner),
            None if paused => self.rng.choose_multiple(others, 1).first().map(|(id, _)| **id),
            found => found.map(|(id, _)| *id),
        }
    }

    fn conclude(&mut self, probe: &Probe) {
        self.resume(probe.owner);
        let [a, b] = probe.ends.map(|key| self.peers[&key]);
        match (a == b, probe.reached == [Some(true); 2]) {
            (true, true) => {}
            (false, true) => self.merge(a, b),
            // Either may be the one that was cut off. The other finds its way back.
            (true, false) => {
                let hint = self.components[&a].hint;
                for key in probe.ends {
                    self.handle_leave(key);
                    self.handle_join(key, Some(hint));
                    self.moved.insert(key);
                }
            }
            (false, false) => {
                for (own, other) in [(a, b), (b, a)] {
                    let known = self.components[&own].apart.iter().copied();
                    let apart = known.filter(|id| self.components.contains_key(id)).chain([other]).collect();
                    self.components.entry(own).and_modify(|component| component.apart = apart);
                }
                self.components.entry(a).and_modify(|component| component.failures += 1);
            }
        }
    }

    /// The smaller moves, so no peer moves more than a logarithmic number of times.
    fn merge(&mut self, a: Segment, b: Segment) {
        let size = |segment: Segment| (self.components[&segment].members.len(), std::cmp::Reverse(segment));
        let (from, into) = if size(a) < size(b) { (a, b) } else { (b, a) };
        let Some(gone) = self.components.remove(&from) else { return };
        self.peers.extend(gone.members.iter().map(|key| (*key, into)));
        self.moved.extend(&gone.members);
        self.components.entry(into).and_modify(|kept| {
            kept.members.extend(gone.members);
            kept.apart.extend(gone.apart);
            kept.due = kept.due.map(|_| (Moment::ZERO, false));
        });
    }

    fn resume(&mut self, owner: Segment) {
        self.components.entry(owner).and_modify(|component| component.due = Some((Moment::ZERO, false)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::peer;

    /// Answers probes for some seconds. Returns how many there were, and the sizes of the segments.
    fn run(
        segments: &mut Segments,
        seconds: std::ops::Range<u64>,
        reaches: fn(u8, u8) -> bool,
    ) -> (usize, Vec<usize>) {
        let mut count = 0;
        for tick in seconds.start * 10..seconds.end * 10 {
            for [a, b] in segments.poll_probes(Duration::from_millis(tick * 100)) {
                count += 1;
                for (a, b) in [(a, b), (b, a)] {
                    segments.handle_result(a, b, reaches(a.0.0[0], b.0.0[0]));
                }
            }
        }
        let mut sizes: Vec<_> = segments.components.values().map(|it| it.members.len()).collect();
        sizes.sort();
        (count, sizes)
    }

    #[test]
    fn offices_on_one_subnet_and_a_host_that_only_dials_out_are_told_apart_in_few_probes() {
        let mut segments = Segments::new(1);
        (0..=200).for_each(|n| _ = segments.handle_join(peer(n), Some(7)));
        let (probes, sizes) =
            run(&mut segments, 0..4, |from, to| to != 200 && (from == 200 || from % 2 == to % 2));
        assert_eq!(sizes, [1, 100, 100]);
        assert!(probes < 600, "{probes}");
        assert!(!segments.is_searching(peer(200)));
    }

    #[test]
    fn a_probe_of_a_peer_that_has_died_keeps_nobody_from_its_segment() {
        let mut segments = Segments::new(1);
        (0..4).for_each(|n| _ = segments.handle_join(peer(n), Some(7)));
        run(&mut segments, 0..1, |_, _| true);
        segments.handle_join(peer(4), Some(7));
        let [[new, dead]] = segments.poll_probes(Duration::from_secs(1))[..] else { panic!() };
        segments.handle_result(new, dead, false);
        segments.handle_leave(dead);
        assert_eq!(run(&mut segments, 1..2, |_, _| true).1, [4]);
    }

    #[test]
    fn a_firewall_that_comes_splits_a_segment_and_one_that_goes_joins_it_again() {
        let mut segments = Segments::new(1);
        (0..4).for_each(|n| _ = segments.handle_join(peer(n), Some(7)));
        assert_eq!(run(&mut segments, 0..1, |_, _| true).1, [4]);
        assert_eq!(run(&mut segments, 1..3600, |_, to| to != 3).1, [1, 3]);
        assert_eq!(run(&mut segments, 3600..3900, |_, _| true).1, [4]);
    }
}
