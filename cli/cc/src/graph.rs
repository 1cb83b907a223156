//! The marked calls of a running program that have not ended, and the results that it may still ask for.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use bytes::Bytes;

use crate::wire::{Call, Piece};

/// Beyond either, the program waits at its next marked call.
const MAX_CALLS: usize = 100_000;
const MAX_BYTES: usize = 1 << 30;

/// Calls count from 0, in the program's order.
pub type CallId = usize;

/// A task has printed something else than its call's outputs.
#[derive(Debug, thiserror::Error)]
#[error("its outputs have {0} bytes, and not {1}")]
pub struct WrongLength(usize, usize);

struct Unfinished {
    call: Call,
    /// How many pieces of its input are results that do not exist yet.
    lacking: usize,
    /// Whether it was started without its optional input.
    is_tentative: bool,
    is_released: bool,
    /// The input that came from the program itself.
    bytes: usize,
    readers: BTreeSet<CallId>,
}

#[derive(Default)]
pub struct CallGraph {
    calls: usize,
    unfinished: BTreeMap<CallId, Unfinished>,
    ready: BTreeSet<CallId>,
    results: BTreeMap<CallId, Bytes>,
    bytes: usize,
}

fn count_lacking(pieces: &[Piece]) -> usize {
    pieces.iter().filter(|piece| matches!(piece, Piece::Result(..))).count()
}

/// Only a program that has damaged its own memory names a range beyond a result, and its task then fails.
fn part(result: &Bytes, range: &Range<usize>) -> Bytes {
    result.get(range.clone()).map(|part| result.slice_ref(part)).unwrap_or_default()
}

impl CallGraph {
    pub fn is_full(&self) -> bool {
        self.unfinished.len() >= MAX_CALLS || self.bytes >= MAX_BYTES
    }

    pub fn is_finished(&self) -> bool {
        self.unfinished.is_empty()
    }

    pub fn site(&self, id: CallId) -> &str {
        self.unfinished.get(&id).map_or("", |it| &it.call.site)
    }

    /// `None` while the call has not ended.
    pub fn read(&self, id: CallId, range: &Range<usize>) -> Option<Bytes> {
        Some(part(self.results.get(&id)?, range))
    }

    pub fn handle_call(&mut self, mut call: Call) {
        let (id, mut bytes) = (self.calls, 0);
        for piece in call.input.iter_mut().chain(&mut call.optional) {
            match piece {
                Piece::Bytes(own) => bytes += own.len(),
                Piece::Result(source, range) => match self.unfinished.get_mut(source) {
                    Some(source) => _ = source.readers.insert(id),
                    None => *piece = Piece::Bytes(self.read(*source, range).unwrap_or_default()),
                },
            }
        }
        let lacking = count_lacking(&call.input);
        self.ready.extend((lacking == 0).then_some(id));
        self.unfinished.insert(
            id,
            Unfinished {
                call,
                lacking,
                is_tentative: false,
                is_released: false,
                bytes,
                readers: BTreeSet::new(),
            },
        );
        (self.calls, self.bytes) = (id + 1, self.bytes + bytes);
    }

    pub fn handle_release(&mut self, id: CallId) {
        self.results.remove(&id);
        self.unfinished.entry(id).and_modify(|it| it.is_released = true);
    }

    /// The earliest call that can start, with its task's input.
    pub fn poll_ready(&mut self) -> Option<(CallId, Vec<Bytes>)> {
        let id = self.ready.pop_first()?;
        let Unfinished { call, is_tentative, .. } = self.unfinished.get_mut(&id)?;
        *is_tentative = count_lacking(&call.optional) > 0;
        let pieces = call.input.iter().chain(call.optional.iter().filter(|_| !*is_tentative));
        Some((
            id,
            pieces
                .filter_map(|piece| if let Piece::Bytes(bytes) = piece { Some(bytes.clone()) } else { None })
                .collect(),
        ))
    }

    pub fn handle_result(&mut self, id: CallId, result: Bytes) -> Result<(), WrongLength> {
        let Some(ended) = self.unfinished.get_mut(&id) else { return Ok(()) };
        if result.is_empty() && std::mem::take(&mut ended.is_tentative) {
            ended.call.input.append(&mut ended.call.optional);
            ended.lacking = count_lacking(&ended.call.input);
            self.ready.extend((ended.lacking == 0).then_some(id));
            return Ok(());
        } else if result.len() != ended.call.result_bytes {
            return Err(WrongLength(result.len(), ended.call.result_bytes));
        }
        let Some(ended) = self.unfinished.remove(&id) else { return Ok(()) };
        for reader in ended.readers {
            let Some(Unfinished { call, lacking, .. }) = self.unfinished.get_mut(&reader) else { continue };
            for piece in call.input.iter_mut().chain(&mut call.optional) {
                if let Piece::Result(source, range) = piece
                    && *source == id
                {
                    *piece = Piece::Bytes(part(&result, range));
                }
            }
            if std::mem::replace(lacking, count_lacking(&call.input)) > 0 && *lacking == 0 {
                self.ready.insert(reader);
            }
        }
        self.bytes -= ended.bytes;
        self.results.extend((!ended.is_released).then_some((id, result)));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(input: &[CallId], optional: &[CallId]) -> Call {
        let pieces = |sources: &[CallId]| sources.iter().map(|source| Piece::Result(*source, 1..2)).collect();
        Call { result_bytes: 2, input: pieces(input), optional: pieces(optional), ..Call::default() }
    }

    fn ready(graph: &mut CallGraph) -> Vec<(CallId, Vec<u8>)> {
        std::iter::from_fn(|| graph.poll_ready()).map(|(id, input)| (id, input.concat())).collect()
    }

    #[test]
    fn a_call_starts_when_the_results_that_it_reads_exist() {
        let graph = &mut CallGraph::default();
        [call(&[], &[]), call(&[], &[]), call(&[1], &[]), call(&[0, 1], &[])]
            .into_iter()
            .for_each(|it| graph.handle_call(it));
        graph.handle_release(1);
        assert_eq!(ready(graph), [(0, vec![]), (1, vec![])]);
        graph.handle_result(1, "ab".into()).unwrap();
        assert_eq!((ready(graph), graph.read(1, &(0..2))), (vec![(2, "b".into())], None));
        assert!(graph.handle_result(0, "".into()).is_err());
        graph.handle_result(0, "cd".into()).unwrap();
        assert_eq!((ready(graph), graph.read(0, &(0..2))), (vec![(3, "db".into())], Some("cd".into())));
    }

    #[test]
    fn a_second_writer_waits_for_the_first_only_if_it_leaves_a_part_unwritten() {
        let graph = &mut CallGraph::default();
        [call(&[], &[]), call(&[], &[0]), call(&[], &[0])].into_iter().for_each(|it| graph.handle_call(it));
        assert_eq!(ready(graph).len(), 3);
        [(1, "xy"), (2, "")]
            .into_iter()
            .for_each(|(id, result)| graph.handle_result(id, result.into()).unwrap());
        assert_eq!(ready(graph), []);
        graph.handle_result(0, "ab".into()).unwrap();
        assert_eq!(ready(graph), [(2, "b".into())]);
    }
}
