//! Choosing an operation's peers, and summing up their results.

use std::{collections::BTreeSet, sync::Arc};

use covey_api::{OperationState, Peer, PeerOperation, PeerOperationStatus, PeerResult};
use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::{SignedDuration, Timestamp},
};
use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};

use crate::{
    reason::{ConditionType, Reason},
    writer::Explanation,
};

/// These two limits keep all results within the size of one Kubernetes object.
const MAX_PEERS: usize = 5000;
const ALL_OUTPUT_BYTES: usize = 400 << 10;

pub(super) fn is_open(result: &PeerResult) -> bool {
    matches!(result.state, OperationState::Pending | OperationState::Draining)
}

pub(super) fn is_overdue(operation: &PeerOperation, now: Timestamp) -> bool {
    is_older(operation, operation.spec.deadline_seconds, now)
}

pub(super) fn is_in_grace(operation: &PeerOperation, now: Timestamp) -> bool {
    operation.spec.grace_seconds.is_some_and(|seconds| !is_older(operation, seconds, now))
}

fn is_older(operation: &PeerOperation, seconds: i64, now: Timestamp) -> bool {
    let allowed = SignedDuration::from_secs(seconds);
    operation.creation_timestamp().is_some_and(|created| now.duration_since(created.0) > allowed)
}

/// Returns a pending result for each chosen peer, or else why the operation cannot run.
pub(super) fn choose(
    operation: &PeerOperation,
    peers: &[Arc<Peer>],
) -> Result<Vec<PeerResult>, (Reason, String)> {
    let selector = Selector::try_from(operation.spec.selector.clone())
        .map_err(|why| (Reason::BadSelector, format!("The selector chooses nobody: {why}.")))?;
    let is_chosen = |peer: &&Arc<Peer>| {
        selector.matches(peer.labels())
            && peer.creation_timestamp() <= operation.creation_timestamp()
            && operation.spec.names.as_ref().is_none_or(|names| names.contains(&peer.name_any()))
    };
    let mut results = Vec::from_iter(peers.iter().filter(is_chosen).map(|peer| {
        let mut result = PeerResult::default();
        (result.peer, result.key) = (peer.name_any(), peer.spec.key.clone());
        result
    }));
    let chosen = BTreeSet::from_iter(results.iter().map(|result| result.peer.clone()));
    for name in operation.spec.names.iter().flatten().filter(|name| !chosen.contains(*name)) {
        let mut result = PeerResult::default();
        (result.peer, result.state) = (name.clone(), OperationState::Failed);
        result.output = "There is no Peer of this name, or the selector leaves it out.".into();
        results.push(result);
    }
    results.sort_by(|a, b| a.peer.cmp(&b.peer));
    match results.len() {
        0 => Err((Reason::NoPeers, "No Peer matches spec.selector.".into())),
        1..=MAX_PEERS => Ok(results),
        _ => Err((
            Reason::TooManyPeers,
            format!("One operation takes {MAX_PEERS} peers at most: narrow spec.selector."),
        )),
    }
}

/// Cuts the output so that it takes at most `room` bytes as JSON.
/// There, a control character takes six bytes and a quotation mark two.
fn clip(output: &str, mut room: usize) -> String {
    let fits = |c: &char| {
        let bytes = if "\n\"\\".contains(*c) {
            2
        } else if c.is_control() || "<>&".contains(*c) {
            6
        } else {
            c.len_utf8()
        };
        room.checked_sub(bytes).map(|left| room = left).is_some()
    };
    output.chars().take_while(fits).collect()
}

pub(super) fn sum_up(
    operation: &PeerOperation,
    results: Result<Vec<PeerResult>, (Reason, String)>,
    now: Timestamp,
) -> (PeerOperationStatus, Reason) {
    let mut status = operation.status.clone().unwrap_or_default();
    status.results = results.clone().unwrap_or_default();
    let room = ALL_OUTPUT_BYTES / status.results.len().max(1);
    status.results.iter_mut().for_each(|result| result.output = clip(&result.output, room));
    let (open, ended): (Vec<_>, Vec<_>) = status.results.iter().partition(|result| is_open(result));
    let (good, bad): (Vec<_>, Vec<_>) =
        ended.into_iter().partition(|it| it.state == OperationState::Succeeded);
    (status.peers, status.succeeded, status.failed) =
        (status.results.len() as i32, good.len() as i32, bad.len() as i32);
    let among = |some: &[&PeerResult]| {
        let example = some.iter().find(|it| !it.output.is_empty());
        let example =
            example.map(|it| format!(" {}: {}", it.peer, clip(&it.output, 300))).unwrap_or_default();
        format!("{} of {} peers.{example}", some.len(), status.peers)
    };
    let (reason, message) = match results {
        Err(refusal) => refusal,
        _ if !open.is_empty() => (Reason::Waiting, format!("It waits for {}", among(&open))),
        _ if !bad.is_empty() => (Reason::PeersFailed, format!("It failed on {}", among(&bad))),
        _ => (Reason::Completed, "It succeeded on every peer.".into()),
    };
    let mut kinds = vec![(ConditionType::Complete, reason == Reason::Completed)];
    if !matches!(reason, Reason::Completed | Reason::Waiting) {
        kinds.push((ConditionType::Failed, true));
    }
    let why = Explanation { reason, message: &message };
    let condition =
        |(kind, holds)| why.condition(kind, holds, operation.metadata.generation, &status.conditions, now);
    status.completion_time = open.is_empty().then_some(Time(now));
    status.conditions = kinds.into_iter().map(condition).collect();
    (status, why.reason)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_results_of_the_most_peers_fit_in_an_object() {
        let spec = serde_json::json!({"selector": {}, "action": "CollectDiagnostics"});
        let operation = PeerOperation::new("all", serde_json::from_value(spec).unwrap());
        let mut result = PeerResult::default();
        (result.peer, result.key, result.output) = ("p".repeat(59), "k".repeat(71), "\u{1}".repeat(1000));
        let (status, _) = sum_up(&operation, Ok(vec![result; MAX_PEERS]), Timestamp::UNIX_EPOCH);
        assert!(serde_json::to_vec(&status).unwrap().len() < 1_400_000);
    }
}
