//! The latest that the hub and this peer have told each other about the machine itself.

use covey_core::owner::Terms;
use covey_proto::v1::{NodeStatus, Plan};
use tokio::sync::watch;

/// The hub refuses a status with a longer text.
const MAX_TEXT_BYTES: usize = 1024;

#[derive(Clone, Default)]
pub(crate) struct NodeState {
    /// What this peer reports to the hub.
    pub status: watch::Sender<NodeStatus>,
    /// The cluster's terms for this peer.
    pub terms: watch::Sender<Terms>,
    /// Where it is to lead operators to the API server.
    pub gateway_port: watch::Sender<Option<u16>>,
    /// The plan as the hub sent it. It is checked before it is followed.
    pub plan: watch::Sender<Plan>,
}

impl NodeState {
    /// The hub is sent the status only if `edit` has changed it.
    pub fn update_status(&self, edit: impl FnOnce(&mut NodeStatus)) {
        self.status.send_if_modified(|status| {
            let before = status.clone();
            edit(status);
            *status != before
        });
    }
}

/// Shortens a text so that it fits into a status.
pub(crate) fn clip(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
    text
}
