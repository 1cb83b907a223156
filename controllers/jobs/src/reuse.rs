//! The results of an earlier job, which a new one offers to its tasks.
//!
//! Only a worker knows all that a task reads, so the worker decides whether a result is its task's.

use std::collections::BTreeMap;

use bytes::Bytes;
use covey_core::JobId;
use covey_hub::{Hub, HubError};
use covey_proto::v1;
use futures::TryStreamExt;
use prost::Message;

/// Beyond this size of records, the remaining tasks run again.
const MAX_BYTES: usize = 256 << 20;

#[derive(Clone, Default)]
pub struct EarlierResults {
    /// Each step with its command, which has its placeholders.
    steps: Vec<(v1::Step, Vec<String>)>,
    /// By step and task.
    records: BTreeMap<(u32, u64), v1::Record>,
}

impl EarlierResults {
    /// What the hub has of the job so far.
    pub async fn read(hub: &Hub, job: &JobId) -> Result<Self, HubError> {
        let (mut found, mut unread, mut bytes) = (Self::default(), Bytes::new(), 0);
        let Ok(pages) = hub.pages(job, 0, None) else { return Ok(found) };
        let mut pages = std::pin::pin!(pages);
        while bytes < MAX_BYTES
            && let Some(page) = pages.try_next().await?
        {
            unread = [unread, page.entries].concat().into();
            while let Ok(Some(entry)) = v1::Entry::take(&mut unread) {
                bytes += found.add(entry, hub);
            }
        }
        Ok(found)
    }

    /// Returns the size of what it keeps.
    fn add(&mut self, entry: v1::Entry, hub: &Hub) -> usize {
        for step in entry.outline.into_iter().flat_map(|outline| outline.steps) {
            let command = v1::Recipe::decode(step.recipe.clone()).unwrap_or_default().command;
            self.steps.push((step, command));
        }
        let is_usable = |it: &v1::Record| {
            it.accepted
                && it.verdict() == v1::Verdict::Succeeded
                && !it.key.is_empty()
                && it.blobs().all(|blob| hub.blobs().contains(blob))
        };
        let Some(record) = entry.record.filter(is_usable) else { return 0 };
        let bytes = record.encoded_len();
        self.records.insert((record.step, record.task), v1::Record { peer: Bytes::new(), ..record });
        bytes
    }

    /// Those of the steps that had this command, could reach the same things, and needed as many runs to agree.
    pub(crate) fn offered_to(&self, step: &v1::Step, command: &[String]) -> Vec<v1::Record> {
        let reach = |step: &v1::Step| {
            let it = step.requirements.clone()?;
            Some((
                it.platforms,
                it.network,
                it.folders,
                it.gpus,
                it.image.map(|image| (image.layers, image.paths)),
            ))
        };
        let is_alike = |(earlier, its_command): &(v1::Step, Vec<String>)| {
            its_command == command && earlier.quorum >= step.quorum && reach(earlier) == reach(step)
        };
        let alike = (0..).zip(&self.steps).filter(|(_, earlier)| is_alike(earlier));
        alike
            .flat_map(|(index, _)| self.records.range((index, 0)..(index + 1, 0)))
            .map(|(_, it)| it.clone())
            .collect()
    }
}
