//! A job's object spaces, after Objective Linda and Pfeifer's JOLTS.
//!
//! Only commits change a space, and replaying them in order gives every object the same id again.
//! A take that is not committed yet is a lock: other takers pass the object over, and readers still see it.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::tally::AttemptId;

pub const MAX_OBJECT_BYTES: usize = 1 << 20;
/// For all of a job's spaces together.
pub const MAX_BYTES: usize = 256 << 20;
/// The most that one operation returns.
pub const MAX_REPLY_BYTES: usize = 3 << 20;
/// What an object costs beside its fields, and a field beside its content.
const OVERHEAD: (usize, usize) = (128, 32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectId(pub u64);

/// It matches objects with as many fields. `None` matches any value.
pub type Template = [Option<Bytes>];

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
    ) -> impl Iterator<Item = (ObjectId, &'a [Bytes])> {
        let first = template.first().cloned().flatten();
        let from = ((space.to_owned(), template.len(), first.clone().unwrap_or_default()), ObjectId(0));
        let near = self.index.range(from..).take_while(move |(((name, count, field), _), _)| {
            name == space && *count == template.len() && first.as_ref().is_none_or(|first| first == field)
        });
        let open = near.filter(move |(_, taker)| taker.is_none_or(|taker| !taking && taker != attempt));
        open.map(|((_, id), _)| (*id, &self.objects[id].1[..])).filter(|(_, fields)| {
            template.iter().zip(*fields).all(|(wanted, field)| wanted.as_ref().is_none_or(|it| it == field))
        })
    }
}
