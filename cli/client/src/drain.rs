//! Taking peers out of work and back, by a `PeerOperation`.

use std::time::Duration;

use anyhow::{Result, ensure};
use covey_api::{Peer, PeerAction, PeerOperation, PeerOperationStatus};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, PostParams},
};
use serde_json::json;

use crate::error::explain;

const POLL: Duration = Duration::from_millis(500);
/// How long an operation may take beyond its grace.
const DEADLINE: Duration = Duration::from_secs(86_400);

/// The names of the peers that a label selector matches.
pub async fn select(client: &Client, selector: &str) -> Result<Vec<String>> {
    ensure!(!selector.trim().is_empty(), "the selector is empty; --all chooses every peer");
    let peers = Api::<Peer>::all(client.clone()).list_metadata(&ListParams::default().labels(selector)).await;
    let names = Vec::from_iter(peers.map_err(explain)?.iter().map(ResourceExt::name_any));
    ensure!(
        !names.is_empty(),
        "no peer matches {selector:?}; `kubectl get peers --show-labels` lists their labels"
    );
    Ok(names)
}

/// Creates an operation on these peers, or on all, and returns its name.
pub async fn begin(
    client: &Client,
    action: PeerAction,
    names: Option<Vec<String>>,
    grace: Option<Duration>,
) -> Result<String> {
    let deadline = (grace.unwrap_or_default() + DEADLINE).as_secs().min(i32::MAX as u64);
    let grace = grace.map(|it| it.as_secs_f64().ceil() as i64);
    let spec = json!({"selector": {}, "names": names, "action": action, "graceSeconds": grace, "deadlineSeconds": deadline});
    let mut operation = PeerOperation::new("", serde_json::from_value(spec)?);
    operation.metadata.name = None;
    operation.metadata.generate_name = Some(format!("{action:?}-").to_lowercase());
    let operations = Api::<PeerOperation>::all(client.clone());
    // Older definitions drop the grace without a word, and the tasks would then be evicted at once.
    let trial = operations.create(&PostParams { dry_run: true, ..PostParams::default() }, &operation).await;
    ensure!(
        trial.map_err(explain)?.spec.grace_seconds == grace,
        "the cluster's resource definitions are too old for --grace: ask its operator to upgrade them"
    );
    Ok(operations.create(&PostParams::default(), &operation).await.map_err(explain)?.name_any())
}

/// Returns the operation's status once it has ended. Until then, `waiting` is told what it waits for.
pub async fn follow(
    client: &Client,
    name: &str,
    mut waiting: impl FnMut(&str),
) -> Result<PeerOperationStatus> {
    let operations = Api::<PeerOperation>::all(client.clone());
    loop {
        tokio::time::sleep(POLL).await;
        let status = operations.get(name).await.map_err(explain)?.status.unwrap_or_default();
        if status.completion_time.is_some() {
            return Ok(status);
        }
        status.conditions.iter().take(1).for_each(|condition| waiting(&condition.message));
    }
}
