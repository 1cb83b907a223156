//! What the hub does about a peer that is wrong, and about a blob that is lost.

use std::{io, time::Duration};

use covey_core::{Digest, JobId, PeerKey};
use covey_proto::v1::{self, open::Operation};
use covey_store::{BlobStream, DAMAGE};
use prost::Message;

use crate::{
    Denied, Hub,
    errand::Failure,
    state::{Finding, ResultCheck},
};

const RETRY: Duration = Duration::from_secs(5);

impl Hub {
    /// Cordons the peer, and throws away all that may rest on its word. Returns false, and does nothing, if the
    /// job was wrong too often to believe that its peers are at fault.
    pub(crate) fn handle_wrong_answer(&self, id: &JobId, culprit: Option<PeerKey>, reason: &str) -> bool {
        let mut state = self.state();
        let Some(saved) = state.start_over(id, culprit, reason) else { return false };
        // In this order, the ledger never has a job that lacks its trail.
        for (id, job) in saved {
            drop(self.0.journal.record_job(&id, &job));
            self.0.journal.forget_trail(&id);
        }
        if let Some(peer) = culprit {
            let (hub, reason) = (self.clone(), reason.to_owned());
            self.spawn(async move {
                while let Err(Denied::Unavailable(_)) = hub.0.authorizer.cordon(peer, &reason).await {
                    tokio::time::sleep(RETRY).await;
                }
            });
        }
        true
    }

    /// Checks the results of steps that ask for it, one at a time.
    pub(crate) async fn keep_checking_results(self) {
        let waiting = self.state().results_wait.clone();
        loop {
            let Some(check) = self.state().next_result_check() else {
                waiting.notified().await;
                continue;
            };
            let finding = self.check_result(&check).await;
            if let Finding::Wrong(why) = &finding {
                self.handle_wrong_answer(
                    &check.job,
                    Some(check.peer),
                    &format!("a peer's answer failed its check: {why}"),
                );
            }
            self.state().handle_finding(check, finding);
        }
    }

    async fn check_result(&self, check: &ResultCheck) -> Finding {
        let load = async |data: &v1::Data| match data.blob() {
            Some(blob) => self.blobs().load(blob).await,
            None => Ok(data.inline.clone()),
        };
        let result = match &check.result {
            Ok(data) => load(data).await,
            Err(why) => return Finding::Wrong(why.clone()),
        };
        let Ok(result) = result else { return Finding::Unreadable };
        let list = async || io::Result::Ok(v1::Files::decode(load(&check.list).await?)?.files);
        let inputs = check.inputs.get_or_try_init(list).await;
        let Some(input) = inputs.ok().and_then(|all| all.get(check.task as usize)?.data.as_ref()) else {
            return Finding::NotRefuted;
        };
        match self.run_worker(&check.spec, input, &[], Operation::Confirm(result)).await {
            Err(Failure::Refused(why)) => Finding::Wrong(why),
            // Whoever fetches the result checks it again, so a check that could not run need not hold it up.
            _ => Finding::NotRefuted,
        }
    }

    /// Prepares the blob again if it is some job's prepared input. Returns whether it is.
    pub(crate) fn handle_lost_blob(&self, blob: Digest) -> bool {
        let Some(steps) = self.state().handle_lost_blob(blob) else { return false };
        for (flow, step) in steps {
            let hub = self.clone();
            self.spawn(async move { hub.start_step(&flow, step, Duration::ZERO).await });
        }
        true
    }

    /// Whether a blob is gone for good. A store that fails as a whole, such as a volume that is not mounted, may
    /// come back with all that it had.
    pub(crate) fn is_lost_for_good(&self, error: &io::Error) -> bool {
        crate::is_lost(error) && self.blobs().writer().is_ok()
    }

    /// Forgets a flow that has lost a part of its book or of its results. Whoever submitted it then submits it again.
    pub(crate) fn lose_flow(&self, id: &JobId, error: &io::Error) {
        tracing::warn!(target: DAMAGE, job = %id, "the job's results are lost, so it starts again: {error}");
        self.remove_flow(id);
    }

    /// For a reader that may stop before the end, where damage would show.
    pub(crate) async fn read_verified(&self, blob: Digest) -> io::Result<BlobStream> {
        let lost = |error: io::Error| {
            io::Error::new(error.kind(), format!("{error}, so the job's work must be done again"))
        };
        self.blobs()
            .verify(blob)
            .await
            .map_err(|error| if crate::is_lost(&error) { lost(error) } else { error })?;
        self.blobs().read(blob)
    }
}
