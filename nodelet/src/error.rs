//! Why a nodelet cannot join a grid, or cannot go on.

use std::{io, net::SocketAddr};

use covey_link::DialError;
use tonic::{Code, Status};

#[derive(Debug, thiserror::Error)]
pub enum NodeletError {
    #[error(transparent)]
    Dial(#[from] DialError),
    /// Trying again cannot help. `message` is the hub's explanation for the user.
    #[error("the hub refused: {message}")]
    Refused { reason: Refusal, message: String },
    #[error("the hub failed: {0}")]
    Hub(String),
    #[error("cannot listen for peers on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    #[error("another nodelet is using {0}; stop it, or choose another folder with --dir")]
    FolderInUse(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The join token is wrong, expired or used up, or the machine's name is taken.
    BadEnrolment,
    /// The machine's key was never enrolled, or its Peer was deleted.
    NotEnrolled,
    /// The nodelet and the hub have no protocol in common.
    VersionMismatch,
}

impl NodeletError {
    /// Interprets the failure of the call that enrols a key.
    pub(crate) fn of_enrolment(status: Status) -> Self {
        let reason = (status.code() == Code::PermissionDenied).then_some(Refusal::BadEnrolment);
        Self::of_call(reason, &status)
    }

    /// Interprets the failure of a session.
    pub(crate) fn of_session(status: Status) -> Self {
        let reason = match status.code() {
            Code::PermissionDenied => Some(Refusal::NotEnrolled),
            Code::FailedPrecondition => Some(Refusal::VersionMismatch),
            _ => None,
        };
        Self::of_call(reason, &status)
    }

    fn of_call(reason: Option<Refusal>, status: &Status) -> Self {
        let message = status.message().into();
        match reason {
            Some(reason) => Self::Refused { reason, message },
            None => Self::Hub(message),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_failures_that_a_retry_cannot_mend_are_refusals() {
        let reason = |error| match error {
            NodeletError::Refused { reason, .. } => Some(reason),
            _ => None,
        };
        let statuses = || {
            [Code::PermissionDenied, Code::FailedPrecondition, Code::Unavailable]
                .map(|code| Status::new(code, ""))
        };
        assert_eq!(
            statuses().map(NodeletError::of_session).map(reason),
            [Some(Refusal::NotEnrolled), Some(Refusal::VersionMismatch), None]
        );
        assert_eq!(
            statuses().map(NodeletError::of_enrolment).map(reason),
            [Some(Refusal::BadEnrolment), None, None]
        );
    }
}
