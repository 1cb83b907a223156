//! The files that a task can read: the job's own, and over them what earlier steps put out, in their order.

use std::collections::BTreeMap;

use bytes::Bytes;
use covey_proto::v1;

use crate::paths;

#[derive(Clone, Default)]
pub(crate) struct FileTree {
    files: BTreeMap<Bytes, v1::File>,
    /// The paths at which tasks of one earlier step wrote different things.
    clashes: Vec<Bytes>,
}

impl FileTree {
    pub fn new(files: Vec<v1::File>) -> Self {
        let mut tree = Self::default();
        tree.add(files);
        tree
    }

    /// Lays the results of earlier steps over the files.
    pub fn overlay<'a>(
        &mut self,
        origins: impl Iterator<Item = &'a v1::Origin>,
        mut results: Vec<v1::Record>,
    ) {
        results.sort_by_key(|record| record.task);
        for origin in origins {
            let stays =
                |path: &Bytes| !origin.replaces.iter().any(|it| paths::is_within(path, it.as_bytes()));
            self.files.retain(|path, _| stays(path));
            self.clashes.retain(stays);
            let mut written = BTreeMap::new();
            let records = results.iter_mut().filter(|record| record.step == origin.step);
            for file in records.flat_map(|record| std::mem::take(&mut record.files)) {
                let earlier = written.insert(file.path.clone(), file.clone());
                self.clashes.extend(earlier.filter(|it| !it.has_content_of(&file)).map(|it| it.path));
            }
            self.add(written.into_values().collect());
        }
        let is_link = |path: &[u8]| self.files.get(path).is_some_and(|file| !file.link.is_empty());
        let under_links = self.files.keys().filter(|path| paths::folders(path).any(is_link));
        let under_links = Vec::from_iter(under_links.cloned());
        self.clashes.extend(under_links);
    }

    /// A copy of what is at these paths, inside them, and on the way to them.
    pub fn part(&self, wanted: &[Vec<u8>]) -> Self {
        let on_the_way =
            wanted.iter().flat_map(|path| paths::folders(path)).filter_map(|path| self.files.get(path));
        let files = wanted.iter().flat_map(|path| self.under(path)).chain(on_the_way);
        let clashes =
            self.clashes.iter().filter(|clash| wanted.iter().any(|path| paths::is_within(clash, path)));
        Self {
            files: files.map(|file| (file.path.clone(), file.clone())).collect(),
            clashes: clashes.cloned().collect(),
        }
    }

    /// A faulty peer could have named any path.
    fn add(&mut self, files: Vec<v1::File>) {
        let sound = files.into_iter().filter(paths::is_sound);
        self.files.extend(sound.map(|file| (file.path.clone(), file)));
    }

    /// A task that read such a path would get one task's file, and miss the other's.
    pub fn clash_under(&self, path: &[u8]) -> Option<&Bytes> {
        self.clashes.iter().find(|clash| paths::is_within(clash, path))
    }

    pub fn under<'a>(&'a self, path: &'a [u8]) -> impl Iterator<Item = &'a v1::File> {
        let near =
            self.files.range(Bytes::copy_from_slice(path)..).take_while(|(other, _)| other.starts_with(path));
        near.map(|(_, file)| file).filter(|file| paths::is_within(&file.path, path))
    }
}
