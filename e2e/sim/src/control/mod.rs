//! The controllers' part: they submit each job to whichever hub leads, supply what it has lost, and read the results.

mod cluster;
mod flow;
mod search;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use covey_core::{Digest, JobId};
use covey_hub::{Change, Hub, Policy};
use tokio::time::{sleep, sleep_until, timeout};

pub(crate) use self::cluster::Cluster;
use self::{cluster::Leader, flow::FlowController, search::SearchController};
use crate::{runtime::instant, workload::Work, world::World};

/// How often a job is looked at when the hub reports no change.
const PERIOD: Duration = Duration::from_millis(500);
/// A hub that has crashed answers no call, so each is given up after this long.
const PATIENCE: Duration = Duration::from_secs(10);

/// Sees a job through, and goes on checking its result under each new leader.
pub(crate) async fn follow(world: Arc<World>, index: usize) {
    let job = &world.scenario.jobs[index];
    sleep_until(instant(job.arrives)).await;
    let submission = Submission { world: &world, index, id: JobId::new(&format!("job-{index}")) };
    let (mut search, mut flow) = (SearchController::default(), FlowController::default());
    loop {
        let leader = world.cluster.await_leader().await;
        let mut changes = leader.hub.changes();
        let reconciled = async {
            match &job.work {
                Work::Search(work) => search.reconcile(&submission, work, &leader).await,
                Work::Flow(steps) => flow.reconcile(&submission, steps, &leader).await,
            }
        };
        let is_finished = timeout(PATIENCE, reconciled).await == Ok(true);
        world.cluster.set_finished(index, is_finished.then_some(leader.epoch));
        // Or a job that changes with every look at it would keep the clock from moving.
        sleep(Duration::from_millis(1)).await;
        let changed =
            async { while changes.recv().await.is_ok_and(|it| it != Change::Job(submission.id.clone())) {} };
        timeout(PERIOD, changed).await.ok();
    }
}

/// Stores a blob unless the namespace has it. Returns `None` if the hub cannot take it now.
pub(crate) async fn supply(hub: &Hub, namespace: &str, content: &Bytes) -> Option<Digest> {
    let digest = Digest::of(content);
    if hub.has_blob(namespace, digest) && hub.blobs().touch(digest) {
        return Some(digest);
    }
    let mut writer = hub.blobs().writer().ok()?;
    writer.write(content).await.ok()?;
    hub.keep_blob(namespace, writer).await.ok()
}

/// One job of the scenario, as the hub knows it.
struct Submission<'a> {
    world: &'a World,
    index: usize,
    id: JobId,
}

impl Submission<'_> {
    fn namespace(&self) -> String {
        format!("namespace-{}", self.world.scenario.jobs[self.index].namespace)
    }

    fn policy(&self) -> Policy {
        let priority = self.world.scenario.jobs[self.index].priority;
        Policy { priority, suspended: self.world.cluster.is_suspended(self.index), ..Policy::default() }
    }

    async fn supply(&self, hub: &Hub, content: &Bytes) -> Option<Digest> {
        supply(hub, &self.namespace(), content).await
    }

    /// What a hub says after it was deposed or has crashed reaches no user.
    fn is_current(&self, leader: &Leader) -> bool {
        self.world.cluster.leader().is_some_and(|it| it.epoch == leader.epoch)
    }
}
