//! Sending the calls that are ready to the hub as tasks, and reading their results, through outages of the grid.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    convert::Infallible,
    time::Duration,
};

use anyhow::{Result, anyhow, bail, ensure};
use bytes::Bytes;
use covey_api::{GridJobStatus, JobPhase};
use covey_cc::CallId;
use covey_client::gridjob::{Feed, Observer, Outage, Reader, Source};
use covey_core::Digest;
use covey_proto::{INLINE_BYTES, v1};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::{
    sync::{Notify, mpsc},
    time::{Instant, sleep},
};

use crate::output;

const RETRY: Duration = Duration::from_millis(100);
/// With the limits below, so many tasks fit into one message.
const TASKS_AT_ONCE: usize = 200;
const UPLOADS_AT_ONCE: usize = 8;
/// A piece of input from this size on is a blob of its own, so that it is sent once however many tasks read it.
const LARGE_BYTES: usize = 32 << 10;
const MAX_LARGE_PIECES: usize = 32;
/// The most that the inputs of unfinished tasks may have in copies. Large pieces are not copied.
const MAX_COPIED_BYTES: usize = 512 << 20;
/// A wait is mentioned once it has lasted this long.
const PATIENCE: Duration = Duration::from_secs(3);

pub(super) struct Ended {
    pub call: CallId,
    pub result: Result<Bytes>,
}

/// A task's standard input in parts, each with its content.
type Input = Vec<(v1::Data, Bytes)>;

pub(super) struct Tasks {
    feed: Box<dyn Feed>,
    /// By their numbers. Each stays until its result is read, since a new leader may lack it.
    unfinished: RefCell<BTreeMap<u64, (CallId, Input, usize)>>,
    /// The sum of their last fields.
    copied_bytes: Cell<usize>,
    count: Cell<u64>,
    /// How many the hub last said that it has.
    accepted: Cell<u64>,
    has_unsent: Notify,
}

/// Also returns how many bytes it has copied.
fn pack(pieces: Vec<Bytes>) -> (Input, usize) {
    let large = pieces.iter().filter(|piece| piece.len() >= LARGE_BYTES).count();
    let is_apart = |piece: &Bytes| piece.len() >= LARGE_BYTES && large <= MAX_LARGE_PIECES;
    let (mut room, copied) =
        (2 * INLINE_BYTES, pieces.iter().filter(|piece| !is_apart(piece)).map(Bytes::len).sum());
    let part = |pieces: &[Bytes]| {
        let content = if let [only] = pieces { only.clone() } else { pieces.concat().into() };
        match room.checked_sub(content.len()) {
            Some(left) => {
                room = left;
                (v1::Data::in_place(content.clone()), content)
            }
            None => (v1::Data::in_blob(Digest::of(&content), content.len() as u64), content),
        }
    };
    (pieces.chunk_by(|one, next| !is_apart(one) && !is_apart(next)).map(part).collect(), copied)
}

/// Returns `None` after an outage, once it is time to try again.
async fn unless_out<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.is::<Outage>() => sleep(RETRY).await,
        other => return other.map(Some),
    }
    Ok(None)
}

impl Tasks {
    pub fn new(feed: Box<dyn Feed>) -> Self {
        let (unfinished, copied_bytes, count, accepted, has_unsent) = Default::default();
        Self { feed, unfinished, copied_bytes, count, accepted, has_unsent }
    }

    pub fn has_room(&self) -> bool {
        self.copied_bytes.get() < MAX_COPIED_BYTES
    }

    pub fn push(&self, call: CallId, input: Vec<Bytes>) {
        let (input, copied) = pack(input);
        self.copied_bytes.update(|bytes| bytes + copied);
        self.unfinished.borrow_mut().insert(self.count.replace(self.count.get() + 1), (call, input, copied));
        self.has_unsent.notify_one();
    }

    /// Returns only if the job cannot go on.
    pub async fn run(&self, source: Box<dyn Source>, results: mpsc::Sender<Ended>) -> anyhow::Error {
        tokio::select! {
            Err(error) = self.keep_sending() => error,
            Err(error) = self.keep_reading(Reader::new(source), results) => error,
            error = self.feed.keep_leased() => error,
        }
    }

