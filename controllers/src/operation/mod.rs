//! The `PeerOperation` controller. A peer gets its next operation only once the result of the last one is in a status.

mod grace;
mod outdated;
mod status;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use covey_api::{Module, OperationState, Peer, PeerAction, PeerOperation, PeerResult};
use covey_proto::v1::{self, peer_operation::Action};
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
    runtime::reflector::{ObjectRef, Store},
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use self::grace::Graces;
use crate::{
    reason::Reason,
    registry::Registry,
    roster::key,
    watch::FAILOVER_GRACE,
    writer::{self, Explanation, Writer},
};

const TICK: Duration = Duration::from_millis(250);
/// Every write leaves a copy of all results in etcd until the next compaction.
const RESULTS_PER_SECOND: u32 = 250;

/// An operation's state on one peer, and its output there.
type Step = (OperationState, String);

fn is_unfinished(operation: &PeerOperation) -> bool {
    operation.status.as_ref().is_none_or(|status| status.completion_time.is_none())
}

pub(crate) fn called_modules(operations: &[Arc<PeerOperation>]) -> BTreeSet<(String, String)> {
    let calls = operations.iter().filter(|it| is_unfinished(it)).flat_map(|it| &it.spec.module);
    calls.map(|call| (call.namespace.clone(), call.name.clone())).collect()
}

pub(crate) async fn run(client: &Client, registry: &Registry, store: &Store<PeerOperation>) {
    let (writer, mut cooling_down) = (Writer::new(client.clone()), BTreeMap::new());
    tokio::try_join!(store.wait_until_ready(), registry.peers.wait_until_ready()).ok();
    let (began, mut graces) = (Instant::now(), Graces::default());
    loop {
        sleep(TICK).await;
        let (mut operations, finished): (Vec<_>, Vec<_>) =
            store.state().into_iter().partition(|it| is_unfinished(it));
        for operation in finished {
            if let Err(error) = outdated::delete_if_outdated(client, &operation, &registry.peers).await {
                tracing::debug!(%error, name = operation.name_any(), "cannot delete an outdated PeerOperation");
                sleep(TICK).await;
            }
        }
        operations.sort_by_key(|it| (it.creation_timestamp(), it.name_any()));
        registry.hub.keep_operations(&operations.iter().filter_map(|it| it.uid()).collect());
        cooling_down.retain(|_, until| Instant::now() < *until);
        for peer in graces.orphans(&operations, &registry.peers) {
            if let Err(error) = end_grace(client, &peer).await {
                tracing::debug!(%error, name = peer.name_any(), "cannot end a peer's grace");
            }
        }
        let mut round = Round {
            client,
            registry,
            writer: &writer,
            graces: &mut graces,
            engaged: BTreeMap::new(),
            is_new_leader: began.elapsed() < FAILOVER_GRACE,
        };
        for operation in operations {
            match round.advance(&operation, cooling_down.contains_key(&operation.uid())).await {
                Ok(0) => {}
                Ok(results) => {
                    cooling_down.insert(
                        operation.uid(),
                        Instant::now() + Duration::from_secs(1) * results / RESULTS_PER_SECOND,
                    );
                }
                Err(error) => {
                    tracing::warn!(%error, name = operation.name_any(), "cannot advance a PeerOperation");
                    sleep(TICK * 8).await;
                }
            }
        }
    }
}

struct Round<'a> {
    client: &'a Client,
    registry: &'a Registry,
    writer: &'a Writer,
    graces: &'a mut Graces,
    /// By a peer's key and a queue: the name of the operation whose turn it is.
    engaged: BTreeMap<(String, Queue), String>,
    /// Whether a peer without a session may just be reconnecting after a failover, and still have tasks.
    is_new_leader: bool,
}

/// A peer carries out one operation of each queue at a time. The queues do not wait for each other, so that a
/// long script does not hold up a Drain.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Queue {
    Cordoning,
    Scripts,
    Maintenance,
}

impl Queue {
    fn of(action: PeerAction) -> Self {
        match action {
            PeerAction::Drain | PeerAction::Resume => Self::Cordoning,
            PeerAction::RunModule => Self::Scripts,
            _ => Self::Maintenance,
        }
    }
}

