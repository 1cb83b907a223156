//! Keeping an incremental `SatJob` in step with its caller, through any loss of peers or leaders.
//!
//! The caller's increments and its question are kept here. Whatever the hub lacks of them is sent, again if need be.

use std::{convert::Infallible, time::Duration};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use covey_api::{JobPhase, JobReason, SatJob};
use covey_core::Digest;
use covey_proto::{
    CHUNK_BYTES, DERIVED_KINDS, MAX_INCREMENTS,
    v1::{DerivedBlob, DerivedPart, DerivedRequest, Resource},
};
use futures::TryStreamExt;
use kube::{Api, ResourceExt};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{Connection, Inputs, Submitted};
use crate::{
    Access, describe,
    error::hub_error,
    portal::{self, Portal},
};

/// A job holds its threads between calls, so it is deleted after this long without one.
const LONGEST_IDLE: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_millis(250);
/// The caller hears of this failure in a row. A job that starts, or a change of leader, causes fewer.
const TOLD_FAILURE: u32 = 40;
const NEXT_JOB_AFTER: Duration = Duration::from_secs(5);
const STATUS_PERIOD: Duration = Duration::from_secs(1);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Waiting increments are joined up to this size.
const JOINED_BYTES: usize = 32 << 20;

/// What the caller has said so far.
#[derive(Default)]
pub struct Asked {
    /// Two of them joined end to end are one too.
    pub increments: Vec<Bytes>,
    pub question: Bytes,
    pub has_call: bool,
}

pub enum Heard {
    Reply(Vec<u8>),
    /// Why the grid does not help at the moment.
    Trouble(String),
}

pub struct IncrementalJob<'a> {
    pub access: &'a Access,
    /// The resource to create, and its formula, to which the increments add.
    pub template: (SatJob, Inputs),
    /// The kinds of derived input of the question, and of the reply.
    pub kinds: (u32, u32),
    pub asked: watch::Receiver<Asked>,
    pub tell: &'a dyn Fn(Heard),
}

