//! The controller of a splittable job.

use std::time::Duration;

use covey_core::Digest;
use covey_hub::{DEFAULT_GROUP, Ending, Hub, JobSpec, Phase, Wait};
use covey_proto::DERIVED_KINDS;

use super::{Leader, Submission};
use crate::{
    check::{self, quota::QuotaWatch},
    workers::SEARCH_APPLICATION,
    workload::{self, Search, pack, unpack},
};

const INCREMENTS: u32 = 3;

#[derive(Default)]
pub(super) struct SearchController {
    /// The digest of the input, once a hub has stored it.
    input: Option<Digest>,
    /// The ending that users have been told.
    told: Option<Ending>,
    quota: QuotaWatch,
}

impl SearchController {
    /// Moves the job one step on. Returns whether it is finished.
    pub async fn reconcile(&mut self, job: &Submission<'_>, search: &Search, leader: &Leader) -> bool {
        let (world, hub) = (job.world, &leader.hub);
        let phase = hub.job(&job.id).map(|report| report.phase);
        let ending = if let Some(Phase::Finished(ending)) = &phase { Some(ending.clone()) } else { None };
        if self.told.is_some() && self.told != ending {
            world.require(check::durability::result_changed(&world.history(), job.index));
            self.told = None;
        }
        if let Some(ending) = ending {
            if let Ending::Succeeded { result, snapshot, .. } = &ending {
                world.require(check::blobs::are_kept(
                    world,
                    job.index,
                    snapshot.iter().chain([result]).copied(),
                ));
            }
            if self.told.is_none() {
                self.told = Some(ending.clone());
                judge(job, leader, ending).await;
            }
            return true;
        }
        if let Some(phase) = &phase {
            world.require(check::blobs::are_kept(world, job.index, self.input));
            world.require(self.quota.look(world, job.index, phase));
        }
        if phase.is_none_or(|phase| phase == Phase::Waiting(Wait::Input)) {
            let Some(input) = job.supply(hub, &workload::input(job.index, search.input_bytes)).await else {
                return false;
            };
            self.input = Some(input);
        }
        let spec = JobSpec {
            namespace: job.namespace(),
            submitter: String::new(),
            group: DEFAULT_GROUP.into(),
            application: SEARCH_APPLICATION.into(),
            params: pack(&[job.index as u64]),
            input: self.input.unwrap_or_else(|| Digest::of(&workload::input(job.index, search.input_bytes))),
            auxiliary: None,
            created: job.index as i64,
            ran_before: Duration::ZERO,
        };
        if job.is_current(leader) {
            hub.submit(&job.id, spec, job.policy());
        }
        if search.gossips && job.is_current(leader) {
            extend(job, hub).await;
        }
        false
    }
}

/// Sends the first increment that the hub lacks, as the caller of an incremental job does.
async fn extend(job: &Submission<'_>, hub: &Hub) -> Option<()> {
    let stored = hub.derived(&job.id).ok()?;
    let index = (0..INCREMENTS).find(|index| stored.iter().all(|blob| blob.kind != DERIVED_KINDS + index))?;
    let (body, mut writer) = (workload::increment(job.index, index), hub.blobs().writer().ok()?);
    writer.write(&body).await.ok()?;
    hub.put_derived(&job.id, DERIVED_KINDS + index, writer, body.len() as u64).await.ok()
}

async fn judge(job: &Submission<'_>, leader: &Leader, ending: Ending) {
    let (world, why) = match ending {
        Ending::Succeeded { result, .. } => {
            let result = leader.hub.blobs().load(result).await;
            let history = job.world.history();
            return job.world.require(match result {
                Ok(result) => check::generation::published(&history, job.index, &unpack(&result)),
                Err(_) if !job.is_current(leader) => Ok(()),
                Err(_) => check::durability::result_changed(&history, job.index),
            });
        }
        Ending::BadInput(why) => return job.world.require(check::blame::input_refused(job.index, why)),
        Ending::Broken(why) => (job.world, why),
    };
    world.require(check::blame::job_given_up(&world.history(), job.index, why));
}
