//! A stack of byte strings in a scratch file.

use std::{
    fs::File,
    io::{self, Write},
};

const BLOCK_BYTES: usize = 1 << 20;

/// Each string is followed by its length in four bytes, and lies within one block.
#[derive(Default)]
pub(super) struct Spool {
    /// A proof that fits into one block needs no file.
    file: Option<File>,
    /// Where each block of the file ends.
    ends: Vec<u64>,
    block: Vec<u8>,
    /// How much of the block is left to pop.
    length: usize,
}

fn no_room(error: io::Error) -> io::Error {
    io::Error::new(
        error.kind(),
        format!(
            "cannot keep the proof in {:?} ({error}); TMPDIR chooses another folder",
            std::env::temp_dir()
        ),
    )
}

impl Spool {
    /// It must not be called after the first pop.
    pub fn push(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.block.len() >= BLOCK_BYTES {
            let file = self.file.take().map_or_else(tempfile::tempfile, Ok).map_err(no_room)?;
            self.file.insert(file).write_all(&self.block).map_err(no_room)?;
            self.ends.push(self.ends.last().unwrap_or(&0) + self.block.len() as u64);
            self.block.clear();
        }
        self.block.extend_from_slice(bytes);
        self.block.extend((bytes.len() as u32).to_le_bytes());
        self.length = self.block.len();
        Ok(())
    }

    pub fn pop(&mut self) -> io::Result<Option<&[u8]>> {
        if self.length == 0
            && let Some((file, end)) = self.file.as_ref().zip(self.ends.pop())
        {
            let start = self.ends.last().copied().unwrap_or(0);
            self.length = (end - start) as usize;
            self.block.resize(self.length, 0);
            covey_platform::files::read_exact_at(file, &mut self.block, start)?;
            // Shrinking the file makes room on the disk for the checked proof, which grows meanwhile.
            file.set_len(start)?;
        }
        let Some((rest, length)) = self.block[..self.length].split_last_chunk() else { return Ok(None) };
        self.length = rest.len() - u32::from_le_bytes(*length) as usize;
        Ok(Some(&rest[self.length..]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_come_back_in_reverse_across_blocks() {
        let (mut spool, strings) =
            (Spool::default(), Vec::from_iter((0..9).map(|n| vec![n; usize::from(n) * 200_000])));
        strings.iter().for_each(|string| spool.push(string).unwrap());
        assert!(strings.iter().rev().all(|string| spool.pop().unwrap() == Some(string)));
        assert!(spool.pop().unwrap().is_none() && spool.file.is_some());
    }
}
