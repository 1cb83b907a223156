//! No blob is collected while a job needs it, and no worker gets damaged content.

use covey_core::Digest;

use super::{Violation, ensure};
use crate::world::World;

/// Judges blobs that a job needs now.
pub(crate) fn are_kept(
    world: &World,
    job: usize,
    blobs: impl IntoIterator<Item = Digest>,
) -> Result<(), Violation> {
    match blobs.into_iter().find(|blob| world.hub_disk.was_collected(*blob)) {
        Some(blob) => Err(Violation::LiveBlobCollected { job, blob }),
        None => Ok(()),
    }
}

/// Judges what a peer's worker has read. It would act on a damaged input, and its failure would look like the job's.
pub(crate) fn worker_input(job: usize, is_sound: bool) -> Result<(), Violation> {
    ensure(is_sound, Violation::WrongInput { job })
}
