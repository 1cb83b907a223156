//! Flows' result logs as blobs: appending to them, reading them, and making a step's input from them.
//!
//! A log is a list of segments, which one key of the ledger names. A save adds a segment, and merges it
//! with those before it that are no larger, so that a log has few.

use std::{io, time::Duration};

use bytes::Bytes;
use covey_core::{Digest, JobId};
use covey_proto::{CHUNK_BYTES, v1};
use covey_store::Blobs;
use futures::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use prost::Message;

use super::{Driver, Store, store::cannot_store};
use crate::state::TaskKey;

const SEGMENT_BYTES: u64 = 4 << 20;
const RETRY: Duration = Duration::from_secs(1);

pub(crate) fn no_such_flow() -> io::Error {
    let why = "the hub has no such results for this job; if it lost them, submit the job again";
    io::Error::new(io::ErrorKind::NotFound, why)
}

pub(super) fn read_segments(blobs: &Blobs, segments: Vec<v1::Data>) -> BoxStream<'static, io::Result<Bytes>> {
    let blobs = blobs.clone();
    let load = move |segment: v1::Data| {
        let blobs = blobs.clone();
        async move { blobs.load(segment.fingerprint()).await }
    };
    stream::iter(segments).then(load).boxed()
}

/// The durable log from `offset` on. The last page has the live output of `task`.
pub(crate) fn pages(
    driver: &Driver,
    id: &JobId,
    mut offset: u64,
    task: Option<TaskKey>,
) -> io::Result<impl Stream<Item = io::Result<v1::Page>> + Send + use<>> {
    let found =
        driver.read(|state| state.flows.get(id).map(|flow| (flow.segments().to_vec(), flow.last_page(task))));
    let (mut segments, last) = found.ok_or_else(no_such_flow)?;
    while let Some(rest) = segments.first().and_then(|first| offset.checked_sub(first.bytes)) {
        segments.remove(0);
        offset = rest;
    }
    let edition = last.edition;
    let cut = move |mut entries: Bytes| {
        let entries = entries.split_off(entries.len().min(std::mem::take(&mut offset) as usize));
        let page = |piece| Ok(v1::Page { entries: entries.slice_ref(piece), edition, ..Default::default() });
        stream::iter(entries.chunks(CHUNK_BYTES).map(page).collect::<Vec<io::Result<_>>>())
    };
    let (segments, driver, id) = (read_segments(&driver.store.blobs, segments), driver.clone(), id.clone());
    // A slow reader may miss a segment only because it has been merged into another since.
    let handle_error = move |error: &io::Error| {
        let current = driver.read(|state| state.flows.get(&id).map(|flow| flow.segments().to_vec()));
        let is_missing = |segment: &v1::Data| !driver.store.blobs.contains(segment.fingerprint());
        if current.iter().flatten().any(is_missing) && driver.store.is_lost_for_good(error) {
            driver.update(|state| state.flows.lose(&mut state.cx, &mut state.jobs, &id, error));
        }
    };
    Ok(segments.inspect_err(handle_error).map_ok(cut).try_flatten().chain(stream::iter([Ok(last)])))
}

pub(super) async fn append(store: &Store, segments: &mut Vec<v1::Data>, entries: &[u8]) -> io::Result<()> {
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
    let (mut writer, mut earlier) = (store.blobs.writer()?, read_segments(&store.blobs, merged));
    while let Some(segment) = earlier.try_next().await? {
        writer.write(&segment).await?;
    }
    writer.write(entries).await?;
    segments.push(v1::Data::in_blob(store.finish(writer).await?, bytes));
    Ok(())
}

/// A flow that has lost a segment starts again. After any other error it is only held up.
pub(super) fn handle_storage_error(driver: &Driver, id: &JobId, error: &io::Error) {
    let is_lost = driver.store.is_lost_for_good(error);
    driver.update(|state| match state.flows.get_mut(id) {
        Some(flow) if !is_lost => flow.handle_storage_error(&mut state.cx, cannot_store(error)),
        Some(_) => state.flows.lose(&mut state.cx, &mut state.jobs, id, error),
        None => {}
    });
}

/// Tries until it has the blob and its length, or the flow is gone.
pub(super) async fn make_step_input(driver: &Driver, id: &JobId, index: usize) -> Option<(Digest, u64)> {
    loop {
        let (step, is_gated, segments) = driver.read(|state| {
            let flow = state.flows.get(id)?;
            Some((
                flow.log.steps.get(index)?.clone(),
                flow.log.tallies[index].is_gated,
                flow.segments().to_vec(),
            ))
        })?;
        match write_step_input(&driver.store, step, is_gated, segments).await {
            Ok(input) => return Some(input),
            Err(error) => handle_storage_error(driver, id, &error),
        }
        tokio::time::sleep(RETRY).await;
    }
}

/// The same log always gives the same input, so a step's workers outlast a change of leader.
async fn write_step_input(
    store: &Store,
    mut step: v1::Step,
    is_gated: bool,
    mut segments: Vec<v1::Data>,
) -> io::Result<(Digest, u64)> {
    let by_task = Vec::from_iter(step.task_sources.iter().filter(|_| is_gated).map(|it| it.step));
    step.after.retain(|earlier| !by_task.contains(earlier));
    segments.retain(|_| !step.after.is_empty());
    let (mut writer, mut segments) = (store.blobs.writer()?, read_segments(&store.blobs, segments));
    writer
        .write(&v1::StepInput { recipe: step.recipe, sources: Vec::new(), by_task }.encode_to_vec())
        .await?;
    let is_read = |it: &v1::Record| it.accepted && it.verdict().is_success() && step.after.contains(&it.step);
    while let Some(mut segment) = segments.try_next().await? {
        let mut input = v1::StepInput::default();
        while let Some(entry) = v1::Entry::take(&mut segment).map_err(io::Error::other)? {
            input.sources.extend(entry.record.filter(is_read).map(v1::Record::into_source));
        }
        // Messages that follow each other read as one.
        writer.write(&input.encode_to_vec()).await?;
    }
    let digest = store.finish(writer).await?;
    Ok((digest, store.blobs.size(digest)?))
}
