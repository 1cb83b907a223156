//! Flows' books as blobs: saving them, reading them back, and making a step's input from them.
//!
//! A book is a list of segments, which one key of the ledger names. A save adds a segment, and merges it
//! with those before it that are no larger, so that a book has few.

use std::{collections::BTreeMap, io, time::Duration};

use bytes::Bytes;
use covey_core::{Digest, JobId};
use covey_proto::{CHUNK_BYTES, v1};
use futures::{FutureExt, Stream, StreamExt, TryStreamExt, stream};
use prost::Message;

use super::no_such_flow;
use crate::{
    Hub, LedgerError,
    book::{Book, TaskKey},
    state::Draft,
};

const SEGMENT_BYTES: u64 = 4 << 20;
const RETRY: Duration = Duration::from_secs(1);

impl Hub {
    /// The durable book from `offset` on. The last page has the live output of `task`.
    pub fn pages(
        &self,
        id: &JobId,
        mut offset: u64,
        task: Option<TaskKey>,
    ) -> io::Result<impl Stream<Item = io::Result<v1::Page>> + Send + use<>> {
        let (mut segments, last) = self.state().last_page(id, task).ok_or_else(no_such_flow)?;
        let read =
            segments.iter().take_while(|it| offset.checked_sub(it.bytes).map(|rest| offset = rest).is_some());
        let unread = read.count();
        let edition = last.edition;
        let cut = move |mut entries: Bytes| {
            let entries = entries.split_off(entries.len().min(std::mem::take(&mut offset) as usize));
            let page =
                |piece| Ok(v1::Page { entries: entries.slice_ref(piece), edition, ..Default::default() });
            stream::iter(entries.chunks(CHUNK_BYTES).map(page).collect::<Vec<io::Result<_>>>())
        };
        let (hub, id) = (self.clone(), id.clone());
        // A slow reader may miss a segment only because it has been merged into another since.
        let handle_error = move |error: &io::Error| {
            let current = hub.state().last_page(&id, None).unwrap_or_default().0;
            if hub.is_lost_for_good(error) && current.iter().any(|it| !hub.blobs().contains(it.fingerprint()))
            {
                hub.lose_flow(&id, error);
            }
        };
        Ok(self
            .segments(segments.split_off(unread))
            .inspect_err(handle_error)
            .map_ok(cut)
            .try_flatten()
            .chain(stream::iter([Ok(last)])))
    }

