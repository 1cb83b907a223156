//! A job's stages on the hub: preparing its input, recapping its state, checking its answer, and recording its end.
//!
//! The application does the first three, as [errands](crate::errand).

use std::{io, time::Duration};

use bytes::Bytes;
use covey_core::{Digest, JobId, PeerKey};
use covey_proto::{
    counters,
    v1::{self, open::Operation},
};
use covey_store::BlobStream;
use futures::{StreamExt, stream};
use tokio::{
    sync::{Semaphore, mpsc, oneshot},
    time::Instant,
};

use crate::{Ending, Hub, JobSpec, Phase, Wait, errand::Failure, state::Case};

const ATTEMPTS: u32 = 3;
const RETRY: Duration = Duration::from_secs(1);
const LONG_RETRY: Duration = Duration::from_secs(600);

/// A reason to think that the job is over.
pub(crate) enum Claim {
    Answer {
        peer: PeerKey,
        topic: Digest,
        answer: Bytes,
        rejection: oneshot::Sender<String>,
    },
    /// With the job's topic, and the tasks' results.
    AllClosed(Digest, Vec<Bytes>),
    /// No peer can run the job.
    Hopeless(String),
    /// No ending, but a reason to prepare the input again: the hub has lost what it made of it.
    PreparedLost,
}

impl Failure {
    fn into_ending(self) -> Ending {
        match self {
            Self::Refused(why) => Ending::BadInput(why),
            Self::Crashed(why) | Self::Blamed(v1::Blame { why, .. }) => Ending::Broken(why),
            Self::Storage(error) | Self::Lost(error) => Ending::Broken(error.to_string()),
        }
    }
}

/// Runs until the job's outcome is durable, or the job is removed.
pub(crate) async fn see_through(hub: Hub, Case { id, spec, prepared, mut claims, removed }: Case) {
    let stages = Stages { hub: &hub, id: &id, spec: &spec };
    let mut is_prepared = prepared.is_some();
    let (outcome, durable) = loop {
        let reached = stages.reach_end(std::mem::replace(&mut is_prepared, true), &mut claims);
        let Some((ending, topic)) = removed.run_until_cancelled(reached).await else { return };
        let mut state = hub.state();
        // A peer that the answer rests on may have been found faulty during the check.
        if topic.is_some_and(|topic| !state.has_topic(&id, topic)) {
            continue;
        }
        let Some(outcome) = state.outcome(&id, ending) else { return };
        // Queued under the lock, so that a removal's delete cannot come before this write.
        let durable = hub.0.journal.record_outcome(&id, &outcome);
        break (outcome, durable);
    };
    if durable.await.is_ok() {
        tracing::info!(job = %id, ending = ?outcome.ending, "job ended");
        let mut state = hub.state();
        state.finish(&id, outcome);
        hub.0.journal.forget_job(&id);
    }
}

impl Hub {
    /// How a job stands, in its application's terms. It is empty for a finished job that kept none.
    pub async fn read_recap(&self, id: &JobId) -> io::Result<BlobStream> {
        let _permit = self.0.preparers.acquire().await;
        let draft = self.state().draft_recap(id, false);
        let Some((spec, prepared, recap)) = draft else {
            let Some(Phase::Finished(Ending::Succeeded { recap, .. })) = self.job(id).map(|it| it.phase)
            else {
                return Err(io::Error::new(
                    io::ErrorKind::NotFound,
                    "the job has not begun, or it has failed",
                ));
            };
            return match recap {
                None => Ok(stream::empty().boxed()),
                Some(recap) if self.blobs().size(recap)? == 0 => {
                    Err(io::Error::other("the job's last recap failed; the hub's log says why"))
                }
                Some(recap) => self.read_verified(recap).await,
            };
        };
        match self.run_errand(&spec, prepared, &[], Operation::Recap(recap)).await {
            Ok((recap, _)) => self.blobs().read(recap),
            Err(Failure::Refused(why) | Failure::Crashed(why) | Failure::Blamed(v1::Blame { why, .. })) => {
                Err(io::Error::other(why))
            }
            Err(Failure::Lost(error)) => {
                self.handle_lost_blob(prepared);
                Err(error)
            }
            Err(Failure::Storage(error)) => Err(error),
        }
    }
}

struct Stages<'a> {
    hub: &'a Hub,
    id: &'a JobId,
    spec: &'a JobSpec,
}

