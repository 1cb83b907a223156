//! What a job's workers record of their work, for its check.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
};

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
    /// The author of an empty fragment that the hub adds where the job has started over.
    pub const RESTART: Author = [0; 32];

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

/// The proof log of a job that runs in one process, in a scratch file.
pub(crate) struct LocalLog {
    file: File,
    lengths: Vec<usize>,
    has_gap: bool,
}

impl LocalLog {
    pub fn new() -> io::Result<Self> {
        Ok(Self { file: tempfile::tempfile()?, lengths: Vec::new(), has_gap: false })
    }

    pub fn push(&mut self, fragment: &[u8]) -> io::Result<()> {
        self.lengths.push(fragment.len());
        self.file.write_all(fragment).inspect_err(|_| self.has_gap = true)
    }

    /// The file shrinks as it is read.
    pub fn into_trail(mut self) -> io::Result<Trail<'static>> {
        if self.has_gap {
            return Err(io::Error::other("a part of the proof could not be stored"));
        }
        let mut end = self.file.stream_position()?;
        let read = move |length| {
            let mut fragment = vec![0; length];
            end -= length as u64;
            self.file.seek(SeekFrom::Start(end)).and_then(|_| self.file.read_exact(&mut fragment))?;
            self.file.set_len(end).map(|()| ([1; 32], fragment))
        };
        Ok(Trail::new(self.lengths.into_iter().rev().map(read), Vec::new()))
    }
}
