//! Sharing lemmas between a worker's threads, and with other peers.
//!
//! A worker accepts a fixed volume of lemmas, the shortest of those that its threads and other peers offer. It
//! passes on those of its own that it accepts. All workers see about the same offers, so they settle on about the
//! same limit on length, and together keep the best lemmas of the whole job, however large that is.
//!
//! Volumes are per second of a thread's CPU time. So a worker that gets little of the processor behaves as a slow
//! machine does, and is not swamped.

use std::{
    sync::{
        Mutex, MutexGuard,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use covey_cores::{MAX_LEMMA, MAX_VARIABLES};
use covey_sdk::{Item, Report};

use super::{
    limit::LengthLimit,
    log::{Inbox, Log, ORIGINAL, Tag},
    totals::{Total, Totals},
    wire,
};

/// How much CPU time each thread has between two changes of the limits.
const ROUND: Duration = Duration::from_millis(25);
/// The literals a second that a worker accepts.
const VOLUME: usize = 300_000;
/// The literals a second that a worker with no other peers offers to the job's bank.
const BANK_VOLUME: usize = 10_000;
/// How many of the latest derived formulas lemmas from other peers may be about.
const RECENT_FORMULAS: usize = 4;

pub(crate) struct Exchange {
    variables: u32,
    /// With a proof, each item ends with its worker's mark in four bytes, so that a false one can be traced.
    mark: Option<u32>,
    state: Mutex<State>,
    /// Rises with every lemma, so that threads can see without the lock that nothing is new.
    version: AtomicU64,
    longest_wanted: AtomicUsize,
    /// The threads' CPU time in this round, in microseconds.
    work: AtomicU64,
    pub totals: Totals,
}

struct State {
    log: Log,
    /// The id of the formula that each tag stands for. That of the job's own is 0.
    ids: Vec<u64>,
    threads: usize,
    peers: usize,
    limit: LengthLimit,
    /// For what leaves a worker that has no other peers.
    bank_limit: LengthLimit,
    outgoing: Vec<Item>,
}

impl Exchange {
    pub fn new(variables: u32, mark: Option<u32>) -> Self {
        let (threads, peers, limit, bank_limit, outgoing, version, longest_wanted, work, totals) =
            Default::default();
        let state =
            Mutex::new(State { log: Log::new(), ids: vec![0], threads, peers, limit, bank_limit, outgoing });
        Self { variables, mark, state, version, longest_wanted, work, totals }
    }

    pub fn set_recipients(&self, threads: usize, peers: usize) {
        let mut state = self.lock();
        (state.threads, state.peers) = (threads, peers);
        self.longest_wanted.store(state.limit.length(), Relaxed);
    }

    pub fn job_threads(&self) -> usize {
        self.lock().job_threads()
    }

    pub fn has_peers(&self) -> bool {
        self.lock().peers > 0
    }

    /// The tag for lemmas that hold only for the derived formula with this id.
    pub fn tag(&self, id: u64) -> Tag {
        let ids = &mut self.lock().ids;
        ids.iter().position(|known| *known == id).unwrap_or_else(|| (ids.len(), ids.push(id)).0) as Tag
    }

    pub fn wants(&self, size: usize) -> bool {
        size <= self.longest_wanted.load(Relaxed)
    }

    pub fn publish(&self, author: &mut Inbox, tag: Tag, lemma: &[i32]) {
        let mut buffer = [0; MAX_LEMMA];
        let Some(sorted) = buffer.get_mut(..lemma.len()) else { return };
        sorted.copy_from_slice(lemma);
        sorted.sort_unstable_by_key(|literal| literal.unsigned_abs());
        let (lemma, size, mut state) = (&*sorted, sorted.len(), self.lock());
        let key = wire::key(state.ids[tag as usize], lemma);
        if !state.log.remember(tag, lemma, key) {
            return self.totals.add(Total::Filtered, (state.job_threads() > 1).into());
        }
        // A worker's only thread still logs its best lemmas, for threads that may start later.
        state.log.append(if size == 1 { !self.mark.unwrap_or(0) as i32 } else { author.slot }, tag, lemma);
        state.limit.spend(size);
        // An author that was up to date need not fetch its own lemma.
        if self.version.fetch_add(1, Relaxed) == author.version {
            (author.version, author.cursor) = (author.version + 1, state.log.end());
        }
        if state.peers > 0 || size <= state.bank_limit.length() {
            let mut item = wire::encode_lemma(lemma, key);
            item.body.extend(self.mark.into_iter().flat_map(u32::to_le_bytes));
            state.bank_limit.spend(size);
            state.outgoing.push(item);
        }
        self.totals.add(Total::Shared, (state.job_threads() > 1).into());
    }

    /// Takes lemmas from other peers.
    pub fn receive(&self, items: &[Item]) {
        let (mut state, mut buffer, mut filtered) = (self.lock(), Vec::new(), 0);
        // Before the first round, the lemmas come from the bank, which has only the best.
        let longest = if self.totals.get(Total::Conflicts) == 0 { MAX_LEMMA } else { state.limit.length() };
        for item in items {
            let marked = item.body.split_last_chunk().filter(|_| self.mark.is_some());
            let (body, mark) =
                marked.map_or((&item.body[..], 0), |(body, mark)| (body, i32::from_le_bytes(*mark)));
            let lemma = wire::decode_lemma(body, MAX_VARIABLES, &mut buffer);
            if let Some(lemma) = lemma.filter(|lemma| lemma.len() <= longest)
                && let Some(tag) = self.tag_of(&state.ids, lemma, item.key)
                && state.log.remember(tag, lemma, item.key)
            {
                state.log.append(!(mark & i32::MAX), tag, lemma);
                state.limit.spend(lemma.len());
            } else {
                filtered += 1;
            }
        }
        self.totals.add(Total::Filtered, filtered);
        self.version.fetch_add(1, Relaxed);
    }

    /// A lemma's key shows which formula it holds for. `None` if that is unknown, or the lemma is damaged.
    fn tag_of(&self, ids: &[u64], literals: &[i32], key: u64) -> Option<Tag> {
        let is_original = literals.iter().all(|literal| literal.unsigned_abs() <= self.variables);
        let mut tags = is_original
            .then_some(ORIGINAL)
            .into_iter()
            .chain((1..ids.len() as Tag).rev().take(RECENT_FORMULAS));
        tags.find(|tag| wire::key(ids[*tag as usize], literals) == key)
    }

    /// Copies what is new into the inbox. Returns whether the inbox holds anything.
    pub fn fetch(&self, inbox: &mut Inbox) -> bool {
        if self.version.load(Relaxed) != inbox.version {
            let state = self.lock();
            state.log.deliver(inbox);
            (inbox.own_mark, inbox.version) = (self.mark.unwrap_or(0), self.version.load(Relaxed));
        }
        !inbox.is_empty()
    }

    /// Counts a thread's CPU time, and ends the round once all threads together have had enough.
    pub fn add_work(&self, time: Duration) {
        let micros = time.as_micros() as u64;
        if self.work.fetch_add(micros, Relaxed) + micros < ROUND.as_micros() as u64 {
            return;
        }
        let mut state = self.lock();
        let round = Duration::from_micros(self.work.load(Relaxed)) / state.threads.max(1) as u32;
        if round >= ROUND {
            self.work.store(0, Relaxed);
            let volume = if state.job_threads() > 1 { VOLUME } else { BANK_VOLUME };
            state.limit.adapt(volume, round);
            state.bank_limit.adapt(BANK_VOLUME, round);
            self.longest_wanted.store(state.limit.length(), Relaxed);
        }
    }

    /// Takes the lemmas for other peers and the bank.
    pub fn drain(&self) -> Option<Report> {
        Some(std::mem::take(&mut self.lock().outgoing)).filter(|items| !items.is_empty()).map(Report::Items)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic ends the worker")
    }
}

impl State {
    /// The threads of the whole job, if other peers are like this one.
    fn job_threads(&self) -> usize {
        self.threads * (self.peers + 1)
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
        std::iter::from_fn(|| inbox.next().map(<[_]>::to_vec)).collect()
    }

    #[test]
    fn a_lemma_reaches_each_other_thread_and_peer_once() {
        let (exchange, mut first, mut second) = exchange();
        exchange.publish(&mut first, ORIGINAL, &[3, -1]);
        exchange.publish(&mut second, ORIGINAL, &[-1, 3]);
        let Some(Report::Items(items)) = exchange.drain() else { panic!() };
        assert_eq!(items.len(), 1);
        exchange.receive(&items);
        assert_eq!(imports(&exchange, &mut second), [[-1, 3]]);
        assert!(imports(&exchange, &mut first).is_empty() && imports(&exchange, &mut second).is_empty());
    }

    #[test]
    fn the_lemmas_of_a_jobs_only_thread_count_as_neither_shared_nor_filtered() {
        let (exchange, mut author, _) = exchange();
        for (threads, count) in [(1, 0), (2, 1)] {
            exchange.set_recipients(threads, 0);
            (0..2).for_each(|_| exchange.publish(&mut author, ORIGINAL, &[threads as i32, 3]));
            assert_eq!([Total::Shared, Total::Filtered].map(|total| exchange.totals.get(total)), [count; 2]);
        }
    }

    #[test]
    fn a_lemma_of_a_derived_formula_reaches_only_threads_on_that_formula() {
        let (exchange, mut author, mut other) = exchange();
        exchange.publish(&mut author, exchange.tag(5), &[1, 2]);
        exchange.publish(&mut author, exchange.tag(5), &[3]);
        assert!(imports(&exchange, &mut other).is_empty());
        let Some(Report::Items(items)) = exchange.drain() else { panic!() };
        for (id, expected) in [(5, vec![vec![3], vec![1, 2]]), (6, vec![])] {
            let (peer, mut plain, mut derived) = self::exchange();
            derived.rewind(peer.tag(id), true);
            peer.receive(&items);
            assert_eq!((imports(&peer, &mut plain), imports(&peer, &mut derived)), (vec![], expected));
        }
    }

    #[test]
    fn the_limit_follows_the_threads_work_and_not_the_clock() {
        let (exchange, ..) = exchange();
        let longest = || (1..=MAX_LEMMA).filter(|size| exchange.wants(*size)).count();
        let before = longest();
        exchange.add_work(ROUND);
        assert_eq!(longest(), before);
        exchange.add_work(ROUND);
        assert_eq!(longest(), before + 1);
    }

    #[test]
    fn a_thread_far_behind_gets_every_unit_and_the_newest_lemmas() {
        let (exchange, mut first, mut second) = exchange();
        exchange.set_recipients(2, 0);
        exchange.publish(&mut first, ORIGINAL, &[-7]);
        for variable in 2..600_000 {
            exchange.publish(&mut first, ORIGINAL, &[1, variable]);
        }
        let imported = imports(&exchange, &mut second);
        assert!(imported.len() < 500_000);
        assert_eq!((&imported[0][..], &imported[imported.len() - 1][..]), (&[-7][..], &[1, 599_999][..]));
    }
}
