//! Deleting a finished Drain or Resume once it no longer describes its peers.
//!
//! Applying its manifest again would otherwise change nothing, though `kubectl` would report no error.

use covey_api::{OperationState, Peer, PeerAction, PeerOperation};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Preconditions},
    runtime::reflector::{ObjectRef, Store},
};

/// A peer that the operation has cordoned or resumed, and that is no longer so.
fn changed_peer(operation: &PeerOperation, peers: &Store<Peer>) -> Option<(String, bool)> {
    let cordons = match operation.spec.action {
        PeerAction::Drain => true,
        PeerAction::Resume => false,
        _ => return None,
    };
    let status = operation.status.as_ref().filter(|status| status.completion_time.is_some())?;
    let mut done = status.results.iter().filter(|result| result.state == OperationState::Succeeded);
    let changed = done.find(|result| {
        let peer = peers.get(&ObjectRef::new(&result.peer));
        peer.is_some_and(|it| it.spec.key == result.key && it.spec.cordoned != cordons)
    });
    changed.map(|result| (result.peer.clone(), cordons))
}

pub(super) async fn delete_if_outdated(
    client: &Client,
    operation: &PeerOperation,
    peers: &Store<Peer>,
) -> Result<(), kube::Error> {
    let Some((peer, cordons)) = changed_peer(operation, peers) else { return Ok(()) };
    // The watch may lag behind the operation's own change.
    if Api::<Peer>::all(client.clone()).get_opt(&peer).await?.is_some_and(|it| it.spec.cordoned != cordons) {
        let preconditions = Some(Preconditions { uid: operation.uid(), resource_version: None });
        let params = DeleteParams { preconditions, ..DeleteParams::default() };
        Api::<PeerOperation>::all(client.clone()).delete(&operation.name_any(), &params).await?;
    }
    Ok(())
}
