//! A job's object spaces, after Objective Linda and Pfeifer's JOLTS.
//!
//! Only commits change a space, and replaying them in order gives every object the same id again.
//! A take that is not committed yet is a lock: other takers pass the object over, and readers still see it.

mod condition;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use bytes::Bytes;

use self::condition::Condition;
pub use self::condition::ConditionError;
use crate::tally::AttemptId;

pub const MAX_OBJECT_BYTES: usize = 1 << 20;
/// For all of a job's spaces together.
pub const MAX_BYTES: usize = 256 << 20;
/// The most that one operation returns.
pub const MAX_REPLY_BYTES: usize = 3 << 20;
/// What an object costs beside its fields, and a field beside its content.
const OVERHEAD: (usize, usize) = (128, 32);
/// The comparisons of one search. The hub does nothing else meanwhile.
const MAX_STEPS: usize = 2_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectId(pub u64);

/// It matches objects with as many fields, if they meet its condition.
pub struct Template {
    /// `None` matches any value.
    fields: Vec<Option<Bytes>>,
    condition: Option<Condition>,
}

impl Template {
    /// An empty condition always holds.
    pub fn new(fields: Vec<Option<Bytes>>, condition: &str) -> Result<Self, ConditionError> {
        let condition =
            (!condition.is_empty()).then(|| Condition::parse(condition, fields.len())).transpose()?;
        Ok(Self { fields, condition })
    }

    fn matches(&self, fields: &[Bytes], steps: &mut usize) -> bool {
        self.fields.iter().zip(fields).all(|(wanted, field)| wanted.as_ref().is_none_or(|it| it == field))
            && self.condition.as_ref().is_none_or(|condition| condition.holds(fields, steps))
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the limit of one search is {MAX_STEPS} comparisons: give the first field, or how it starts")]
pub struct TooCostly;

pub fn cost(space: &str, fields: &[Bytes]) -> usize {
    OVERHEAD.0 + space.len() + fields.iter().map(|field| OVERHEAD.1 + field.len()).sum::<usize>()
}

/// The space, the number of fields, and the first field, which nearly every template gives.
type IndexKey = (String, usize, Bytes);

#[derive(Debug, Default)]
pub struct Spaces {
    objects: BTreeMap<ObjectId, (String, Vec<Bytes>)>,
    index: BTreeMap<(IndexKey, ObjectId), Option<AttemptId>>,
    puts: u64,
    bytes: usize,
}

fn index_key(space: &str, fields: &[Bytes]) -> IndexKey {
    (space.into(), fields.len(), fields.first().cloned().unwrap_or_default())
}

impl Spaces {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn put(&mut self, space: &str, fields: &[Bytes]) {
        // Copies, since a slice would keep the whole buffer that it came in.
        let fields: Vec<_> = fields.iter().map(|field| Bytes::copy_from_slice(field)).collect();
        self.puts += 1;
        self.bytes += cost(space, &fields);
        self.index.insert((index_key(space, &fields), ObjectId(self.puts)), None);
        self.objects.insert(ObjectId(self.puts), (space.into(), fields));
    }

    pub fn remove(&mut self, id: ObjectId) {
        if let Some((space, fields)) = self.objects.remove(&id) {
            self.bytes -= cost(&space, &fields);
            self.index.remove(&(index_key(&space, &fields), id));
        }
    }

    /// With `None`, frees the object.
    pub fn lock(&mut self, id: ObjectId, taker: Option<AttemptId>) {
        if let Some((space, fields)) = self.objects.get(&id) {
            self.index.insert((index_key(space, fields), id), taker);
        }
    }

    /// What an attempt can read, or take. Among objects with the same first field, the oldest come first.
    pub fn find<'a>(
        &'a self,
        space: &'a str,
        template: &'a Template,
        attempt: AttemptId,
        taking: bool,
    ) -> impl Iterator<Item = Result<(ObjectId, &'a [Bytes]), TooCostly>> {
        let (first, length) = (template.fields.first().cloned().flatten(), template.fields.len());
        let start = first
            .clone()
            .or_else(|| Some(template.condition.as_ref()?.start_of_first_field()))
            .unwrap_or_default();
        let from = ((space.to_owned(), length, start.clone()), ObjectId(0));
        let near = self.index.range(from..).take_while(move |(((name, count, field), _), _)| {
            name == space
                && *count == length
                && if first.is_some() { *field == start } else { field.starts_with(&start) }
        });
        let open = near.filter(move |(_, taker)| taker.is_none_or(|taker| !taking && taker != attempt));
        let mut steps = 0;
        open.filter_map(move |((_, id), _)| {
            let fields = &self.objects[id].1[..];
            if steps > MAX_STEPS {
                Some(Err(TooCostly))
            } else {
                template.matches(fields, &mut steps).then_some(Ok((*id, fields)))
            }
        })
    }
}
