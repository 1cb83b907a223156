//! Reading a job's result log as it grows, through outages of the grid.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{Read, Seek, Write},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use covey_api::{GridJobStatus, JobPhase, JobReason};
use covey_proto::{RESULT_LOG_VERSION, v1};
use covey_tasks::sweep::Sweep;
use futures::TryStreamExt;
use prost::Message;
use tokio_util::sync::CancellationToken;

use super::{
    source::{Outage, Source},
    space::SpaceContent,
};
use crate::error::describe;

const RETRY: Duration = Duration::from_millis(500);
/// The longest wait for the last flush, which would never end on a full disk.
const LAST_SAVE: Duration = Duration::from_secs(5);

/// Is told how the job is doing while a [`Reader`] waits for it.
pub trait Observer {
    /// `results` is how many results the log has had since the job's last retry. It may be ahead of the status.
    fn progress(&mut self, status: &GridJobStatus, results: i64) -> impl Future<Output = Result<()>>;

    /// The reader waits for something that may need the user, such as the end of an outage.
    fn waiting(&mut self, reason: &str) -> impl Future<Output = Result<()>>;
}

pub struct Reader {
    pub source: Box<dyn Source>,
    pub status: GridJobStatus,
    pub steps: Vec<v1::Step>,
    /// The running attempt of the task that [`Self::poll`] was asked about.
    pub live: Option<v1::Attempt>,
    /// The peers that the hub has excluded from a step. A caller removes those that it has handled.
    pub exclusions: Vec<v1::Exclusion>,
    /// If a caller sets this before the first read, it follows that space.
    pub space: Option<SpaceContent>,
    /// The edition of the log read so far. It changes if the hub finds the log damaged and starts it anew.
    edition: u64,
    /// Whether reads are retried during an outage.
    waits: bool,
    /// How much of the log it has read.
    pub offset: u64,
    unread: Vec<u8>,
    records: Vec<v1::Record>,
    results: i64,
    sweeps: BTreeMap<u32, Sweep>,
}

impl Reader {
    pub fn new(source: Box<dyn Source>) -> Self {
        let (status, steps, live, waits, offset, unread, records, results, sweeps) = Default::default();
        Self {
            source,
            status,
            steps,
            live,
            exclusions: Vec::new(),
            space: None,
            edition: 0,
            waits,
            offset,
            unread,
            records,
            results,
            sweeps,
        }
    }

    /// Whether the job has ended. All its records have then been read, since its status says so only once they are
    /// durable, and the log is read after the status.
    pub fn is_over(&self) -> bool {
        matches!(self.status.phase, JobPhase::Succeeded | JobPhase::Failed)
    }

    /// Whether `stop` is cancelled. If it is, the next poll gets all results so far.
    pub async fn is_stopped(&self, stop: &CancellationToken) -> bool {
        let is_stopped = stop.is_cancelled();
        if is_stopped {
            self.source.flush().await;
        }
        is_stopped
    }

    /// Returns the new records. With `waits`, it waits out outages and reports the job's progress.
    pub async fn poll(
        &mut self,
        task: Option<(usize, u64)>,
        observer: &mut impl Observer,
        waits: bool,
    ) -> Result<Vec<v1::Record>> {
        self.waits = waits;
        while let Err(error) = self.read(task).await {
            self.wait_out(error, observer).await?;
        }
        // On a grid, the operator may free a disk or add a peer. Inside the command nobody will, so waiting is useless.
        let is_stuck =
            matches!(self.status.reason, JobReason::NoPeerFits | JobReason::Stalled | JobReason::PeersUnfit);
        if self.source.is_here() && is_stuck {
            bail!("{}", self.status.message);
        }
        if waits && !self.is_over() {
            observer.progress(&self.status, self.results).await?;
        }
        Ok(std::mem::take(&mut self.records))
    }

    /// The records that a hub inside the command still has, after [`Self::poll`] has failed.
    pub async fn last_records(&mut self) -> Vec<v1::Record> {
        tokio::time::timeout(LAST_SAVE, self.source.flush()).await.ok();
        self.read(None).await.ok();
        std::mem::take(&mut self.records)
    }

