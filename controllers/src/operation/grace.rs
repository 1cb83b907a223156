//! When the grace of a gentle drain is over for a peer that is offline, or whose Drain is gone.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use covey_api::{Peer, PeerAction, PeerOperation};
use covey_core::PeerKey;
use kube::runtime::reflector::Store;
use tokio::time::Instant;

use super::status;

/// How long a busy peer may be offline before it counts as drained.
const ABSENCE: Duration = Duration::from_secs(60);
/// How often all peers are looked at.
const PERIOD: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Graces {
    last_busy: BTreeMap<PeerKey, Instant>,
    last_look: Option<Instant>,
}

impl Graces {
    /// Whether a peer has had jobs lately. `has_jobs` is `None` while it is offline.
    pub fn was_busy(&mut self, peer: PeerKey, has_jobs: Option<bool>) -> bool {
        if has_jobs == Some(true) {
            self.last_busy.insert(peer, Instant::now());
        }
        self.last_busy.contains_key(&peer)
    }

    /// The peers that let tasks finish, though none of the `unfinished` operations is draining them.
    pub fn orphans(&mut self, unfinished: &[Arc<PeerOperation>], peers: &Store<Peer>) -> Vec<Arc<Peer>> {
        if self.last_look.is_some_and(|it| it.elapsed() < PERIOD) {
            return Vec::new();
        }
        self.last_look = Some(Instant::now());
        self.last_busy.retain(|_, when| when.elapsed() < ABSENCE);
        let drains = unfinished.iter().filter(|it| it.spec.action == PeerAction::Drain);
        let results = drains.flat_map(|it| &it.status).flat_map(|it| &it.results);
        let draining = BTreeSet::from_iter(results.filter(|it| status::is_open(it)).map(|it| &it.key));
        peers
            .state()
            .into_iter()
            .filter(|it| it.spec.finishes_tasks && !draining.contains(&it.spec.key))
            .collect()
    }
}
