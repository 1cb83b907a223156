//! The backward pass over the proof log, which keeps only the steps that a later one needs.
//!
//! A *handle* is a small number that names a clause while it is needed. Going backwards, a clause gets one at its
//! last use, and frees it at its derivation. The spool has an entry for each kept step: varints for its handle and
//! its author, its literals, and its hints. A hint is four times a handle, plus two if this is the clause's last use,
//! or else twice the id of a formula's clause plus one. An alias entry has just two handles, and gives a clause
//! a second one.

use std::collections::hash_map::Entry;

use covey_sdk::{Author, Error, Trail};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    record::{self, Kind, Record, put, read_literals, varint},
    salvage::Choice,
    spool::Spool,
};

type Handle = u64;

pub(super) const STEP: u8 = 0;
pub(super) const ALIAS: u8 = 1;
pub(super) const DEFINITION: u8 = 2;

/// What the kept steps are to derive.
pub(super) enum Purpose {
    /// The empty clause, or the negations of cubes. The premises from this id on are assumptions.
    Whole { first_assumption: u64 },
    /// Nothing, since peers have checked their cubes against the formula with this fingerprint.
    Cubes(u64),
    /// The chosen lemmas. Flaws in the log are passed over.
    Salvage(Choice),
}

/// The negation of a refuted cube, or the empty clause. In a salvage, any lemma.
pub(super) struct Conclusion {
    pub literals: Box<[i32]>,
    pub handle: Handle,
    /// The digest of its proof, if the peer checked that proof itself.
    pub digest: Option<[u8; 32]>,
    pub is_cube: bool,
    /// That of its worker.
    pub mark: u32,
}

#[derive(Default)]
pub(super) struct Trimmed {
    pub spool: Spool,
    pub conclusions: Vec<Conclusion>,
    /// The peer of each worker.
    pub authors: Vec<Author>,
    /// The ids of the assumptions that the kept steps use.
    pub assumptions: FxHashSet<u64>,
}

#[derive(Default)]
struct Handles {
    issued: Handle,
    free: Vec<Handle>,
}

impl Handles {
    fn issue(&mut self) -> Handle {
        self.free.pop().unwrap_or_else(|| self.issue_fresh())
    }

    /// Issues a handle that no later step has, so that it still names its clause at the proof's end.
    fn issue_fresh(&mut self) -> Handle {
        self.issued += 1;
        self.issued - 1
    }
}

/// The clauses that kept steps use, and whose derivations the pass has not reached yet.
#[derive(Default)]
struct Needs {
    /// By worker and core, and then by id.
    own: FxHashMap<(u32, u64), FxHashMap<u64, Handle>>,
    /// By sorted literals, each with its exporter's mark.
    imports: FxHashMap<Box<[i32]>, (Handle, u32)>,
    handles: Handles,
}

struct Trimmer {
    kept: Trimmed,
    needs: Needs,
    purpose: Purpose,
    /// Whether the pass has gone beyond the point at which the job last started over. Only salvaged lemmas lead there.
    is_before_restart: bool,
    has_empty_clause: bool,
    /// The lemmas that a salvage has chosen.
    chosen: FxHashSet<Box<[i32]>>,
    literals: Vec<i32>,
    entry: Vec<u8>,
}

pub(super) fn trim(proof_log: &mut Trail, purpose: Purpose) -> Result<Trimmed, Error> {
    let is_salvage = matches!(purpose, Purpose::Salvage(_));
    let (kept, needs, is_before_restart, has_empty_clause, chosen, literals, entry) = Default::default();
    let mut trimmer =
        Trimmer { kept, needs, purpose, is_before_restart, has_empty_clause, chosen, literals, entry };
    let mut workers = FxHashMap::default();
    for fragment in proof_log {
        let (peer, fragment) = fragment?;
        if peer == Trail::RESTART {
            trimmer.is_before_restart = true;
        } else if !(trimmer.take_fragment(&mut workers, peer, &fragment)?
            || is_salvage
            || trimmer.is_before_restart)
        {
            return Err(Error::Blamed("a fragment of its proof is damaged".into(), Some(peer)));
        }
    }
    let Trimmer { kept, needs, .. } = trimmer;
    if is_salvage {
        return Ok(kept);
    }
    if let Some(((author, _), _)) = needs.own.iter().find(|(_, ids)| !ids.is_empty()) {
        return Err(Error::Blamed(
            "its proof uses a clause that it never derived".into(),
            Some(kept.authors[*author as usize]),
        ));
    }
    let Some((_, mark)) = needs.imports.values().next() else { return Ok(kept) };
    let mut exporters = workers.keys().filter(|(_, tag)| record::mark(*tag) == *mark).map(|(peer, _)| *peer);
    let exporter = exporters.next().filter(|_| exporters.next().is_none());
    Err(Error::Blamed("a lemma was shared without a derivation".into(), exporter))
}

impl Trimmer {
    /// Returns whether the fragment is sound in form. `workers` numbers the workers by their peers and tags.
    fn take_fragment(
        &mut self,
        workers: &mut FxHashMap<(Author, u64), u32>,
        peer: Author,
        fragment: &[u8],
    ) -> std::io::Result<bool> {
        let Some((tag, bytes)) = record::unpack(fragment) else { return Ok(false) };
        let Some(records) = Record::read_all(&bytes) else { return Ok(false) };
        let (authors, mut is_sound) = (&mut self.kept.authors, true);
        let author = *workers.entry((peer, tag)).or_insert_with(|| {
            authors.push(peer);
            authors.len() as u32 - 1
        });
        for record in records.iter().rev() {
            is_sound &= self.take((author, record::mark(tag)), record).transpose()?.is_some();
        }
        Ok(is_sound)
    }

