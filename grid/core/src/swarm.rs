//! The hub's choice of where each peer gets a job's input.
//!
//! Peers fetch chunks in order, and pass each on as soon as they have checked it. So the peers of a
//! segment form a pipeline in the shape of a tree, which the hub feeds with one copy. Every peer asks
//! again each second, which mends the tree around those that are slow, faulty or gone.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crate::{Moment, PeerKey, segments::Segment};

pub const CHUNK_BYTES: u64 = 1 << 20;
pub const ASK: Duration = Duration::from_secs(1);
/// How many peers one peer serves at once.
const FANOUT: usize = 2;
/// A peer moves to a source that is this many chunks ahead of it.
const LAG: u64 = 16;
/// After this many sources have failed it, a peer turns to the hub.
const FAILURES: usize = 3;
/// A segment that gets less than a chunk a second for this long gets a second feed, in case the first peer is slow.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug)]
struct Fetcher {
    segment: Segment,
    have: u64,
    /// `None` for the hub, and for a peer that has everything.
    source: Option<PeerKey>,
    failed: BTreeSet<PeerKey>,
    /// When it was last at full speed, and what it had then.
    mark: (Moment, u64),
}

#[derive(Debug, Default)]
pub struct Swarm {
    chunks: u64,
    fetchers: BTreeMap<PeerKey, Fetcher>,
}

impl Swarm {
    pub fn new(bytes: u64) -> Self {
        Self { chunks: bytes.div_ceil(CHUNK_BYTES), ..Self::default() }
    }

    pub fn handle_leave(&mut self, peer: PeerKey) {
        self.fetchers.remove(&peer);
    }

    /// The peers that have all of the blob.
    pub fn holders(&self) -> impl Iterator<Item = PeerKey> {
        self.fetchers.iter().filter(|(_, fetcher)| fetcher.have == self.chunks).map(|(peer, _)| *peer)
    }

    /// Returns the peer to fetch from, or `None` for the hub. `failed` is about the last source.
    pub fn handle_ask(
        &mut self,
        now: Moment,
        peer: PeerKey,
        segment: Segment,
        have: u64,
        failed: bool,
    ) -> Option<PeerKey> {
        let (known, have) = (self.fetchers.remove(&peer), have.min(self.chunks));
        let new = known.is_none();
        let mut own = known.unwrap_or(Fetcher {
            segment,
            have,
            source: None,
            failed: BTreeSet::new(),
            mark: (now, have),
        });
        own.failed.extend(own.source.filter(|_| failed));
        (own.segment, own.have) = (segment, have);
        if have.saturating_sub(own.mark.1) > now.saturating_sub(own.mark.0).as_secs() {
            own.mark = (now, have);
        }
        let done = have == self.chunks || own.failed.len() >= FAILURES;
        own.source = if done { None } else { self.choose(now, peer, &own, new) };
        self.fetchers.entry(peer).or_insert(own).source
    }

    fn choose(&self, now: Moment, peer: PeerKey, own: &Fetcher, new: bool) -> Option<PeerKey> {
        let local = || self.fetchers.iter().filter(|(_, other)| other.segment == own.segment);
        let mut served = BTreeMap::new();
        local()
            .filter_map(|(_, other)| other.source)
            .for_each(|source| *served.entry(source).or_insert(0) += 1);
        // How many hops a peer is from a whole copy. `None` if its chunks come by way of the asker.
        let depth = |from: &PeerKey| {
            let mut path = std::iter::successors(Some(*from), |at| self.fetchers.get(at)?.source);
            path.try_fold(0, |depth, at| (at != peer && !own.failed.contains(&at)).then_some(depth + 1))
        };
        let free = local().filter(|(key, _)| served.get(key).is_none_or(|count| *count < FANOUT));
        let usable = free.filter(|(key, _)| Some(**key) != own.source).filter_map(|(key, other)| {
            Some((other.have < self.chunks.min(own.have + LAG), depth(key)?, *key))
        });
        let (best, ahead) = usable.min().map_or((None, false), |(near, _, key)| (Some(key), !near));
        let sound = own
            .source
            .is_none_or(|source| self.fetchers.contains_key(&source) && !own.failed.contains(&source));
        let feeds = local().filter(|(_, other)| other.source.is_none() && other.have < self.chunks).count();
        match () {
            () if new || ahead || !sound => best,
            () if now >= own.mark.0 + PATIENCE && feeds < 2 => None,
            () => own.source,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::peer;

    const CHUNKS: u64 = 200;

    /// Runs a download in which each peer takes in so many chunks a second, and the `corrupt` one serves
    /// none. Returns the chunks that the hub sent, and the second at which each peer was done.
    fn run(rates: &[u64], segments: u8, corrupt: Option<u8>) -> (u64, Vec<u64>) {
        let (mut swarm, mut sent) = (Swarm::new(CHUNKS * CHUNK_BYTES), 0);
        let mut peers = vec![(0, false, 0); rates.len()];
        for second in 0..500 {
            for n in 0..rates.len() {
                let ((have, failed, done), segment) = (peers[n], Segment(n as u64 % u64::from(segments)));
                let source =
                    swarm.handle_ask(ASK * second, peer(n as u8), segment, have, failed).map(|it| it.0.0[0]);
                let failed = source.is_some() && source == corrupt;
                let offered =
                    if failed { 0 } else { source.map_or(CHUNKS, |source| peers[usize::from(source)].0) };
                let gained = offered.saturating_sub(have).min(rates[n]);
                sent += if source.is_none() { gained } else { 0 };
                peers[n] = (have + gained, failed, done + u64::from(have < CHUNKS));
            }
        }
        assert!(peers.iter().all(|(have, ..)| *have == CHUNKS));
        (sent, peers.into_iter().map(|(.., done)| done).collect())
    }

    #[test]
    fn the_hub_sends_each_segment_one_copy() {
        assert_eq!(run(&[20; 60], 3, None).0, 3 * CHUNKS);
    }

    #[test]
    fn a_corrupt_or_slow_peer_at_the_head_holds_nobody_up() {
        let (sent, done) = run(&[20; 40], 1, Some(0));
        assert!(sent <= 3 * CHUNKS && done.iter().all(|second| *second < 30), "{sent} {done:?}");
        let (sent, done) = run(&[&[1], &[20; 39][..]].concat(), 1, None);
        assert!(sent <= 2 * CHUNKS && done[1..].iter().all(|second| *second < 40), "{sent} {done:?}");
    }
}
