//! A job that is ready to be submitted.

use covey_api::GridJob;
use covey_client::gridjob::bundle::Bundle;

/// A job, and the files that go with it.
pub struct Draft {
    pub job: GridJob,
    pub bundle: Bundle,
    /// Whether its tasks run in the current folder.
    pub in_place: bool,
}
