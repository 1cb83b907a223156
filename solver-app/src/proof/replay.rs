//! The forward pass, which numbers each step, checks it, and writes it as binary LRAT.

use std::{
    collections::hash_map::Entry,
    io::{self, Write},
};

use covey_checker::{Format, Lrat, Step, Writer};
use covey_cores::{Cadical, Event, NoSharing, Outcome, Trace};
use covey_sdk::Error;
use rustc_hash::FxHashMap;

use super::{
    record::{read_literals, varint},
    trim::{ALIAS, Conclusion, DEFINITION, Trimmed},
};

pub(super) struct Replay<W> {
    checker: Lrat,
    writer: Writer<W>,
    last_id: u64,
    /// The clauses so far of the latest definition, each as its first literal and its id.
    definition: Vec<(i32, u64)>,
}

impl<W: Write> Replay<W> {
    /// `checker` must already hold the formula.
    pub fn new(checker: Lrat, output: W) -> Self {
        let writer = Writer::new(output, Format::BINARY_LRAT);
        Self { last_id: checker.assumed(), checker, writer, definition: Vec::new() }
    }

    /// Checks and writes all steps in the spool. Returns the ids of the conclusions.
    pub fn follow(&mut self, trimmed: &mut Trimmed) -> Result<Vec<u64>, Error> {
        self.walk(trimmed, false)
    }

    /// The same, but a conclusion that the formula does not imply by these steps gets the id 0.
    pub fn follow_sound(&mut self, trimmed: &mut Trimmed) -> Result<Vec<u64>, Error> {
        self.walk(trimmed, true)
    }

    fn walk(
        &mut self,
        Trimmed { spool, conclusions, authors, .. }: &mut Trimmed,
        skips_flaws: bool,
    ) -> Result<Vec<u64>, Error> {
        let id_of = |ids: &[u64], handle: u64| ids.get(handle as usize).copied().unwrap_or(0);
        // `ids` maps a handle to its clause's id. `aliases` counts the extra handles of ids that have several.
        let (mut ids, mut aliases) = (Vec::<u64>::new(), FxHashMap::<u64, u32>::default());
        let (mut literals, mut hints, mut dead) = (Vec::new(), Vec::new(), Vec::new());
        let damaged = || io::Error::other("the proof's scratch file is damaged");
        while let Some([kind, entry @ ..]) = spool.pop()? {
            let mut entry = entry;
            let (handle, other) = varint(&mut entry).zip(varint(&mut entry)).ok_or_else(damaged)?;
            ids.resize(ids.len().max(handle as usize + 1), 0);
            if *kind == ALIAS {
                ids[handle as usize] = id_of(&ids, other);
                *aliases.entry(id_of(&ids, other)).or_default() += 1;
                continue;
            }
            entry = read_literals(entry, &mut literals).ok_or_else(damaged)?;
            hints.clear();
            while let Some(code) = varint(&mut entry) {
                let id = if code & 1 == 1 { code >> 1 } else { id_of(&ids, code >> 2) };
                hints.push(id as i64);
                match (code & 3 == 2).then(|| aliases.entry(id)) {
                    None => {}
                    Some(Entry::Vacant(_)) => dead.push(id as i64),
                    Some(Entry::Occupied(more)) if *more.get() == 1 => _ = more.remove(),
                    Some(Entry::Occupied(mut more)) => *more.get_mut() -= 1,
                }
            }
            let blame = |why| Error::Blamed(format!("in its proof, {why}"), Some(authors[other as usize]));
            let added = match literals.first() {
                Some(&pivot) if *kind == DEFINITION && !skips_flaws => self.define(pivot, &literals)?,
                _ => self.add(&literals, &hints)?,
            };
            ids[handle as usize] = if skips_flaws { added.unwrap_or(0) } else { added.map_err(blame)? };
            self.forget(&dead)?;
            dead.clear();
        }
        Ok(conclusions.iter().map(|conclusion| id_of(&ids, conclusion.handle)).collect())
    }

