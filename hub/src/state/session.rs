//! What the hub holds of each connected peer, and sending to it.

use std::{
    collections::BTreeMap,
    ops::{Deref, DerefMut},
    sync::Arc,
    time::Duration,
};

use covey_core::{JobId, Moment, PeerKey, ViewChange, topology::Traits};
use covey_proto::v1::{self, to_peer::Body};
use tokio::sync::mpsc;

/// The messages that may wait for one peer. A peer that falls further behind loses its session.
pub(super) const QUEUE: usize = 8192;
/// Messages that may be lost get only this much of the queue, so that they never cost a session.
const SHARE_OF_LOSSY: usize = 1024;

pub(super) struct Session {
    pub id: u64,
    /// When it ends, unless the peer is heard from.
    pub expires: Moment,
    /// The silence that it is allowed.
    pub patience: Duration,
    /// The sequence number of the last update, until a save takes it.
    pub unsaved: Option<u64>,
    pub queue: mpsc::Sender<v1::ToPeer>,
    pub overflowed: bool,
    pub threads: usize,
    pub address: String,
    pub version: String,
    /// When it opened, and how long the nodelet had been up by then.
    pub opened: (Moment, Duration),
    pub traits: Traits,
    pub node_status: Arc<v1::NodeStatus>,
    /// What the peer has been given.
    pub terms: Option<v1::Terms>,
    pub plan: Option<Arc<v1::Plan>>,
    /// Each with its result, once that has come.
    pub operations: BTreeMap<String, Option<v1::OperationResult>>,
}

#[derive(Default)]
pub(super) struct Sessions(BTreeMap<PeerKey, Session>);

impl Deref for Sessions {
    type Target = BTreeMap<PeerKey, Session>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Sessions {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl Sessions {
    pub fn send(&mut self, peer: PeerKey, body: Body) {
        self.push(peer, v1::ToPeer { body: Some(body), ..Default::default() });
    }

    pub fn send_about_job(&mut self, peer: PeerKey, job: &JobId, body: Body) {
        self.push(peer, v1::ToPeer { job: job.to_string(), body: Some(body), ..Default::default() });
    }

    pub fn send_about_group(&mut self, peer: PeerKey, group: &str, body: Body) {
        self.push(peer, v1::ToPeer { group: group.into(), body: Some(body), ..Default::default() });
    }

    /// Whether the peer can take a message that may be lost.
    pub fn has_room(&self, peer: PeerKey) -> bool {
        self.get(&peer).is_some_and(|session| session.queue.capacity() > QUEUE - SHARE_OF_LOSSY)
    }

    pub fn address(&self, peer: PeerKey) -> String {
        self.get(&peer).map(|session| session.address.clone()).unwrap_or_default()
    }

    pub fn member(&self, peer: PeerKey) -> v1::Member {
        v1::Member::new(peer, self.address(peer), Default::default())
    }

    pub fn describe(&self, changes: Vec<ViewChange>) -> v1::ViewChange {
        v1::ViewChange::new(changes, |peer| self.address(peer))
    }

    fn push(&mut self, peer: PeerKey, message: v1::ToPeer) {
        if let Some(session) = self.get_mut(&peer) {
            // Once a message is lost, later ones could be misread.
            session.overflowed = session.overflowed || session.queue.try_send(message).is_err();
        }
    }
}
