//! The backward pass over the proof log, which keeps only the steps that a later one needs.
//!
//! A *handle* is a small number that names a clause while it is needed. Going backwards, a clause gets one at its
//! last use, and frees it at its derivation. The spool has an entry for each kept step: varints for its handle and
//! its author, its literals, and its hints. A hint is four times a handle, plus two if this is the clause's last use,
//! or else twice the id of a formula's clause plus one. An alias entry has just two handles, and gives a clause
//! a second one.

use std::collections::hash_map::Entry;

use covey_sdk::{Author, Error, Trail};
use rustc_hash::FxHashMap;

use super::{
    record::{self, Kind, Record, put, read_literals, varint},
    spool::Spool,
};

type Handle = u64;

pub(super) const STEP: u8 = 0;
pub(super) const ALIAS: u8 = 1;

/// The negation of a refuted cube, or the empty clause.
pub(super) struct Conclusion {
    pub literals: Box<[i32]>,
    pub handle: Handle,
    /// The digest of its proof, if the peer checked that proof itself.
    pub digest: Option<[u8; 32]>,
}

#[derive(Default)]
pub(super) struct Trimmed {
    pub spool: Spool,
    pub conclusions: Vec<Conclusion>,
    /// The peer of each worker.
    pub authors: Vec<Author>,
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

#[derive(Default)]
struct Trimmer {
    kept: Trimmed,
    needs: Needs,
    /// The formula's fingerprint. It is set only for a proof by cubes.
    fingerprint: Option<u64>,
    has_empty_clause: bool,
    literals: Vec<i32>,
    entry: Vec<u8>,
}

pub(super) fn trim(proof_log: &mut Trail, fingerprint: Option<u64>) -> Result<Trimmed, Error> {
    let (mut trimmer, mut workers) = (Trimmer { fingerprint, ..Trimmer::default() }, FxHashMap::default());
    for fragment in proof_log {
        let (peer, fragment) = fragment?;
        let damaged = || Error::Blamed("a fragment of its proof is damaged".into(), Some(peer));
        let (tag, bytes) = record::unpack(&fragment).ok_or_else(damaged)?;
        let authors = &mut trimmer.kept.authors;
        let author = *workers.entry((peer, tag)).or_insert_with(|| {
            authors.push(peer);
            authors.len() as u32 - 1
        });
        for record in Record::read_all(&bytes).ok_or_else(damaged)?.iter().rev() {
            trimmer.take(author, record).ok_or_else(damaged)??;
        }
    }
    let Trimmer { kept, needs, .. } = trimmer;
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
    /// `None` if the record is damaged.
    fn take(&mut self, author: u32, record: &Record) -> Option<std::io::Result<()>> {
        let digest = match (record.kind, self.fingerprint) {
            (Kind::Checked, Some(fingerprint)) => {
                let (verdict, checksum) = record.rest.split_last_chunk()?;
                Some(*verdict.last_chunk().filter(|_| record::checksum(fingerprint, verdict) == *checksum)?)
            }
            (Kind::Checked, None) | (_, Some(_)) => return None,
            _ => None,
        };
        let own = self.needs.own.get_mut(&(author, record.core));
        let mut handles = [own.and_then(|own| own.remove(&record.id)), None, None];
        if handles[0].is_none() && matches!(record.kind, Kind::Private | Kind::Imported) {
            return Some(Ok(()));
        }
        let tail = read_literals(record.rest, &mut self.literals)?;
        if record.kind != Kind::Private {
            self.literals.sort_unstable();
        }
        match record.kind {
            Kind::Private => {}
            Kind::Imported => return Some(self.import(handles[0]?, varint(&mut &*tail)? as u32)),
            Kind::Shared => {
                handles[1] = self.needs.imports.remove(&self.literals[..]).map(|(handle, _)| handle)
            }
            Kind::Concluded | Kind::Checked if self.has_empty_clause => {}
            Kind::Concluded | Kind::Checked => {
                if self.literals.is_empty() {
                    // Nothing after the empty clause is needed.
                    (self.needs, self.kept.spool, self.kept.conclusions, handles) = Default::default();
                    self.has_empty_clause = true;
                }
                let handle = self.needs.handles.issue_fresh();
                self.kept.conclusions.push(Conclusion { literals: self.literals[..].into(), handle, digest });
                handles[2] = Some(handle).filter(|_| digest.is_none());
            }
        }
        let mut handles = handles.into_iter().flatten();
        let Some(handle) = handles.next() else { return Some(Ok(())) };
        let aliased = handles.try_for_each(|other| self.alias(other, handle));
        self.encode_step(handle, author, record, tail)?;
        Some(aliased.and_then(|()| self.kept.spool.push(&self.entry)))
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
        let Self { needs: Needs { own, handles, .. }, entry, .. } = self;
        let own = own.entry((author, record.core)).or_default();
        entry.clear();
        entry.push(STEP);
        [handle, author.into()].into_iter().for_each(|number| put(number, entry));
        entry.extend_from_slice(&record.rest[..record.rest.len() - hints.len()]);
        while !hints.is_empty() {
            let code = match varint(&mut hints)? {
                code if code & 1 == 1 => code,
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