    /// Refutes the conclusions, which have these ids. Returns false if they leave a gap.
    pub fn finish(mut self, conclusions: &[Conclusion], ids: Vec<u64>) -> io::Result<bool> {
        if let Some(at) = conclusions.iter().position(|conclusion| conclusion.literals.is_empty()) {
            // Checkers want an empty clause in the proof, even if the formula has one.
            let is_derived = ids[at] > self.checker.assumed();
            return Ok(is_derived || self.add(&[], &[ids[at] as i64])?.is_ok());
        }
        let (mut names, mut numbers, mut clauses) = (Vec::new(), FxHashMap::default(), Vec::new());
        for Conclusion { literals, .. } in conclusions {
            for literal in literals {
                let number = numbers.entry(literal.abs()).or_insert_with(|| {
                    names.push(literal.abs());
                    names.len() as i32
                });
                clauses.push(*number * literal.signum());
            }
            clauses.push(0);
        }
        let (formula, mut failure) = ((names.len() as u32, clauses), None);
        let ids = (1..).zip(ids).collect();
        let trace = Box::new(FinalTrace { replay: &mut self, names, ids, failure: &mut failure });
        let outcome = Cadical::traced(&formula, &[], Some(trace)).solve(&[], &mut NoSharing);
        failure.map_or(Ok(matches!(outcome, Outcome::Refuted(_)) && self.checker.is_refuted()), Err)
    }

    fn add(&mut self, literals: &[i32], hints: &[i64]) -> io::Result<Result<u64, covey_checker::Flaw>> {
        self.last_id += 1;
        self.writer.write(Step::Add { id: self.last_id, literals, hints })?;
        Ok(self.checker.infer(self.last_id, literals, hints).map(|()| self.last_id))
    }

    /// A RAT step. Its resolvents with the earlier clauses of its definition are always true.
    fn define(&mut self, pivot: i32, literals: &[i32]) -> io::Result<Result<u64, covey_checker::Flaw>> {
        self.last_id += 1;
        self.definition.retain(|(first, _)| first.abs() == pivot.abs());
        let opposite = self.definition.iter().filter(|(first, _)| *first == -pivot);
        let hints = Vec::from_iter(opposite.map(|(_, id)| -(*id as i64)));
        self.definition.push((pivot, self.last_id));
        self.writer.write(Step::Add { id: self.last_id, literals, hints: &hints })?;
        Ok(self.checker.add(self.last_id, literals, &hints).map(|()| self.last_id))
    }

    /// Deletes clauses. Nothing is written after the empty clause, since the proof must end with that.
    fn forget(&mut self, ids: &[i64]) -> io::Result<()> {
        ids.iter().for_each(|id| self.checker.forget(*id as u64));
        if ids.is_empty() || self.checker.is_refuted() {
            Ok(())
        } else {
            self.writer.write(Step::Forget(ids))
        }
    }
}

/// The trace of the core that refutes the conclusions.
struct FinalTrace<'a, W> {
    replay: &'a mut Replay<W>,
    /// The input's number for each of its variables, and the proof's id for each of its own.
    names: Vec<i32>,
    ids: FxHashMap<u64, u64>,
    failure: &'a mut Option<io::Error>,
}

impl<W: Write> Trace for FinalTrace<'_, W> {
    fn step(&mut self, event: Event, id: u64, literals: &[i32], hints: &[i64]) {
        if self.failure.is_some() || self.replay.checker.is_refuted() {
            return;
        }
        let literals = Vec::from_iter(
            literals.iter().map(|it| self.names[it.unsigned_abs() as usize - 1] * it.signum()),
        );
        let hints = Vec::from_iter(
            hints.iter().map(|hint| self.ids.get(&hint.unsigned_abs()).map_or(0, |id| *id as i64)),
        );
        let taken = match event {
            Event::Deleted => self.replay.forget(self.ids.remove(&id).map(|id| id as i64).as_slice()),
            _ => self.replay.add(&literals, &hints).and_then(|added| {
                let flaw =
                    |flaw| io::Error::other(format!("the last part of the proof does not hold: {flaw}"));
                Ok(_ = self.ids.insert(id, added.map_err(flaw)?))
            }),
        };
        *self.failure = taken.err();
    }
}