fn pending(why: &str) -> Step {
    (OperationState::Pending, why.into())
}

impl Round<'_> {
    /// Returns how many results it wrote.
    async fn advance(
        &mut self,
        operation: &PeerOperation,
        is_cooling_down: bool,
    ) -> Result<u32, kube::Error> {
        let now = writer::now();
        let mut results = match &operation.status {
            Some(status) => Ok(status.results.clone()),
            None => status::choose(operation, &self.registry.peers.state()),
        };
        let module = match &operation.spec.module {
            Some(call) => {
                Api::<Module>::namespaced(self.client.clone(), &call.namespace).get_opt(&call.name).await?
            }
            None => None,
        };
        // An operation that waits for its module, whose name may be misspelt, must not block other operations.
        let has_code =
            module.as_ref().and_then(|it| it.status.as_ref()).is_some_and(|it| !it.digests.is_empty());
        let (stands_aside, name, mut free) =
            (operation.spec.module.is_some() && !has_code, operation.name_any(), Vec::new());
        for result in results.iter_mut().flatten().filter(|result| status::is_open(result)) {
            // A Drain that has begun leaves its queue, so that a Resume can end it.
            let holder = match stands_aside || result.state == OperationState::Draining {
                true => &name,
                false => self
                    .engaged
                    .entry((result.key.clone(), Queue::of(operation.spec.action)))
                    .or_insert(name.clone()),
            };
            if *holder == name {
                free.push(result);
            } else if status::is_overdue(operation, now) {
                result.state = OperationState::Expired;
            } else {
                result.output = format!("The operation {holder} comes first.");
            }
        }
        if is_cooling_down {
            return Ok(0);
        }
        // The choice of peers is durable before anything is done to them.
        for result in free.into_iter().filter(|_| operation.status.is_some()) {
            if status::is_overdue(operation, now) {
                result.state = OperationState::Expired;
            } else {
                (result.state, result.output) = self.step(operation, module.as_ref(), result).await?;
            }
        }
        let (status, reason) = status::sum_up(operation, results, now);
        let updated = PeerOperation { status: Some(status.clone()), ..operation.clone() };
        if updated.status == operation.status
            || !self.writer.write_status(&Api::all(self.client.clone()), &updated).await?
        {
            return Ok(0);
        }
        if let Some(last) = status.conditions.last().filter(|_| status.completion_time.is_some()) {
            let has_failed = reason != Reason::Completed;
            self.writer.announce(&updated, Explanation { reason, message: &last.message }, has_failed).await;
        }
        Ok(status.results.len() as u32)
    }

    async fn step(
        &mut self,
        operation: &PeerOperation,
        module: Option<&Module>,
        result: &PeerResult,
    ) -> Result<Step, kube::Error> {
        let peer =
            self.registry.peers.get(&ObjectRef::new(&result.peer)).filter(|it| it.spec.key == result.key);
        let Some((key, peer)) = peer.as_deref().and_then(key).zip(peer) else {
            return Ok((OperationState::Failed, "The Peer was deleted.".into()));
        };
        let (spec, session) = (&operation.spec, self.registry.hub.peer(key));
        let action = match spec.action {
            PeerAction::Resume => {
                return self
                    .cordon(&peer, false, false)
                    .await
                    .map(|()| (OperationState::Succeeded, String::new()));
            }
            PeerAction::Drain => {
                // A peer that is cordoned already, perhaps as a faulty one, gains no grace.
                let is_in_grace = status::is_in_grace(operation, writer::now());
                let finishes_tasks = is_in_grace && (!peer.spec.cordoned || peer.spec.finishes_tasks);
                return Ok(match result.state {
                    OperationState::Pending => self
                        .cordon(&peer, true, finishes_tasks)
                        .await
                        .map(|()| (OperationState::Draining, String::new()))?,
                    // The watch may lag behind the patch.
                    _ if !peer.spec.cordoned && !self.is_cordoned(&peer).await? => {
                        (OperationState::Failed, "It was resumed before it had drained.".into())
                    }
                    _ => {
                        let has_jobs = session.map(|it| it.has_jobs);
                        let may_return = is_in_grace && self.graces.was_busy(key, has_jobs);
                        let has_jobs = has_jobs.unwrap_or(self.is_new_leader || may_return);
                        if peer.spec.finishes_tasks && !(is_in_grace && has_jobs) {
                            end_grace(self.client, &peer).await?;
                        }
                        match (has_jobs, is_in_grace) {
                            (true, true) => (OperationState::Draining, "Its tasks may finish.".into()),
                            (true, false) => (OperationState::Draining, "Its tasks are ending.".into()),
                            (false, _) => (OperationState::Succeeded, String::new()),
                        }
                    }
                });
            }
            PeerAction::SetLogLevel => Action::SetLogLevel(spec.log_level.clone().unwrap_or_default()),
            PeerAction::ClearCache => Action::ClearCache(true),
            PeerAction::RunModule => match self.place(module, &peer) {
                Ok(module) => Action::RunModule(v1::Script {
                    module,
                    args: spec.module.iter().flat_map(|it| it.args.clone()).collect(),
                }),
                Err(step) => return Ok(step),
            },
            _ => Action::CollectDiagnostics(true),
        };
        let order = v1::PeerOperation { id: operation.uid().unwrap_or_default(), action: Some(action) };
        Ok(match (self.registry.hub.operate(key, &order), session) {
            (Some(it), _) => {
                (if it.succeeded { OperationState::Succeeded } else { OperationState::Failed }, it.output)
            }
            (_, None) => pending("It is offline."),
            (_, Some(it)) if module.is_some() && (it.node_status.pause.is_some() || peer.spec.cordoned) => {
                pending("Nothing runs there while it is paused or cordoned.")
            }
            _ => pending("It has not answered yet."),
        })
    }

    /// The module's id in the peer's plan, or why it has none there.
    fn place(&self, module: Option<&Module>, peer: &Peer) -> Result<String, Step> {
        let module = module.ok_or_else(|| pending("The Module does not exist."))?;
        let status = module.status.clone().unwrap_or_default();
        let current =
            status.conditions.first().filter(|it| it.observed_generation == module.metadata.generation);
        if status.digests.is_empty() || current.is_none() {
            return Err(pending(&format!(
                "The Module's code is not stored. {}",
                current.map_or("", |it| &it.message)
            )));
        }
        let (known, group) = (self.registry.known(), &module.spec.peer_group);
        let groups = known.groups.as_ref().ok_or_else(|| pending(""))?;
        let failed = |why: String| Err((OperationState::Failed, why));
        let platform = peer.status.as_ref().map_or("", |status| &status.platform);
        let has_code = covey_jobs::code_for(&module.spec, platform, true).is_some();
        if !groups.admission(peer).is_some_and(|it| it.groups.contains(group)) {
            failed(format!("It is not in the module's peer group {group:?}."))
        } else if !groups.admits(group, &module.namespace().unwrap_or_default()) {
            failed(format!("The peer group {group:?} does not admit the module's namespace."))
        } else if !has_code && !platform.is_empty() {
            failed(format!("The module has no code for {platform}."))
        } else {
            Ok(module.uid().unwrap_or_default())
        }
    }

    async fn is_cordoned(&self, peer: &Peer) -> Result<bool, kube::Error> {
        let latest = Api::<Peer>::all(self.client.clone()).get_opt(&peer.name_any()).await?;
        Ok(latest.is_some_and(|it| it.spec.cordoned))
    }

    async fn cordon(&self, peer: &Peer, cordoned: bool, finishes_tasks: bool) -> Result<(), kube::Error> {
        let spec = json!({"cordoned": cordoned, "finishesTasks": finishes_tasks.then_some(true)});
        patch(self.client, peer, spec).await
    }
}

async fn end_grace(client: &Client, peer: &Peer) -> Result<(), kube::Error> {
    patch(client, peer, json!({"finishesTasks": null})).await
}

async fn patch(client: &Client, peer: &Peer, spec: Value) -> Result<(), kube::Error> {
    // With the UID, the API server refuses the patch if another machine has taken the name meanwhile.
    let patch = json!({"metadata": {"uid": peer.uid()}, "spec": spec});
    let peers = Api::<Peer>::all(client.clone());
    peers.patch(&peer.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await.map(drop)
}
