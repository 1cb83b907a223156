//! What the hub and this peer last told each other about the machine itself.

use covey_core::owner::Terms;
use covey_proto::v1::{Plan, Standing};
use tokio::sync::watch;

#[derive(Clone, Default)]
pub(crate) struct Dossier {
    pub standing: watch::Sender<Standing>,
    pub terms: watch::Sender<Terms>,
    /// As offered. It is checked before it is followed.
    pub plan: watch::Sender<Plan>,
}

impl Dossier {
    /// The hub hears of it only if something changed.
    pub fn revise(&self, edit: impl FnOnce(&mut Standing)) {
        self.standing.send_if_modified(|standing| {
            let before = standing.clone();
            edit(standing);
            *standing != before
        });
    }
}
