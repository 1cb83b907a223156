//! What a job's workers record of their work, for its check.

use std::io;

/// A peer's key.
pub type Author = [u8; 32];

type Fragment = (Author, Vec<u8>);

/// Yields the fragments that workers [reported](crate::Report::Trail), newest first.
///
/// If a worker could have heard of another's report, the other's earlier fragments are older than its own
/// later ones. A fragment may be there twice.
pub struct Trail<'a> {
    fragments: Box<dyn Iterator<Item = io::Result<Fragment>> + 'a>,
    closers: Vec<Author>,
}

impl<'a> Trail<'a> {
    pub fn new(newest_first: impl Iterator<Item = io::Result<Fragment>> + 'a, closers: Vec<Author>) -> Self {
        Self { fragments: Box::new(newest_first.fuse()), closers }
    }

    /// Peers that have closed tasks. Some may be missing.
    pub fn closers(&self) -> &[Author] {
        &self.closers
    }
}

impl Iterator for Trail<'_> {
    type Item = io::Result<Fragment>;

    fn next(&mut self) -> Option<Self::Item> {
        self.fragments.next()
    }
}
