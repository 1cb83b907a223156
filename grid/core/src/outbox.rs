//! A peer's updates on their way to the hub. Each is kept until the hub says that it is durable.

use std::collections::VecDeque;

use bytes::Bytes;

use crate::{JobId, Update};

/// The updates kept while the hub is away. Beyond them the oldest go, and their work is done again.
const KEPT: usize = 100_000;
/// The same for notes, which carry the output of tasks.
const KEPT_NOTE_BYTES: usize = 64 << 20;

#[derive(Debug)]
struct Entry {
    sequence: u64,
    job: JobId,
    update: Update,
    /// What the update's inputs may be sent as differences from.
    base: Bytes,
}

#[derive(Debug, Default)]
pub struct Outbox {
    entries: VecDeque<Entry>,
    /// How many entries the current session has been given.
    sent: usize,
    sequence: u64,
    note_bytes: usize,
    /// The last sequence number that [`Self::poll_result`] has looked at.
    copied: u64,
}

fn note_bytes(update: &Update) -> usize {
    if let Update::Note(note) | Update::Copy(note) = update { note.len() } else { 0 }
}

impl Outbox {
    pub fn push(&mut self, job: JobId, update: Update, base: Bytes) {
        while self.entries.len() == KEPT || self.note_bytes > KEPT_NOTE_BYTES {
            self.drop_oldest(1);
        }
        self.note_bytes += note_bytes(&update);
        self.sequence += 1;
        self.entries.push_back(Entry { sequence: self.sequence, job, update, base });
    }

    /// Keeps another peer's result. It is dropped if half of the room is taken, which leaves the rest for this peer's own.
    pub fn hold(&mut self, copy: Bytes) {
        if self.entries.len() < KEPT / 2 && self.note_bytes + copy.len() < KEPT_NOTE_BYTES / 2 {
            self.push(JobId::new(""), Update::Copy(copy), Bytes::new());
        }
    }

    /// The next of this peer's own results that are not durable, for its dispatchers. Each comes once.
    pub fn poll_result(&mut self) -> Option<(JobId, Update)> {
        let start = self.entries.partition_point(|entry| entry.sequence <= self.copied);
        let is_result = |entry: &&Entry| matches!(entry.update, Update::Closed { .. } | Update::Note(_));
        let found = self.entries.range(start..).find(is_result);
        self.copied = found.map_or(self.sequence, |entry| entry.sequence);
        found.map(|entry| (entry.job.clone(), entry.update.clone()))
    }

    /// A new session gets every update again, since the last hub may have lost it.
    pub fn handle_session(&mut self) {
        self.sent = 0;
    }

    pub fn handle_durable(&mut self, sequence: u64) {
        self.drop_oldest(self.entries.partition_point(|entry| entry.sequence <= sequence));
    }

    /// The hub lacks the base of this update, so it goes again, whole.
    pub fn handle_gap(&mut self, sequence: u64) {
        if let Ok(index) = self.entries.binary_search_by_key(&sequence, |entry| entry.sequence) {
            let Entry { job, update, .. } = &self.entries[index];
            self.push(job.clone(), update.clone(), Bytes::new());
        }
    }

    pub fn has_unsent(&self) -> bool {
        self.sent < self.entries.len()
    }

    /// The next update to send, with its sequence number.
    pub fn poll_update(&mut self) -> Option<(u64, JobId, Update)> {
        let Entry { sequence, job, update, base } = self.entries.get(self.sent)?;
        let mut update = update.clone();
        match &mut update {
            Update::Split { lower, upper, .. } => {
                [lower, upper].into_iter().for_each(|input| input.shrink(base))
            }
            Update::Checkpoint { input, .. } => input.shrink(base),
            _ => {}
        }
        self.sent += 1;
        Some((*sequence, job.clone(), update))
    }

    fn drop_oldest(&mut self, count: usize) {
        self.note_bytes -= self.entries.drain(..count).map(|entry| note_bytes(&entry.update)).sum::<usize>();
        self.sent = self.sent.saturating_sub(count);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Input, SpectrumId, TaskId};

    #[test]
    fn an_update_goes_as_a_difference_then_whole_after_a_gap_and_again_until_durable() {
        let (id, input) =
            (TaskId::whole(SpectrumId { epoch: 1, serial: 0 }), Bytes::from("a".repeat(40) + "b"));
        let whole = Update::Checkpoint { id, counter: 1, input: Input::Whole(input.clone()) };
        let (mut outbox, job) = (Outbox::default(), JobId::new("job"));
        outbox.push(job.clone(), whole.clone(), input.slice(..40));
        let Some((1, _, Update::Checkpoint { input: delta, .. })) = outbox.poll_update() else { panic!() };
        assert!(matches!(&delta, Input::Delta { shared: 40, tail, .. } if tail == "b"));
        assert_eq!(delta.clone().resolve(Some(&input.slice(..40))), Some(input.clone()));
        assert_eq!(delta.resolve(Some(&input)), None);

        outbox.handle_gap(1);
        outbox.handle_durable(1);
        for _session in 0..2 {
            assert_eq!(
                (outbox.poll_update(), outbox.poll_update()),
                (Some((2, job.clone(), whole.clone())), None)
            );
            outbox.handle_session();
        }
        outbox.handle_durable(2);
        assert_eq!(outbox.poll_update(), None);
    }
}
