//! Sending to the hub. Updates of tasks are repeated across sessions until they are durable, and all else may be lost.

use bytes::Bytes;
use covey_core::{JobId, Outbox, Update};
use covey_proto::v1::{self, from_peer::Body};
use tokio::sync::mpsc;

#[derive(Default)]
pub(crate) struct Uplink {
    session: Option<mpsc::Sender<v1::FromPeer>>,
    pub outbox: Outbox,
}

impl Uplink {
    pub fn set_session(&mut self, session: Option<mpsc::Sender<v1::FromPeer>>) {
        self.session = session;
        self.outbox.handle_session();
    }

    /// Queues an update of a task. `base` is the task's input before the update.
    pub fn report(&mut self, job: &JobId, update: Update, base: Bytes) {
        self.outbox.push(job.clone(), update, base);
    }

    /// Sends a message that may be lost. `message` is called only if the session has room and no update waits,
    /// so a message never overtakes an update. Returns whether one was sent.
    pub fn try_send(&mut self, scope: &str, message: impl FnOnce() -> Option<Body>) -> bool {
        self.flush();
        let session = self.session.as_ref().filter(|_| !self.outbox.has_unsent());
        let send = |room: mpsc::Permit<_>| {
            message().map(|body| room.send(v1::FromPeer { body: Some(body), scope: scope.into() }))
        };
        session.and_then(|session| session.try_reserve().ok()).and_then(send).is_some()
    }

    /// Sends as many updates as the session has room for.
    pub fn flush(&mut self) {
        while let Some(Ok(room)) = self.session.as_ref().map(mpsc::Sender::try_reserve)
            && let Some((sequence, job, update)) = self.outbox.poll_update()
        {
            let body = Some(Body::Update(v1::Update::new(sequence, &job, update)));
            room.send(v1::FromPeer { body, scope: String::new() });
        }
    }
}
