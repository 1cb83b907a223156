//! The end of what a running task has written, for users who watch it.

use bytes::Bytes;
use covey_core::PeerKey;
use covey_proto::v1;

/// How much of each of the task's two streams is kept.
const KEPT_BYTES: usize = 64 << 10;

pub(super) struct LiveOutput {
    pub peer: PeerKey,
    pub attempt: v1::Attempt,
}

impl LiveOutput {
    pub fn new(peer: PeerKey, of: &v1::Attempt) -> Self {
        Self { peer, attempt: v1::Attempt { id: of.id, task: of.task, output: vec![Default::default(); 2] } }
    }

    /// Takes what is new on standard output and standard error.
    pub fn extend(&mut self, excerpts: Vec<v1::Excerpt>) {
        for (kept, new) in
            self.attempt.output.iter_mut().zip(excerpts).filter(|(_, new)| !new.data.is_empty())
        {
            let follows = kept.offset.checked_add(kept.data.len() as u64) == Some(new.offset);
            let (offset, data) = match follows {
                true => (kept.offset, [&kept.data[..], &new.data].concat()),
                false => (new.offset, new.data.into()),
            };
            let cut = data.len().saturating_sub(KEPT_BYTES);
            *kept = v1::Excerpt {
                offset: offset.saturating_add(cut as u64),
                data: Bytes::copy_from_slice(&data[cut..]),
            };
        }
    }
}
