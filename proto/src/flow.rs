//! What the hub, the workers and the commands all need to know of a flow's messages.

use std::time::Duration;

use bytes::Bytes;
use covey_core::{
    Digest, Ranges,
    matchmaking::{Amounts, GPUS, GpuNeeds, Needs},
};
use prost::Message;

use crate::{Malformed, digest, v1};

/// Version 2 only adds to version 1: links, the files of failed tasks, exclusions and withdrawn results.
pub const RESULT_LOG_VERSION: u32 = 2;
pub const FILES_VERSION: u32 = 1;
/// Content up to this length may be in place, which spares a blob and its sync.
pub const INLINE_BYTES: usize = 4 << 10;

/// The unfinished tasks of a streamed step, and the length of one as a `Spawn`.
pub const MAX_STREAMED_TASKS: usize = 16_384;
pub const MAX_STREAMED_TASK_BYTES: usize = 16 << 10;
/// How long a worker keeps a prefetched assignment for which no slot is free.
pub const PREFETCH_PATIENCE: Duration = Duration::from_millis(500);

impl v1::Data {
    pub fn in_place(content: impl Into<Bytes>) -> Self {
        Self { inline: content.into(), ..Self::default() }
    }

    pub fn in_blob(digest: Digest, bytes: u64) -> Self {
        Self { inline: Bytes::new(), digest: Bytes::from_owner(digest.0), bytes }
    }

    /// `None` for content in place.
    pub fn blob(&self) -> Option<Digest> {
        digest(&self.digest).ok()
    }

    pub fn length(&self) -> u64 {
        if self.blob().is_some() { self.bytes } else { self.inline.len() as u64 }
    }

    /// That of the content, wherever it is.
    pub fn fingerprint(&self) -> Digest {
        self.blob().unwrap_or_else(|| Digest::of(&self.inline))
    }
}

impl v1::File {
    pub fn has_content_of(&self, other: &Self) -> bool {
        let content = |file: &Self| (file.data.as_ref().map(v1::Data::fingerprint), file.link.clone());
        content(self) == content(other)
    }
}

impl v1::Verdict {
    pub fn is_success(self) -> bool {
        matches!(self, Self::Succeeded | Self::Stopped)
    }
}

impl v1::Record {
    pub fn blobs(&self) -> impl Iterator<Item = Digest> {
        let files = self.files.iter().flat_map(|file| &file.data);
        self.stdout.iter().chain(&self.stderr).chain(files).filter_map(v1::Data::blob)
    }

    /// What a later step needs of a result.
    pub fn into_source(self) -> Self {
        Self { step: self.step, task: self.task, files: self.files, ..Self::default() }
    }

    /// Equal for runs that agree. Standard error is left out, since it tends to hold times and names.
    pub fn fingerprint(&self) -> Digest {
        let hash = |data: &v1::Data| v1::Data::in_blob(data.fingerprint(), 0);
        let file = |file: &v1::File| v1::File { data: file.data.as_ref().map(hash), ..file.clone() };
        let essence = Self {
            exit_code: self.exit_code,
            stdout: Some(hash(&self.stdout.clone().unwrap_or_default())),
            files: self.files.iter().map(file).collect(),
            ..Self::default()
        };
        Digest::of(&essence.encode_to_vec())
    }
}

impl v1::Saving {
    pub fn blobs(&self) -> impl Iterator<Item = Digest> {
        self.files.iter().filter_map(|file| file.data.as_ref()?.blob())
    }
}

impl v1::Entry {
    /// Takes the next entry off a piece of a result log. `None` if it does not hold a whole one.
    pub fn take(log: &mut Bytes) -> Result<Option<Self>, Malformed> {
        let mut rest = log.clone();
        let Some(length) = prost::decode_length_delimiter(&mut rest).ok().filter(|it| *it <= rest.len())
        else {
            return Ok(None);
        };
        *log = rest.split_off(length);
        // From a slice, so that what is kept of the entry does not keep the whole piece.
        Self::decode(&rest[..]).map(Some).map_err(|_| Malformed("entry"))
    }
}

impl v1::TaskCall {
    /// Whether it takes effect at once, and not with a later checkpoint.
    pub fn commits(&self) -> bool {
        use v1::task_call::Body::{Checkpoint, Operation};
        matches!(&self.body, Some(Checkpoint(_) | Operation(v1::Operation { now: true, .. })))
    }

    pub fn query(&self) -> Option<&v1::Query> {
        if let Some(v1::task_call::Body::Operation(operation)) = &self.body {
            operation.query.as_ref()
        } else {
            None
        }
    }
}

impl From<v1::Requirements> for Needs {
    fn from(it: v1::Requirements) -> Self {
        let (gpus, mut counted): (GpuNeeds, _) = (it.gpus.unwrap_or_default().into(), it.counted);
        counted.extend((gpus.count > 0).then(|| (GPUS.into(), gpus.count)));
        Self {
            amounts: Amounts { cores: it.cores, memory: it.memory, disk: it.disk, counted },
            gpus,
            has_image: it.image.is_some(),
            exact: it.exact.into_iter().collect(),
            platforms: it.platforms,
            labels: it.labels,
            network: it.network,
            folders: it.folders.into_iter().map(Into::into).collect(),
            licences: it.licences,
            is_built_in: it.built_in,
            not_for_windows: it.not_for_windows,
        }
    }
}

impl From<v1::GpuNeeds> for GpuNeeds {
    fn from(v1::GpuNeeds { count, model, memory }: v1::GpuNeeds) -> Self {
        Self { count, model, memory }
    }
}

impl v1::Image {
    pub fn blobs(&self) -> impl Iterator<Item = Digest> {
        self.layers.iter().filter_map(|layer| layer.blob.as_ref()?.blob())
    }
}

impl v1::Unbegun {
    pub fn pack(ranges: impl Iterator<Item = std::ops::Range<u64>>) -> Bytes {
        Self { bounds: ranges.flat_map(|range| [range.start, range.end]).collect() }.encode_to_vec().into()
    }

    pub fn unpack(input: &[u8]) -> Result<Ranges, Malformed> {
        let Self { bounds } = Self::decode(input).map_err(|_| Malformed("ranges"))?;
        Ok(bounds.as_chunks().0.iter().map(|[start, end]| *start..*end).collect())
    }
}
