//! Passing operations to peers, and their results back. Peers remember them, so nothing here is durable.

use std::collections::BTreeSet;

use covey_core::PeerKey;
use covey_proto::{
    MAX_OUTPUT_BYTES,
    v1::{self, peer_operation::Action, to_peer::Body},
};

use super::State;

impl State {
    pub fn operate(&mut self, peer: PeerKey, operation: &v1::PeerOperation) -> Option<v1::OperationResult> {
        let session = self.sessions.get_mut(&peer)?;
        if let Some(result) = session.operations.get(&operation.id) {
            return result.clone();
        }
        if let Some(Action::RunModule(script)) = &operation.action {
            let plan = session.plan.as_ref().filter(|_| session.node_status.pause.is_none())?;
            plan.placed.iter().find(|placed| placed.id == script.module)?;
        }
        session.operations.insert(operation.id.clone(), None);
        self.sessions.send(peer, Body::Operation(operation.clone()));
        None
    }

    pub fn keep_operations(&mut self, ids: &BTreeSet<String>) {
        let mut unwanted = Vec::new();
        for (peer, session) in self.sessions.iter_mut() {
            let forgotten = session.operations.extract_if(.., |id, _| !ids.contains(id));
            unwanted.extend(forgotten.filter(|(_, result)| result.is_none()).map(|(id, _)| (*peer, id)));
        }
        for (peer, id) in unwanted {
            self.sessions
                .send(peer, Body::Operation(v1::PeerOperation { id, action: Some(Action::Cancel(true)) }));
        }
    }

    pub(super) fn handle_operation_result(&mut self, peer: PeerKey, mut result: v1::OperationResult) {
        result.output.truncate(result.output.floor_char_boundary(MAX_OUTPUT_BYTES));
        if let Some(slot) = self.sessions.get_mut(&peer).and_then(|it| it.operations.get_mut(&result.id)) {
            *slot = Some(result);
        }
    }
}
