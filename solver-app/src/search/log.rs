//! The lemmas that a worker has accepted, from its own threads and from other peers.
//!
//! There is one log, and each thread has a cursor into it, so a lemma is stored once however many
//! threads there are. The log is bounded: a thread that falls far behind misses lemmas, but never
//! units, which are kept for good.

use std::{cell::Cell, collections::HashSet, rc::Rc};

const WORDS_PER_HALF: usize = 1 << 20;
const FILTER_SIZE: usize = 1 << 18;

/// Says for which formula a lemma holds: 0 for the job's own, and else the worker's number for a derived one.
pub(crate) type Tag = i32;
pub(super) const ORIGINAL: Tag = 0;

/// A slot of this worker, or the bitwise complement of the exporting worker's mark.
pub(crate) type Author = i32;

pub(super) struct Log {
    /// The older and the newer half. A record is its author, tag, size and literals.
    halves: [Vec<i32>; 2],
    /// How many words the log has forgotten.
    forgotten: usize,
    /// Records too. Their authors are never slots, since a thread that starts a new core needs its own units again.
    units: Vec<i32>,
    known_units: HashSet<(Tag, i32)>,
    /// A hash table of the keys of recent lemmas, which drops most duplicates.
    filter: Vec<u64>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Cursor {
    lemmas: usize,
    units: usize,
}

impl Log {
    pub fn new() -> Self {
        let (halves, forgotten, units, known_units) = Default::default();
        Self { halves, forgotten, units, known_units, filter: vec![0; FILTER_SIZE] }
    }

    pub fn end(&self) -> Cursor {
        Cursor {
            lemmas: self.forgotten + self.halves[0].len() + self.halves[1].len(),
            units: self.units.len(),
        }
    }

    /// Returns false if the lemma has been seen before.
    pub fn remember(&mut self, tag: Tag, lemma: &[i32], key: u64) -> bool {
        match *lemma {
            [unit] => self.known_units.insert((tag, unit)),
            _ => std::mem::replace(&mut self.filter[key as usize % FILTER_SIZE], key) != key,
        }
    }

    pub fn append(&mut self, author: Author, tag: Tag, lemma: &[i32]) {
        if self.halves[1].len() >= WORDS_PER_HALF {
            self.forgotten += self.halves[0].len();
            self.halves[0].clear();
            self.halves.swap(0, 1);
        }
        let records = if lemma.len() == 1 { &mut self.units } else { &mut self.halves[1] };
        records.extend([author, tag, lemma.len() as i32]);
        records.extend(lemma);
    }

    /// Copies what is new to the inbox.
    pub fn deliver(&self, inbox: &mut Inbox) {
        inbox.records.drain(..std::mem::take(&mut inbox.position));
        inbox.records.extend(&self.units[inbox.cursor.units..]);
        let mut skip = inbox.cursor.lemmas.saturating_sub(self.forgotten);
        for half in &self.halves {
            inbox.records.extend(half.get(skip..).unwrap_or_default());
            skip = skip.saturating_sub(half.len());
        }
        inbox.cursor = self.end();
    }
}

/// A thread's place in the log, and the records that it has fetched but not yet imported.
#[derive(Default)]
pub(crate) struct Inbox {
    pub slot: Author,
    /// The derived formula whose lemmas it takes beside those of the job's own.
    pub tag: Tag,
    /// The exchange's version at the last fetch.
    pub version: u64,
    pub cursor: Cursor,
    records: Vec<i32>,
    position: usize,
    pub own_mark: u32,
    pub exporter: Rc<Cell<u32>>,
}

impl Inbox {
    pub fn new(slot: u32) -> Self {
        Self { slot: slot as Author, ..Self::default() }
    }

    /// Gets ready for a new core, which needs all the units. With `replay` it also gets the other lemmas again.
    pub fn rewind(&mut self, tag: Tag, replay: bool) {
        let lemmas = if replay { 0 } else { self.cursor.lemmas };
        (self.tag, self.version, self.cursor) = (tag, u64::MAX, Cursor { lemmas, units: 0 });
    }

    pub fn is_empty(&self) -> bool {
        self.position == self.records.len()
    }

    pub fn next(&mut self) -> Option<&[i32]> {
        while let Some(&[author, tag, size]) = self.records[self.position..].first_chunk() {
            let start = self.position + 3;
            self.position = start + size as usize;
            if author != self.slot && (tag == ORIGINAL || tag == self.tag) {
                self.exporter.set(if author < 0 { !author as u32 } else { self.own_mark });
                return Some(&self.records[start..self.position]);
            }
        }
        None
    }
}
