//! The fixed vocabulary of conditions and events. Users see each variant's name, so a name must not change.

use std::fmt;

use covey_api::{JobReason, PeerState};
use covey_proto::v1::module_state::Phase;

/// The `type` of a condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ConditionType {
    Ready,
    InUse,
    InEffect,
    Enacted,
    Scheduled,
    Suspended,
    Complete,
    Failed,
}

/// The `reason` of a condition or an event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    // Of several kinds of resource.
    Ready,
    Unused,
    NoPeers,
    BadSelector,
    PeerGroupNotFound,
    /// Why a job is in its phase, or why a module's code is not stored yet.
    Job(JobReason),

    // Of a Peer.
    Peer(PeerState),
    /// The reason that a paused peer reports. The control plane only passes it on.
    Pause(String),
    WrongResult,
    AccountsLost,

    // Of a PeerGroup, a Topology or an Aggregation.
    TopologyNotFound,
    PeersOffline,
    InUse,
    TooManySensors,
    NoReadings,

    // Of a Module.
    /// The module's phase on the peer where it does worst.
    Module(Phase),
    TooLarge,
    NoCode,
    NamespaceNotAllowed,

    // Of an IsolationConstraint or an IsolationPlan.
    InEffect,
    NoPairs,
    Enacted,
    Pending,

    // Of a PeerOperation.
    TooManyPeers,
    Waiting,
    PeersFailed,
    Completed,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Job(reason) => write!(f, "{reason:?}"),
            Self::Peer(state) => write!(f, "{state:?}"),
            Self::Pause(reason) => f.write_str(reason),
            Self::Module(phase) => write!(f, "{phase:?}"),
            plain => write!(f, "{plain:?}"),
        }
    }
}
