//! The messages that wait for each connected peer, and for each trunk.

use std::collections::BTreeMap;

use covey_core::PeerKey;
use covey_dispatch::{TrunkAction, TrunkId};
use covey_proto::v1;
use tokio::sync::mpsc;

/// A peer that falls further behind loses its session.
const QUEUE: usize = 8192;
/// Messages that may be lost get only this much of the queue, so that they never cost a session.
const SHARE_OF_LOSSY: usize = 1024;

#[derive(Default)]
pub(super) struct SessionQueues {
    queues: BTreeMap<PeerKey, mpsc::Sender<v1::ToPeer>>,
    overflowed: Vec<PeerKey>,
}

impl SessionQueues {
    pub fn open(&mut self, peer: PeerKey) -> mpsc::Receiver<v1::ToPeer> {
        let (queue, messages) = mpsc::channel(QUEUE);
        self.queues.insert(peer, queue);
        messages
    }

    pub fn close(&mut self, peer: PeerKey) {
        self.queues.remove(&peer);
    }

    /// A message for a peer without a session is dropped.
    pub fn send(&mut self, peer: PeerKey, message: v1::ToPeer) {
        if self.queues.get(&peer).is_some_and(|queue| queue.try_send(message).is_err()) {
            // Once a message is lost, later ones could be misread.
            self.close(peer);
            self.overflowed.push(peer);
        }
    }

    /// Returns false if the message was dropped.
    pub fn send_if_room(&mut self, peer: PeerKey, message: v1::ToPeer) -> bool {
        let queue = self.queues.get(&peer).filter(|queue| queue.capacity() > QUEUE - SHARE_OF_LOSSY);
        queue.is_some_and(|queue| queue.try_send(message).is_ok())
    }

    /// The peers whose sessions must end.
    pub fn take_overflowed(&mut self) -> Vec<PeerKey> {
        std::mem::take(&mut self.overflowed)
    }
}

#[derive(Default)]
pub(super) struct TrunkQueues(BTreeMap<TrunkId, mpsc::Sender<v1::Packets>>);

impl TrunkQueues {
    pub fn open(&mut self, id: TrunkId) -> mpsc::Receiver<v1::Packets> {
        let (queue, batches) = mpsc::channel(QUEUE);
        self.0.insert(id, queue);
        batches
    }

    /// Fails with a trunk that has no room.
    pub fn carry_out(&mut self, action: TrunkAction) -> Result<(), TrunkId> {
        match action {
            TrunkAction::Send(id, batch) => {
                self.0.get(&id).and_then(|queue| queue.try_send(batch).ok()).ok_or(id)?
            }
            TrunkAction::Close(id) => drop(self.0.remove(&id)),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use covey_core::Digest;

    use super::*;

    #[test]
    fn only_messages_that_must_arrive_cost_a_peer_that_reads_nothing_its_session() {
        let (mut queues, peer) = (SessionQueues::default(), PeerKey(Digest([1; 32])));
        let _unread = queues.open(peer);
        let sent = (0..2 * QUEUE).filter(|_| queues.send_if_room(peer, v1::ToPeer::default())).count();
        (sent..QUEUE).for_each(|_| queues.send(peer, v1::ToPeer::default()));
        assert_eq!((sent, queues.take_overflowed()), (SHARE_OF_LOSSY, vec![]));
        (0..2).for_each(|_| queues.send(peer, v1::ToPeer::default()));
        assert_eq!(queues.take_overflowed(), [peer]);
    }
}
