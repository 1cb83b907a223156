//! A step whose tasks come from the job's creator while it runs.
//!
//! The creator numbers them, and sends each again until it has read its result. So a task that a new leader
//! lacks comes again under the same number.

use bytes::Bytes;
use covey_core::Digest;
use covey_proto::{MAX_STREAMED_TASK_BYTES, MAX_STREAMED_TASKS, v1};
use prost::Message;

use super::ResultLog;
use crate::AddError;

impl ResultLog {
    /// Adds those of the tasks that are next, up to the first that lacks a blob. They count from `first`.
    /// `has_blob` says whether the flow's namespace has one.
    pub fn add_tasks(
        &mut self,
        first: u64,
        tasks: Vec<v1::Spawn>,
        has_blob: impl Fn(Digest) -> bool,
    ) -> Result<v1::AddedTasks, AddError> {
        let name =
            self.steps.first().filter(|step| step.is_streamed).ok_or(AddError::NotStreamed)?.name.clone();
        if tasks.iter().any(|task| task.encoded_len() > MAX_STREAMED_TASK_BYTES) {
            return Err(AddError::TooLarge);
        }
        let known = self.tallies[0].total().checked_sub(first).map_or(usize::MAX, |known| known as usize);
        let (room, mut missing) = (MAX_STREAMED_TASKS.saturating_sub(self.spawns.len()), Vec::new());
        for v1::Spawn { stdin, .. } in tasks.into_iter().skip(known).take(room) {
            let is_new = |(blob, _): &(Digest, u64)| self.length_of(*blob).is_none();
            let new = Vec::from_iter(
                stdin.iter().filter_map(|data| Some((data.blob()?, data.bytes))).filter(is_new),
            );
            missing.extend(
                new.iter().filter(|(blob, _)| !has_blob(*blob)).map(|(blob, _)| Bytes::from_owner(blob.0)),
            );
            if missing.is_empty() {
                new.into_iter().for_each(|(blob, bytes)| self.add_blob(blob, bytes));
                let spawns = vec![v1::Spawn { step: name.clone(), stdin, ..Default::default() }];
                self.write(v1::Entry { spawns, ..Default::default() });
            }
        }
        Ok(v1::AddedTasks { total: self.tallies[0].total(), missing })
    }
}
