//! Why the hub turns a peer's call down.

use std::time::Duration;

use covey_proto::Malformed;
use tonic::{Code, Status};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("this machine is not enrolled, or its Peer was deleted; run `covey join` again")]
    NotEnrolled,
    #[error("too many joins from this address failed; try again in {} s", .0.as_secs() + 1)]
    Throttled(Duration),
    #[error("this peer has no such job")]
    NoSuchJob,
    /// With the last thing that went wrong in the job.
    #[error("this peer is barred from the job: {0}")]
    Barred(String),
    #[error("the job has no such blob")]
    NoSuchBlob,
    #[error("this peer's segment is not known yet")]
    SegmentUnknown,
    #[error(transparent)]
    Malformed(#[from] Malformed),
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        let code = match refusal {
            Refusal::NotEnrolled => Code::PermissionDenied,
            Refusal::Throttled(_) => Code::ResourceExhausted,
            Refusal::NoSuchJob => Code::NotFound,
            Refusal::Barred(_) => Code::InvalidArgument,
            Refusal::NoSuchBlob => Code::FailedPrecondition,
            Refusal::SegmentUnknown => Code::Unavailable,
            Refusal::Malformed(malformed) => return malformed.into(),
        };
        Self::new(code, refusal.to_string())
    }
}