impl IncrementalJob<'_> {
    /// Has a job whenever calls need one. It is left in `submitted`, for the caller to delete at the end.
    pub async fn keep(&self, submitted: &mut Option<Submitted>) -> Infallible {
        loop {
            self.asked.clone().wait_for(|asked| asked.has_call).await.ok();
            let ended = self.run_one(submitted).await;
            if let Some(job) = submitted {
                job.abandon().await;
            }
            *submitted = None;
            if let Err(error) = ended {
                (self.tell)(Heard::Trouble(describe(&error)));
                sleep(NEXT_JOB_AFTER).await;
            }
        }
    }

    /// Returns once the job is idle, full, or gone.
    async fn run_one(&self, submitted: &mut Option<Submitted>) -> Result<()> {
        let (connection, (job, inputs)) =
            (Connection::open(self.access, Some(CONNECT_TIMEOUT)).await?, &self.template);
        let job = &*submitted.insert(Submitted::create(&connection, job.clone(), inputs, true).await?);
        job.upload(inputs).await?;
        let resource = portal::resource::<SatJob>(&connection.client, &job.job().name_any());
        tokio::select! {
            error = job.keep_leased() => Err(error),
            never = job.keep_uploaded(inputs) => match never {},
            ended = self.follow_status(&connection, job.job()) => ended,
            () = self.idleness() => Ok(()),
            () = self.keep_in_step(&connection, resource) => Ok(()),
        }
    }

    async fn idleness(&self) {
        let mut asked = self.asked.clone();
        while timeout(LONGEST_IDLE, asked.changed()).await.is_ok_and(|it| it.is_ok())
            || asked.borrow().has_call
        {}
    }

    /// Tells why the job waits, and fails once it has ended.
    async fn follow_status(&self, connection: &Connection, job: &SatJob) -> Result<()> {
        let (jobs, name, mut told) =
            (Api::<SatJob>::default_namespaced(connection.client.clone()), job.name_any(), None);
        loop {
            sleep(STATUS_PERIOD).await;
            let Ok(latest) = jobs.get_opt(&name).await else { continue };
            let latest = latest
                .filter(|it| it.uid() == job.uid())
                .with_context(|| format!("satjob/{name} was deleted"))?;
            let status = latest.status.unwrap_or_default();
            let is_starting = matches!(status.reason, JobReason::Preparing | JobReason::WaitingForUpload);
            match status.phase {
                _ if !latest.spec.incremental => bail!("it is too old for incremental jobs: upgrade it"),
                JobPhase::Failed | JobPhase::Succeeded => bail!("satjob/{name}: {}", status.message),
                JobPhase::Pending if !is_starting && told.replace(status.reason) != Some(status.reason) => {
                    (self.tell)(Heard::Trouble(status.message));
                }
                _ => {}
            }
        }
    }

    /// Returns when the job can take no more increments.
    async fn keep_in_step(&self, connection: &Connection, job: Option<Resource>) {
        let (mut hub, mut sent, mut failures) = (connection.portal.clone(), Sent::default(), 0);
        while let Err(error) = self.exchange(&mut hub, &job, &mut sent, &mut failures).await {
            failures += 1;
            if failures == TOLD_FAILURE {
                (self.tell)(Heard::Trouble(describe(&error)));
            }
            sleep(RETRY).await;
            hub = connection.redial().await.unwrap_or(hub);
        }
    }

    async fn exchange(
        &self,
        hub: &mut Portal,
        job: &Option<Resource>,
        sent: &mut Sent,
        failures: &mut u32,
    ) -> Result<()> {
        let (mut asked, (question_kind, reply_kind)) = (self.asked.clone(), self.kinds);
        let request = |reply: &Option<Bytes>, waits| DerivedRequest {
            job: job.clone(),
            kind: reply_kind,
            known: reply.clone().unwrap_or_default(),
            waits,
        };
        let (mut stored, mut reply) =
            (hub.list_derived(request(&None, false)).await?.into_inner().blobs, None);
        loop {
            let question = {
                let asked = asked.borrow_and_update();
                sent.join_new(&asked.increments);
                Blob::new(question_kind, asked.question.clone())
            };
            if sent.increments.len() > MAX_INCREMENTS as usize {
                return Ok(());
            }
            if let Some(blob) = sent.increments.iter().chain([&question]).find(|blob| !blob.is_among(&stored))
            {
                stored = blob.put(hub, job).await?;
                continue;
            }
            let latest = stored.iter().find(|blob| blob.kind == reply_kind).map(|blob| blob.digest.clone());
            if latest != reply {
                reply = latest;
                let pieces = hub.read_derived(request(&None, false)).await?.into_inner();
                (self.tell)(Heard::Reply(pieces.map_ok(|chunk| Vec::from(chunk.data)).try_concat().await?));
            }
            *failures = 0;
            tokio::select! {
                listed = hub.list_derived(request(&reply, true)) => stored = listed?.into_inner().blobs,
                changed = asked.changed() => changed?,
            }
        }
    }
}

struct Blob {
    kind: u32,
    digest: Digest,
    body: Bytes,
}

impl Blob {
    fn new(kind: u32, body: Bytes) -> Self {
        Self { kind, digest: Digest::of(&body), body }
    }

    fn is_among(&self, stored: &[DerivedBlob]) -> bool {
        stored
            .binary_search_by_key(&self.kind, |blob| blob.kind)
            .is_ok_and(|at| stored[at].digest == self.digest.0[..])
    }

    /// Returns what the hub has afterwards.
    async fn put(&self, hub: &mut Portal, job: &Option<Resource>) -> Result<Vec<DerivedBlob>> {
        let (job, kind, digest) = (job.clone(), self.kind, self.digest.0.to_vec().into());
        let chunk = |data| DerivedPart { data: self.body.slice_ref(data), ..Default::default() };
        let first = DerivedPart { job, kind, digest, data: Bytes::new() };
        let parts = Vec::from_iter([first].into_iter().chain(self.body.chunks(CHUNK_BYTES).map(chunk)));
        Ok(hub.put_derived(futures::stream::iter(parts)).await.map_err(hub_error)?.into_inner().blobs)
    }
}

/// One job's increments. Workers may have any of them, so none changes once it is here.
#[derive(Default)]
struct Sent {
    increments: Vec<Blob>,
    /// How many of the caller's increments they hold.
    taken: usize,
}

impl Sent {
    fn join_new(&mut self, all: &[Bytes]) {
        while self.taken < all.len() {
            let mut joined = Vec::new();
            while let Some(next) = all.get(self.taken).filter(|_| joined.len() < JOINED_BYTES) {
                joined.extend_from_slice(next);
                self.taken += 1;
            }
            self.increments.push(Blob::new(DERIVED_KINDS + self.increments.len() as u32, joined.into()));
        }
    }
}
