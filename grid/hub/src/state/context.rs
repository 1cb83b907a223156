//! What every part of the state may use: the time, and the list of what the driver must do next.

use covey_core::{Digest, JobId, Moment, PeerKey};
use covey_dispatch::TrunkAction;
use covey_proto::v1::{self, to_peer::Body};

use super::{CheckOrder, PrepareOrder, ResultCheck};
use crate::{Change, Outcome};

/// The driver carries these out in order, before it lets go of the state. So writes reach the ledger's queue
/// in the order in which the state changed.
pub(crate) enum Effect {
    /// A peer that has no room for it loses its session.
    Send(PeerKey, v1::ToPeer),
    /// For a message that may be lost. If the peer has no room, `otherwise` is sent on the same terms.
    SendIfRoom {
        peer: PeerKey,
        message: v1::ToPeer,
        otherwise: Option<Box<(PeerKey, v1::ToPeer)>>,
    },
    EndSession(PeerKey),
    /// The peer's session goes on, over trunks.
    CloseStream(PeerKey),
    Trunk(TrunkAction),
    Announce(Change),
    /// A job has one of these two under way at a time.
    Prepare(JobId, Box<PrepareOrder>),
    Check(JobId, Box<CheckOrder>),
    /// Stops the job's preparation or its check.
    Cancel(JobId),
    CheckResult(Box<ResultCheck>),
    SaveJob(JobId, Box<v1::SavedJob>),
    ForgetJob(JobId),
    /// The whole log of a new generation.
    SaveProofLog(JobId, Digest, Vec<Digest>),
    /// All but that of this generation.
    ForgetOtherProofLogs(JobId, Digest),
    /// The driver reports when it is durable.
    SaveOutcome(JobId, Box<Outcome>),
    ForgetOutcome(JobId),
    ForgetFlow(JobId),
    /// Brings the next save of flows forward.
    SaveFlowsSoon,
    /// The queries that wait on the flow's object spaces are worth asking again.
    WakeQueries(JobId),
    /// Keeps all work from a peer whose result was wrong, for this reason.
    Cordon(PeerKey, String),
}

/// How soon the scheduler must run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Urgency {
    #[default]
    None,
    NextTick,
    /// At once in a small grid, and at the next tick in a large one, since scheduling looks at every peer.
    Soon,
    Now,
}

#[derive(Default)]
pub(crate) struct Context {
    pub now: Moment,
    pub(super) effects: Vec<Effect>,
    pub(super) urgency: Urgency,
}

pub(super) fn about_job(job: &JobId, body: Body) -> v1::ToPeer {
    v1::ToPeer { job: job.to_string(), body: Some(body), ..Default::default() }
}

pub(super) fn about_peer(body: Body) -> v1::ToPeer {
    v1::ToPeer { body: Some(body), ..Default::default() }
}

impl Context {
    pub(super) fn push(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    pub(super) fn reschedule(&mut self, urgency: Urgency) {
        self.urgency = self.urgency.max(urgency);
    }

    pub(super) fn announce_job(&mut self, id: &JobId) {
        self.push(Effect::Announce(Change::Job(id.clone())));
    }

    pub(super) fn announce_peer(&mut self, peer: PeerKey) {
        self.push(Effect::Announce(Change::Peer(peer)));
    }

    pub(super) fn announce_blob(&mut self, blob: Digest) {
        self.push(Effect::Announce(Change::Blob(blob)));
    }

    pub(super) fn send(&mut self, peer: PeerKey, body: Body) {
        self.push(Effect::Send(peer, about_peer(body)));
    }

    pub(super) fn send_about_job(&mut self, peer: PeerKey, job: &JobId, body: Body) {
        self.push(Effect::Send(peer, about_job(job, body)));
    }

    pub(super) fn send_about_group(&mut self, peer: PeerKey, group: &str, body: Body) {
        self.push(Effect::Send(peer, v1::ToPeer { group: group.into(), ..about_peer(body) }));
    }

    pub(super) fn send_if_room(&mut self, peer: PeerKey, message: v1::ToPeer) {
        self.push(Effect::SendIfRoom { peer, message, otherwise: None });
    }
}