    async fn keep_sending(&self) -> Result<Infallible> {
        loop {
            match self.accepted.get() < self.count.get() {
                true => _ = unless_out(self.send().await).await?,
                false => self.has_unsent.notified().await,
            }
        }
    }

    async fn send(&self) -> Result<()> {
        let first = self.accepted.get();
        let inputs: Vec<Input> = {
            let unfinished = self.unfinished.borrow();
            (first..).take(TASKS_AT_ONCE).map_while(|task| Some(unfinished.get(&task)?.1.clone())).collect()
        };
        let task = |input: &Input| v1::Spawn {
            stdin: input.iter().map(|(data, _)| data.clone()).collect(),
            ..Default::default()
        };
        let added = self
            .feed
            .add(v1::NewTasks { first, tasks: inputs.iter().map(task).collect(), ..Default::default() })
            .await?;
        self.accepted.set(added.total);
        let missing = inputs.into_iter().flatten().filter(|(data, _)| added.missing.contains(&data.digest));
        let missing = BTreeMap::from_iter(missing.map(|(data, content)| (data.fingerprint(), content)));
        if missing.is_empty() && added.total == first {
            // The hub has as many as it takes.
            sleep(RETRY).await;
        }
        stream::iter(missing)
            .map(Ok)
            .try_for_each_concurrent(UPLOADS_AT_ONCE, |(digest, content)| self.feed.upload(digest, content))
            .await
    }

    async fn keep_reading(&self, mut reader: Reader, results: mpsc::Sender<Ended>) -> Result<Infallible> {
        let mut waits = Waits::default();
        loop {
            let records = reader.poll(None, &mut waits, true).await?;
            if reader.is_over() {
                bail!("{}", reader.status.message);
            }
            for record in records.into_iter().filter(|record| record.accepted) {
                let Some((call, _, copied)) = self.unfinished.borrow_mut().remove(&record.task) else {
                    continue;
                };
                self.copied_bytes.update(|bytes| bytes - copied);
                let stream = if record.verdict().is_success() { &record.stdout } else { &record.stderr };
                let printed = reader.load(&stream.clone().unwrap_or_default(), &mut waits).await?;
                let result =
                    if record.verdict().is_success() { Ok(printed) } else { Err(failure(&record, &printed)) };
                ensure!(results.send(Ended { call, result }).await.is_ok(), "the program has ended");
            }
            let (asked, waiting) =
                (self.accepted.get(), v1::NewTasks { log_bytes: Some(reader.offset), ..Default::default() });
            // Until the status has the key to the results, they cannot be read, and the hub would answer at once.
            if reader.offset == 0 {
                reader.source.pause().await;
            } else if let Some(added) =
                unless_out(self.feed.add(waiting).await).await?.filter(|it| it.total < asked)
            {
                self.accepted.set(added.total);
                self.has_unsent.notify_one();
            }
        }
    }
}

fn failure(record: &v1::Record, stderr: &[u8]) -> anyhow::Error {
    let said = String::from_utf8_lossy(stderr);
    let parts = Vec::from_iter([said.trim(), &record.remark].into_iter().filter(|part| !part.is_empty()));
    match parts.is_empty() {
        true => anyhow!("{:?}, with exit code {}", record.verdict(), record.exit_code.unwrap_or_default()),
        false => anyhow!("{:.2000}", parts.join("; ")),
    }
}

/// Says why the job waits. The terminal is the program's, so there is no progress bar.
#[derive(Default)]
struct Waits {
    since: Option<Instant>,
    said: String,
}

impl Observer for Waits {
    async fn progress(&mut self, status: &GridJobStatus, _: i64) -> Result<()> {
        if status.phase == JobPhase::Running || status.succeeded == status.tasks {
            self.since = None;
            return Ok(());
        }
        self.waiting(&status.message).await
    }

    async fn waiting(&mut self, reason: &str) -> Result<()> {
        if self.since.get_or_insert_with(Instant::now).elapsed() > PATIENCE && self.said != reason {
            self.said = reason.into();
            output::note(&format!("covey: waiting: {reason}"));
        }
        Ok(())
    }
}
