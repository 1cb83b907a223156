//! Reading a job's book as it grows, through outages of the grid.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{Read, Seek, Write},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use covey_api::{GridJobStatus, JobPhase, JobReason};
use covey_proto::{BOOK_VERSION, v1};
use covey_tasks::sweep::Sweep;
use futures::TryStreamExt;
use prost::Message;

use super::{
    Console,
    source::{Outage, Source},
};
use crate::output::describe;

const RETRY: Duration = Duration::from_millis(500);
/// On a full disk it would never end.
const LAST_SAVE: Duration = Duration::from_secs(5);

pub struct Reader {
    pub source: Source,
    pub status: GridJobStatus,
    pub steps: Vec<v1::Step>,
    pub live: Option<v1::Attempt>,
    /// The peers that have been shut out of a step. Whoever deals with them takes them out.
    pub exclusions: Vec<v1::Exclusion>,
    /// That of the book that has been read so far.
    edition: u64,
    /// Whether it outlasts outages.
    patient: bool,
    offset: u64,
    unread: Vec<u8>,
    records: Vec<v1::Record>,
    results: i64,
    sweeps: BTreeMap<u32, Sweep>,
}

impl Reader {
    pub fn new(source: Source) -> Self {
        let (status, steps, live, patient, offset, unread, records, results, sweeps) = Default::default();
        Self {
            source,
            status,
            steps,
            live,
            exclusions: Vec::new(),
            edition: 0,
            patient,
            offset,
            unread,
            records,
            results,
            sweeps,
        }
    }

    /// A status says so only once all results are durable, and the book was read after it.
    pub fn is_over(&self) -> bool {
        matches!(self.status.phase, JobPhase::Succeeded | JobPhase::Failed)
    }

    /// Returns the new records, and shows the progress.
    pub async fn poll(
        &mut self,
        task: Option<(usize, u64)>,
        console: &mut Console,
        patient: bool,
    ) -> Result<Vec<v1::Record>> {
        self.patient = patient;
        while let Err(error) = self.read(task).await {
            self.bear(error, console).await?;
        }
        // Nobody will come to empty a disk or bring another peer.
        let is_stuck =
            matches!(self.status.reason, JobReason::NoPeerFits | JobReason::Stalled | JobReason::PeersUnfit);
        if self.source.is_here() && is_stuck {
            bail!("{}", self.status.message);
        }
        if patient && !self.is_over() {
            console.show(&self.status, self.results).await?;
        }
        Ok(std::mem::take(&mut self.records))
    }

    /// The records that a hub inside the command still has, after [`Self::poll`] has failed.
    pub async fn last_records(&mut self) -> Vec<v1::Record> {
        if let Source::Here { hub, .. } = &self.source {
            tokio::time::timeout(LAST_SAVE, hub.flush()).await.ok();
        }
        self.read(None).await.ok();
        std::mem::take(&mut self.records)
    }

    async fn read(&mut self, task: Option<(usize, u64)>) -> Result<()> {
        self.status = self.source.status().await?;
        let mut pages = self.source.pages(self.offset, task).await?;
        while let Some(page) = pages.try_next().await? {
            let is_same_book = std::mem::replace(&mut self.edition, page.edition) == page.edition;
            ensure!(
                is_same_book || self.offset == 0,
                "the hub found its record of the job damaged, and runs the job again: `covey results --wait` follows it"
            );
            self.offset += page.entries.len() as u64;
            self.unread.extend(&page.entries);
            self.live = page.live;
            let mut entries = Bytes::from(std::mem::take(&mut self.unread));
            while let Some(entry) = v1::Entry::take(&mut entries)? {
                ensure!(entry.version <= BOOK_VERSION, "a newer Covey ran this job: upgrade");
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

    async fn bear(&mut self, error: anyhow::Error, console: &mut Console) -> Result<()> {
        if !self.patient || !error.is::<Outage>() {
            return Err(error);
        }
        self.source.hang_up();
        console.waiting(&describe(&error)).await?;
        tokio::time::sleep(RETRY).await;
        Ok(())
    }

    /// Writes content into an empty file, and rewinds that.
    pub async fn fetch(&mut self, data: &v1::Data, file: &mut File, console: &mut Console) -> Result<()> {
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
                Err(error) => self.bear(error, console).await?,
            }
        }
    }

    pub async fn load(&mut self, data: &v1::Data, console: &mut Console) -> Result<Bytes> {
        if data.blob().is_none() {
            return Ok(data.inline.clone());
        }
        let (mut file, mut content) = (tempfile::tempfile()?, Vec::new());
        self.fetch(data, &mut file, console).await?;
        Ok(file.read_to_end(&mut content).map(|_| content.into())?)
    }

    pub fn recipe(&self, step: u32) -> Result<v1::Recipe> {
        Ok(v1::Recipe::decode(self.steps[step as usize].recipe.clone())?)
    }

    pub async fn sweep(&mut self, step: u32, console: &mut Console) -> Result<&Sweep> {
        if !self.sweeps.contains_key(&step) {
            let (recipe, mut values) = (self.recipe(step)?, Vec::new());
            for dimension in &recipe.dimensions {
                values.push(match &dimension.values {
                    Some(data) => Some(self.load(data, console).await?),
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
        console: &mut Console,
    ) -> Result<Vec<(String, Bytes)>> {
        Ok(self
            .sweep(record.step, console)
            .await?
            .point(record.task)
            .values
            .into_iter()
            .map(|(name, value)| (name.into(), value))
            .collect())
    }
}