    /// `None` if the record is damaged.
    fn take(&mut self, (author, mark): (u32, u32), record: &Record) -> Option<std::io::Result<()>> {
        let fingerprint =
            if let Purpose::Cubes(fingerprint) = self.purpose { Some(fingerprint) } else { None };
        let digest = match (record.kind, fingerprint) {
            (Kind::Checked, Some(fingerprint)) => {
                let (verdict, checksum) = record.rest.split_last_chunk()?;
                Some(*verdict.last_chunk().filter(|_| record::checksum(fingerprint, verdict) == *checksum)?)
            }
            (Kind::Checked, None) | (_, Some(_)) => return None,
            _ => None,
        };
        let own = self.needs.own.get_mut(&(author, record.core));
        let mut handles = [own.and_then(|own| own.remove(&record.id)), None, None];
        let is_private = matches!(record.kind, Kind::Private | Kind::Defined);
        if handles[0].is_none() && (is_private || record.kind == Kind::Imported) {
            return Some(Ok(()));
        }
        let tail = read_literals(record.rest, &mut self.literals)?;
        if !is_private {
            self.literals.sort_unstable();
            if record.kind == Kind::Imported {
                return Some(self.import(handles[0]?, varint(&mut &*tail)? as u32));
            }
            handles[1] = self.needs.imports.remove(&self.literals[..]).map(|(handle, _)| handle);
        }
        if !is_private && self.is_wanted(record.kind) {
            if self.literals.is_empty() {
                // Nothing after the empty clause is needed.
                let Trimmed { spool, conclusions, assumptions, .. } = &mut self.kept;
                (self.needs, *spool, *conclusions, *assumptions, handles) = Default::default();
                self.has_empty_clause = true;
            }
            let (literals, handle) = (self.literals[..].into(), self.needs.handles.issue_fresh());
            let is_cube = record.kind != Kind::Shared;
            self.kept.conclusions.push(Conclusion { literals, handle, digest, is_cube, mark });
            handles[2] = Some(handle).filter(|_| digest.is_none());
        }
        let mut handles = handles.into_iter().flatten();
        let Some(handle) = handles.next() else { return Some(Ok(())) };
        let aliased = handles.try_for_each(|other| self.alias(other, handle));
        self.encode_step(handle, author, record, tail)?;
        Some(aliased.and_then(|()| self.kept.spool.push(&self.entry)))
    }

    /// Whether the clause that was read last is one of the conclusions.
    fn is_wanted(&mut self, kind: Kind) -> bool {
        match &mut self.purpose {
            Purpose::Salvage(choice) => {
                !self.chosen.contains(&self.literals[..])
                    && choice.takes(kind, self.literals.len())
                    && self.chosen.insert(self.literals[..].into())
            }
            _ => kind != Kind::Shared && !self.has_empty_clause && !self.is_before_restart,
        }
    }

    fn import(&mut self, handle: Handle, mark: u32) -> std::io::Result<()> {
        let earlier = match self.needs.imports.entry(self.literals[..].into()) {
            Entry::Vacant(entry) => return Ok(_ = entry.insert((handle, mark))),
            // The mark of the earliest import is kept, since it names the worker that first exported the lemma.
            Entry::Occupied(mut entry) => {
                entry.get_mut().1 = mark;
                entry.get().0
            }
        };
        self.alias(handle, earlier)
    }

    fn alias(&mut self, new: Handle, old: Handle) -> std::io::Result<()> {
        self.entry.clear();
        self.entry.push(ALIAS);
        [new, old].into_iter().for_each(|handle| put(handle, &mut self.entry));
        self.needs.handles.free.push(new);
        self.kept.spool.push(&self.entry)
    }

    fn encode_step(&mut self, handle: Handle, author: u32, record: &Record, mut hints: &[u8]) -> Option<()> {
        let Self { needs: Needs { own, handles, .. }, entry, kept, purpose, .. } = self;
        let first_assumption =
            if let Purpose::Whole { first_assumption } = purpose { *first_assumption } else { u64::MAX };
        let own = own.entry((author, record.core)).or_default();
        entry.clear();
        entry.push(if record.kind == Kind::Defined { DEFINITION } else { STEP });
        [handle, author.into()].into_iter().for_each(|number| put(number, entry));
        entry.extend_from_slice(&record.rest[..record.rest.len() - hints.len()]);
        while !hints.is_empty() {
            let code = match varint(&mut hints)? {
                code if code & 1 == 1 => {
                    if code >> 1 >= first_assumption {
                        kept.assumptions.insert(code >> 1);
                    }
                    code
                }
                code => match own.entry(record.id.wrapping_sub(code >> 1)) {
                    Entry::Occupied(known) => known.get() << 2,
                    Entry::Vacant(new) => *new.insert(handles.issue()) << 2 | 2,
                },
            };
            put(code, entry);
        }
        handles.free.push(handle);
        Some(())
    }
}
