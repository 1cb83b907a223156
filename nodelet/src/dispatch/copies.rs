//! Giving the dispatchers copies of the results that cannot reach the hub, so that they outlast this machine.

use std::time::Duration;

use covey_core::{Outbox, PeerKey};
use covey_proto::v1::{self, peer_client::PeerClient};

use super::{Dispatch, State, with_ticket};
use crate::links::Links;

/// A call has no more than this, unless it is one result.
const CALL_BYTES: usize = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(10);

impl Dispatch {
    /// Does nothing while the hub confirms what it is sent. A copy that fails is not repeated, since the outbox keeps
    /// the result all the same.
    pub fn copy_results(&self, me: PeerKey, outbox: &mut Outbox, links: &Links) {
        let State { route, results_key, is_stalled, .. } = &*self.0.borrow();
        if !is_stalled || route.dispatchers.is_empty() {
            return;
        }
        let (mut calls, mut bytes) = (Vec::<v1::ResultCopies>::new(), 0);
        while let Some((job, update)) = outbox.poll_result() {
            let Ok(copy) = covey_dispatch::seal_result(results_key, me, &v1::Update::new(0, &job, update))
            else {
                return;
            };
            bytes += copy.len();
            match calls.last_mut().filter(|_| bytes <= CALL_BYTES) {
                Some(call) => call.copies.push(copy),
                None => {
                    bytes = copy.len();
                    calls.push(v1::ResultCopies { copies: vec![copy] });
                }
            }
        }
        for dispatcher in route.dispatchers.iter().filter(|_| !calls.is_empty()) {
            tokio::spawn(tokio::time::timeout(
                PATIENCE,
                hand_over(links.clone(), dispatcher.clone(), calls.clone()),
            ));
        }
    }
}

async fn hand_over(links: Links, dispatcher: v1::Forwarder, calls: Vec<v1::ResultCopies>) -> Option<()> {
    let channel = links.dial(covey_proto::peer_key(&dispatcher.key).ok()?, &dispatcher.address).await.ok()?;
    let mut client = PeerClient::new(channel);
    for call in calls {
        links.meter().pace(call.copies.iter().map(|copy| copy.len()).sum()).await;
        client.hold(with_ticket(call, &dispatcher)).await.ok()?;
    }
    tracing::debug!(dispatcher = dispatcher.address, "copied results");
    Some(())
}
