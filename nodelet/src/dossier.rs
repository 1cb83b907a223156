//! What the hub and this peer last told each other about the machine itself.

use covey_core::owner::Terms;
use covey_proto::v1::{NodeStatus, Plan};
use tokio::sync::watch;

#[derive(Clone, Default)]
pub(crate) struct Dossier {
    pub node_status: watch::Sender<NodeStatus>,
    pub terms: watch::Sender<Terms>,
    /// As offered. It is checked before it is followed.
    pub plan: watch::Sender<Plan>,
}

impl Dossier {
    /// The hub hears of it only if something changed.
    pub fn revise(&self, edit: impl FnOnce(&mut NodeStatus)) {
        self.node_status.send_if_modified(|node_status| {
            let before = node_status.clone();
            edit(node_status);
            *node_status != before
        });
    }
}
