//! This peer's part in a group whose peers find where tasks run. `covey-core` has the protocol.

use bytes::Bytes;
use covey_core::{
    Moment, PeerKey, Resources,
    matchmaking::pushing::{Matcher, Outcome, Push},
};
use covey_proto::v1::{self, from_peer, peer_message};

use crate::{links::Links, uplink::Uplink};

pub(crate) struct Matchmaking {
    pub matcher: Matcher,
    /// All that this peer could give to tasks, as the hub counts it.
    pub size: Resources,
    /// The requests that have come in this turn of the event loop.
    pub pushes: Vec<Push>,
}

impl Matchmaking {
    pub fn new(me: PeerKey) -> Self {
        Self { matcher: Matcher::new(me, fastrand::u64(..)), size: Resources::default(), pushes: Vec::new() }
    }

    /// `room` gives what the owner allows of a size now, and what of that is free. The hub makes a lost request again.
    pub fn act(
        &mut self,
        now: Moment,
        group: &str,
        uplink: &mut Uplink,
        links: &Links,
        room: impl FnOnce(Resources) -> [Resources; 2],
    ) {
        let [size, free] = room(self.size);
        self.matcher.set_room(size, free);
        for mut push in self.pushes.drain(..) {
            match self.matcher.handle_push(now, &mut push) {
                Outcome::Forward(peer) => {
                    links.send(peer, group.into(), peer_message::Body::Push(push.into()))
                }
                Outcome::Stop(run_node) => {
                    tracing::debug!(job = %push.job, hops = push.visited.len() - 1, found = run_node.is_some(), "a request has ended");
                    let run_node = run_node.map(|peer| Bytes::from_owner(peer.0.0)).unwrap_or_default();
                    let found = v1::Match { job: push.job.to_string(), id: push.id, run_node };
                    uplink.try_send(group, || Some(from_peer::Body::Match(found)))
                }
            };
        }
        if let Some(load) = self.matcher.poll_load(now).map(v1::Load::from) {
            self.matcher
                .neighbours()
                .for_each(|peer| _ = links.send(peer, group.into(), peer_message::Body::Load(load.clone())));
        }
    }
}