    async fn read(&mut self, task: Option<(usize, u64)>) -> Result<()> {
        self.status = self.source.status().await?;
        let mut pages = self.source.pages(self.offset, task).await?;
        while let Some(page) = pages.try_next().await? {
            let is_same_log = std::mem::replace(&mut self.edition, page.edition) == page.edition;
            ensure!(
                is_same_log || self.offset == 0,
                "the hub found its record of the job damaged, and runs the job again: `covey results --wait` follows it"
            );
            self.offset += page.entries.len() as u64;
            self.unread.extend(&page.entries);
            self.live = page.live;
            let mut entries = Bytes::from(std::mem::take(&mut self.unread));
            while let Some(entry) = v1::Entry::take(&mut entries)? {
                ensure!(entry.version <= RESULT_LOG_VERSION, "a newer Covey ran this job: upgrade");
                self.space.iter_mut().for_each(|space| space.apply(&entry));
                self.steps.extend(entry.outline.into_iter().flat_map(|outline| outline.steps));
                self.results = if entry.retry > 0 {
                    0
                } else {
                    self.results + i64::from(entry.record.as_ref().is_some_and(|it| it.accepted))
                };
                self.exclusions.extend(entry.exclusion);
                self.records.extend(entry.record.filter(|record| (record.step as usize) < self.steps.len()));
            }
            self.unread = entries.into();
        }
        Ok(())
    }

    /// Pauses before another try if the error is an outage, and otherwise returns it.
    async fn wait_out(&mut self, error: anyhow::Error, observer: &mut impl Observer) -> Result<()> {
        if !self.waits || !error.is::<Outage>() {
            return Err(error);
        }
        self.source.disconnect();
        observer.waiting(&describe(&error)).await?;
        tokio::time::sleep(RETRY).await;
        Ok(())
    }

    /// Writes the data into an empty file, and rewinds the file.
    pub async fn fetch(
        &mut self,
        data: &v1::Data,
        file: &mut File,
        observer: &mut impl Observer,
    ) -> Result<()> {
        let Some(digest) = data.blob() else {
            return Ok(file.write_all(&data.inline).and_then(|()| file.rewind())?);
        };
        loop {
            let mut copy = async || {
                let (mut chunks, mut hasher) = (self.source.blob(digest).await?, blake3::Hasher::new());
                file.set_len(0).and_then(|()| file.rewind())?;
                while let Some(chunk) = chunks.try_next().await? {
                    hasher.update(&chunk);
                    file.write_all(&chunk)?;
                }
                (digest == hasher.finalize().into())
                    .then_some(())
                    .context("a download was cut short")
                    .context(Outage)?;
                anyhow::Ok(file.rewind()?)
            };
            match copy().await {
                Ok(()) => return Ok(()),
                Err(error) => self.wait_out(error, observer).await?,
            }
        }
    }

    pub async fn load(&mut self, data: &v1::Data, observer: &mut impl Observer) -> Result<Bytes> {
        if data.blob().is_none() {
            return Ok(data.inline.clone());
        }
        let (mut file, mut content) = (tempfile::tempfile()?, Vec::new());
        self.fetch(data, &mut file, observer).await?;
        Ok(file.read_to_end(&mut content).map(|_| content.into())?)
    }

    pub fn recipe(&self, step: u32) -> Result<v1::Recipe> {
        Ok(v1::Recipe::decode(self.steps[step as usize].recipe.clone())?)
    }

    pub async fn sweep(&mut self, step: u32, observer: &mut impl Observer) -> Result<&Sweep> {
        if !self.sweeps.contains_key(&step) {
            let (recipe, mut values) = (self.recipe(step)?, Vec::new());
            for dimension in &recipe.dimensions {
                values.push(match &dimension.values {
                    Some(data) => Some(self.load(data, observer).await?),
                    None => None,
                });
            }
            self.sweeps.insert(step, Sweep::new(&recipe.dimensions, values));
        }
        Ok(&self.sweeps[&step])
    }

    /// A task's value in each dimension of its step.
    pub async fn parameters(
        &mut self,
        record: &v1::Record,
        observer: &mut impl Observer,
    ) -> Result<Vec<(String, Bytes)>> {
        Ok(self
            .sweep(record.step, observer)
            .await?
            .point(record.task)
            .values
            .into_iter()
            .map(|(name, value)| (name.into(), value))
            .collect())
    }
}
