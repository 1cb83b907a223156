//! Turns the records in a batch's result log into rows, as they arrive.

use std::{
    fs::File,
    io::{Cursor, Read, Seek, SeekFrom},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use covey_api::{JobPhase, JobReason};
use covey_client::gridjob::{Reader, Source};
use covey_proto::v1::{self, Verdict};
use covey_sdk::Application;
use covey_solver::{Answer, Solver};
use prost::Message;
use tokio_util::sync::CancellationToken;

use super::{
    results::BatchResults,
    row::{Entry, Outcome, Row},
};
use crate::{
    answer::Origin,
    gridjob::{Console, Stream},
    output, sat,
};

/// A result or a formula, in memory or in a scratch file.
trait Stored: Read + Seek + Send {}

impl<T: Read + Seek + Send> Stored for T {}

struct Follower<'a, 'b> {
    reader: Reader,
    console: Console,
    results: &'a mut BatchResults<'b>,
    /// By task number: the index of its entry, and its formula if the hub has a copy.
    tasks: Vec<(usize, Option<v1::Data>)>,
}

/// Fills in the rows, and with `prints` prints each row as it comes. `stop` ends the wait.
pub async fn follow(
    source: Box<dyn Source>,
    wait: bool,
    prints: bool,
    results: &mut BatchResults<'_>,
    stop: &CancellationToken,
) -> Result<()> {
    let mut it =
        Follower { reader: Reader::new(source), console: Console::new(), results, tasks: Vec::new() };
    loop {
        let is_stopped = it.reader.is_stopped(stop).await;
        let records = it.reader.poll(None, &mut it.console, wait && !is_stopped).await?;
        if it.tasks.is_empty() && !it.reader.steps.is_empty() {
            it.list_tasks().await?;
        }
        for record in records.into_iter().filter(|record| record.accepted) {
            let line = it.set_row(record).await?;
            if prints {
                it.console.write(Stream::Stdout, (line + "\n").as_bytes()).await?;
            }
        }
        for exclusion in std::mem::take(&mut it.reader.exclusions).iter().filter(|it| it.is_faulty) {
            it.results.cache.distrust(&exclusion.peer);
            let (peer, reason) = (&exclusion.peer_name, &exclusion.reason);
            it.console.note(&format!("warning: the UNSAT answers of {peer} are withdrawn: {reason}")).await?;
            for index in 0..it.results.entries.len() {
                if it.results.entries[index].row.contributors.contains(&exclusion.peer) {
                    let why = "its earlier UNSAT came from a faulty peer: run the batch again";
                    let line = it.results.set_row(index, Row::error(why.into()));
                    it.console.write(Stream::Stdout, (line + "\n").as_bytes()).await?;
                }
            }
        }
        it.console.flush().await?;
        if it.reader.is_over() || !wait || is_stopped {
            break;
        }
        it.reader.source.pause().await;
    }
    let status = &it.reader.status;
    match (status.phase, status.reason) {
        _ if stop.is_cancelled()
            || (!it.tasks.is_empty() && it.results.entries.iter().all(|it| it.has_ended)) => {}
        (JobPhase::Failed, JobReason::BadSpec) => bail!("{}", status.message),
        (JobPhase::Failed, _) => it.console.note(&status.message).await?,
        (phase, _) => {
            it.console
                .note(&format!("The job is {phase:?}, and --wait waits for it. {}", status.message))
                .await?
        }
    }
    it.console.flush().await
}

impl Follower<'_, '_> {
    async fn list_tasks(&mut self) -> Result<()> {
        let list =
            self.reader.load(&self.reader.recipe(0)?.files.unwrap_or_default(), &mut self.console).await?;
        // The list is empty if the tasks read the user's files where they are.
        let files = v1::Files::decode(list)?.files;
        if files.is_empty() {
            self.tasks.extend(self.results.tasks.values().map(|entry| (*entry, None)));
        }
        for v1::File { path, data, .. } in files {
            let known = self.results.tasks.get(&path).copied();
            let digest = data.as_ref().map(v1::Data::fingerprint);
            let new = || {
                self.results
                    .add(Entry { digest, ..Entry::new(covey_platform::names::from_bytes(&path).into()) })
            };
            self.tasks.push((known.unwrap_or_else(new), data));
        }
        Ok(())
    }

    /// Makes a task's record its formula's row, and returns the line to print.
    async fn set_row(&mut self, record: v1::Record) -> Result<String> {
        let (index, formula) =
            self.tasks.get(record.task as usize).cloned().context("the job has a stray task")?;
        let result = record.files.first().and_then(|file| file.data.clone()).unwrap_or_default();
        let mut result = self.open(&result).await?;
        let said = self.reader.load(&record.stderr.clone().unwrap_or_default(), &mut self.console).await?;
        let (said, verdict) = (String::from_utf8_lossy(&said).trim().to_owned(), record.verdict());
        let solving = self.reader.source.solving().unwrap_or_default();
        let row = match (verdict, Answer::read(&mut result)) {
            (Verdict::Succeeded, Ok(answer @ Answer::Sat(_))) if !self.reader.source.is_here() => {
                self.check(index, formula.as_ref(), answer.to_bytes()).await?.unwrap_or(Row::decided(answer))
            }
            (Verdict::Succeeded, Ok(answer @ Answer::Proved { .. })) => {
                let is_checked = record.is_confirmed || self.reader.source.is_here();
                self.take_proof(index, formula.as_ref(), result, is_checked)
                    .await?
                    .unwrap_or(Row::decided(answer))
            }
            (Verdict::Succeeded, Ok(Answer::Unsat)) if solving.spec().is_proved() => {
                Row::error("the peer's answer is UNSAT, but has no proof".into())
            }
            (Verdict::Succeeded, Ok(Answer::OutsideCubes)) => {
                Row::unknown(covey_controllers::MODEL_OUTSIDE_CUBES)
            }
            (Verdict::Withdrawn, _) => {
                Row::unknown("its UNSAT came from a faulty peer, so it is solved again")
            }
            (Verdict::Succeeded, Ok(answer @ (Answer::Sat(_) | Answer::Unsat))) => Row::decided(answer),
            (Verdict::Succeeded, _) => Row::error("its answer is damaged, or a newer Covey gave it".into()),
            (Verdict::TimedOut, _) => Row::unknown("its time ran out"),
            (Verdict::OutOfMemory, _) => Row::error(format!("it ran out of memory: {}", record.remark)),
            _ => Row::error([&said, &record.remark].map(String::as_str).join(" ").trim().into()),
        };
        let remark = if verdict == Verdict::Succeeded { said } else { String::new() };
        let [wall, cpu] = [record.wall_micros, record.cpu_micros].map(Duration::from_micros);
        let peer = if self.reader.source.is_here() { String::new() } else { record.peer_name };
        let origin = Some(Origin { seed: solving.seed, threads: record.threads, release: record.release })
            .filter(|it| row.answer.is_some() && !it.release.is_empty());
        let (mut row, entry) = (Row { wall, cpu, peer, remark, origin, ..row }, &self.results.entries[index]);
        // A file that is read in place may have changed since its digest was taken.
        let digest = entry.digest.filter(|_| formula.is_some() || entry.is_unchanged_here());
        if let Some((digest, answer)) = digest.zip(row.answer.as_ref()) {
            // A cached model is checked again each time, so it wins.
            if row.result == Outcome::Unsat && self.results.cache.has_model(digest) {
                let message =
                    "the answer is UNSAT, but an earlier batch found a model: the machine may be faulty";
                row = Row { wall, cpu, peer: row.peer, ..Row::error(message.into()) };
            } else {
                self.results.cache.keep(digest, &row, answer, record.contributors);
            }
        }
        let line = self.results.set_row(index, row);
        self.results.entries[index].has_ended = verdict != Verdict::Withdrawn;
        if let Some(remark) = self.results.entries[index].remark() {
            self.console.note(&remark).await?;
        }
        Ok(line)
    }

    async fn open(&mut self, data: &v1::Data) -> Result<Box<dyn Stored>> {
        if data.blob().is_none() {
            return Ok(Box::new(Cursor::new(data.inline.clone())));
        }
        let mut file = tempfile::tempfile()?;
        self.reader.fetch(data, &mut file, &mut self.console).await?;
        Ok(Box::new(file))
    }

    /// Checks a proof unless the hub has, and saves it if that is wanted. Returns a row if either fails.
    async fn take_proof(
        &mut self,
        index: usize,
        formula: Option<&v1::Data>,
        mut result: Box<dyn Stored>,
        is_checked: bool,
    ) -> Result<Option<Row>> {
        if !is_checked {
            let (start, mut whole) = (result.stream_position()?, Vec::new());
            result.rewind().and_then(|()| result.read_to_end(&mut whole))?;
            if let Some(failed) = self.check(index, formula, whole).await? {
                return Ok(Some(failed));
            }
            result.seek(SeekFrom::Start(start))?;
        }
        let unsaved = |error| {
            Row::error(format!("it is UNSAT, but its proof is not saved: {}", output::describe(&error)))
        };
        Ok(self.results.save_proof(index, result).await.err().map(unsaved))
    }

    /// Checks a result against its formula, and returns a row if it is wrong.
    /// The hub checks models too, but they have been stored and sent since.
    async fn check(
        &mut self,
        index: usize,
        formula: Option<&v1::Data>,
        result: Vec<u8>,
    ) -> Result<Option<Row>> {
        let entry = &self.results.entries[index];
        let mut input: Box<dyn Stored> = match entry.is_unchanged_here().then(|| File::open(&entry.file)) {
            Some(Ok(file)) => Box::new(file),
            _ => self.open(&formula.cloned().unwrap_or_default()).await?,
        };
        let params = sat::params(&self.reader.source.solving().unwrap_or_default().spec()).to_bytes();
        let checked =
            tokio::task::spawn_blocking(move || Solver.confirm(&params, &result, &mut input)).await?;
        Ok(checked.err().map(|error| Row::error(format!("the peer's answer failed its check: {error}"))))
    }
}
