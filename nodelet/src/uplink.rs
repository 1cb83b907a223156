//! What this peer says to the hub. Updates are kept, and repeated in each session, until acknowledged.

use std::collections::VecDeque;

use covey_core::{JobId, Update};
use covey_proto::v1::{self, from_peer::Body};
use tokio::sync::mpsc;

/// The updates kept while the hub is away. Beyond them the oldest go, and their work is done again.
const KEPT: usize = 100_000;

#[derive(Default)]
pub(crate) struct Uplink {
    session: Option<mpsc::Sender<Body>>,
    unacknowledged: VecDeque<v1::Update>,
    /// How many of those the current session has been given.
    sent: usize,
    sequence: u64,
}

impl Uplink {
    pub fn set_session(&mut self, session: Option<mpsc::Sender<Body>>) {
        (self.session, self.sent) = (session, 0);
        self.flush();
    }

    pub fn report(&mut self, job: &JobId, update: Update) {
        if self.unacknowledged.len() == KEPT {
            self.drop_oldest(1);
        }
        self.sequence += 1;
        self.unacknowledged.push_back(v1::Update::new(self.sequence, job, update));
        self.flush();
    }

    pub fn acknowledge(&mut self, sequence: u64) {
        self.drop_oldest(self.unacknowledged.partition_point(|update| update.sequence <= sequence));
        self.flush();
    }

    /// Sends a message that may be lost. It is made only if there is room, and never overtakes an update.
    pub fn tell(&mut self, message: impl FnOnce() -> Body) {
        self.flush();
        if let Some(session) = self.session.as_ref().filter(|_| self.sent == self.unacknowledged.len())
            && let Ok(room) = session.try_reserve()
        {
            room.send(message());
        }
    }

    fn drop_oldest(&mut self, count: usize) {
        self.unacknowledged.drain(..count);
        self.sent = self.sent.saturating_sub(count);
    }

    fn flush(&mut self) {
        while let Some((session, update)) = self.session.as_ref().zip(self.unacknowledged.get(self.sent))
            && session.try_send(Body::Update(update.clone())).is_ok()
        {
            self.sent += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use covey_core::{SpectrumId, TaskId};

    use super::*;

    #[test]
    fn a_new_session_gets_the_updates_that_were_not_acknowledged() {
        let mut uplink = Uplink::default();
        let (first, _lost) = mpsc::channel(8);
        uplink.set_session(Some(first));
        for serial in 0..3 {
            uplink.report(&JobId::new("job"), Update::Closed(TaskId::whole(SpectrumId { epoch: 1, serial })));
        }
        uplink.acknowledge(1);
        let (second, mut received) = mpsc::channel(8);
        uplink.set_session(Some(second));
        let sequences = std::iter::from_fn(|| match received.try_recv() {
            Ok(Body::Update(update)) => Some(update.sequence),
            _ => None,
        });
        assert_eq!(sequences.collect::<Vec<_>>(), [2, 3]);
    }
}