    fn segments(&self, segments: Vec<v1::Data>) -> stream::BoxStream<'static, io::Result<Bytes>> {
        let blobs = self.blobs().clone();
        let load = move |segment: v1::Data| {
            let blobs = blobs.clone();
            async move { blobs.load(segment.fingerprint()).await }
        };
        stream::iter(segments).then(load).boxed()
    }

    /// Returns once all that the books have now is durable. Callers that wait together share a save.
    pub(crate) async fn commit_flows(&self) -> Result<(), LedgerError> {
        let hub = self.clone();
        // A save that was dropped with its caller, half done, would lose entries.
        let saving = self.spawn(async move {
            while !hub.save_flows_alone().await? {
                tokio::time::sleep(RETRY).await;
            }
            Ok(())
        });
        saving
            .await
            .ok()
            .flatten()
            .unwrap_or_else(|| Err(LedgerError::Unavailable("the hub has stopped".into())))
    }

    pub(crate) async fn save_flows_alone(&self) -> Result<bool, LedgerError> {
        let _saving = self.0.saving.lock().await;
        self.save_flows(false).await
    }

    /// Returns whether all that was due is durable. The caller holds the lock on saving.
    pub(crate) async fn save_flows(&self, everything: bool) -> Result<bool, LedgerError> {
        let drafts = self.state().draft_flows(everything);
        let saved =
            futures::future::try_join_all(drafts.into_iter().map(|draft| self.save_flow(draft))).await?;
        Ok(saved.into_iter().all(|saved| saved))
    }

    async fn save_flow(&self, mut draft: Draft) -> Result<bool, LedgerError> {
        if let Err(error) = self.append(&mut draft.segments, &draft.entries).await {
            self.handle_storage_error(&draft.id, &error);
            return Ok(false);
        }
        // Queued under the lock, so that a removal's delete cannot come before this write.
        let durable =
            self.state().seal_draft(&draft).map(|saved| self.0.journal.record_flow(&draft.id, &saved));
        let Some(durable) = durable else { return Ok(true) };
        durable.await?;
        let (id, (ended, ready)) = (draft.id.clone(), self.state().confirm_draft(draft));
        ended.iter().for_each(|step| self.0.journal.forget_job(step));
        for step in ready {
            let (hub, id) = (self.clone(), id.clone());
            self.spawn(async move { hub.start_step(&id, step, Duration::ZERO).await });
        }
        Ok(true)
    }

    async fn append(&self, segments: &mut Vec<v1::Data>, entries: &[u8]) -> io::Result<()> {
        let mut bytes = entries.len() as u64;
        if bytes == 0 {
            return Ok(());
        }
        let mut merged = Vec::new();
        while let Some(last) =
            segments.pop_if(|last| last.bytes <= bytes * 2 && last.bytes + bytes <= SEGMENT_BYTES)
        {
            bytes += last.bytes;
            merged.insert(0, last);
        }
        let (mut writer, mut earlier) = (self.blobs().writer()?, self.segments(merged));
        while let Some(segment) = earlier.try_next().await? {
            writer.write(&segment).await?;
        }
        writer.write(entries).await?;
        segments.push(v1::Data::in_blob(self.finish_blob(writer).await?, bytes));
        Ok(())
    }

    pub(crate) async fn resume_flows(
        &self,
        flows: BTreeMap<JobId, v1::SavedFlow>,
        reconnect: Duration,
    ) -> Result<(), LedgerError> {
        // From S3, one after the other would make a failover as long as the list of kept jobs.
        let blobs = Vec::from_iter(flows.values().flat_map(|flow| &flow.segments).map(v1::Data::fingerprint));
        stream::iter(blobs).for_each_concurrent(32, |blob| self.blobs().fetch(blob).map(drop)).await;
        for (id, saved) in flows {
            let (mut book, mut segments) = (Book::default(), self.segments(saved.segments.clone()));
            let unreadable = || LedgerError::Unreadable(id.to_string());
            let whole = loop {
                match segments.try_next().await {
                    Ok(Some(mut segment)) => {
                        while let Some(entry) = v1::Entry::take(&mut segment).map_err(|_| unreadable())? {
                            book.replay(&entry).ok_or_else(unreadable)?;
                        }
                    }
                    end => break end,
                }
            };
            if let Err(error) = whole {
                if !crate::is_lost(&error) {
                    return Err(LedgerError::Unavailable(format!("the results of the job {id}: {error}")));
                }
                // Its record stays, since the hub may only have been started on the wrong folder.
                tracing::warn!(target: covey_store::DAMAGE, job = %id, "the job's results are missing: {error}");
                continue;
            }
            let ready = self.state().resume_flow(&id, saved, book);
            for step in ready {
                // Its peers must find it when they come back, but a full disk must not hold the hub up.
                let (hub, id) = (self.clone(), id.clone());
                let started = self.spawn(async move { hub.start_step(&id, step, reconnect).await });
                tokio::time::timeout(RETRY * 3, started).await.ok();
            }
        }
        let strays = self.state().drop_stray_steps();
        strays.iter().for_each(|step| self.0.journal.forget_job(step));
        Ok(())
    }

    /// `reconnect` is how long the peers of an earlier hub get to come back.
    pub(crate) async fn start_step(&self, id: &JobId, step: usize, reconnect: Duration) {
        loop {
            let Some((outline, segments)) = self.state().step_sources(id, step) else { return };
            let prepared = self.prepare_step(outline, segments).await;
            match prepared {
                Ok((prepared, bytes)) => {
                    return self.state().start_step(id, step, prepared, bytes, reconnect);
                }
                Err(error) => self.handle_storage_error(id, &error),
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    fn handle_storage_error(&self, id: &JobId, error: &io::Error) {
        match self.is_lost_for_good(error) {
            true => self.lose_flow(id, error),
            false => self.state().stall_flow(id, error),
        }
    }

    /// The same book always gives the same input, so a step's workers outlast a change of leader.
    async fn prepare_step(&self, step: v1::Step, mut segments: Vec<v1::Data>) -> io::Result<(Digest, u64)> {
        segments.retain(|_| !step.after.is_empty());
        let (mut writer, mut segments) = (self.blobs().writer()?, self.segments(segments));
        writer.write(&v1::StepInput { recipe: step.recipe, sources: Vec::new() }.encode_to_vec()).await?;
        while let Some(mut segment) = segments.try_next().await? {
            let mut input = v1::StepInput::default();
            while let Some(entry) = v1::Entry::take(&mut segment).map_err(io::Error::other)? {
                let read = entry
                    .record
                    .filter(|it| it.accepted && it.verdict().is_success() && step.after.contains(&it.step));
                input.sources.extend(read.map(|it| v1::Record {
                    step: it.step,
                    task: it.task,
                    files: it.files,
                    ..Default::default()
                }));
            }
            // Messages that follow each other read as one.
            writer.write(&input.encode_to_vec()).await?;
        }
        let digest = self.finish_blob(writer).await?;
        Ok((digest, self.blobs().size(digest)?))
    }
}
