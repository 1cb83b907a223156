//! Sharing lemmas between a worker's threads, and with other peers.
//!
//! There is one log, and each thread has a cursor into it, so a lemma is stored once however many
//! threads there are. The log is bounded: a thread that falls far behind misses lemmas, but never
//! units, which are kept for good.

use std::{
    cell::Cell,
    collections::HashSet,
    rc::Rc,
    sync::{
        Mutex, MutexGuard,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use covey_cores::{Lemma, MAX_LEMMA};
use covey_sdk::{Item, Report};

use super::{counters, limit::LengthLimit, wire};

/// What a worker's threads together may share with each other, in bytes a second.
const THREAD_BUDGET: usize = 800_000;
/// What a peer should receive from all the others together, in bytes a second.
const PEER_BUDGET: usize = 400_000;
/// What a peer with no others offers to the job's bank, in bytes a second.
const BANK_BUDGET: usize = 50_000;
/// What an item costs beside its body.
const ITEM_OVERHEAD: usize = 16;
/// Lemmas over more decision levels than this seldom help another thread.
const MAX_GLUE: u32 = 6;
const WORDS_PER_HALF: usize = 1 << 20;
const FILTER_SIZE: usize = 1 << 18;

pub(super) struct Exchange {
    variables: u32,
    /// With a proof, each item ends with its worker's mark in four bytes, so that a false one can be traced.
    mark: Option<u32>,
    state: Mutex<State>,
    /// Rises with every lemma, so that threads can see without the lock that nothing is new.
    version: AtomicU64,
    longest_wanted: AtomicUsize,
    conflicts: AtomicU64,
}

#[derive(Default)]
struct State {
    /// The older and the newer half of the log. A record is its author, glue, size and literals. The author is a
    /// slot of this worker, or the bitwise complement of the exporting worker's mark.
    log: [Vec<i32>; 2],
    /// How many words the log has forgotten.
    forgotten: usize,
    /// Each unit's author, which is always the complement of a mark, and its literal.
    units: Vec<[i32; 2]>,
    known_units: HashSet<i32>,
    /// A hash table of the keys of recent lemmas, which drops most duplicates.
    filter: Vec<u64>,
    threads: usize,
    peers: usize,
    thread_limit: LengthLimit,
    peer_limit: LengthLimit,
    outgoing: Vec<Item>,
    shared: u64,
    reported_conflicts: u64,
}

/// A thread's place in the log, and the records that it has fetched but not yet imported.
#[derive(Default)]
pub(super) struct Inbox {
    slot: i32,
    version: u64,
    cursor: usize,
    units_seen: usize,
    records: Vec<i32>,
    position: usize,
    own_mark: u32,
    pub exporter: Rc<Cell<u32>>,
}

impl Inbox {
    pub fn new(slot: u32) -> Self {
        Self { slot: slot as i32, ..Self::default() }
    }

    pub fn next(&mut self) -> Option<Lemma<'_>> {
        while let Some(&[author, glue, size]) = self.records[self.position..].first_chunk() {
            let start = self.position + 3;
            self.position = start + size as usize;
            if author != self.slot {
                self.exporter.set(if author < 0 { !author as u32 } else { self.own_mark });
                return Some(Lemma { literals: &self.records[start..self.position], glue: glue as u32 });
            }
        }
        None
    }
}

impl Exchange {
    pub fn new(variables: u32, mark: Option<u32>) -> Self {
        let state = Mutex::new(State { filter: vec![0; FILTER_SIZE], ..State::default() });
        Self { variables, mark, state, version: 0.into(), longest_wanted: 0.into(), conflicts: 0.into() }
    }

    pub fn set_recipients(&self, threads: usize, peers: usize) {
        let mut state = self.lock();
        (state.threads, state.peers) = (threads, peers);
        self.longest_wanted.store(state.longest_wanted(), Relaxed);
    }

    pub fn wants(&self, size: usize, glue: u32) -> bool {
        size <= self.longest_wanted.load(Relaxed) && glue <= MAX_GLUE
    }

    pub fn publish(&self, author: &mut Inbox, lemma: Lemma) {
        let mut buffer = [0; MAX_LEMMA];
        let Some(sorted) = buffer.get_mut(..lemma.literals.len()) else { return };
        sorted.copy_from_slice(lemma.literals);
        sorted.sort_unstable_by_key(|literal| literal.unsigned_abs());
        let (lemma, key, size) = (Lemma { literals: sorted, ..lemma }, wire::key(sorted), sorted.len());

        let mut state = self.lock();
        if !state.is_new(lemma, key) {
            return;
        }
        let to_threads = state.threads > 1 && size <= state.thread_limit.length();
        let to_peers = size <= state.peer_limit.length();
        // A worker's only thread still logs its best lemmas, for threads that may start later.
        if to_threads || size == 1 || (to_peers && state.threads == 1) {
            state.append(if size == 1 { !self.mark.unwrap_or(0) as i32 } else { author.slot }, lemma);
            state.thread_limit.spend(size * size_of::<i32>());
            // An author that was up to date need not fetch its own lemma.
            if self.version.fetch_add(1, Relaxed) == author.version {
                author.version += 1;
                (author.cursor, author.units_seen) = (state.end(), state.units.len());
            }
        }
        if to_peers {
            let mut item = wire::encode_lemma(lemma, key);
            item.body.extend(self.mark.into_iter().flat_map(u32::to_le_bytes));
            state.peer_limit.spend(item.body.len() + ITEM_OVERHEAD);
            state.outgoing.push(item);
        }
        state.shared += u64::from(to_threads || (to_peers && state.peers > 0));
    }

    /// Takes lemmas from other peers.
    pub fn receive(&self, items: &[Item]) {
        let (mut state, mut buffer) = (self.lock(), Vec::new());
        for item in items {
            let marked = item.body.split_last_chunk().filter(|_| self.mark.is_some());
            let (body, mark) =
                marked.map_or((&item.body[..], 0), |(body, mark)| (body, i32::from_le_bytes(*mark)));
            if let Some(lemma) = wire::decode_lemma(body, item.key, self.variables, &mut buffer)
                && state.is_new(lemma, item.key)
            {
                state.append(!(mark & i32::MAX), lemma);
            }
        }
        self.version.fetch_add(1, Relaxed);
    }

    /// Copies what is new into the inbox. Returns whether the inbox holds anything.
    pub fn fetch(&self, inbox: &mut Inbox) -> bool {
        if self.version.load(Relaxed) != inbox.version {
            inbox.records.drain(..std::mem::take(&mut inbox.position));
            let state = self.lock();
            inbox.own_mark = self.mark.unwrap_or(0);
            inbox.records.extend(
                state.units[inbox.units_seen..].iter().flat_map(|&[author, unit]| [author, 0, 1, unit]),
            );
            let mut skip = inbox.cursor.saturating_sub(state.forgotten);
            for half in &state.log {
                inbox.records.extend(half.get(skip..).unwrap_or_default());
                skip = skip.saturating_sub(half.len());
            }
            (inbox.cursor, inbox.units_seen) = (state.end(), state.units.len());
            inbox.version = self.version.load(Relaxed);
        }
        inbox.position < inbox.records.len()
    }

    pub fn count_conflicts(&self, conflicts: u64) {
        self.conflicts.fetch_add(conflicts, Relaxed);
    }

    pub fn conflicts(&self) -> u64 {
        self.conflicts.load(Relaxed)
    }

    /// Ends a round of the given length.
    pub fn adapt(&self, round: Duration) {
        let share = |per_second: usize| per_second * round.as_millis() as usize / 1000;
        let mut state = self.lock();
        let outward = PEER_BUDGET.checked_div(state.peers).unwrap_or(BANK_BUDGET);
        state.thread_limit.adapt(share(THREAD_BUDGET));
        state.peer_limit.adapt(share(outward));
        self.longest_wanted.store(state.longest_wanted(), Relaxed);
    }

    /// Takes the lemmas for other peers and the bank, and the counts since the last call.
    pub fn drain(&self) -> Vec<Report> {
        let mut state = self.lock();
        let conflicts = self.conflicts();
        let counts = [
            (counters::CONFLICTS, conflicts - std::mem::replace(&mut state.reported_conflicts, conflicts)),
            (counters::LEMMAS_SHARED, std::mem::take(&mut state.shared)),
        ];
        let counts = counts.into_iter().filter(|(_, amount)| *amount > 0);
        let items = Some(std::mem::take(&mut state.outgoing)).filter(|items| !items.is_empty());
        items
            .map(Report::Items)
            .into_iter()
            .chain(counts.map(|(name, amount)| Report::Count(name, amount)))
            .collect()
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic ends the worker")
    }
}

impl State {
    fn longest_wanted(&self) -> usize {
        let for_threads = if self.threads > 1 { self.thread_limit.length() } else { 0 };
        for_threads.max(self.peer_limit.length())
    }

    fn end(&self) -> usize {
        self.forgotten + self.log[0].len() + self.log[1].len()
    }

    fn is_new(&mut self, lemma: Lemma, key: u64) -> bool {
        match *lemma.literals {
            [unit] => self.known_units.insert(unit),
            _ => std::mem::replace(&mut self.filter[key as usize % FILTER_SIZE], key) != key,
        }
    }

    fn append(&mut self, author: i32, lemma: Lemma) {
        if let [unit] = *lemma.literals {
            return self.units.push([author, unit]);
        }
        if self.log[1].len() >= WORDS_PER_HALF {
            self.forgotten += self.log[0].len();
            self.log[0].clear();
            self.log.swap(0, 1);
        }
        self.log[1].extend([author, lemma.glue as i32, lemma.literals.len() as i32]);
        self.log[1].extend(lemma.literals);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exchange() -> (Exchange, Inbox, Inbox) {
        let exchange = Exchange::new(1 << 20, Some(7));
        exchange.set_recipients(2, 1);
        (exchange, Inbox::new(0), Inbox::new(1))
    }

    fn imports(exchange: &Exchange, inbox: &mut Inbox) -> Vec<Vec<i32>> {
        exchange.fetch(inbox);
        std::iter::from_fn(|| inbox.next().map(|lemma| lemma.literals.to_vec())).collect()
    }

    #[test]
    fn a_lemma_reaches_each_other_thread_and_peer_once() {
        let (exchange, mut first, mut second) = exchange();
        exchange.publish(&mut first, Lemma { literals: &[3, -1], glue: 1 });
        exchange.publish(&mut second, Lemma { literals: &[-1, 3], glue: 1 });
        let Report::Items(items) = exchange.drain().remove(0) else { panic!() };
        assert_eq!(items.len(), 1);
        exchange.receive(&items);
        assert_eq!(imports(&exchange, &mut second), [[-1, 3]]);
        assert!(imports(&exchange, &mut first).is_empty() && imports(&exchange, &mut second).is_empty());
    }

    #[test]
    fn a_thread_far_behind_gets_every_unit_and_the_newest_lemmas() {
        let (exchange, mut first, mut second) = exchange();
        exchange.set_recipients(2, 0);
        exchange.publish(&mut first, Lemma { literals: &[-7], glue: 0 });
        for variable in 2..600_000 {
            exchange.publish(&mut first, Lemma { literals: &[1, variable], glue: 1 });
        }
        let imported = imports(&exchange, &mut second);
        assert!(imported.len() < 500_000);
        assert_eq!((&imported[0][..], &imported[imported.len() - 1][..]), (&[-7][..], &[1, 599_999][..]));
    }
}
