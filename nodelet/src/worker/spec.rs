//! What a job's worker is started from.

use bytes::Bytes;
use covey_core::{Digest, JobId};
use covey_proto::{CHUNK_BYTES, v1};

use crate::input::Input;

/// The part of a job's assignment that stays the same for as long as its generation does.
#[derive(Clone)]
pub(crate) struct WorkerSpec {
    pub job: JobId,
    pub group: String,
    pub application: String,
    pub params: Bytes,
    pub input: Input,
    /// Changes whenever the job starts over. Tasks, items and answers name it, so that older ones do not count.
    pub generation: Digest,
    /// Where the worker runs and what it may reach, if the job belongs to a flow.
    pub sandbox: Option<v1::SandboxSpec>,
    /// The most memory that the job's user allows the worker.
    pub memory_limit: Option<u64>,
}

impl WorkerSpec {
    /// Whether the worker is the one that runs a flow's steps.
    pub fn runs_step(&self) -> bool {
        [covey_proto::RUNNER, covey_proto::BATCHER].contains(&self.application.as_str())
    }

    /// Splits an answer, a derived input or a piece of the proof log into the messages that carry it to the hub.
    pub(super) fn upload_parts(&self, whole: Bytes) -> Vec<v1::AnswerPart> {
        let first = v1::AnswerPart {
            job: self.job.to_string(),
            length: whole.len() as u64,
            generation: Bytes::from_owner(self.generation.0),
            data: Bytes::new(),
        };
        let rest = whole
            .chunks(CHUNK_BYTES)
            .map(|data| v1::AnswerPart { data: whole.slice_ref(data), ..Default::default() });
        [first].into_iter().chain(rest).collect()
    }
}
