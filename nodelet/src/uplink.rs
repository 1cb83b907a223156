//! What this peer says to the hub, in whichever session it has.

use bytes::Bytes;
use covey_core::{JobId, Outbox, Update};
use covey_proto::v1::{self, from_peer::Body};
use tokio::sync::mpsc;

#[derive(Default)]
pub(crate) struct Uplink {
    session: Option<mpsc::Sender<Body>>,
    pub outbox: Outbox,
}

impl Uplink {
    pub fn set_session(&mut self, session: Option<mpsc::Sender<Body>>) {
        self.session = session;
        self.outbox.handle_session();
    }

    pub fn report(&mut self, job: &JobId, update: Update, base: Bytes) {
        self.outbox.push(job.clone(), update, base);
    }

    /// Sends a message that may be lost. It is made only if there is room, and never overtakes an update.
    pub fn tell(&mut self, message: impl FnOnce() -> Body) {
        self.flush();
        if let Some(session) = self.session.as_ref().filter(|_| !self.outbox.has_unsent())
            && let Ok(room) = session.try_reserve()
        {
            room.send(message());
        }
    }

    /// Sends as many updates as the session has room for.
    pub fn flush(&mut self) {
        while let Some(Ok(room)) = self.session.as_ref().map(mpsc::Sender::try_reserve)
            && let Some((sequence, job, update)) = self.outbox.poll_update()
        {
            room.send(Body::Update(v1::Update::new(sequence, &job, update)));
        }
    }
}
