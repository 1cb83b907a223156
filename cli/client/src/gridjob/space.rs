//! The objects of one space, as a job's result log gives them.

use std::collections::BTreeMap;

use bytes::Bytes;
use covey_proto::v1;

pub struct SpaceContent {
    name: String,
    /// The puts into all of the job's spaces, whose count is an object's id.
    puts: u64,
    objects: BTreeMap<u64, Vec<Bytes>>,
}

impl SpaceContent {
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), puts: 0, objects: BTreeMap::new() }
    }

    pub(super) fn apply(&mut self, entry: &v1::Entry) {
        entry.takes.iter().for_each(|id| _ = self.objects.remove(id));
        for object in &entry.puts {
            self.puts += 1;
            self.objects.extend((object.space == self.name).then(|| (self.puts, object.fields.clone())));
        }
    }

    /// The oldest first.
    pub fn objects(&self) -> impl Iterator<Item = &Vec<Bytes>> {
        self.objects.values()
    }
}
