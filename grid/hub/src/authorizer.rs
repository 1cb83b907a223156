//! Who may join, upload and read. The hub asks, and decides none of it.

use async_trait::async_trait;
use covey_core::{Digest, JobId, PeerKey};
pub use covey_proto::v1::{EnrolRequest as Enrolment, Resource as JobName};
use tonic::Status;

#[derive(Debug, thiserror::Error)]
pub enum Denied {
    /// The caller sees the text.
    #[error("{0}")]
    Refused(String),
    /// The authority could not be asked, so trying again may help.
    #[error("{0}")]
    Unavailable(String),
}

impl From<Denied> for Status {
    fn from(denied: Denied) -> Self {
        match denied {
            Denied::Refused(why) => Self::permission_denied(why),
            Denied::Unavailable(why) => Self::unavailable(why),
        }
    }
}

#[async_trait]
pub trait Authorizer: Send + Sync {
    /// Enrols `key` if the token is good, and returns the peer's name. The key must then appear in
    /// the hub's roster.
    async fn enrol(&self, key: PeerKey, request: &Enrolment) -> Result<String, Denied>;

    /// Ends the key's enrolment, at its own wish.
    async fn withdraw(&self, _key: PeerKey) -> Result<(), Denied> {
        Err(Denied::Refused("this hub's peers are fixed".into()))
    }

    /// Keeps all work from a peer whose results were wrong, until an operator lets it back.
    async fn cordon(&self, _key: PeerKey, _why: &str) -> Result<(), Denied> {
        Ok(())
    }

    /// Where the peers' gateways lead, as `host:port`. That server decides on each caller's rights itself.
    fn api_server(&self) -> Option<&str> {
        None
    }

    /// Returns the digests of the blobs that `caller` may upload for the job, or `None` if it may upload any.
    async fn allow_upload(&self, _caller: PeerKey, _job: &JobName) -> Result<Option<Vec<Digest>>, Denied> {
        Err(Denied::Refused("this hub takes no uploads".into()))
    }

    /// Returns the job, if it is incremental and `caller` has created it.
    async fn allow_increments(&self, _caller: PeerKey, _job: &JobName) -> Result<JobId, Denied> {
        Err(Denied::Refused("this hub has no incremental jobs".into()))
    }

    /// Returns the job, if it has steps and `caller` has created it.
    async fn allow_tasks(&self, _caller: PeerKey, _job: &JobName) -> Result<JobId, Denied> {
        Err(Denied::Refused("this hub takes no tasks".into()))
    }

    /// Returns the job whose result the key opens.
    async fn allow_download(&self, _job: &JobName, _result_key: &str) -> Result<JobId, Denied> {
        Err(Denied::Refused("this hub serves no downloads".into()))
    }

    /// Returns the namespace whose use the key opens, or `None` if it opens that of all.
    async fn allow_usage(&self, _usage: &JobName, _key: &str) -> Result<Option<String>, Denied> {
        Err(Denied::Refused("this hub keeps no accounts".into()))
    }

    async fn allow_survey(&self, _group: &str, _survey_key: &str) -> Result<(), Denied> {
        Err(Denied::Refused("this hub shows no groups".into()))
    }
}
