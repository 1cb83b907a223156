//! What operators have the hub pass on to peers: isolation plans, and operations.

use std::{collections::BTreeSet, sync::Arc};

use covey_core::PeerKey;
use covey_proto::{
    MAX_OUTPUT_BYTES,
    v1::{self, peer_operation::Action, to_peer::Body},
};

use super::Peers;
use crate::state::Context;

impl Peers {
    /// Sends the plan to those of the peers whose session does not have it yet.
    pub fn set_plan(&mut self, cx: &mut Context, peers: &[PeerKey], plan: &Arc<v1::Plan>) {
        for peer in peers {
            let Some(session) = self.sessions.get_mut(peer) else { continue };
            if session.plan.replace(plan.clone()).is_none_or(|known| !Arc::ptr_eq(&known, plan)) {
                cx.send(*peer, Body::Plan(v1::Plan::clone(plan)));
            }
        }
    }

    /// Sends the operation, once in each session, as soon as the peer can carry it out. Returns its result.
    pub fn operate(
        &mut self,
        cx: &mut Context,
        peer: PeerKey,
        operation: &v1::PeerOperation,
    ) -> Option<v1::OperationResult> {
        let session = self.sessions.get_mut(&peer)?;
        if let Some(result) = session.operations.get(&operation.id) {
            return result.clone();
        }
        if let Some(Action::RunModule(script)) = &operation.action {
            let plan = session.plan.as_ref().filter(|_| session.status.pause.is_none())?;
            plan.placed.iter().find(|placed| placed.id == script.module)?;
        }
        session.operations.insert(operation.id.clone(), None);
        cx.send(peer, Body::Operation(operation.clone()));
        None
    }

    /// Cancels all other operations, and forgets their results.
    pub fn keep_operations(&mut self, cx: &mut Context, ids: &BTreeSet<String>) {
        for (peer, session) in &mut self.sessions {
            for (id, result) in session.operations.extract_if(.., |id, _| !ids.contains(id)) {
                if result.is_none() {
                    let cancellation = v1::PeerOperation { id, action: Some(Action::Cancel(true)) };
                    cx.send(*peer, Body::Operation(cancellation));
                }
            }
        }
    }

    pub fn handle_operation_result(&mut self, peer: PeerKey, mut result: v1::OperationResult) {
        result.output.truncate(result.output.floor_char_boundary(MAX_OUTPUT_BYTES));
        if let Some(known) = self.sessions.get_mut(&peer).and_then(|it| it.operations.get_mut(&result.id)) {
            *known = Some(result);
        }
    }
}
