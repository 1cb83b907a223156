//! Conversions. Those from the wire check everything, since the sender may be faulty.

use bytes::Bytes;
use covey_core::{
    Digest, Holding, Input, Interval, JobId, PeerKey, SpectrumId, Task, TaskId, Update,
    gossip::{Batch, Item},
    pool::Message,
};

use crate::v1::{self, peer_message::Body, update::Change};

/// Well above what a round of gossip carries.
const MAX_BATCH_BYTES: usize = 64 << 10;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed message: bad or missing {0}")]
pub struct Malformed(pub &'static str);

#[cfg(feature = "grpc")]
impl From<Malformed> for tonic::Status {
    fn from(error: Malformed) -> Self {
        Self::invalid_argument(error.to_string())
    }
}

pub fn digest(bytes: &[u8]) -> Result<Digest, Malformed> {
    bytes.try_into().map(Digest).map_err(|_| Malformed("digest"))
}

pub fn peer_key(bytes: &[u8]) -> Result<PeerKey, Malformed> {
    digest(bytes).map(PeerKey)
}

fn task_id(id: Option<v1::TaskId>) -> Result<TaskId, Malformed> {
    id.ok_or(Malformed("task id"))?.try_into()
}

impl From<TaskId> for v1::TaskId {
    fn from(id: TaskId) -> Self {
        Self { epoch: id.spectrum.epoch, serial: id.spectrum.serial, path: id.interval.path().to_vec() }
    }
}

impl TryFrom<v1::TaskId> for TaskId {
    type Error = Malformed;

    fn try_from(id: v1::TaskId) -> Result<Self, Malformed> {
        let interval = Interval::from_path(id.path).ok_or(Malformed("interval"))?;
        Ok(Self { spectrum: SpectrumId { epoch: id.epoch, serial: id.serial }, interval })
    }
}

impl From<Task> for v1::Task {
    fn from(task: Task) -> Self {
        Self { id: Some(task.id.into()), counter: task.counter, input: task.input }
    }
}

impl TryFrom<v1::Task> for Task {
    type Error = Malformed;

    fn try_from(task: v1::Task) -> Result<Self, Malformed> {
        Ok(Self { id: task_id(task.id)?, counter: task.counter, input: task.input })
    }
}

impl From<Holding> for v1::Holding {
    fn from(holding: Holding) -> Self {
        Self { id: Some(holding.id.into()), counter: holding.counter }
    }
}

impl TryFrom<v1::Holding> for Holding {
    type Error = Malformed;

    fn try_from(holding: v1::Holding) -> Result<Self, Malformed> {
        Ok(Self { id: task_id(holding.id)?, counter: holding.counter })
    }
}

impl From<Input> for v1::Input {
    fn from(input: Input) -> Self {
        match input {
            Input::Whole(tail) => Self { tail, shared: 0, base: 0 },
            Input::Delta { base, shared, tail } => Self { tail, shared: shared as u32, base },
        }
    }
}

fn input(input: Option<v1::Input>) -> Result<Input, Malformed> {
    Ok(match input.ok_or(Malformed("input"))? {
        v1::Input { tail, shared: 0, .. } => Input::Whole(tail),
        v1::Input { tail, shared, base } => Input::Delta { base, shared: shared as usize, tail },
    })
}

impl v1::Inventory {
    /// What stays true until the next inventory, which is all but the counters and the deposit.
    pub fn state(&self) -> Self {
        Self { job: self.job.clone(), held: self.held.clone(), hungry: self.hungry, ..Self::default() }
    }
}

impl v1::Update {
    pub fn new(sequence: u64, job: &JobId, update: Update) -> Self {
        let (id, change) = match update {
            Update::Note(note) => {
                return Self { sequence, job: job.to_string(), task: None, change: Some(Change::Note(note)) };
            }
            Update::Copy(copy) => {
                return Self { sequence, job: String::new(), task: None, change: Some(Change::Copy(copy)) };
            }
            Update::Split { id, lower, upper } => {
                (id, Change::Split(v1::Halves { lower: Some(lower.into()), upper: Some(upper.into()) }))
            }
            Update::Checkpoint { id, counter, input } => {
                (id, Change::Checkpoint(v1::Checkpoint { counter, input: Some(input.into()) }))
            }
            Update::Closed { id, result } => (id, Change::Closed(result)),
            Update::Crashed(id) => (id, Change::Crashed(v1::Empty {})),
            Update::Released(id) => (id, Change::Released(v1::Empty {})),
        };
        Self { sequence, job: job.to_string(), task: Some(id.into()), change: Some(change) }
    }
}

impl TryFrom<v1::Update> for Update {
    type Error = Malformed;

    fn try_from(update: v1::Update) -> Result<Self, Malformed> {
        let id = task_id(update.task);
        Ok(match update.change.ok_or(Malformed("change"))? {
            Change::Split(halves) => {
                Self::Split { id: id?, lower: input(halves.lower)?, upper: input(halves.upper)? }
            }
            Change::Checkpoint(saved) => {
                Self::Checkpoint { id: id?, counter: saved.counter, input: input(saved.input)? }
            }
            Change::Closed(result) => Self::Closed { id: id?, result },
            Change::Crashed(_) => Self::Crashed(id?),
            Change::Released(_) => Self::Released(id?),
            Change::Note(note) => Self::Note(note),
            Change::Copy(copy) => Self::Copy(copy),
        })
    }
}

impl v1::Items {
    pub fn new(generation: Digest, items: impl IntoIterator<Item = Item>) -> Self {
        Self {
            generation: Bytes::from_owner(generation.0),
            items: items.into_iter().map(Into::into).collect(),
        }
    }

    /// The items, or none if they are about another input.
    pub fn about(self, generation: Digest) -> Vec<Item> {
        if self.generation[..] == generation.0 {
            self.items.into_iter().map(Into::into).collect()
        } else {
            Vec::new()
        }
    }
}

impl From<Item> for v1::Item {
    fn from(Item { key, rank, body }: Item) -> Self {
        Self { key, rank, body }
    }
}

impl From<v1::Item> for Item {
    fn from(v1::Item { key, rank, body }: v1::Item) -> Self {
        Self { key, rank, body }
    }
}

impl From<Batch> for Body {
    fn from(batch: Batch) -> Self {
        Self::Batch(v1::Batch {
            generation: Bytes::from_owner(batch.generation.0),
            origin: Bytes::from_owner(batch.origin.0.0),
            sequence: batch.sequence,
            items: batch.items.into_iter().map(Into::into).collect(),
        })
    }
}

impl TryFrom<v1::Batch> for Batch {
    type Error = Malformed;

    fn try_from(batch: v1::Batch) -> Result<Self, Malformed> {
        if batch.items.iter().map(|item| item.body.len() + 1).sum::<usize>() > MAX_BATCH_BYTES {
            return Err(Malformed("batch"));
        }
        Ok(Self {
            generation: digest(&batch.generation)?,
            origin: peer_key(&batch.origin)?,
            sequence: batch.sequence,
            items: batch.items.into_iter().map(Into::into).collect(),
        })
    }
}

impl From<Message> for Body {
    fn from(message: Message) -> Self {
        match message {
            Message::Steal { request } => Self::Steal(request),
            Message::Give { request, task } => Self::Give(v1::Gift { request, task: Some(task.into()) }),
            Message::Refuse { request } => Self::Refuse(request),
            Message::Wake => Self::Wake(v1::Empty {}),
        }
    }
}

impl TryFrom<Body> for Message {
    type Error = Malformed;

    fn try_from(body: Body) -> Result<Self, Malformed> {
        Ok(match body {
            Body::Steal(request) => Self::Steal { request },
            Body::Give(v1::Gift { request, task }) => {
                Self::Give { request, task: task.ok_or(Malformed("task"))?.try_into()? }
            }
            Body::Refuse(request) => Self::Refuse { request },
            Body::Wake(_) => Self::Wake,
            _ => return Err(Malformed("pool message")),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gift_survives_the_wire() {
        let id = TaskId::whole(SpectrumId { epoch: 3, serial: 4 }).half(true).half(false);
        let gift = Message::Give { request: 9, task: Task { id, counter: 2, input: "cube".into() } };
        assert_eq!(Body::from(gift.clone()).try_into(), Ok(gift));
    }

    #[test]
    fn missing_and_oversized_parts_are_refused() {
        assert_eq!(Update::try_from(v1::Update::default()), Err(Malformed("change")));
        let closed = v1::Update { change: Some(Change::Closed(Default::default())), ..Default::default() };
        assert_eq!(Update::try_from(closed), Err(Malformed("task id")));
        assert_eq!(Batch::try_from(v1::Batch::default()), Err(Malformed("digest")));
        let deep = v1::TaskId { path: vec![true; Interval::MAX_DEPTH + 1], ..Default::default() };
        assert_eq!(TaskId::try_from(deep), Err(Malformed("interval")));
    }
}