impl Stages<'_> {
    async fn prepare(&self) -> Result<Digest, Ending> {
        let (prepared, done) = self
            .persevere(&self.hub.0.preparers, self.spec.input, &[], Operation::Prepare(v1::Empty {}))
            .await
            .map_err(Failure::into_ending)?;
        let bytes = self.hub.blobs().size(prepared).map_err(|error| Ending::Broken(error.to_string()))?;
        self.hub.state().set_prepared(self.id, prepared, bytes, done);
        Ok(prepared)
    }

    /// A check may have refused the input and not the answer, if an earlier release prepared that input.
    async fn confirm_input(&self) -> Result<(), Ending> {
        let prepare = Operation::Prepare(v1::Empty {});
        match self.persevere(&self.hub.0.preparers, self.spec.input, &[], prepare).await {
            Err(Failure::Refused(why)) => Err(Ending::BadInput(why)),
            _ => Ok(()),
        }
    }

    /// Also returns the topic that a success rests on.
    async fn reach_end(
        &self,
        is_prepared: bool,
        claims: &mut mpsc::UnboundedReceiver<Claim>,
    ) -> (Ending, Option<Digest>) {
        match self.await_success(is_prepared, claims).await {
            Ok((ending, topic)) => (ending, Some(topic)),
            Err(ending) => (ending, None),
        }
    }

    async fn await_success(
        &self,
        is_prepared: bool,
        claims: &mut mpsc::UnboundedReceiver<Claim>,
    ) -> Result<(Ending, Digest), Ending> {
        if !is_prepared {
            self.prepare().await?;
        }
        loop {
            let (topic, answer, results, claimant) = match claims.recv().await {
                Some(Claim::Answer { peer, topic, answer, rejection }) => {
                    (topic, Some(answer), Vec::new(), Some((peer, rejection)))
                }
                Some(Claim::AllClosed(topic, results)) => (topic, None, results, None),
                Some(Claim::PreparedLost) => {
                    self.prepare().await?;
                    continue;
                }
                Some(Claim::Hopeless(reason)) => return Err(Ending::Broken(reason)),
                None => return Err(Ending::Broken("the job was removed".into())),
            };
            let Some((check, trail)) = self.hub.state().draft_check(self.id, topic) else { continue };
            let recap = self.last_recap(answer.clone()).await;
            let (culprit, why) =
                match (self.check(v1::Check { answer, results, ..check }, &trail).await, &claimant) {
                    (Ok((result, done)), _) => {
                        return Ok((Ending::Succeeded { verdict: done.verdict, result, recap }, topic));
                    }
                    (Err(Failure::Blamed(_)), _) if !self.hub.state().has_topic(self.id, topic) => continue,
                    (Err(Failure::Refused(why)), Some((peer, _))) => {
                        self.confirm_input().await?;
                        (Some(*peer), why)
                    }
                    (Err(Failure::Blamed(blame)), _) => (covey_proto::peer_key(&blame.peer).ok(), blame.why),
                    (Err(failure), _) => return Err(failure.into_ending()),
                };
            let reason = format!("a peer's answer failed its check: {why}");
            if !self.hub.handle_wrong_answer(self.id, culprit, &reason) {
                return Err(Ending::Broken(format!("too many answers were wrong. The last time, {reason}")));
            }
            if let Some((_, rejection)) = claimant.filter(|(peer, _)| Some(*peer) == culprit) {
                rejection.send(reason).ok();
            }
        }
    }

    async fn check(&self, check: v1::Check, trail: &[Digest]) -> Result<(Digest, v1::Done), Failure> {
        let (start, has_trail) = (Instant::now(), check.has_trail);
        let room = if has_trail { &self.hub.0.auditors } else { &self.hub.0.checkers };
        let checked = self.persevere(room, self.spec.input, trail, Operation::Check(check)).await;
        if has_trail {
            self.hub.state().count(self.id, counters::AUDIT_MILLIS, start.elapsed().as_millis() as u64);
        }
        checked
    }

    /// A job ends without its recap rather than not at all. An empty blob then stands for that.
    async fn last_recap(&self, answer: Option<Bytes>) -> Option<Digest> {
        let (_, prepared, recap) = self.hub.state().draft_recap(self.id, true)?;
        let operation = Operation::Recap(v1::Recap { answer, ..recap });
        let make = || self.persevere(&self.hub.0.checkers, prepared, &[], operation.clone());
        let mut made = make().await;
        if matches!(made, Err(Failure::Lost(_))) && self.prepare().await.is_ok() {
            made = make().await;
        }
        let recap = match made.map_err(Failure::into_ending) {
            Ok((recap, _)) => recap,
            Err(ending) => {
                tracing::warn!(job = %self.id, ?ending, "the last recap failed");
                self.hub.finish_blob(self.hub.blobs().writer().ok()?).await.ok()?
            }
        };
        // The check that follows may outlast the time for which the collector spares a new blob.
        self.hub.state().keep_recap(self.id, recap);
        Some(recap)
    }

    /// Waits, with all that the job has achieved, until somebody has supplied its files again.
    async fn await_input(&self, error: &io::Error) {
        self.hub.state().set_trouble(self.id, &format!("the hub lost its copy of the input: {error}"));
        self.hub.state().set_hold(self.id, Some(Wait::Input));
        loop {
            tokio::time::sleep(RETRY).await;
            if [self.spec.input]
                .into_iter()
                .chain(self.spec.annex)
                .all(|blob| self.hub.blobs().contains(blob))
            {
                return self.hub.state().set_hold(self.id, None);
            }
        }
    }

    /// Tries a crashing worker a few times, and a failing disk or a lost input for as long as it takes.
    async fn persevere(
        &self,
        room: &Semaphore,
        input: Digest,
        trail: &[Digest],
        operation: Operation,
    ) -> Result<(Digest, v1::Done), Failure> {
        let mut crashes = 0;
        loop {
            let permit = room.acquire().await;
            match self.hub.run_errand(self.spec, input, trail, operation.clone()).await {
                Ok(output) => {
                    self.hub.state().set_stall(self.id, None);
                    return Ok(output);
                }
                Err(Failure::Storage(error)) => self.hub.state().set_stall(self.id, Some(&error)),
                Err(Failure::Lost(error)) if !matches!(operation, Operation::Recap(_)) => {
                    drop(permit);
                    self.await_input(&error).await;
                    continue;
                }
                // It may lack only room or memory, and a trail is a whole search.
                Err(Failure::Crashed(cause)) if !trail.is_empty() && crashes + 1 >= ATTEMPTS => {
                    self.hub.state().hold_up(self.id, &format!("the check keeps failing: {cause}"));
                    drop(permit);
                    tokio::time::sleep(LONG_RETRY).await;
                    continue;
                }
                Err(Failure::Crashed(cause)) if crashes + 1 < ATTEMPTS => {
                    crashes += 1;
                    self.hub.state().set_trouble(self.id, &cause);
                }
                Err(failure) => return Err(failure),
            }
            drop(permit);
            tokio::time::sleep(RETRY).await;
        }
    }
}
